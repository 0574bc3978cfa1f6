"""The `memref` and `bufferization` dialects. Every access, view and cast is checked."""

from itertools import pairwise
from math import prod

import numpy as np
from xdsl.dialects.builtin import MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import Attribute, Operation

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.ir.types import static_layout
from tilewright.reference import tensors
from tilewright.reference.buffers import Buffer, elements, row_major
from tilewright.reference.combiners import KINDS, combine
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements
from tilewright.reference.tensors import sizes_from, slice_of, spelled


def _misfit(buffer: Buffer, type: Attribute) -> bool:
    """Whether a type states a stride or an offset that is not the buffer's."""
    if not isinstance(type, MemRefType) or 0 in buffer.sizes or (layout := static_layout(type)) is None:
        return False
    strides = row_major(buffer.sizes) if isinstance(type.layout, NoneAttr) else layout[0]
    return layout[1] not in (None, buffer.offset) or any(
        size > 1 and stated not in (None, stride)
        for stated, stride, size in zip(strides, buffer.strides, buffer.sizes)
    )


def typed(buffer: Buffer, op: Operation) -> Buffer:
    """The result of an op, once it is seen to be what its type says."""
    type = op.results[0].type
    tensors.check_shape(buffer.sizes, type)
    if _misfit(buffer, type):
        raise Error(f"strides {list(buffer.strides)} and offset {buffer.offset} do not fit {type}")
    return buffer


@implements("memref.alloc", "memref.alloca")
def _allocate(frame: Frame, op: Operation, *operands: Value) -> Buffer:
    dynamic, symbols = groups(op, operands)
    return Buffer.allocate(op.results[0].type, sizes_from(op.results[0].type, dynamic), symbols)


@implements("memref.dealloc")
def _free(frame: Frame, op: Operation, buffer: Buffer) -> None:
    if buffer.allocation.is_freed:
        raise Error("a memref is deallocated twice")
    buffer.allocation.is_freed = True


@implements("memref.realloc")
def _reallocate(frame: Frame, op: Operation, old: Buffer, *dynamic: Value) -> Buffer:
    new = Buffer.allocate(op.results[0].type, sizes_from(op.results[0].type, dynamic))
    kept = min(*old.sizes, *new.sizes)
    new.array[:kept] = old.array[:kept]
    _free(frame, op, old)
    return new


@implements("bufferization.dealloc_tensor")
def _free_tensor(frame: Frame, op: Operation, tensor: Array) -> None:
    """A tensor lives as long as something refers to it."""


@implements("memref.load")
def _load(frame: Frame, op: Operation, buffer: Buffer, *indices: Value) -> Value:
    return tensors.extract(frame, op, buffer.array, *indices)


@implements("memref.store")
def _store(frame: Frame, op: Operation, value: Array, buffer: Buffer, *indices: Value) -> None:
    buffer.writable[frame.position(indices, buffer.sizes)] = value


@implements("memref.atomic_rmw")
def _modify(frame: Frame, op: Operation, value: Array, buffer: Buffer, *indices: Value) -> Value:
    old = _load(frame, op, buffer, *indices)
    kind = KINDS[attribute(op, "kind").value.data]
    _store(frame, op, combine(kind, op.results[0].type, old, value), buffer, *indices)
    return old


@implements("memref.generic_atomic_rmw")
def _modify_by_region(frame: Frame, op: Operation, buffer: Buffer, *indices: Value) -> Value:
    old = _load(frame, op, buffer, *indices)
    _store(frame, op, frame.run(op.regions[0], [old])[0], buffer, *indices)
    return old


@implements("memref.prefetch", "affine.prefetch")
def _prefetch(frame: Frame, op: Operation, *operands: Value) -> None:
    """A hint, which may point anywhere."""


@implements("memref.copy", "bufferization.materialize_in_destination")
def _copy(frame: Frame, op: Operation, source: Value, target: Value) -> Value:
    shapes = elements(source).shape, elements(target).shape
    if shapes[0] != shapes[1]:
        raise Error(f"cannot copy {spelled(shapes[0])} to {spelled(shapes[1])}")
    if not isinstance(target, Buffer):
        return source
    target.writable[...] = elements(source)
    return None


@implements("bufferization.to_tensor")
def _to_tensor(frame: Frame, op: Operation, buffer: Buffer) -> Array:
    return buffer.array.copy()


