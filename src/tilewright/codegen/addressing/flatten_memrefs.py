"""Send every access through a flat view of its base buffer, so that no other view remains.

Before:  %tile = memref.subview %a[%i, 8] [4, 4] [1, 1] : memref<64x32xf32> to ...
         %x = memref.load %tile[%r, %c]

After:   %base, ... = memref.extract_strided_metadata %a
         %flat = memref.reinterpret_cast %base to offset: [0], sizes: [2048], strides: [1]
         %at = affine.apply affine_map<()[i, r, c] -> (i * 32 + r * 32 + c + 8)>()[%i, %r, %c]
         %x = memref.load %flat[%at]

A view that is passed on, to a call, a terminator or a dispatch, becomes one `memref.reinterpret_cast` of its
base, and `memref.dim` folds. Assumes strided layouts, and vectors of one dimension.
"""

from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.memref import DeallocOp, ReinterpretCastOp
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.indexing.index import Index
from tilewright.ir.memrefs.descriptors import (
    METADATA,
    VIEWS,
    describe,
    flat_view,
    layout_of,
    root_of,
    selected_size,
)
from tilewright.ir.memrefs.scopes import erase_unused, scoped_ops
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import Slice
from tilewright.ir.types import Shape, shape_of

ACCESSES = {
    "memref.load": 0,
    "memref.store": 1,
    "memref.atomic_rmw": 1,
    "memref.prefetch": 0,
    "vector.load": 0,
    "vector.store": 1,
    "vector.maskedload": 0,
    "vector.maskedstore": 0,
    "vector.gather": 0,
    "vector.scatter": 0,
    "vector.expandload": 0,
    "vector.compressstore": 0,
}
"""Which operand is the memref. The indices follow it."""


class FlattenMemrefs(Pass):
    name = "flatten-memrefs"

    def run(self, module: ModuleOp) -> None:
        displaced: list[SSAValue] = []
        for builder, op in scoped_ops(module):
            if op.name in VIEWS and isinstance(op.results[0].type, MemRefType):
                displaced.append(op.results[0])
            elif not any(isinstance(operand.type, MemRefType) for operand in op.operands):
                continue
            elif op.name in ACCESSES:
                displaced += _flatten_access(builder, op, ACCESSES[op.name])
            elif op.name == "memref.dim":
                replace(op, [_size(builder, *op.operands)])
            elif isinstance(op, DeallocOp):
                op.operands = [root_of(op.operands[0])]
            else:
                op.operands = [_single_view(builder, operand) for operand in op.operands]
        erase_unused(displaced)


def _flatten_access(builder: Builder, op: Operation, position: int) -> list[SSAValue]:
    """Returns the indices that the op no longer uses."""
    operands = list(op.operands)
    memref = operands[position]
    if _is_flat_view(memref):
        return []
    end = position + 1 + len(shape_of(memref.type))
    indices = operands[position + 1 : end]
    descriptor = describe(builder, memref)
    is_direct = descriptor.offset == 0 and descriptor.strides == [1]
    address = indices[0] if is_direct else builder.index(descriptor.address(indices))
    operands[position:end] = [flat_view(builder, descriptor), address]
    op.operands = operands
    return indices


def _is_flat_view(memref: SSAValue) -> bool:
    if not isinstance(memref, OpResult) or not isinstance(memref.op, ReinterpretCastOp):
        return False
    base = memref.op.operands[0].owner
    return (
        isinstance(base, Operation)
        and base.name == METADATA
        and base.operands[0] is root_of(memref)
        and layout_of(memref) == ((1,), 0)
    )


def _size(builder: Builder, memref: SSAValue, dimension: SSAValue) -> SSAValue:
    sizes = describe(builder, memref).sizes
    if (position := constant_integer(dimension)) is not None and 0 <= position < len(sizes):
        return builder.index(sizes[position])
    return selected_size(builder, sizes, dimension)


def _single_view(builder: Builder, value: SSAValue) -> SSAValue:
    """The same memref, of the same type, at most one `memref.reinterpret_cast` away from its base."""
    if (
        not isinstance(value, OpResult)
        or value.op.name not in VIEWS
        or not isinstance(value.type, MemRefType)
    ):
        return value
    if (view := builder.known.get(("single view", value))) is not None:
        return view
    descriptor = describe(builder, value)
    strides, offset = layout_of(value)

    def as_stated(indices: list[Index], stated: Shape) -> list[Index]:
        return [
            Index.atom(builder.index(index)) if number is None else Index(number)
            for index, number in zip(indices, stated)
        ]

    slice = Slice(
        as_stated([descriptor.offset], (offset,)),
        as_stated(descriptor.sizes, shape_of(value.type)),
        as_stated(descriptor.strides, strides),
    )
    view = slice.op(builder, "memref.reinterpret_cast", [[descriptor.base]], [value.type]).results[0]
    builder.known["single view", value] = view
    return view
