"""Make every change of a tensor's shape or type a `flow.tensor.reshape`, with a check that it is possible.

Before:  %r = tensor.collapse_shape %t [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
After:   %r = flow.tensor.reshape %t : tensor<?x4xf32>{%n} -> tensor<?xf32>{%n * 4}
"""

from collections.abc import Sequence

from xdsl.dialects import tensor
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.checks.views import expanded_sizes
from tilewright.frontend.rewriting import Lowering, cast_index, load
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_array, constant_integer
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.memrefs.descriptors import reassociation
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.ir.types import shape_of


def _reshaped(builder: Builder, op: Operation, sizes: Sequence[Index]) -> Sequence[SSAValue]:
    return [reshape(builder, op.operands[0], sizes, op.results[0].type)]


def _expand(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return _reshaped(builder, op, expanded_sizes(builder, op))


def _collapse(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    before, checks = sizes_of(builder, op.operands[0]), Requirements(builder, op)
    sizes = [product(before[dimension] for dimension in group) for group in reassociation(op)]
    if not sizes:
        checks.same_count(op.operands[0], sizes)
    return _reshaped(builder, op, checks.stated(sizes))


def _cast(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return _reshaped(builder, op, Requirements(builder, op).stated(sizes_of(builder, op.operands[0])))


def _reshape(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    source, shape = op.operands
    checks = Requirements(builder, op)
    sizes = checks.stated([_entry(builder, shape, axis) for axis in range(len(shape_of(op.results[0].type)))])
    checks.valid_sizes(sizes)
    checks.same_count(source, sizes)
    return _reshaped(builder, op, sizes)


def _entry(builder: Builder, shape: SSAValue, position: int) -> Index:
    """One element of a shape, read from the ops that put the shape together where they show it."""
    while isinstance(shape, OpResult) and isinstance(shape.op, tensor.InsertOp):
        value, rest, index = shape.op.operands
        if (written := constant_integer(index)) is None:
            break
        if written == position:
            return Index.of(cast_index(builder, value))
        shape = rest
    if (array := constant_array(shape)) is not None:
        return Index(int(array[position]))
    return Index.of(cast_index(builder, load(builder, shape, [position])))


class LowerReshapes(Lowering):
    name = "lower-reshapes"
    rules = {
        "tensor.expand_shape": _expand,
        "tensor.collapse_shape": _collapse,
        "tensor.cast": _cast,
        "tensor.reshape": _reshape,
    }
