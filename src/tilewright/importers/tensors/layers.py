"""Softmax, normalization and attention, in the forms that the passes fuse."""

import math

from tilewright.frontend.lower import softmax as lowering
from tilewright.importers.tensors import products, reductions, shapes, sizes, types
from tilewright.importers.tensors.core import (
    Operand,
    Tensor,
    broadcast_reader,
    cast,
    compute,
    pointwise,
    scalar,
)
from tilewright.importers.tensors.elementwise import exp, is_infinite, log, rsqrt, where
from tilewright.importers.tensors.reductions import Axes
from tilewright.importers.tensors.scope import builder
from tilewright.importers.tensors.sizes import Size
from tilewright.importers.tensors.types import BOOL


def softmax(x: Tensor, axis: int, masked: bool = False) -> Tensor:
    """If `masked`, a row of nothing but minus infinity gives zeros instead of NaN."""
    return Tensor(lowering.softmax(builder(), x.value, axis, masked), x.shape, x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    wide = cast(x, types.working(x.dtype))
    shifted = wide - reductions.largest(wide, [axis], keep=True)
    return cast(shifted - log(reductions.total(exp(shifted), [axis], keep=True)), x.dtype)


def log_sum_exp(x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    wide = cast(x, types.working(x.dtype))
    top = pointwise(lambda top: where(is_infinite(top), 0, top), reductions.largest(wide, axes, keep=True))
    result = cast(log(reductions.total(exp(wide - top), axes, keep=True)) + top, x.dtype)
    return result if keep else shapes.squeeze(result, *axes)


def moments(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The mean and the variance, which keep the axes, in the working type. Two passes, so nothing cancels."""
    wide = cast(x, types.working(x.dtype))
    mean = reductions.mean(wide, axes, keep=True)
    squares = pointwise(lambda element, mean: (element - mean) * (element - mean), wide, mean)
    return mean, reductions.mean(squares, axes, keep=True)


def normalize(
    x: Tensor, mean: Tensor | None, factor: Tensor, scale: Tensor | None, shift: Tensor | None
) -> Tensor:
    """`(x - mean) * factor * scale + shift`, computed in the type of `factor`. All broadcast."""
    result = cast(x, factor.dtype)
    result = (result if mean is None else result - cast(mean, factor.dtype)) * factor
    result = result if scale is None else result * cast(scale, factor.dtype)
    return cast(result if shift is None else result + cast(shift, factor.dtype), x.dtype)


def layer_norm(
    x: Tensor, axes: Axes, scale: Tensor | None, shift: Tensor | None, epsilon: Operand
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean, and the reciprocal of the deviation."""
    mean, variance = moments(x, axes)
    factor = rsqrt(variance + epsilon)
    return normalize(x, mean, factor, scale, shift), mean, factor


def rms_norm(x: Tensor, axes: Axes, scale: Tensor | None, epsilon: Operand) -> tuple[Tensor, Tensor]:
    """The result, and the reciprocal of the root mean square."""
    wide = cast(x, types.working(x.dtype))
    factor = rsqrt(reductions.mean(wide * wide, axes, keep=True) + epsilon)
    return normalize(x, None, factor, scale, None), factor


def attention_scores(
    query: Tensor, key: Tensor, mask: Tensor | None, scale: Operand | None, horizon: Size | None
) -> Tensor:
    """`scores[batch, key's head, query's head within those that share it, query, key]`; see `attention`."""
    wide, (batch, heads, length, depth) = types.working(query.dtype), query.shape
    shared = sizes.quotient(heads, key.shape[1])
    query = shapes.reshape(query, [batch, key.shape[1], shared, length, depth])
    scores = products.contract(query, "bhgmd", key, "bhnd", "bhgmn", wide)
    if scale is None:
        scale = depth**-0.5 if isinstance(depth, int) and depth else rsqrt(scalar(depth, wide))
    factor = scalar(scale, wide)
    if mask is not None:
        first, second, *rest = [1] * (4 - mask.rank) + list(mask.shape)
        mask = shapes.reshape(mask, [first, *([1, 1] if second == 1 else scores.shape[1:3]), *rest])
    read_mask = None if mask is None else broadcast_reader(mask, scores.shape)

    def adjust(*at: Size) -> Tensor:
        score = scores[at] * cast(factor[()], wide)
        if read_mask is not None:
            entry = read_mask(at)
            score = where(entry, score, -math.inf) if entry.dtype == BOOL else score + cast(entry, wide)
        return score if horizon is None else where(scalar(at[4]) <= scalar(at[3] + horizon), score, -math.inf)

    return compute(scores.shape, adjust)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    scale: Operand | None = None,
    horizon: Size | None = None,
) -> Tensor:
    """Of tensors `[batch, head, position, depth]`. Neighbouring heads of the query may share a key's head.

    A boolean mask keeps the scores where it is true, and any other is added. With a `horizon`, query `i` sees
    the keys up to `i + horizon`. A query that sees no key gives zeros.
    """
    scores = attention_scores(query, key, mask, scale, horizon)
    may_see_none = mask is not None or (horizon is not None and not sizes.is_at_most(0, horizon))
    result = products.contract(softmax(scores, 4, may_see_none), "bhgmn", value, "bhne", "bhgme")
    return cast(shapes.reshape(result, [*query.shape[:3], value.shape[3]]), query.dtype)
