"""torch-mlir's `tm_tensor` dialect, and the ops of `iree_linalg_ext` that mean the same."""

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.ir import Operation, Region

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.reference.buffers import elements
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements, integers
from tilewright.reference.linalg import deliver, softmax
from tilewright.reference.numbers import round_to
from tilewright.reference.tensors import spelled


def along_dimension(op: Operation, values: Sequence[Value]) -> list[Array]:
    """Copies of some operands, with the op's dimension first."""
    return [
        np.moveaxis(np.array(elements(value)), attribute(op, "dimension").value.data, 0) for value in values
    ]


def _restored(op: Operation, rows: Sequence[Array]) -> list[Array]:
    return [np.moveaxis(array, 0, attribute(op, "dimension").value.data) for array in rows]


def check_same(*shapes: Sequence[int]) -> None:
    if len(set(map(tuple, shapes))) > 1:
        raise Error(f"sizes do not match: {' and '.join(map(spelled, shapes))}")


@implements("tm_tensor.scan", "iree_linalg_ext.scan")
def _scan(frame: Frame, op: Operation, source: Value, output: Value, initial: Value) -> list[Value]:
    (rows,), total = along_dimension(op, [source]), elements(initial)
    check_same(rows.shape[1:], total.shape)
    frame.program.note_sum(rows.dtype, len(rows))
    is_inclusive = bool(attribute(op, "inclusive").value.data)
    result = np.empty_like(rows)
    if len(rows):
        result[0] = rows[0] if is_inclusive else total
    for step in range(1, len(rows)):
        (result[step],) = frame.run(
            op.regions[0], [result[step - 1], rows[step if is_inclusive else step - 1]]
        )
    total = result[-1] if len(rows) else total
    return deliver([*_restored(op, [result]), total], [output, initial])


@implements("tm_tensor.scatter")
def _scatter(frame: Frame, op: Operation, source: Value, places: Value, output: Value) -> list[Value]:
    updates, indices, result = elements(source), elements(places).astype(np.int64), np.array(elements(output))
    check_same(updates.shape[:1], indices.shape[:1])
    within = [0] * (result.ndim - updates.ndim + 1) + list(np.indices(updates.shape[1:], sparse=True))
    for update, starts in zip(updates, indices):
        position = list(within)
        for dimension, start in zip(integers(attribute(op, "dimension_map")), starts):
            position[dimension] = position[dimension] + start
        place = frame.position(position, result.shape)
        (result[place],) = frame.run(op.regions[0], [update, result[place]])
    return deliver([result], [output])


def _exchanges(count: int) -> Iterator[tuple[Array, Array]]:
    """The rounds of Batcher's odd-even merge sort: the positions that each one compares."""
    for level in range(max(count - 1, 0).bit_length()):
        run = 1 << level
        for distance in (run >> shift for shift in range(level + 1)):
            low = np.arange(distance % run, count - distance)
            low = low[(low - distance % run) // distance % 2 == 0]
            low = low[low // (2 * run) == (low + distance) // (2 * run)]
            yield low, low + distance


def _sort(frame: Frame, comparator: Region, arrays: Sequence[Array], keys: int) -> None:
    """Sorts along the first axis, in place and stably. The comparator sees the first `keys` arrays."""

    def precedes(first: Array, second: Array) -> Value:
        return frame.run(comparator, [array[side] for array in arrays[:keys] for side in (first, second)])[0]

    origins = np.indices(arrays[0].shape)[0]
    for low, high in _exchanges(len(origins)):
        forward, backward = precedes(low, high), precedes(high, low)
        swaps = np.where(forward == backward, origins[low] > origins[high], backward)
        for array in (*arrays, origins):
            first, second = array[low], array[high]
            array[low], array[high] = np.where(swaps, second, first), np.where(swaps, first, second)


@implements("tm_tensor.sort", "iree_linalg_ext.sort")
def _sort_together(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    inputs, outputs = groups(op, operands)
    arrays = along_dimension(op, inputs or outputs)
    check_same(*(array.shape for array in arrays))
    _sort(frame, op.regions[0], arrays, len(arrays))
    return deliver(_restored(op, arrays), outputs)


@implements("tm_tensor.topk", "iree_linalg_ext.topk", "iree_linalg_ext.topk_v2")
def _top(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    inputs, outputs = groups(op, operands)
    given, best = along_dimension(op, inputs), along_dimension(op, outputs)
    if len(given) < len(best):
        given.append(np.indices(given[0].shape, best[1].dtype)[0])
    check_same(*(array.shape[1:] for array in (*given, *best)))
    arrays = [np.concatenate(pair) for pair in zip(best, given)]
    _sort(frame, op.regions[0], arrays, 1)
    return deliver(_restored(op, [array[: len(best[0])] for array in arrays]), outputs)


@implements("tm_tensor.attention")
def _attention(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    query, key, value, *masks, output = map(elements, operands)
    check_same(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    check_same(key.shape[-2:], (value.shape[-2], query.shape[-1]))
    frame.program.note_sum(output.dtype, max(key.shape[-2:]))
    stated = attribute(op, "scale")
    scale = np.float64(query.shape[-1]) ** -0.5 if stated is None else stated.value.data
    scores = query.astype(np.float64) @ key.astype(np.float64).swapaxes(-1, -2) * scale
    for mask in masks:
        check_same(scores.shape, mask.shape)
        scores = (
            np.where(mask, scores, -np.inf) if mask.dtype == np.bool_ else scores + mask.astype(np.float64)
        )
    # As in PyTorch, a query that may see no key gives zeros.
    weights = np.where(np.all(scores == -np.inf, -1, keepdims=True), 0.0, softmax(scores, -1))
    return deliver([round_to(weights @ value.astype(np.float64), output.dtype)], operands[-1:])
