"""For each element, the least and the greatest f32 that the rule in docs/numerics.md allows.

An op that IEEE 754 defines is applied to both ends in f32, so it has no tolerance. A sum is widened by the
size of its own terms, unless they are whole numbers that add up exactly in any order.
"""

from dataclasses import dataclass, replace

import numpy as np

ROUNDING = 2.0**-24
FORMULA_ROUNDINGS = 16
"""What a math function or the formula of a norm may add."""
TINY, LARGEST = 2.0**-126, float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Interval:
    """Both ends are NaN where the element must be. From -inf to inf it may be anything, even NaN."""

    low: np.ndarray
    high: np.ndarray
    terms: np.ndarray
    """The total size of the terms, of an element that is a sum, and otherwise its own."""
    is_whole: np.ndarray
    """Whether it is a known whole number, also before its last rounding, which a sum may fuse away."""

    @property
    def is_free(self):
        return (self.low == -np.inf) & (self.high == np.inf)

    @property
    def may_be_zero(self):
        return (self.low <= 0) & (self.high >= 0)

    def moved(self, function):
        return Interval(*map(function, (self.low, self.high, self.terms, self.is_whole)))

    def holds(self, x):
        return self.is_free | ((self.low <= x) & (x <= self.high)) | (np.isnan(self.low) & np.isnan(x))


def between(low, high, free=False):
    """Where only one end is infinite or NaN, nothing is claimed."""
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    is_known = (low == high) | (np.isnan(low) & np.isnan(high))
    free = free | ~(is_known | (np.isfinite(low) & np.isfinite(high)))
    low, high = np.where(free, -np.inf, low), np.where(free, np.inf, high)
    return Interval(
        low, high, np.maximum(abs(low), abs(high)).astype(float), (low == high) & (low == np.rint(low))
    )


def exactly(x):
    return between(x, x)


def widened(x, roundings, size=None, floor=TINY):
    slack = roundings * ROUNDING * (x.terms if size is None else size) + floor
    slack = np.where(np.isfinite(x.low), slack, 0)
    return between(x.low - slack, x.high + slack, x.is_free)


def unless_overflowing(x, terms):
    """Finite terms whose total size is past the largest f32 may overflow, to either side, in some order."""
    return between(x.low, x.high, np.isfinite(terms) & (terms > LARGEST))


def monotone(function, x):
    ends = function(x.low), function(x.high)
    return between(np.minimum(*ends), np.maximum(*ends), x.is_free | (np.isnan(ends[0]) != np.isnan(ends[1])))


def corners(function, a, b, free=False):
    """Of a function that is monotone in each operand."""
    ends = np.array([function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)])
    is_torn = np.isnan(ends).any(0) & ~np.isnan(ends).all(0)
    return between(ends.min(0), ends.max(0), a.is_free | b.is_free | is_torn | free)


def multiply(a, b):
    result = corners(np.multiply, a, b)
    return replace(result, is_whole=result.is_whole & a.is_whole & b.is_whole)


def divide(a, b):
    return corners(np.divide, a, b, b.may_be_zero)  # The sign of a zero is not tracked.


def absolute(x):
    ends = abs(x.low), abs(x.high)
    return between(np.where(x.may_be_zero, 0, np.minimum(*ends)), np.maximum(*ends), x.is_free)


def square(x):
    return multiply(absolute(x), absolute(x))


def approximate(function, x, least=-np.inf, most=np.inf):
    """Of a monotone math function whose results lie within these limits."""
    result = widened(monotone(lambda end: function(end.astype(float)), x), FORMULA_ROUNDINGS)
    return monotone(lambda end: np.clip(end, least, most), result)


def equal(a, b):
    is_certain = (a.low == a.high) & (b.low == b.high) & (a.low == b.low)
    return between(is_certain, (a.low <= b.high) & (b.low <= a.high), a.is_free | b.is_free)


def where(condition, a, b):
    low, high = (np.where(condition.low > 0, x, y) for x, y in ((a.low, b.low), (a.high, b.high)))
    return between(low, high, condition.low != condition.high)


def _roundings(count):
    """How many roundings of its terms' total size a sum may be off by. One long running total is too poor."""
    return min(count + 2, max(count / 4, 256), 1024)


def _middle_and_radius(x):
    low, high = (np.where(np.isfinite(x.low), end, 0).astype(float) for end in (x.low, x.high))
    return (low + high) / 2, (high - low) / 2


def products(function, a, b, count, addend=None):
    """Each element of `function(a, b)` is a sum of `count` products, and `addend` is one more term."""

    def meets(left, right):
        if not (left.any() and right.any()):
            return np.False_
        return function(left.astype(np.float32), right.astype(np.float32)) > 0

    (x, x_radius), (y, y_radius) = _middle_and_radius(a), _middle_and_radius(b)
    x_size, y_size = abs(x) + x_radius, abs(y) + y_radius
    value, terms = function(x, y), function(x_size, y_size)
    spread = terms - function(abs(x), abs(y)) if x_radius.any() or y_radius.any() else 0
    is_whole = ~(meets(~a.is_whole, y_size > 0) | meets(x_size > 0, ~b.is_whole))
    if addend is not None:
        value, terms, is_whole = value + addend.low, terms + addend.terms, is_whole & addend.is_whole
    slack = spread + _roundings(count) * ROUNDING * terms + np.where(terms > 0, TINY, 0)
    slack = np.where(is_whole & (terms <= 2**24), 0, slack)
    free = terms + slack > LARGEST
    if not (np.isfinite(a.low).all() and np.isfinite(b.low).all()):
        special = function(*(np.where(np.isfinite(z.low), middle, z.low) for z, middle in ((a, x), (b, y))))
        value = np.where(np.isfinite(special), value, special)
        free = free | meets(a.is_free, np.ones(y.shape, bool)) | meets(np.ones(x.shape, bool), b.is_free)
        free = free | meets(np.isinf(a.low), b.may_be_zero & (y_radius > 0))
        free = free | meets(a.may_be_zero & (x_radius > 0), np.isinf(b.low))
    result = between(value - slack, value + slack, free)
    return replace(result, terms=np.where(np.isfinite(result.low), terms, np.inf))


