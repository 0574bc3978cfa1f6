"""exp and its relatives: write x as n log(2) + r, take a polynomial of r, and scale by 2^n."""

import math
from dataclasses import dataclass
from fractions import Fraction

from tilewright.codegen.legalize.math.coefficients import EXP
from tilewright.codegen.legalize.math.pair import Pair, exact_sum, leading_bits, ordered_sum
from tilewright.codegen.legalize.math.term import Term, multiply_add, polynomial, select

LOG_2 = Fraction("0.6931471805599453094172321214581765680755")


@dataclass(frozen=True)
class Rounded:
    """The integer nearest to a product, found by adding a number so large that the fraction drops off."""

    number: Term
    biased: Term
    """An integer whose low bits are `number` plus a bias. Shifting it into an exponent drops the others."""

    @staticmethod
    def of(x: Term, factor: float, bias: int) -> "Rounded":
        shifter = 1.5 * 2**x.format.fraction_bits + bias
        shifted = multiply_add(x, factor, shifter)
        return Rounded(shifted - shifter, shifted.bits())


def exp(x: Term) -> Term:
    return _exp_f32(x) if x.width == 32 else scaled_exp(x, 0)


def _exp_f32(x: Term) -> Term:
    """The square of exp(x / 2), which is always normal: only the last multiply can overflow or underflow."""
    x = x.clamped(-150, 100)
    n = Rounded.of(x, 0.5 / math.log(2), x.format.bias)
    series = [coefficient / 2**power for power, coefficient in enumerate((1, 1, *EXP[32]))]
    half = polynomial(_reduce(x, n, 2 * LOG_2), series) * _power_of_two(n.biased)
    return half * half


def exp_of_negative(x: Term, headroom: int, exponent: int = 0) -> Term:
    """exp(x) * 2^exponent, for the weights of a softmax, where `x` is at most 0.

    One step reduces it, which adds less error than the subtraction that gave `x`. `headroom` moves so many
    powers of two from the polynomial to its scale, which then reaches the subnormal numbers.
    """
    x = x.at_least(-(x.format.bias + headroom) * math.log(2))
    n = Rounded.of(x, 1 / math.log(2), x.format.bias + headroom)
    rest = multiply_add(n.number, -math.log(2), x)
    series = [each * 2.0 ** (exponent - headroom) for each in (1, 1, *EXP[x.width])]
    return polynomial(rest, series) * _power_of_two(n.biased)


def softmax_exp(x: Term) -> Term:
    return exp_of_negative(x, headroom=32) if x.width == 32 else exp(x)


def scaled_exp(x: Term, exponent: int) -> Term:
    """exp(x) * 2^exponent, which may be finite where exp(x) is not."""
    x = x.clamped(-_limit(x), _limit(x))
    n = Rounded.of(x, 1 / math.log(2), 2 * x.format.bias + exponent)
    return _scale(polynomial(_reduce(x, n, LOG_2), (1, 1, *EXP[x.width])), n)


def exp2(x: Term) -> Term:
    x = x.clamped(-1.5 * x.format.bias, 1.5 * x.format.bias)
    n = Rounded.of(x, 1, 2 * x.format.bias)
    return _scale(polynomial((x - n.number) * math.log(2), (1, 1, *EXP[x.width])), n)


def expm1(x: Term) -> Term:
    layout = x.format
    bounded = x.clamped(-layout.fraction_bits, (layout.bias + 1.25) * math.log(2))
    # Half of 2^n is finite even where 2^n is not.
    n = Rounded.of(bounded, 1 / math.log(2), layout.bias - 1)
    r, half = _reduce(bounded, n, LOG_2), _power_of_two(n.biased)
    series = multiply_add(r * r, polynomial(r, EXP[x.width]), r)
    return select(abs(x) < 2.0 ** -(layout.fraction_bits + 2), x, multiply_add(series, half, half - 0.5) * 2)


def exp_of_pair(x: Pair, factor: Term | None = None) -> Term:
    """exp(x) * factor. Without a factor, a result that the type can hold is exact."""
    limit = _limit(x.high)
    high, low = x.high.clamped(-limit, limit), select(abs(x.high) < limit, x.low, 0)
    n = Rounded.of(high, 1 / math.log(2), 2 * high.format.bias)
    leading, trailing = _split(LOG_2, high)
    r = exact_sum(multiply_add(n.number, -leading, high), multiply_add(n.number, -trailing, low))
    head = ordered_sum(high.like(1), r.high)
    small = multiply_add(r.low, head.high, head.low)
    total = head.high + multiply_add(r.high * r.high, polynomial(r.high, EXP[high.width]), small)
    return _scale(total if factor is None else total * factor, n)


def _limit(x: Term) -> float:
    """Beyond this, exp is far into overflow or underflow, yet `_scale` still works."""
    return x.format.bias


def _split(step: Fraction, x: Term) -> tuple[float, float]:
    leading = leading_bits(step, x.format.fraction_bits * 2 // 3)
    return leading, float(step - Fraction(leading))


def _reduce(x: Term, n: Rounded, step: Fraction) -> Term:
    """x - n * step. The first product is exact, so the cancellation loses nothing (Cody and Waite)."""
    leading, trailing = _split(step, x)
    return multiply_add(n.number, -trailing, multiply_add(n.number, -leading, x))


def _power_of_two(biased: Term) -> Term:
    return (biased << (23 if biased.width == 32 else 52)).as_float()


def _scale(x: Term, n: Rounded) -> Term:
    """x * 2^n in two steps, so that n may pass the range of exponents. `n` carries the bias twice."""
    half = n.biased >> 1
    return x * _power_of_two(half) * _power_of_two(n.biased - half)
