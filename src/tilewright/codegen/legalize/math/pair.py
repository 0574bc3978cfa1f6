"""Twice the working precision, as the unevaluated sum of two floats (Dekker, 1971)."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from tilewright.codegen.legalize.math.term import Term, multiply_add


@dataclass(frozen=True)
class Pair:
    high: Term
    low: Term

    @staticmethod
    def constant(number: Fraction, model: Term) -> Pair:
        high = leading_bits(number, model.format.fraction_bits + 1)
        return Pair(model.like(high), model.like(float(number - Fraction(high))))

    def __add__(self, other: Pair) -> Pair:
        total = exact_sum(self.high, other.high)
        return ordered_sum(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: Pair) -> Pair:
        product = exact_product(self.high, other.high)
        low = multiply_add(self.high, other.low, multiply_add(self.low, other.high, product.low))
        return Pair(product.high, low)

    def rounded(self) -> Term:
        return self.high + self.low


def leading_bits(number: Fraction, count: int) -> float:
    """A number rounded to `count` significant bits, so that its product with a small integer is exact."""
    exponent = abs(number.numerator).bit_length() - number.denominator.bit_length()
    if abs(number) >= Fraction(2) ** exponent:
        exponent += 1
    unit = Fraction(2) ** (exponent - count)
    return float(round(number / unit) * unit)


def exact_sum(left: Term, right: Term) -> Pair:
    total = left + right
    right_part = total - left
    return Pair(total, (left - (total - right_part)) + (right - right_part))


def ordered_sum(larger: Term, smaller: Term) -> Pair:
    """`exact_sum` in half the ops, where the first term has the larger exponent."""
    total = larger + smaller
    return Pair(total, smaller - (total - larger))


def exact_product(left: Term, right: Term) -> Pair:
    """Exact unless it overflows or underflows."""
    product = left * right
    if left.scope.has_fma:
        return Pair(product, multiply_add(left, right, -product))
    a, b = _halves(left), _halves(right)
    return Pair(product, a.high * b.high - product + a.high * b.low + a.low * b.high + a.low * b.low)


def _halves(x: Term) -> Pair:
    dropped = x.format.fraction_bits // 2 + 1
    high = ((x.bits() + (1 << dropped - 1)) & -(1 << dropped)).as_float()
    return Pair(high, x - high)
