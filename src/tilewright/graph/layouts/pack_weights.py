"""Store constant operands in the order that their kernel reads them.

Before:  %w = arith.constant : tensor<1000x768xf32>
         linalg.generic ins(%x, %w)       // (m, n, k) -> (n, k)

After:   %w = arith.constant : tensor<16x768x64xf32>
         linalg.generic ins(%x, %w)       // (m, n, k) -> (n floordiv 64, k, n mod 64)

The last panel is padded with zeros. For a depthwise filter, or any other constant that a kernel
would have to gather, the vector loop's dimension simply moves last. An operand that is no constant but stays
the same through a loop, as a recurrent layer's weights do, is packed once before the loop.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilewright.cost.estimates import footprint, stride
from tilewright.cost.register_tile import best_panel_width, common_panel_width, oriented, panel_layout
from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsData
from tilewright.dialects.linalg import GenericOp
from tilewright.digests import array_digests, digest, side_by_side
from tilewright.elements import Array
from tilewright.graph.rewriting import memory_order, with_inputs
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_array, constant_attribute
from tilewright.ir.indexing.index import Index, Remainder, map_indices
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import is_regular, tensor_generics
from tilewright.ir.linalg.nest import Access, Nest, fill, generic, loop_indices
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.shaped import Slice, empty, insert_slice, sizes_of
from tilewright.ir.types import element_bytes, element_type, static_shape, tensor_type
from tilewright.machine import Machine
from tilewright.runtime import weights

_MATVEC_VECTORS = 4
_FEWEST_ROUNDS = 4
_SHARED_BYTES = 256 << 10
"""A matrix so large is packed alike for any number of rows, so that all graphs of a model use one copy."""


@dataclass(frozen=True)
class PackWeights(Pass):
    name = "pack-weights"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        store = _Store()
        for op in tensor_generics(module):
            if wanted := self._layouts(op):
                builder, inputs = Builder.before(op), Nest.of(op).inputs
                changed = {
                    n: store.pack(builder, inputs[n], layout)
                    if constant_attribute(inputs[n].value) is not None
                    else _pack_before_loop(op, inputs[n], layout)
                    for n, layout in wanted.items()
                }
                with_inputs(op, changed)
        for lookup in ops_of(module, tensor.ExtractOp):
            store.redirect(lookup)
        packed = [attribute.elements.data for attribute in store.packed.values()]
        side_by_side(lambda elements: elements.array, packed, store.size)

    def _layouts(self, op: GenericOp) -> dict[int, tuple[Index, ...]]:
        """For the inputs to store differently, the new indices in terms of their own dimensions."""
        nest = Nest.of(op)
        constants = [
            n
            for n, access in enumerate(nest.inputs)
            if access.plain_loops()
            and (constant_attribute(access.value) is not None or _loop_reusing(op, access.value))
        ]
        if not constants or not is_regular(nest) or not nest.outputs[0].indices:
            return {}
        if (product := oriented(op)) is not None:
            width = best_panel_width(product, self.machine)
        elif (product := _vector_times_matrix(op)) is not None:
            width = _MATVEC_VECTORS * self.machine.vector_bytes // element_bytes(product.output.value.type)
        else:
            vector = nest.outputs[0].indices[-1].only_loop or 0
            is_windowed = any(len(index.loops()) > 1 for access in nest.inputs for index in access.indices)
            follows_output = is_windowed or not any(nest.reductions)
            return {
                n: _with_last(nest.inputs[n], vector)
                for n in constants
                if follows_output and stride(nest.inputs[n], vector) > 1
            }
        if product.rhs.position not in constants:
            return {}
        if product.is_plain and not product.is_windowed and footprint(product.rhs.access) >= _SHARED_BYTES:
            width = common_panel_width(product, self.machine)
        # Scales and zero points go into panels of the same width as their codes.
        own = [n for n in constants if product.n[-1] in nest.inputs[n].loops()]
        layouts = {n: panel_layout(product, width, nest.inputs[n]) for n in own}
        return {n: map_indices(layout) for n, layout in layouts.items() if layout is not None}


def _vector_times_matrix(op: GenericOp) -> Contraction | None:
    """One whose matrix is wide enough for panels, turned so that the matrix is on the right."""
    product = Contraction.of(op)
    if product is None or product.reuses_both or product.is_windowed or not (product.m or product.n):
        return None
    product = product if product.n else product.swapped()
    is_wide = (product.nest.static_extents()[product.n[-1]] or 0) >= 64
    return product if is_wide and product.output.indices[-1].only_loop == product.n[-1] else None


def _loop_reusing(op: Operation, value: SSAValue) -> Operation | None:
    """The outermost loop of many rounds around `op` in which a tensor of static shape stays the same."""
    found, home = None, value.owner if isinstance(value.owner, Block) else value.owner.parent
    while op.parent is not home and (parent := op.parent_op()) is not None and parent.name.startswith("scf."):
        if parent.name == "scf.while" or (parent.name == "scf.for" and _has_many_rounds(parent)):
            found = parent
        op = parent
    return found if static_shape(value.type) else None


def _has_many_rounds(loop: Operation) -> bool:
    lower, upper, step = (Index.of(bound) for bound in loop.operands[:3])
    return (span := (upper - lower).static) is None or span >= _FEWEST_ROUNDS * (step.static or 1)


def _pack_before_loop(op: GenericOp, access: Access, layout: Sequence[Index]) -> Access:
    """As `_packed`, but when the program runs."""
    loop, source = _loop_reusing(op, access.value), access.value
    assert loop is not None
    builder, element = Builder.before(loop), element_type(source.type)
    sizes, order = sizes_of(builder, source), [min(index.loops()) for index in layout]
    shape = [sizes[dimension] for dimension in order]
    place = list(loop_indices([order.index(dimension) for dimension in range(len(sizes))]))
    if isinstance(atom := layout[-1].only_atom, Remainder):
        split, panels = order[-1], order.index(order[-1])
        shape[panels], shape[-1] = sizes[split].ceil_div(atom.divisor), Index(atom.divisor)
        place[split] = place[split] * atom.divisor + Index.loop(len(order) - 1)
        if sizes[split] % atom.divisor != 0:
            whole = [*sizes[:split], shape[panels] * atom.divisor, *sizes[split + 1 :]]
            zeros = fill(builder, builder.constant(0, element), empty(builder, whole, element)).res[0]
            source = insert_slice(builder, source, zeros, Slice.box([Index(0)] * len(sizes), sizes))
    output = Access(empty(builder, shape, element), loop_indices(len(shape)))
    copy = generic(
        builder, [Access(source, tuple(place))], [output], [False] * len(shape), lambda _, each: each[:1]
    )
    return Access(copy.res[0], tuple(index.at(access.indices) for index in layout))


def _with_last(access: Access, loop: int) -> tuple[Index, ...]:
    loops = access.plain_loops() or []
    return tuple(
        Index.loop(place) for place in sorted(range(len(loops)), key=lambda place: loops[place] == loop)
    )


class _Store:
    """Keeps one copy of a weight that several ops share."""

    def __init__(self) -> None:
        self.packed: dict[Hashable, ArrayElementsAttr] = {}
        self.size = 0
        self.moved: dict[Hashable, tuple[ArrayElementsAttr, list[Index]]] = {}
        """For memory that was packed: the copy, and its indices in terms of `memory_order`."""

    def pack(self, builder: Builder, access: Access, layout: Sequence[Index]) -> Access:
        array, key = constant_array(access.value), (access.value, tuple(layout))
        assert array is not None
        if key not in self.packed:
            shape, elements = _packed(array, layout)
            self.size += array.nbytes
            type = tensor_type(shape, element_type(access.value.type))
            self.packed[key] = ArrayElementsAttr(type, ElementsData(elements))
        value = _constant(builder, self.packed[key])
        memory, order = memory_order(array)
        places = loop_indices([order.index(dimension) for dimension in range(array.ndim)])
        self.moved[memory] = self.packed[key], [index.at(places) for index in layout]
        return Access(value, tuple(index.at(access.indices) for index in layout))

    def redirect(self, lookup: tensor.ExtractOp) -> None:
        """A language model's table of embeddings is often also the weight of its last product."""
        if (array := constant_array(lookup.tensor)) is None:
            return
        memory, order = memory_order(array)
        if memory in self.moved:
            attribute, layout = self.moved[memory]
            builder, indices = Builder.before(lookup), [Index.of(lookup.indices[place]) for place in order]
            assert isinstance(lookup.tensor, OpResult)
            table = _constant(Builder.before(lookup.tensor.op), attribute)
            located = [builder.index(index.at(indices)) for index in layout]
            replace(lookup, [builder.pure("tensor.extract", table, *located, type=lookup.result.type)])


