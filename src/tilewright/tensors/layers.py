"""Softmax, normalization and attention, in the forms that the passes fuse."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import UnitAttr

from tilewright.dialects.attention import PRODUCT
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import erase
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.attention import Attention
from tilewright.ir.linalg.formula import Formula, Tables, formula_of
from tilewright.ir.linalg.nest import Access, Nest, loop_indices
from tilewright.ir.program import NOT_POSITIVE
from tilewright.tensors import reductions, shapes, sizes, types
from tilewright.tensors.core import (
    Operand,
    Tensor,
    broadcast_reader,
    cast,
    compute,
    conform,
    empty,
    fold,
    full,
    pointwise,
    scalar,
)
from tilewright.tensors.elementwise import exp, is_infinite, log, rsqrt, tanh, where
from tilewright.tensors.reductions import Axes
from tilewright.tensors.scope import builder
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import BOOL


def softmax(x: Tensor, axis: int, masked: bool = False) -> Tensor:
    """If `masked`, a row of nothing but minus infinity gives zeros instead of NaN."""
    wide, kept = types.working(x.dtype), [own for own in range(x.rank) if own != axis]

    def of_rows(values: Tensor, start: float, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        first = full([x.shape[own] for own in kept], start, wide)
        return fold(
            x.shape, [axis], [(first, kept)], lambda at, old: [combine(cast(values[at], wide), *old)]
        )[0]

    def power(*at: Size) -> Tensor:
        shifted = cast(x[at], wide) - top[sizes.replaced(at, axis)]
        op = builder().op("math.exp", [shifted.value], [shifted.value.type])
        op.attributes[NOT_POSITIVE] = UnitAttr()
        return Tensor(op.results[0], (), wide)

    def share(*at: Size) -> Tensor:
        own, divisor = powers[at], total[sizes.replaced(at, axis)]
        # The largest power is 1, so only the sum of a row that is all masked is less.
        return cast(own / (divisor.maximum(1) if masked else divisor), x.dtype)

    # A NaN that the maximum passes over still reaches the whole row, through the sum.
    top = of_rows(x, float(np.finfo(wide).min) if masked else -math.inf, Tensor.larger_number)
    powers = compute(x.shape, power)
    total = of_rows(powers, 0, Tensor.__add__)
    return compute(x.shape, share)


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


@dataclass(frozen=True)
class Scoring:
    """How attention turns the product of a query and a key into a score: scaled, capped, and then masked."""

    scale: Operand | None = None
    softcap: float = 0
    masks: Sequence[Tensor] = ()
    """Each broadcasts to `[batch, head, query, key]`. A float is added, and a false boolean hides a key."""
    horizon: Size | None = None
    """If given, query `i` sees the keys up to `i + horizon`."""
    hides_by_adding: bool = False
    """Whether a hidden score has minus infinity added, which keeps a NaN, or is replaced by it."""


def attention(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
    """Of tensors `[batch, head, position, depth]`. Neighbouring heads of the query may share a key's head.

    A query that sees no key gives zeros.
    """
    [result] = (described := _attention(query, key, value, scoring)).build(builder()).res
    grouped = Tensor.of(result, query.dtype, [described.extents[loop] for loop in described.loops("oe")])
    return shapes.reshape(grouped, [*query.shape[:3], value.shape[3]])


def attention_scores(query: Tensor, key: Tensor, scoring: Scoring) -> Tensor:
    """The scores `[batch, head, query, key]` that `attention` never stores."""
    described = _attention(query, key, key, scoring)
    [scores] = described.scores(Tables(builder(), described.extents)).reads()
    grouped = Tensor.of(scores.value, types.working(query.dtype), described.extents[:5])
    return shapes.reshape(grouped, [*query.shape[:3], key.shape[2]])


def _attention(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Attention:
    """Its loops are the batch, the key's head, the query's head within those that share it, m, n, d and e."""
    wide, (batch, heads, length, depth) = types.working(query.dtype), query.shape
    outer = [batch, key.shape[1], sizes.quotient(heads, key.shape[1]), length]
    key = conform(key, [1 if key.shape[0] == 1 else batch, *key.shape[1:3], depth])
    value = conform(value, [1 if value.shape[0] == 1 else batch, *key.shape[1:3], value.shape[3]])
    if (scale := scoring.scale) is None:
        scale = depth**-0.5 if isinstance(depth, int) and depth else rsqrt(scalar(depth, wide))
    factor, products = cast(scalar(scale, wide)[()], wide), empty([*outer, key.shape[2]], wide)

    def reader(mask: Tensor) -> Callable[[Sequence[Size]], Tensor]:
        first, second, *rest = [1] * (4 - mask.rank) + list(mask.shape)
        grouped = shapes.reshape(mask, [first, *([1, 1] if second == 1 else outer[1:3]), *rest])
        return broadcast_reader(grouped, products.shape)

    # Floats come first, so that a score which is replaced stays so.
    readers = [reader(mask) for mask in sorted(scoring.masks, key=lambda mask: mask.dtype == BOOL)]

    def adjust(*at: Size) -> Tensor:
        score, entries = products[at] * factor, [read(at) for read in readers]
        if scoring.softcap:
            score = tanh(score / scoring.softcap) * scoring.softcap
        if scoring.horizon is not None:
            entries.append(scalar(at[4]) <= scalar(at[3] + scoring.horizon))
        for entry in entries:
            if entry.dtype == BOOL and not scoring.hides_by_adding:
                score = where(entry, score, -math.inf)
            else:
                score += (
                    where(entry, scalar(0, wide), -math.inf) if entry.dtype == BOOL else cast(entry, wide)
                )
        return score

    # The library writes the formula as a generic, of which only the body is kept.
    scores = compute(products.shape, adjust).value.owner
    assert isinstance(scores, GenericOp)
    nest, (b, h, g, m, n, d, e) = Nest.of(scores), loop_indices(7)
    score = formula_of(nest, nest.yielded[0], loop_indices(5))
    assert score is not None
    erase(scores)
    score = score.replacing(
        Formula.read(Access(products.value, (b, h, g, m, n))), Formula(PRODUCT, score.type)
    )
    operands = [
        Access(shapes.reshape(query, [*outer, depth]).value, (b, h, g, m, d)),
        *(
            Access(x.value, (b if x.shape[0] == batch else Index(0), h, n, last))
            for x, last in ((key, d), (value, e))
        ),
        Access(empty([*outer, value.shape[3]], query.dtype).value, (b, h, g, m, e)),
    ]
    may_see_none = bool(readers) or (scoring.horizon is not None and not sizes.is_at_most(0, scoring.horizon))
    extents = sizes.indices([*products.shape, depth, value.shape[3]])
    return Attention.standard(extents, [4, 1, 1, 1], operands, score, may_see_none)
