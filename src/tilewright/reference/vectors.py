"""The `vector` dialect."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from tilewright.elements import Array
from tilewright.ir.types import is_float
from tilewright.reference import combiners
from tilewright.reference.buffers import Buffer, elements
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements, integers, mixed
from tilewright.reference.numbers import storage
from tilewright.reference.tensors import sizes_from


def _shape(op: Operation) -> list[int]:
    return sizes_from(op.results[0].type, [])


@implements("vector.broadcast", "vector.splat")
def _broadcast(frame: Frame, op: Operation, source: Array) -> Array:
    return np.broadcast_to(source, _shape(op))


@implements("vector.shape_cast", "vector.bitcast")
def _reinterpret(frame: Frame, op: Operation, source: Array) -> Array:
    type = op.results[0].type
    stored = np.ascontiguousarray(source).reshape(-1)
    if (source.dtype == np.bool_) != (storage(type) == np.bool_):
        packs = np.packbits if source.dtype == np.bool_ else np.unpackbits
        stored = packs(stored.view(np.uint8), bitorder="little")
    return stored.view(storage(type)).reshape(_shape(op))


@implements("vector.step")
def _step(frame: Frame, op: Operation) -> Array:
    return np.arange(_shape(op)[0], dtype=storage(op.results[0].type))


@implements("vector.create_mask", "vector.constant_mask")
def _mask(frame: Frame, op: Operation, *dynamic: Value) -> Array:
    counts = dynamic or integers(attribute(op, "mask_dim_sizes"))
    mask = np.zeros(_shape(op) or [1], np.bool_)
    mask[tuple(slice(max(int(count), 0)) for count in counts)] = True
    return mask.reshape(_shape(op))


@implements("vector.extract")
def _extract(frame: Frame, op: Operation, source: Array, *dynamic: Value) -> Value:
    return source[frame.position(mixed(op, "static_position", dynamic), source.shape)]


@implements("vector.insert")
def _insert(frame: Frame, op: Operation, value: Array, target: Array, *dynamic: Value) -> Array:
    result = np.array(target)
    result[frame.position(mixed(op, "static_position", dynamic), target.shape)] = value
    return result


@implements("vector.extract_strided_slice")
def _extract_slice(frame: Frame, op: Operation, source: Array) -> Array:
    offsets = integers(attribute(op, "offsets"))
    return source[tuple(slice(offset, offset + size) for offset, size in zip(offsets, _shape(op)))]


@implements("vector.insert_strided_slice")
def _insert_slice(frame: Frame, op: Operation, source: Array, target: Array) -> Array:
    result, sizes = np.array(target), (1,) * (target.ndim - source.ndim) + source.shape
    result[tuple(slice(at, at + size) for at, size in zip(integers(attribute(op, "offsets")), sizes))] = (
        source
    )
    return result


@implements("vector.shuffle")
def _shuffle(frame: Frame, op: Operation, first: Array, second: Array) -> Array:
    return np.concatenate(np.atleast_1d(first, second))[integers(attribute(op, "mask"))]


@implements("vector.interleave")
def _interleave(frame: Frame, op: Operation, first: Array, second: Array) -> Array:
    return np.stack([first, second], -1).reshape(_shape(op))


@implements("vector.deinterleave")
def _deinterleave(frame: Frame, op: Operation, source: Array) -> list[Value]:
    return [source[..., ::2], source[..., 1::2]]


@implements("vector.transpose")
def _transpose(frame: Frame, op: Operation, source: Array) -> Array:
    return source.transpose(integers(attribute(op, "permutation")))


def _kind(op: Operation, type: Attribute) -> str:
    stated = attribute(op, "kind")
    name = "add" if stated is None else str(stated.data.value)
    return name + ("f" if is_float(type) else "i") if name in ("add", "mul", "and", "or", "xor") else name


@implements("vector.reduction", "vector.multi_reduction")
def _reduce(frame: Frame, op: Operation, source: Array, *initial: Array) -> Array:
    type, stated = op.results[0].type, attribute(op, "reduction_dims")
    kind, axes = _kind(op, type), range(source.ndim) if stated is None else integers(stated)
    partial = combiners.fold(kind, combiners.opened(kind, type, source), axes).reshape(_shape(op))
    for value in initial:
        partial = combiners.join(kind, partial, combiners.opened(kind, type, value))
    return combiners.closed(kind, type, partial)


@implements("vector.outerproduct")
def _outer_product(frame: Frame, op: Operation, left: Array, right: Array, *initial: Array) -> Array:
    type = op.results[0].type
    multiply = "mulf" if is_float(type) else "muli"
    product = combiners.combine(multiply, type, left[:, None] if right.ndim else left, right)
    return combiners.combine(_kind(op, type), type, initial[0], product) if initial else product


def _positions(frame: Frame, array: Array, indices: Sequence[Value], mask: Any) -> tuple[Array, ...]:
    """The checked indices of the lanes in a mask."""
    return frame.position([np.broadcast_to(index, mask.shape)[mask] for index in indices], array.shape)


def _read(frame: Frame, array: Array, indices: Sequence[Value], mask: Array, others: Array) -> Array:
    result = np.array(np.broadcast_to(others, mask.shape))
    if mask.any():
        result[mask] = array[_positions(frame, array, indices, mask)]
    return result


def _write(frame: Frame, array: Array, indices: Sequence[Value], mask: Array, value: Array) -> None:
    if mask.any():
        array[_positions(frame, array, indices, mask)] = np.asarray(value)[mask] if indices else value


def _block(start: Sequence[Value], shape: Sequence[int]) -> list[Value]:
    """The indices of a vector that lies along the last dimensions."""
    lanes = [0] * len(start) + list(np.indices(shape, sparse=True))
    return [index + lane for index, lane in zip(start, lanes[len(shape) :])]


@implements("vector.load")
def load(frame: Frame, op: Operation, buffer: Buffer, *indices: Value) -> Value:
    shape = [] if buffer.base.ndim > 1 else _shape(op)
    return np.array(buffer.array[frame.position(_block(indices, shape), buffer.sizes)]).reshape(_shape(op))


@implements("vector.store")
def store(frame: Frame, op: Operation, value: Array, buffer: Buffer, *indices: Value) -> None:
    shape = () if buffer.base.ndim > 1 else value.shape
    buffer.writable[frame.position(_block(indices, shape), buffer.sizes)] = value


@implements("vector.maskedload")
def _load_masked(frame: Frame, op: Operation, buffer: Buffer, *rest: Value) -> Array:
    *indices, mask, others = rest
    return _read(frame, buffer.array, _block(indices, mask.shape), mask, others)


@implements("vector.maskedstore")
def _store_masked(frame: Frame, op: Operation, buffer: Buffer, *rest: Value) -> None:
    *indices, mask, value = rest
    _write(frame, buffer.writable, _block(indices, mask.shape), mask, value)


@implements("vector.gather")
def _gather(frame: Frame, op: Operation, source: Value, *rest: Value) -> Array:
    *outer, last, offsets, mask, others = rest
    return _read(frame, elements(source), [*outer, last + offsets.astype(np.int64)], mask, others)


@implements("vector.scatter")
def _scatter(frame: Frame, op: Operation, buffer: Buffer, *rest: Value) -> None:
    *outer, last, offsets, mask, value = rest
    _write(frame, buffer.writable, [*outer, last + offsets.astype(np.int64)], mask, value)


def _transfer(
    op: Operation, type: Attribute, array: Array, start: Sequence[Value], masks: Sequence[Array]
) -> tuple[list[Value], Array]:
    """The indices of each lane of a transfer, and which lanes take part."""
    assert isinstance(type, VectorType)
    shape, indices = type.get_shape(), list(start)
    mask = np.ones(shape, np.bool_)
    in_bounds = integers(attribute(op, "in_bounds"))
    lanes: dict[int, Value] = {}
    for axis, result in enumerate(attribute(op, "permutation_map").data.results):
        for dimension in result.used_dims():
            lanes[dimension] = np.indices(shape, sparse=True)[axis]
            indices[dimension] = start[dimension] + lanes[dimension]
            if not in_bounds[axis]:
                mask &= indices[dimension] < array.shape[dimension]
    for given in masks:  # A mask has the source's order of dimensions, and none that is broadcast.
        mask &= given[tuple(lanes[dimension] for dimension in sorted(lanes))]
    return indices, mask


@implements("vector.transfer_read")
def _transfer_read(frame: Frame, op: Operation, *operands: Value) -> Array:
    (source,), start, (padding,), masks = groups(op, operands)
    array = elements(source)
    return _read(frame, array, *_transfer(op, op.results[0].type, array, start, masks), padding)


@implements("vector.transfer_write")
def _transfer_write(frame: Frame, op: Operation, *operands: Value) -> Array | None:
    (value,), (target,), start, masks = groups(op, operands)
    array = target.writable if isinstance(target, Buffer) else np.array(target)
    _write(frame, array, *_transfer(op, op.operands[0].type, array, start, masks), value)
    return array if op.results else None