def _constant(builder: Builder, attribute: ArrayElementsAttr) -> SSAValue:
    return builder.op("arith.constant", [], [attribute.get_type()], {"value": attribute}).results[0]


def _packed(array: Array, layout: Sequence[Index]) -> tuple[list[int], Elements]:
    """`layout` permutes the dimensions, and may split one into a quotient and a last remainder.

    A large weight is named by its source and its layout, so another graph finds it without packing it again.
    """
    order = [min(index.loops()) for index in layout]
    shape = [array.shape[dimension] for dimension in order]
    place = None
    if isinstance(atom := layout[-1].only_atom, Remainder):
        place = order.index(order[-1])
        shape[place], shape[-1] = -(-shape[-1] // atom.divisor), atom.divisor
        del order[place]
    source = array.transpose(order)

    def make() -> Array:
        if array.nbytes < weights.SHARED_FROM:
            _fill(source, place, result := np.zeros(shape, array.dtype))
            return result
        elements.digest = digest("packed", *array_digests([source]), place, shape)
        return elements.share(tuple(shape), array.dtype, partial(_fill, source, place))

    elements = Elements(make)
    return shape, elements


def _fill(source: Array, place: int | None, result: Array) -> None:
    if place is None:
        result[...] = source
        return
    width = result.shape[-1]
    # A panel at a time, so that a transposed source is read from the cache.
    for number, panel in enumerate(np.moveaxis(result, place, 0)):
        columns = source[..., number * width : (number + 1) * width]
        panel[..., : columns.shape[-1]] = columns
