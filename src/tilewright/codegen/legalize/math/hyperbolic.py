"""The hyperbolic functions and their inverses."""

import math
from collections.abc import Sequence

from tilewright.codegen.legalize.math.coefficients import SINH, TANH_QUOTIENT
from tilewright.codegen.legalize.math.exponential import expm1, scaled_exp
from tilewright.codegen.legalize.math.logarithm import log1p
from tilewright.codegen.legalize.math.term import Term, multiply_add, odd_series, polynomial, select

_LARGE = 2.0**28
"""From here up, x^2 + 1 and x^2 - 1 round to x^2."""


def sinh(x: Term) -> Term:
    half = scaled_exp(abs(x), -1)
    return select(abs(x) < 1, odd_series(abs(x), SINH), half - 0.25 / half).with_sign_of(x)


def cosh(x: Term) -> Term:
    half = scaled_exp(abs(x), -1)
    return half + 0.25 / half


def tanh(x: Term) -> Term:
    if x.width == 32:
        return saturating_quotient(x, 9, *TANH_QUOTIENT[32])
    grown = expm1(abs(x).at_most(20) * 2)
    return (grown / (grown + 2)).with_sign_of(x)


def saturating_quotient(x: Term, end: float, above: Sequence[float], below: Sequence[float]) -> Term:
    """x P(x^2) / Q(x^2), for an odd function that reaches 1 at `end`.

    Past `end` the quotient is frozen, so the product with x passes 1 and is clamped.
    """
    square = (x * x).at_most(end * end)
    return (x * polynomial(square, above) / polynomial(square, below)).clamped(-1, 1)


def asinh(x: Term) -> Term:
    a = abs(x)
    return _log_of_sum(a, a + a * a / (multiply_add(a, a, 1).sqrt() + 1)).with_sign_of(x)


def acosh(x: Term) -> Term:
    t = x - 1
    return select(x < 1, math.nan, _log_of_sum(x, t + multiply_add(t, t, t + t).sqrt()))


def _log_of_sum(x: Term, excess: Term) -> Term:
    """log(1 + excess), where 1 + excess tends to 2 x but may have overflowed."""
    is_large = x > _LARGE
    return log1p(select(is_large, x - 1, excess)) + select(is_large, x.like(math.log(2)), 0)


def atanh(x: Term) -> Term:
    a = abs(x)
    return (log1p((a + a) / (1 - a)) * 0.5).with_sign_of(x)
