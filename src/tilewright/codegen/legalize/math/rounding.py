"""Rounding that a processor may lack: ties away from zero, and the single rounding of a multiply-add."""

import math

from xdsl.dialects.builtin import f32, f64

from tilewright.codegen.legalize.math.pair import Pair, exact_product, exact_sum
from tilewright.codegen.legalize.math.term import Term, select


def round_away(x: Term) -> Term:
    """Ties go away from zero. Adding a full half would carry the float just below 0.5 up to 1."""
    almost_half = 0.5 - 2.0 ** -(x.format.fraction_bits + 2)
    return (x + x.like(almost_half).with_sign_of(x)).trunc()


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
