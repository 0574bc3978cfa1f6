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
from tilewright.reference.tm_tensor import along_dimension, check_same


def _places(
    frame: Frame, op: Operation, whole: Array, indices: Array, slices: Array, masks: Sequence[Array]
) -> tuple[Array, tuple[Value, ...]]:
    """Which slices move; and for each leading dimension of `whole`, the coordinate of each of those."""
    dimensions = integers(attribute(op, "dimension_map"))
    inner = whole.shape[len(dimensions) :]
    batch = slices.shape[: slices.ndim - len(inner)]
    rows = indices.astype(np.int64)[..., None] if indices.ndim == len(batch) else indices.astype(np.int64)
    check_same(slices.shape, batch + inner)
    check_same(rows.shape, (*batch, len(dimensions)))
    check_same(batch, *(mask.shape for mask in masks))
    moves = np.asarray(masks[0] != 0) if masks else np.ones(batch, bool)
    coordinates = [rows[moves][:, dimensions.index(axis)] for axis in sorted(dimensions)]
    return moves, frame.position(coordinates, whole.shape)


@implements("iree_linalg_ext.gather")
def _gather(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    source, indices, *masks, output = map(elements, operands)
    result, (moves, places) = np.array(output), _places(frame, op, source, indices, output, masks)
    result[moves] = source[places]
    return deliver([result], operands[-1:])


@implements("iree_linalg_ext.scatter")
def _scatter(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    updates, indices, *masks, output = map(elements, operands)
    result, (moves, places) = np.array(output), _places(frame, op, output, indices, updates, masks)
    for update, *place in zip(updates[moves], *places):
        (result[*place],) = frame.run(op.regions[0], [update, result[*place]])
    return deliver([result], operands[-1:])


@implements("iree_linalg_ext.arg_compare")
def _arg_compare(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    inputs, outputs, base = groups(op, operands)
    (values, *stated), (best, place) = along_dimension(op, inputs), map(elements, outputs)
    check_same(values.shape[1:], best.shape, place.shape)
    check_same(values.shape, *(indices.shape for indices in stated))
    indices = stated[0] if stated else (np.arange(len(values)) + sum(base)).astype(place.dtype)
    for value, index in zip(values, indices):
        (wins,) = frame.run(op.regions[0], [value, best])
        best, place = np.where(wins, value, best), np.where(wins, index, place)
    return deliver([best, place], outputs)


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


def _scores(frame: Frame, op: Any, operands: Sequence[Value], unit: float) -> tuple[Array, list[int], int]:
    """The masked scores in some unit; their loops; and how many of those, the first, are not the keys'."""
    arrays, loops, extents = list(map(elements, operands)), op.loops(), dict[int, int]()
    for array, own in zip(arrays, loops):
        check_same(array.shape, [extents.setdefault(*pair) for pair in zip(own, array.shape)])
    (query, key, value, scale, *masks), wide = zip(arrays[: len(op.inputs)], loops), np.float64
    output = loops[len(op.inputs)]
    rows = [loop for loop in output if loop in (*query[1], *key[1])]
    order = [*rows, *(loop for loop in value[1] if loop not in output)]
    frame.program.note_sum(arrays[len(op.inputs)].dtype, max(extents.values(), default=1))
    scores = np.einsum(query[0].astype(wide), query[1], key[0].astype(wide), key[1], order)
    scores = scores * float(scale[0]) / unit
    (changed,) = frame.run(op.body, [round_to(scores, storage(op.body.block.args[0].type))])
    scores = np.broadcast_to(changed, scores.shape).astype(wide)
    for mask, own in masks:
        added: Array = np.where(mask, 0.0, -np.inf) if mask.dtype == np.bool_ else mask.astype(wide) / unit
        scores = scores + _spread(added, own, order)
    return scores, order, len(rows)


def _spread(array: Array, own: Sequence[int], order: Sequence[int]) -> Array:
    """An array with its dimensions in the order of some loops, and of size 1 along those it lacks."""
    ordered = np.einsum(array, own, [loop for loop in order if loop in own])
    return np.expand_dims(ordered, [axis for axis, loop in enumerate(order) if loop not in own])


@implements("iree_linalg_ext.attention")
def _attention(frame: Frame, op: Any, *operands: Value) -> list[Value]:
    (scores, order, rank), loops = _scores(frame, op, operands, 1), op.loops()
    axes = tuple(range(rank, len(order)))
    weights = np.where(np.all(scores == -np.inf, axes, keepdims=True), 0.0, softmax(scores, axes))
    result = np.einsum(weights, order, elements(operands[2]).astype(np.float64), loops[2], loops[-1])
    return deliver([round_to(np.asarray(result), elements(operands[-1]).dtype)], operands[-1:])


@implements("iree_linalg_ext.online_attention")
def _online_attention(frame: Frame, op: Any, *operands: Value) -> list[Value]:
    (scores, order, rank), loops = _scores(frame, op, operands, np.log(op.base)), op.loops()
    axes, rows = tuple(range(rank, len(order))), order[:rank]
    value, output, top, total = (elements(each).astype(np.float64) for each in (operands[2], *operands[-3:]))
    top, total = _spread(top, loops[-2], rows), _spread(total, loops[-1], rows)
    new_top = np.maximum(top, scores.max(axes, initial=-np.inf))
    fading, weights = op.base ** (top - new_top), op.base ** (scores - np.expand_dims(new_top, axes))
    results = [
        output * _spread(fading, rows, loops[-3]) + np.einsum(weights, order, value, loops[2], loops[-3]),
        _spread(new_top, rows, loops[-2]),
        _spread(total * fading + weights.sum(axes), rows, loops[-1]),
    ]
    rounded = [round_to(np.asarray(new), elements(old).dtype) for new, old in zip(results, operands[-3:])]
    return deliver(rounded, operands[-3:])
