"""Sequences and optionals inside a graph. A sequence is a tuple or a `Stack`. An empty optional is None."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.importers.onnx.nodes import Graph, rule
from tilewright.importers.onnx.values import Known, Stack, Tensors, Value, axis_of, sizes_of, tensor_of
from tilewright.importers.tensors import control, shapes, sizes
from tilewright.importers.tensors.core import Tensor, scalar
from tilewright.importers.tensors.scope import Unsupported
from tilewright.importers.tensors.sizes import Size


def _static(number: Size, what: str) -> int:
    if not isinstance(number, int):
        raise Unsupported(f"{what} is not known until the model runs")
    return number


def _position(position: Size, length: int, last: int) -> int:
    if not -length <= (number := _static(position, "the position in a sequence")) <= last:
        raise Error(f"a sequence of {length} has no position {number}")
    return number + length if number < 0 else number


def _listed(sequence: Tensors) -> tuple[Value, ...]:
    if not isinstance(sequence, Stack):
        return sequence
    count = _static(sequence.rows.shape[0], "the length of the sequence")
    return tuple(shapes.select(sequence.rows, 0, number) for number in range(count))


def rows_of(sequence: Tensors) -> Tensor:
    return sequence.rows if isinstance(sequence, Stack) else shapes.stack([*map(tensor_of, sequence)], 0)


def _with_row(rows: Tensor, x: Tensor) -> Tensor:
    """While there are no rows, their shape means nothing."""
    is_empty = scalar(rows.shape[0]).equals(0)
    for own, other in zip(rows.shape[1:], x.shape, strict=True):
        message = "the tensors of a sequence of dynamic length must have one shape"
        control.require(is_empty | scalar(own).equals(scalar(other)), message)
    return shapes.concatenate([shapes.reshape(rows, [rows.shape[0], *x.shape]), shapes.unsqueeze(x, 0)], 0)


@rule("SequenceEmpty", "SequenceConstruct")
def construct(*tensors: Value, dtype: int = 1) -> Tensors:
    return tensors


@rule("SequenceLength")
def length(sequence: Tensors) -> Known:
    return Known.of(
        np.array(sequence.rows.shape[0] if isinstance(sequence, Stack) else len(sequence), object)
    )


@rule("SequenceAt")
def at(sequence: Tensors, position: Size) -> Value:
    if isinstance(sequence, Stack) or not isinstance(position, int):
        rows = rows_of(sequence)
        return shapes.select(rows, 0, sizes.if_less(position, 0, position + rows.shape[0], position))
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@rule("SequenceInsert")
def insert(sequence: Tensors, x: Value, position: Size | None = None) -> Tensors:
    if isinstance(sequence, Stack) and position is None:
        return Stack(_with_row(sequence.rows, tensor_of(x)))
    sequence = _listed(sequence)
    place = len(sequence) if position is None else _position(position, len(sequence), len(sequence))
    return (*sequence[:place], x, *sequence[place:])


@rule("SequenceErase")
def erase(sequence: Tensors, position: Size = -1) -> Tensors:
    sequence = _listed(sequence)
    place = _position(position, len(sequence), len(sequence) - 1)
    return (*sequence[:place], *sequence[place + 1 :])


@rule("SequenceMap")
def map_over(*operands: Any, body: Graph) -> list[Tensors]:
    operands = tuple(_listed(x) if isinstance(x, Stack) else x for x in operands)
    rows = [body(*(x[n] if isinstance(x, tuple) else x for x in operands)) for n in range(len(operands[0]))]
    return [tuple(row[output] for row in rows) for output in range(body.output_count)]


@rule("SplitToSequence")
def split(x: Tensor, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    axis = axis_of(axis, x.rank)
    if split is None and not isinstance(x.shape[axis], int):
        rows = shapes.move_axis(x, axis, 0)
        return Stack(shapes.unsqueeze(rows, axis + 1) if keepdims else rows)
    extent, lengths = x.shape[axis], [1] if split is None else sizes_of(split)
    if split is None or not split.rank:
        [most] = lengths
        count = _static(sizes.ceiling_quotient(extent, most), "the length of the sequence")
        lengths = [sizes.least(most, extent - number * most) for number in range(count)]
    sizes.require_equal(sum(lengths), extent, "the parts must add up to the size that is split")
    parts = shapes.split(x, axis, lengths)
    return tuple(shapes.squeeze(part, axis) if split is None and not keepdims else part for part in parts)


@rule("ConcatFromSequence")
def concatenate(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, Stack):
        axis = axis_of(axis, sequence.rows.rank - 1 + new_axis)
        moved = shapes.move_axis(sequence.rows, 0, axis)
        merged = [*moved.shape[:axis], sizes.count(moved.shape[axis : axis + 2]), *moved.shape[axis + 2 :]]
        return moved if new_axis else shapes.reshape(moved, merged)
    join = shapes.stack if new_axis else shapes.concatenate
    return join([*map(tensor_of, sequence)], axis_of(axis, sequence[0].rank + new_axis))


@rule("Optional")
def optional(x: Any = None, *, type: object = None) -> list[Any]:
    return [x]


@rule("OptionalHasElement")
def has_element(x: Any = None) -> Known:
    return Known.of(x is not None)