def matmul(a, b, addend=None):
    return products(np.matmul, a, b, a.low.shape[-1], addend)


def convolution(x, weights, bias, stride, pad, groups):
    def convolve(image, filters):
        padded = np.pad(image, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, filters.shape[2:], (2, 3))
        pairs = zip(np.split(windows[:, :, ::stride, ::stride], groups, 1), np.split(filters, groups))
        return np.concatenate([np.tensordot(*pair, [(1, 4, 5), (1, 2, 3)]) for pair in pairs], 3).transpose(
            0, 3, 1, 2
        )

    return products(convolve, x, weights, weights.low[0].size, bias.moved(lambda b: b[:, None, None]))


def total(x, axes):
    count = int(np.prod([x.low.shape[axis] for axis in axes]))
    return products(lambda terms, one: terms.sum(axes, keepdims=True) * one, x, exactly(1), count)


def mean(x, axes):
    sums = total(x, axes)
    return divide(sums, exactly(x.low.size // sums.low.size))


def running_total(x, axis):
    return products(lambda terms, one: terms.cumsum(axis) * one, x, exactly(1), x.low.shape[axis])


def extreme(function, x, axes):
    ends = (function(end, axes, keepdims=True) for end in (x.low, x.high))
    return between(*ends, x.is_free.any(axes, keepdims=True))


def above_least(x, axis):
    """One value is the same for all its users, so this is never negative, however inexact the value is."""
    return monotone(lambda end: np.maximum(end, 0), corners(np.subtract, x, extreme(np.min, x, (axis,))))


def argmax(x, axis):
    """From the first to the last place that can be the first of the largest."""
    is_possible = x.high >= x.low.max(axis, keepdims=True)
    is_possible &= np.cumsum(is_surely := x.low >= x.high.max(axis, keepdims=True), axis) <= is_surely
    first = is_possible.argmax(axis, keepdims=True)
    last = x.low.shape[axis] - 1 - np.flip(is_possible, axis).argmax(axis, keepdims=True)
    return between(first, last, (x.is_free | np.isnan(x.low)).any(axis, keepdims=True))


def log_softmax(x, axis):
    def end(own, others, direction):
        top = others.max(axis, keepdims=True).astype(float)
        result = own - top - np.log(np.exp(others - top).sum(axis, keepdims=True))
        roundings = _roundings(own.shape[axis]) + FORMULA_ROUNDINGS + 4 * abs(result)
        return np.minimum(result + np.where(np.isfinite(result), direction * roundings * ROUNDING, 0), 0)

    free = (x.is_free | (x.high == np.inf)).any(axis, keepdims=True)
    return between(end(x.low, x.high, -1), end(x.high, x.low, 1), free)


def softmax(x, axis):
    return approximate(np.exp, log_softmax(x, axis), 0, 1)


def attention(query, key, value, scale):
    scores = matmul(query, key.moved(lambda each: each.swapaxes(-1, -2)))
    scaled = widened(multiply(scores, exactly(scale)), 4, scores.terms * scale)
    return matmul(softmax(scaled, -1), value)


def _affine(x, factor, shift, size):
    """`size` is that of the terms of `x`. The factor and the shift may be applied to each of them."""
    result = corners(np.add, multiply(x, factor), shift)
    size = size * factor.terms + shift.terms
    return unless_overflowing(widened(result, FORMULA_ROUNDINGS, size), size)


def _over_deviation(weight, variance, epsilon):
    deviation = monotone(np.sqrt, corners(np.add, absolute(variance), exactly(epsilon)))
    return corners(np.divide, weight, deviation, np.isinf(deviation.high))


def batch_norm(x, *parameters, epsilon):
    weight, bias, centre, variance = (
        each.moved(lambda row: row.reshape(-1, *[1] * (x.low.ndim - 2))) for each in parameters
    )
    factor = _over_deviation(weight, variance, epsilon)
    return _affine(corners(np.subtract, x, centre), factor, bias, x.terms + centre.terms)


def layer_norm(x, weight, bias, epsilon):
    centred = corners(np.subtract, x, widened(mean(x, (-1,)), FORMULA_ROUNDINGS))
    return _affine(
        centred, _over_deviation(weight, mean(square(centred), (-1,)), epsilon), bias, centred.terms
    )


def rms_norm(x, weight, epsilon):
    return _affine(x, _over_deviation(weight, mean(square(x), (-1,)), epsilon), exactly(0), absolute(x).terms)
