"""Reductions and scans along axes."""

import operator
from collections.abc import Callable, Sequence

from tilewright.tensors import shapes, sizes, types
from tilewright.tensors.core import (
    Operand,
    Position,
    Tensor,
    as_tensor,
    cast,
    compute,
    empty,
    fold,
    full,
    scalar,
)
from tilewright.tensors.elementwise import is_nan, where

Axes = Sequence[int]


def reduce(
    tensors: Sequence[Tensor],
    axes: Axes,
    starts: Sequence[Operand],
    combine: Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]],
    keep: bool = False,
) -> list[Tensor]:
    """Reduces tensors of one shape together. `combine` gets the results so far, then the next elements."""
    shape = tensors[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    outputs = [
        (full([shape[axis] for axis in kept], start, x.dtype), kept) for x, start in zip(tensors, starts)
    ]
    results = fold(shape, axes, outputs, lambda at, running: combine(running, [x[at] for x in tensors]))
    return [shapes.unsqueeze(result, *axes) for result in results] if keep else results


def _reduce(
    x: Tensor, axes: Axes, start: Operand, combine: Callable[[Tensor, Tensor], Tensor], keep: bool
) -> Tensor:
    if not axes:
        return as_tensor(x)
    wide = cast(x, types.working(x.dtype))
    return cast(reduce([wide], axes, [start], lambda old, new: [combine(*new, *old)], keep)[0], x.dtype)


def total(x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    return _reduce(x, axes, 0, operator.add, keep)


def product(x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    return _reduce(x, axes, 1, operator.mul, keep)


def largest(x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    """NaN if any is. Of booleans, whether any is true."""
    return _reduce(x, axes, types.extremes(x.dtype)[0], Tensor.maximum, keep)


def smallest(x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    """NaN if any is. Of booleans, whether all are true."""
    return _reduce(x, axes, types.extremes(x.dtype)[1], Tensor.minimum, keep)


def mean(x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    wide = cast(x, types.working(x.dtype))
    return cast(total(wide, axes, keep) / sizes.count(x.shape[axis] for axis in axes), x.dtype)


def place_of(x: Tensor, axis: int, best: Tensor, last: bool = False) -> Tensor:
    """Where along an axis `x` first, or last, equals `best`, which lacks that axis. NaN matches NaN."""

    def candidate(*at: sizes.Size) -> Tensor:
        matches = x[at].equals(wanted := best[sizes.replaced(at, axis)])
        matches = matches | (is_nan(x[at]) & is_nan(wanted)) if x.is_float else matches
        return where(matches, scalar(at[axis]), -1 if last else x.shape[axis])

    return (largest if last else smallest)(compute(x.shape, candidate), [axis])


def scan(
    tensors: Sequence[Tensor],
    axis: int,
    starts: Sequence[Operand],
    combine: Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]],
) -> list[Tensor]:
    """As `reduce`, but in order, and it gives every partial result."""
    shape = tensors[0].shape
    loops, rest = range(len(shape)), sizes.replaced(shape, axis)
    others = [loop for loop in loops if loop != axis]
    partial = [(empty(shape, x.dtype), loops) for x in tensors]
    carried = [(full(rest, start, x.dtype), others) for x, start in zip(tensors, starts)]

    def step(at: Position, running: list[Tensor]) -> Sequence[Tensor]:
        return list(combine(running[len(tensors) :], [x[at] for x in tensors])) * 2

    return fold(shape, [axis], [*partial, *carried], step)[: len(tensors)]


def running_total(x: Tensor, axis: int) -> Tensor:
    wide = cast(x, types.working(x.dtype))
    return cast(scan([wide], axis, [0], lambda old, new: [old[0] + new[0]])[0], x.dtype)
