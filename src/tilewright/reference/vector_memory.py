"""The `vector` ops that read and write memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from tilewright.elements import Array
from tilewright.reference.buffers import Buffer, elements
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements, integers
from tilewright.reference.vectors import masks_around, result_shape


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
    shape = [] if buffer.base.ndim > 1 else result_shape(op)
    return np.array(buffer.array[frame.position(_block(indices, shape), buffer.sizes)]).reshape(
        result_shape(op)
    )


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


@implements("vector.expandload")
def _load_expanded(frame: Frame, op: Operation, buffer: Buffer, *rest: Value) -> Array:
    *outer, last, mask, others = rest
    return _read(frame, buffer.array, [*outer, last + np.cumsum(mask).reshape(mask.shape) - 1], mask, others)


@implements("vector.compressstore")
def _store_compressed(frame: Frame, op: Operation, buffer: Buffer, *rest: Value) -> None:
    *outer, last, mask, value = rest
    _write(frame, buffer.writable, [*outer, last + np.cumsum(mask).reshape(mask.shape) - 1], mask, value)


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
    masks += masks_around(frame, op)
    return _read(frame, array, *_transfer(op, op.results[0].type, array, start, masks), padding)


@implements("vector.transfer_write")
def _transfer_write(frame: Frame, op: Operation, *operands: Value) -> Array | None:
    (value,), (target,), start, masks = groups(op, operands)
    array = target.writable if isinstance(target, Buffer) else np.array(target)
    masks += masks_around(frame, op)
    _write(frame, array, *_transfer(op, op.operands[0].type, array, start, masks), value)
    return array if op.results else None
