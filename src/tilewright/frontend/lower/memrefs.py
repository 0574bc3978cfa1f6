"""Reduce `memref` and `bufferization` to their core ops.

Before:  %m = bufferization.to_buffer %t : tensor<4xf32> to memref<4xf32>
After:   %m = memref.alloc() : memref<4xf32>
         bufferization.materialize_in_destination %t in writable %m

An atomic update becomes a plain one, since the loops around it run in order.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Operation, SSAValue

from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.lower.atomics import combine
from tilewright.frontend.rewriting import (
    Lowering,
    as_new_memref,
    cast_index,
    integer_property,
    load,
    operand_groups,
    placeholder,
    splice,
    store,
)
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.shaped import Slice, allocate, empty, fill_shape, reinterpret, sizes_of, subview
from tilewright.ir.types import element_type, shape_of


def _allocate_like(builder: Builder, op: Operation, sizes: Sequence[Index]) -> SSAValue:
    type = op.results[0].type
    assert isinstance(type, MemRefType)
    return allocate(builder, sizes, type.element_type, space=type.memory_space)


def _to_buffer(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return [as_new_memref(builder, op.operands[0])]


def _clone(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    memref = _allocate_like(builder, op, sizes_of(builder, op.operands[0]))
    builder.op("memref.copy", [op.operands[0], memref])
    return [memref]


def _alloc_tensor(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    dynamic, copied, _ = operand_groups(op)
    type = op.results[0].type
    return copied or [empty(builder, fill_shape(type, dynamic), element_type(type))]


def _materialize(builder: Builder, op: Operation) -> Sequence[SSAValue] | None:
    source, destination = op.operands
    if not isinstance(destination.type, TensorType):
        return None
    Requirements(builder, op).same_shape(source, destination)
    return [source]


def _realloc(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    old, sizes = op.operands[0], fill_shape(op.results[0].type, op.operands[1:])
    new = _allocate_like(builder, op, sizes)
    kept = Slice.whole([builder.minimum(*sizes_of(builder, old), *sizes)])
    builder.op("memref.copy", [subview(builder, old, kept), subview(builder, new, kept)])
    builder.op("memref.dealloc", [old])
    return [new]


def _reshape(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (source, shape), checks = op.operands, Requirements(builder, op)
    rank = len(shape_of(op.results[0].type))
    sizes = checks.stated(
        [Index.of(cast_index(builder, load(builder, shape, [axis]))) for axis in range(rank)]
    )
    checks.same_count(source, sizes)
    return [reinterpret(builder, source, 0, sizes)]


def _atomic(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    value, memref, *position = op.operands
    old = load(builder, memref, position)
    store(builder, combine(builder, integer_property(op, "kind"), old, value), memref, position)
    return [old]


def _atomic_region(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    memref, *position = op.operands
    old = load(builder, memref, position)
    store(builder, splice(builder, op.regions[0].block, [old])[0], memref, position)
    return [old]


class LowerMemrefs(Lowering):
    name = "lower-memrefs"
    rules = {
        "bufferization.to_buffer": _to_buffer,
        "bufferization.clone": _clone,
        "bufferization.alloc_tensor": _alloc_tensor,
        "bufferization.dealloc_tensor": lambda builder, op: [],
        "bufferization.materialize_in_destination": _materialize,
        "memref.assume_alignment": lambda builder, op: op.operands,
        "memref.distinct_objects": lambda builder, op: op.operands,
        "memref.prefetch": lambda builder, op: [],
        "memref.generic_atomic_rmw": _atomic_region,
        "memref.realloc": _realloc,
        "memref.reshape": _reshape,
        "memref.atomic_rmw": _atomic,
        "ub.poison": lambda builder, op: [placeholder(builder, op.results[0].type)],
    }
