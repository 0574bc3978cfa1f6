"""Rounding to an integer and the fused multiply-add, on machines with and without instructions for them.

A machine that has fused multiply-add is taken to have rounding instructions too.
"""

import math

from xdsl.dialects.builtin import f32, f64

from tilewright.codegen.math.pair import Pair, exact_product, exact_sum
from tilewright.codegen.math.term import Term, select


def roundeven(x: Term) -> Term:
    if x.scope.has_fma:
        return x.apply("math.roundeven")
    integral = 2.0**x.format.fraction_bits  # From here up, floats have no fraction.
    return select(abs(x) < integral, (abs(x) + integral - integral).with_sign_of(x), x)


def floor(x: Term) -> Term:
    if x.scope.has_fma:
        return x.apply("math.floor")
    nearest = roundeven(x)
    return select(nearest > x, nearest - 1, nearest)


def ceil(x: Term) -> Term:
    return x.apply("math.ceil") if x.scope.has_fma else -floor(-x)


def trunc(x: Term) -> Term:
    return x.apply("math.trunc") if x.scope.has_fma else floor(abs(x)).with_sign_of(x)


def round_away(x: Term) -> Term:
    """Ties go away from zero. Adding a full half would carry the float just below 0.5 up to 1."""
    almost_half = 0.5 - 2.0 ** -(x.format.fraction_bits + 2)
    return trunc(x + x.like(almost_half).with_sign_of(x))


def emulated_fma(a: Term, b: Term, c: Term) -> Term:
    """a * b + c with one rounding, after Boldo and Melquiond (2008)."""
    if a.width == 32:
        return _round_to_odd(exact_sum(a.to_float(f64) * b.to_float(f64), c.to_float(f64))).to_float(f32)
    # Scaling keeps the partial products clear of overflow and underflow.
    size = abs(a * b).at_least(abs(c))
    scale = select(size > 2.0**900, 2.0**-200, select(size < 2.0**-800, a.like(2.0**200), 1))
    # The larger factor can shrink, and the smaller grow, without losing a bit.
    scales_a = (abs(a) > abs(b)) ^ (scale > 1)
    product = exact_product(select(scales_a, a, b) * scale, select(scales_a, b, a))
    total = exact_sum(product.high, c * scale)
    rest = _round_to_odd(exact_sum(total.low, product.low))
    result = select(rest.equals(0), total.high, total.high + rest) / scale
    has_finite_factors = (abs(a) < math.inf) & (abs(b) < math.inf)
    plain = select(has_finite_factors & abs(c).equals(math.inf), c, a * b + c)
    return select(result.is_nan(), plain, result)


def _round_to_odd(x: Pair) -> Term:
    """An inexact sum gets an odd last bit, so that rounding it again cannot mistake it for a tie."""
    bits = x.high.bits()
    toward_zero = select((bits ^ x.low.bits()) < 0, bits - 1, bits)
    return select(x.low.compare("one", 0), (toward_zero | 1).as_float(), x.high)
