"""Sequences and optionals inside a graph. A sequence is a tuple here, and an empty optional is None."""

from __future__ import annotations

from typing import Any

from tilewright.errors import Error
from tilewright.importers.onnx.nodes import Graph, rule
from tilewright.importers.onnx.values import Known, Tensors, Value, axis_of, sizes_of, tensor_of
from tilewright.importers.tensors import shapes, sizes
from tilewright.importers.tensors.core import Tensor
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


@rule("SequenceEmpty", "SequenceConstruct")
def construct(*tensors: Value, dtype: int = 1) -> Tensors:
    return tensors


@rule("SequenceLength")
def length(sequence: Tensors) -> Known:
    return Known.of(len(sequence))


@rule("SequenceAt")
def at(sequence: Tensors, position: Size) -> Value:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@rule("SequenceInsert")
def insert(sequence: Tensors, x: Value, position: Size | None = None) -> Tensors:
    place = len(sequence) if position is None else _position(position, len(sequence), len(sequence))
    return (*sequence[:place], x, *sequence[place:])


@rule("SequenceErase")
def erase(sequence: Tensors, position: Size = -1) -> Tensors:
    place = _position(position, len(sequence), len(sequence) - 1)
    return (*sequence[:place], *sequence[place + 1 :])


@rule("SequenceMap")
def map_over(*operands: Any, body: Graph) -> list[Tensors]:
    rows = [body(*(x[n] if isinstance(x, tuple) else x for x in operands)) for n in range(len(operands[0]))]
    return [tuple(row[output] for row in rows) for output in range(body.output_count)]


@rule("SplitToSequence")
def split(x: Tensor, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    axis = axis_of(axis, x.rank)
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
    join = shapes.stack if new_axis else shapes.concatenate
    return join([*map(tensor_of, sequence)], axis_of(axis, sequence[0].rank + new_axis))


@rule("Optional")
def optional(x: Any = None, *, type: object = None) -> list[Any]:
    return [x]


@rule("OptionalHasElement")
def has_element(x: Any = None) -> Known:
    return Known.of(x is not None)
