"""Stable sorts along an axis, and searches in what is sorted."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import IntegerAttr, i64

from tilewright.ir.builder import segments
from tilewright.tensors import control, shapes
from tilewright.tensors.core import Tensor, conform, scalar
from tilewright.tensors.elementwise import is_nan, where
from tilewright.tensors.indexing import scalar_region
from tilewright.tensors.scope import builder
from tilewright.tensors.sizes import Size


def sort_by(tensors: Sequence[Tensor], axis: int, precedes: Callable[..., Tensor]) -> list[Tensor]:
    """Sorts tensors of one shape together. `precedes` gets two elements of the first, two of the next, ..."""
    tensors = [conform(x, tensors[0].shape) for x in tensors]
    if 0 in tensors[0].shape:
        return tensors
    values = [x.value for x in tensors]
    op = builder().op(
        "iree_linalg_ext.sort",
        values,
        [value.type for value in values],
        {"dimension": IntegerAttr(axis, i64), **segments(0, len(values))},
        [scalar_region([x.dtype for x in tensors for _ in range(2)], precedes)],
    )
    return [Tensor(result, x.shape, x.dtype) for result, x in zip(op.results, tensors)]


def is_before(first: Tensor, second: Tensor) -> Tensor:
    """`<`, with NaN after every number."""
    return (first < second) | (is_nan(second) & ~is_nan(first)) if first.is_float else first < second


def sort(x: Tensor, axis: int, descending: bool = False) -> list[Tensor]:
    """The values and where each came from. NaN is the largest."""

    def precedes(first: Tensor, second: Tensor, *_: Tensor) -> Tensor:
        return is_before(second, first) if descending else is_before(first, second)

    return sort_by([x, shapes.iota(x.shape, axis)], axis, precedes)


def top(x: Tensor, axis: int, count: Size, largest: bool = True) -> list[Tensor]:
    return first_by(x, axis, count, (lambda a, b: is_before(b, a)) if largest else is_before)


def first_by(x: Tensor, axis: int, count: Size, precedes: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
    """The elements that a stable sort would put first, and where each came from."""
    both = [x, shapes.iota(x.shape, axis)]
    kept = [shapes.narrow(each, axis, 0, count) for each in both]
    if 0 in kept[0].shape:
        return kept
    rest = [shapes.narrow(each, axis, count, x.shape[axis] - count) for each in both]
    op = builder().op(
        "iree_linalg_ext.topk",
        [each.value for each in (*rest, *kept)],
        [each.value.type for each in kept],
        {"dimension": IntegerAttr(axis, i64), **segments(2, 2)},
        [scalar_region([x.dtype] * 2, precedes)],
    )
    return [Tensor(result, like.shape, like.dtype) for result, like in zip(op.results, kept)]


def bisect(length: Size, is_below: Callable[[Tensor], Tensor]) -> Tensor:
    """Inside a formula: the first index that is not `is_below`, given that all those before it are."""

    def halve(ends: list[Tensor]) -> list[Tensor]:
        low, high = ends
        below = is_below(middle := (low + high) >> 1)
        return [where(below, middle + 1, low), where(below, high, middle)]

    return control.repeat_while(lambda ends: ends[0] < ends[1], [scalar(0), scalar(length)], halve)[0]
