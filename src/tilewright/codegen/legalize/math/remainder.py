"""`arith.remf`, which is C's `fmod`: always exact, with the sign of the dividend."""

import math

from xdsl.dialects.builtin import f64, i64

from tilewright.codegen.legalize.math.pair import exact_product
from tilewright.codegen.legalize.math.term import Term, rarely, select
from tilewright.ir.types import element_type


def remf(x: Term, y: Term) -> Term:
    a, b = abs(x), abs(y)
    quotient = (a / b).trunc()
    product = exact_product(quotient, b)
    rest = a - product.high - product.low
    rest = select(rest < 0, rest + b, rest)  # The division may have rounded up to an integer.
    is_hard = (quotient >= 2.0**x.format.fraction_bits) | (a > x.format.largest / 2)
    [rest] = rarely(is_hard & (a < math.inf) & (b > 0), lambda: [_by_integers(a, b)], [rest])
    return select(a < b, x, rest.with_sign_of(x))


def _by_integers(a: Term, b: Term) -> Term:
    """If a = m 2^d and b = n in units of b's last place, it is m (2^d mod n) mod n, by repeated squaring."""
    bits = a.format.fraction_bits
    (m, a_exponent), (n, b_exponent) = _decompose(a), _decompose(b)
    n, distance = n.at_least(1), (a_exponent - b_exponent).at_least(0)

    def product_modulo(left: Term, right: Term) -> Term:
        # The estimate is off by a few at most, so the wrapping difference is the true one.
        estimate = (left.to_float(f64) * right.to_float(f64) / n.to_float(f64)).cast("fptosi", i64)
        return (left * right - estimate * n) % n

    # One shift covers the top five bits of the distance.
    squarings = a.width - 1 - bits - 5
    power = (n.like(1) << (distance >> squarings)) % n
    for bit in reversed(range(squarings)):
        power = product_modulo(power, power << (distance >> bit & 1))
    rest = product_modulo(power, m % n)
    fraction = select(rest < 0, rest + n, rest).to_float(element_type(a.type)) * 2.0**-bits
    return fraction * (b_exponent << bits).resized(a.width).as_float()


def _decompose(x: Term) -> tuple[Term, Term]:
    """The significand as an integer, and the biased exponent."""
    bits = x.bits().resized(64)
    exponent = (bits >> x.format.fraction_bits).at_least(1)
    return bits - (exponent - 1 << x.format.fraction_bits), exponent
