"""Logarithms: write x as 2^e (1 + f), and take a series in s = f / (2 + f)."""

import math
from fractions import Fraction

from xdsl.dialects.builtin import f32, f64

from tilewright.codegen.legalize.math.coefficients import LOG, LOG_TAIL
from tilewright.codegen.legalize.math.exponential import LOG_2
from tilewright.codegen.legalize.math.pair import Pair, exact_product, ordered_sum
from tilewright.codegen.legalize.math.term import Term, multiply_add, polynomial, select
from tilewright.ir.types import element_type

_LOG_10 = Fraction("2.3025850929940456840179914546843642076011")


def log(x: Term) -> Term:
    return with_log_limits(x, _finite_log(x))


def log2(x: Term) -> Term:
    exponent, f = _decompose(x)
    return with_log_limits(x, multiply_add(_log_near_one(f), 1 / math.log(2), exponent))


def log10(x: Term) -> Term:
    """Works in extra precision, so that a power of ten gives an integer."""
    if x.width == 32:
        return (log(x.to_float(f64)) * float(1 / _LOG_10)).to_float(f32)
    return with_log_limits(x, (log_as_pair(x) * Pair.constant(1 / _LOG_10, x)).rounded())


def log1p(x: Term) -> Term:
    total = x + 1
    lost = (x - (total - 1)) / total
    return select(x.equals(0), x, with_log_limits(total, _finite_log(total) + lost))


def log_as_pair(x: Term) -> Pair:
    """log(x) to about 64 bits, for a positive and finite f64."""
    exponent, f = _decompose(x)
    divisor = ordered_sum(f.like(2), f)
    quotient = f / divisor.high
    back = exact_product(quotient, divisor.high)
    s = Pair(quotient, multiply_add(-quotient, divisor.low, f - back.high - back.low) / divisor.high)
    square = s * s
    tail = Pair(square.high * polynomial(square.high, LOG_TAIL[64]), x.like(0))
    series = Pair(s.high * 2, s.low * 2) + square * s * (Pair.constant(Fraction(2, 3), x) + tail)
    return Pair(exponent, x.like(0)) * Pair.constant(LOG_2, x) + series


def with_log_limits(x: Term, result: Term) -> Term:
    """`result` where x is positive and finite, and elsewhere what every logarithm of x is."""
    result = select(x < math.inf, result, x)
    return select(x.equals(0), -math.inf, select(x < 0, math.nan, result))


def _finite_log(x: Term) -> Term:
    exponent, f = _decompose(x)
    return multiply_add(exponent, math.log(2), _log_near_one(f))


def _decompose(x: Term) -> tuple[Term, Term]:
    """e and f, with 1 + f between sqrt(1/2) and sqrt(2)."""
    layout, bits = x.format, x.format.fraction_bits
    is_subnormal = x < layout.smallest_normal
    normal = select(is_subnormal, x * 2.0**bits, x)
    root_half = (layout.bias - 1 << bits) + int((math.sqrt(2) - 1) * 2**bits)
    # The exponent field now steps up at sqrt(2) rather than at 2.
    moved = normal.bits() + ((layout.bias << bits) - root_half)
    field = (moved >> bits).resized(32).to_float(element_type(x.type))
    exponent = field - select(is_subnormal, x.like(layout.bias + bits), layout.bias)
    return exponent, ((moved & (1 << bits) - 1) + root_half).as_float() - 1


def _log_near_one(f: Term) -> Term:
    """log(1 + f). As 2 s = f - s f, the rounding of s touches only a small correction."""
    s = f / (f + 2)
    square = s * s
    return multiply_add(s, multiply_add(square, polynomial(square, LOG[f.width]), -f), f)
