"""The ops of IREE's `iree_linalg_ext` that `tm_tensor` lacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.reference.buffers import elements
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements, integers
from tilewright.reference.linalg import deliver, softmax
from tilewright.reference.numbers import round_to, storage
from tilewright.reference.tm_tensor import check_same


def _places(frame: Frame, op: Operation, whole: Array, indices: Array, slices: Array) -> tuple[Value, ...]:
    """For each leading dimension of `whole`, the coordinate of every slice."""
    dimensions = integers(attribute(op, "dimension_map"))
    inner = whole.shape[len(dimensions) :]
    batch = slices.shape[: slices.ndim - len(inner)]
    rows = indices.astype(np.int64)[..., None] if indices.ndim == len(batch) else indices.astype(np.int64)
    check_same(slices.shape, batch + inner)
    check_same(rows.shape, (*batch, len(dimensions)))
    return frame.position([rows[..., dimensions.index(axis)] for axis in sorted(dimensions)], whole.shape)


@implements("iree_linalg_ext.gather")
def _gather(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    source, indices, output = map(elements, operands)
    return deliver([np.asarray(source[_places(frame, op, source, indices, output)])], operands[-1:])


@implements("iree_linalg_ext.scatter")
def _scatter(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    updates, indices, output = map(elements, operands)
    result, places = np.array(output), _places(frame, op, output, indices, updates)
    for which in np.ndindex(*places[0].shape):
        place = tuple(coordinates[which] for coordinates in places)
        (result[place],) = frame.run(op.regions[0], [updates[which], result[place]])
    return deliver([result], operands[-1:])


def _joined(parts: Sequence[Value]) -> Array:
    real, imaginary = (elements(part).astype(np.float64) for part in parts)
    check_same(real.shape, imaginary.shape)
    return np.asarray(real + 1j * imaginary)


@implements("iree_linalg_ext.fft")
def _fft_stage(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    (stage, *stated), outputs = groups(op, operands)
    numbers = _joined(outputs)
    if not 0 < stage <= 48 or numbers.shape[-1] % (1 << int(stage)):
        raise Error(f"a length of {numbers.shape[-1]} has no stage {stage}")
    half = 1 << int(stage) - 1
    roots = _joined(stated) if stated else np.exp(-1j * np.pi * np.arange(half) / half)
    check_same(roots.shape, [half])
    first, second = numbers.reshape(-1, 2, half).swapaxes(0, 1)
    result = np.stack([first + roots * second, first - roots * second], 1).reshape(numbers.shape)
    dtype = elements(outputs[0]).dtype
    return deliver([round_to(result.real, dtype), round_to(result.imag, dtype)], outputs)


@implements("iree_linalg_ext.attention")
def _attention(frame: Frame, op: Any, *operands: Value) -> list[Value]:
    arrays, loops, extents = list(map(elements, operands)), op.loops(), dict[int, int]()
    for array, own in zip(arrays, loops):
        check_same(array.shape, [extents.setdefault(*pair) for pair in zip(own, array.shape)])
    (query, key, value, scale, *masks, output), wide = zip(arrays, loops), np.float64
    keys = [loop for loop in value[1] if loop not in output[1]]
    order = [*(loop for loop in output[1] if loop in (*query[1], *key[1])), *keys]
    frame.program.note_sum(output[0].dtype, max(extents.values(), default=1))
    scores = np.einsum(query[0].astype(wide), query[1], key[0].astype(wide), key[1], order) * float(scale[0])
    (changed,) = frame.run(op.body, [round_to(scores, storage(op.body.block.args[0].type))])
    scores = np.broadcast_to(changed, scores.shape).astype(wide)
    for mask, own in masks:
        added: Array = np.where(mask, 0.0, -np.inf) if mask.dtype == np.bool_ else mask.astype(wide)
        ordered = np.einsum(added, own, [loop for loop in order if loop in own])
        scores = scores + ordered.reshape([extents[loop] if loop in own else 1 for loop in order])
    axes = tuple(range(len(order) - len(keys), len(order)))
    weights = np.where(np.all(scores == -np.inf, axes, keepdims=True), 0.0, softmax(scores, axes))
    result = np.einsum(weights, order, value[0].astype(wide), value[1], output[1])
    return deliver([round_to(np.asarray(result), output[0].dtype)], operands[-1:])
