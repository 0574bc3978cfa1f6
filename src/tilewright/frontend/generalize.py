"""Turn every named linalg op into a `linalg.generic` whose operands are all tensors or memrefs.

Before:  %r = linalg.fill ins(%zero : f32) outs(%t : tensor<4xf32>) -> tensor<4xf32>
After:   %r = linalg.generic {indexing_maps = [(i) -> (i)], ...} outs(%t : tensor<4xf32>) {
         ^bb0(%out: f32):
           linalg.yield %zero : f32
         } -> tensor<4xf32>

A named op already holds its maps and its body: see `dialects/linalg/table.py`.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp, StructuredOp
from tilewright.dialects.linalg.named import MEMOIZED_MAPS
from tilewright.frontend.rewriting import apply, for_each, load
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.types import SHAPED


class Generalize(Pass):
    name = "linalg-generalize-named-ops"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, StructuredOp):
            apply(_generalize, op)


def _generalize(builder: Builder, op: StructuredOp) -> Sequence[SSAValue] | None:
    if op.input_count == len(op.operands):
        return _to_loops(builder, op)
    shaped = [isinstance(operand.type, TensorType | MemRefType) for operand in op.operands]
    if isinstance(op, GenericOp) and all(shaped):
        return None
    maps = [map for map, kept in zip(op.maps, shaped) if kept]
    inputs = [operand for operand, kept in zip(op.operands[: op.input_count], shaped) if kept]
    body = op.body.detach_block(0)
    for operand, argument, kept in zip(op.operands, body.args, shaped):
        if not kept:
            argument.replace_all_uses_with(operand)
            body.erase_arg(argument)
    if not isinstance(op, GenericOp):
        for scalar_op in body.ops:
            scalar_op.location = op.location
    generic = builder.insert(GenericOp.of(inputs, op.operands[op.input_count :], maps, op.reductions, body))
    generic.attributes.update({name: value for name, value in op.attributes.items() if name != MEMOIZED_MAPS})
    return generic.results


def _to_loops(builder: Builder, op: StructuredOp) -> Sequence[SSAValue]:
    """A generic with no outputs runs only for the effects of its body."""
    assert isinstance(op, GenericOp)
    nest = Nest.of(op)

    def step(inner: Builder, position: Sequence[SSAValue]) -> None:
        loops = [Index.of(value) for value in position]
        elements = [
            load(inner, access.value, access.at(loops).indices)
            if isinstance(access.value.type, SHAPED)
            else access.value
            for access in nest.inputs
        ]
        nest.inline(inner, elements, loops)

    for_each(builder, nest.extents(builder), step)
    return []
