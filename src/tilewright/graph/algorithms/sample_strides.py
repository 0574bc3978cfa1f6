"""Compute a lone strided 1x1 convolution as a plain product of every other pixel.

Before:  %y[f, h, w] += %w[f, c] * %x[c, 2 * h, 2 * w]       After:  %s = extract_slice %x step [1, 2, 2]
                                                                     %y[f, h, w] += %w[f, c] * %s[c, h, w]

That needs no transposes. In a network it stays as it is, since there the channels are stored last anyway.
"""

from xdsl.dialects.builtin import ModuleOp

from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import with_accesses
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_attribute
from tilewright.ir.indexing.index import Index, Variable
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import tensor_generics
from tilewright.ir.linalg.nest import Access, loop_indices
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import Slice, extract_slice
from tilewright.layout.orders import is_network


class SampleStrides(Pass):
    name = "sample-strides"

    def run(self, module: ModuleOp) -> None:
        ops = tensor_generics(module)
        for op in () if is_network(ops) else ops:
            _sample(op)


def _sample(op: GenericOp) -> None:
    product = Contraction.of(op)
    if product is None or not product.reuses_both or product.is_windowed or not product.is_plain:
        return
    product = product.swapped() if product.rhs.access.plain_loops() is None else product
    image, extents = product.lhs.access, product.nest.static_extents()
    loops = [min(index.loops(), default=0) for index in image.indices]
    steps = [index.terms.get(Variable(loop), 0) for index, loop in zip(image.indices, loops)]
    if (
        constant_attribute(product.rhs.access.value) is not None
        or None in extents
        or len(set(loops)) < len(loops)
        or min(steps) < 1
        or steps[-1] == 1
        or loops[-1] not in product.m
        or any(index != Index.loop(loop) * step for index, loop, step in zip(image.indices, loops, steps))
    ):
        return
    part = Slice(
        [Index(0)] * len(loops), [Index(extents[loop] or 0) for loop in loops], list(map(Index, steps))
    )
    samples = extract_slice(Builder.before(op), image.value, part)
    inputs = list(product.nest.inputs)
    inputs[product.lhs.position] = Access(samples, loop_indices(loops))
    replace(op, with_accesses(op, inputs, product.nest.outputs).res)