@implements("bufferization.to_buffer", "bufferization.clone")
def _to_buffer(frame: Frame, op: Operation, source: Value) -> Buffer:
    return Buffer.holding(elements(source), op.results[0].type)


@implements("memref.cast", "memref.memory_space_cast", "memref.assume_alignment")
def _cast(frame: Frame, op: Operation, buffer: Buffer) -> Buffer | None:
    return typed(buffer, op) if op.results else None


@implements("memref.subview")
def _subview(frame: Frame, op: Operation, *operands: Value) -> Buffer:
    source, type = operands[0], op.results[0].type
    offsets, sizes, steps = slice_of(op, groups(op, operands)[1:])
    tensors.check_slice(source.sizes, offsets, sizes, steps)
    offset = source.offset + sum(start * stride for start, stride in zip(offsets, source.strides))
    kept = tensors.kept_dimensions(op, type)
    strides = [source.strides[dimension] * steps[dimension] for dimension in kept]
    if isinstance(type, MemRefType) and isinstance(type.layout, StridedLayoutAttr):
        # Which of several unit dimensions remains shows only in the stride that the type gives it.
        stated = type.layout.get_strides()
        strides = [
            s if sizes[d] == 1 and s is not None else ours for d, s, ours in zip(kept, stated, strides)
        ]
    return typed(source.viewed(offset, [sizes[dimension] for dimension in kept], strides), op)


@implements("memref.reinterpret_cast")
def _reinterpret(frame: Frame, op: Operation, *operands: Value) -> Buffer:
    (offset,), sizes, strides = slice_of(op, groups(op, operands)[1:])
    return typed(operands[0].viewed(offset, sizes, strides), op)


@implements("memref.view")
def _view(frame: Frame, op: Operation, source: Buffer, start: Value, *dynamic: Value) -> Buffer:
    type = op.results[0].type
    sizes = sizes_from(type, dynamic)
    flat = source.retyped(type, int(start))
    if prod(sizes) > flat.sizes[0]:
        raise Error(f"a view of {prod(sizes)} elements is out of bounds: {flat.sizes[0]} fit")
    return flat.viewed(0, sizes, row_major(sizes))


@implements("memref.extract_strided_metadata", "vmvx.get_buffer_descriptor")
def _metadata(frame: Frame, op: Operation, source: Buffer) -> list[Value]:
    return [source.viewed(0, [], []), *map(np.int64, [source.offset, *source.sizes, *source.strides])]


@implements("memref.extract_aligned_pointer_as_index")
def _address(frame: Frame, op: Operation, source: Buffer) -> Value:
    return np.int64(source.base.ctypes.data)


@implements("memref.expand_shape")
def _expand(frame: Frame, op: Operation, source: Buffer, *dynamic: Value) -> Buffer:
    sizes = tensors.expanded_sizes(op, source.sizes, dynamic)
    strides = [
        stride * step
        for group, stride in zip(tensors.reassociation(op), source.strides)
        for step in row_major([sizes[dimension] for dimension in group])
    ]
    return typed(source.viewed(source.offset, sizes, strides or [1] * len(sizes)), op)


@implements("memref.collapse_shape")
def _collapse(frame: Frame, op: Operation, source: Buffer) -> Buffer:
    sizes, strides = [], []
    for group in tensors.reassociation(op):
        moving = [dimension for dimension in group if source.sizes[dimension] != 1] or group[-1:]
        for outer, inner in pairwise(moving):
            if 0 not in source.sizes and source.strides[outer] != source.strides[inner] * source.sizes[inner]:
                raise Error(f"cannot collapse dimensions {outer} and {inner}, which are not contiguous")
        sizes.append(prod(source.sizes[dimension] for dimension in group))
        strides.append(source.strides[moving[-1]])
    return typed(source.viewed(source.offset, sizes, strides), op)


@implements("memref.reshape")
def _reshape(frame: Frame, op: Operation, source: Buffer, shape: Buffer) -> Buffer:
    sizes = tensors.reshaped(source.array, shape.array.tolist()).shape
    return typed(source.viewed(source.offset, sizes, row_major(sizes)), op)


@implements("memref.transpose")
def _transpose(frame: Frame, op: Operation, source: Buffer) -> Buffer:
    order = [result.position for result in attribute(op, "permutation").data.results]
    sizes, strides = ([listed[d] for d in order] for listed in (source.sizes, source.strides))
    return typed(source.viewed(source.offset, sizes, strides), op)
