"""Reductions, scans and softmax."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from weakref import WeakKeyDictionary

from tilewright.importers.onnx.nodes import RULES, rule
from tilewright.importers.onnx.rules.shapes import flatten, per_axis
from tilewright.importers.onnx.values import Sizes, axes_of, axis_of
from tilewright.tensors import control, layers, reductions, shapes, sizes, types
from tilewright.tensors.core import Tensor, cast, compute, scalar
from tilewright.tensors.elementwise import absolute, exp, log, log1p, modulo, sqrt, where
from tilewright.tensors.reductions import Axes, total
from tilewright.tensors.types import FLOAT64, INT64

Reduction = Callable[[Tensor, Axes, bool], Tensor]


def along_any(axes: Sizes, rank: int, function: Callable[[list[int]], Tensor]) -> Tensor:
    """Axes that are known only when the model runs get a branch for each choice of them."""
    if None not in sizes.static(axes):
        return function(sorted(set(axes_of(axes, rank))))
    marks = [scalar(mark).equals(1) for mark in per_axis(axes, [1] * len(axes), [0] * rank)]
    cases = [
        (
            reduce(operator.and_, (marks[axis] for axis in each)),
            partial(lambda each: [function(each)], list(each)),
        )
        for each in combinations(range(rank), len(axes))
    ]
    return control.switch(cases, "an axis is repeated")[0]


def _in_floats(function: Reduction) -> Reduction:
    def widened(x: Tensor, axes: Axes, keep: bool) -> Tensor:
        return cast(function(cast(x, types.working(x.dtype) if x.is_float else FLOAT64), axes, keep), x.dtype)

    return widened


def _reduction(function: Reduction) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, axes: Sizes | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        axes = axes or list(range(0 if noop_with_empty_axes else x.rank))
        return along_any(axes, x.rank, lambda axes: function(x, axes, bool(keepdims)))

    return apply


_unrounded: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()


def _sum(x: Tensor, axes: Axes, keep: bool) -> Tensor:
    wide = total(cast(x, types.working(x.dtype)), axes, keep)
    if (result := cast(wide, x.dtype)) is not wide:
        _unrounded[result] = wide
    return result


@rule("Log")
def _log(x: Tensor) -> Tensor:
    """A log-softmax that is written out takes it of a sum near 1, of which 16 bits would keep nothing."""
    return cast(log(_unrounded.get(x, x)), x.dtype)


def _saturating(function: Reduction) -> Reduction:
    """An integer result that does not fit becomes the nearest one that does, as in ONNX Runtime."""

    def saturated(x: Tensor, axes: Axes, keep: bool) -> Tensor:
        exact = function(x, axes, keep)
        if x.is_float:
            return exact
        estimate = function(cast(x, FLOAT64), axes, keep)
        has_wrapped = absolute(estimate - cast(exact, FLOAT64)) > 2.0 ** (types.bits(x.dtype) - 1)
        return where(has_wrapped, cast(estimate, x.dtype), exact)

    return saturated


def _mean(x: Tensor, axes: Axes, keep: bool) -> Tensor:
    """That of integers is exact and cut towards zero, even where their sum does not fit."""
    if x.is_float:
        return reductions.mean(x, axes, keep)
    count = scalar(sizes.count(x.shape[axis] for axis in axes))
    guess = cast(reductions.mean(cast(x, FLOAT64), axes, keep), x.dtype)
    # Both sides may wrap, but their difference is small and so it is right.
    rest = total(cast(x, INT64), axes, keep) - cast(guess, INT64) * count
    count = count.maximum(1)
    fraction = modulo(rest, count)
    below = guess + cast((rest - fraction) / count, x.dtype)
    return below + cast((below < 0) & (fraction > 0), x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _saturating(_sum),
    "ReduceProd": _saturating(reductions.product),
    "ReduceMax": reductions.largest,
    "ReduceMin": reductions.smallest,
    "ReduceMean": _mean,
    "ReduceL1": _saturating(lambda x, axes, keep: total(absolute(x), axes, keep)),
    "ReduceSumSquare": _saturating(lambda x, axes, keep: cast(total(_squared(x), axes, keep), x.dtype)),
    "ReduceL2": _in_floats(lambda x, axes, keep: sqrt(total(x * x, axes, keep))),
    "ReduceLogSum": _in_floats(lambda x, axes, keep: log(total(x, axes, keep))),
    "ReduceLogSumExp": _in_floats(layers.log_sum_exp),
}
RULES.update({name: _reduction(function) for name, function in _REDUCTIONS.items()})


def _squared(x: Tensor) -> Tensor:
    wide = cast(x, types.working(x.dtype))
    return wide * wide


def _place_of(best: Reduction) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = axis_of(axis, x.rank)
        sizes.require_at_most(1, x.shape[axis], "an empty axis has no largest or smallest element")
        place = reductions.place_of(x, axis, best(x, [axis], False), bool(select_last_index))
        return shapes.unsqueeze(place, axis) if keepdims else place

    return apply


RULES.update(ArgMax=_place_of(reductions.largest), ArgMin=_place_of(reductions.smallest))


def _cumulative(start: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, axis: Sizes, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        def along(axes: Sequence[int]) -> Tensor:
            [axis], flipped = axes, axes if reverse else []
            terms = shapes.flip(cast(x, types.working(x.dtype)), flipped)
            if exclusive:
                later = shapes.pad(terms, [(int(each == axis), 0) for each in range(x.rank)], start)
                terms = shapes.narrow(later, axis, 0, x.shape[axis])
            [result] = reductions.scan([terms], axis, [start], lambda old, new: [combine(*old, *new)])
            return cast(shapes.flip(result, flipped), x.dtype)

        return along_any(axis, x.rank, along)

    return apply


RULES.update(CumSum=_cumulative(0, operator.add), CumProd=_cumulative(1, operator.mul))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    place = reductions.place_of(x, axis, reductions.largest(x, [axis]))
    return compute(x.shape, lambda *at: cast(place[sizes.replaced(at, axis)].equals(at[axis]), x.dtype))


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest power, 1, is kept out of the sum, or a logarithm just below 0 would round to 0."""
    wide = cast(x, types.working(x.dtype))
    shifted = wide - reductions.largest(wide, [axis], keep=True)
    ties = total(cast(shifted.equals(0), wide.dtype), [axis], keep=True)
    others = total(where(shifted.equals(0), 0, exp(shifted)), [axis], keep=True)
    return cast(shifted - log1p(ties - 1 + others), x.dtype)


def over_rows(
    function: Callable[[Tensor, int], Tensor], x: Tensor, opset: int, axis: int | None = None
) -> Tensor:
    """Until opset 13, a row was all the axes from `axis` on."""
    axis = axis_of((1 if opset < 13 else -1) if axis is None else axis, x.rank)
    if opset >= 13 or axis == x.rank - 1:
        return function(x, axis)
    return shapes.reshape(function(flatten(x, axis=axis), 1), x.shape)


def _row_rule(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return lambda node, x, *, axis=None: over_rows(function, x, node.opset, axis)


RULES.update(
    Softmax=_row_rule(layers.softmax), LogSoftmax=_row_rule(_log_softmax), Hardmax=_row_rule(_hardmax)
)
