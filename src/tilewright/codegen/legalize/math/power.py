"""Powers and roots. The special cases are those of C's `pow`."""

import math

from xdsl.dialects.builtin import f32, f64

from tilewright.codegen.legalize.math.exponential import exp, exp_of_pair
from tilewright.codegen.legalize.math.logarithm import log, log_as_pair, with_log_limits
from tilewright.codegen.legalize.math.pair import Pair, exact_product
from tilewright.codegen.legalize.math.term import Term, multiply_add, rarely, select


def powf(x: Term, y: Term) -> Term:
    if (result := _constant_power(x, y.constant)) is not None:
        return result
    is_integer = y.trunc().equals(y)
    is_odd = is_integer & (y * 0.5).trunc().differs(y * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~is_integer
    return select(is_complex, math.nan, _power(x, y.to_float(f64), is_odd))


def fpowi(x: Term, n: Term) -> Term:
    if (result := _constant_power(x, n.constant)) is not None:
        return result
    return _power(x, n.to_float(f64), (n & 1).differs(0))


def _power(x: Term, y: Term, is_odd: Term) -> Term:
    """exp(y log |x|). The product magnifies the error of the logarithm, which so needs extra precision."""
    # A larger exponent changes nothing, and an infinite one would turn log(1) into NaN.
    y, base = y.clamped(-(2.0**70), 2.0**70), abs(x)
    if x.width == 32:
        magnitude = exp(y * log(base.to_float(f64))).to_float(f32)
    else:
        logarithm = log_as_pair(base)
        product = exact_product(y, with_log_limits(base, logarithm.high))
        magnitude = exp_of_pair(Pair(product.high, multiply_add(y, logarithm.low, product.low)))
    return select(x.equals(1) | y.equals(0), 1, select(is_odd, magnitude.with_sign_of(x), magnitude))


def _constant_power(x: Term, y: float | None) -> Term | None:
    """Multiplies and roots, for the exponents where they lose only a few ULP."""
    if y is None:
        return None
    if y in (0.5, -0.5, 1.5):
        root = select(x.equals(-math.inf), math.inf, abs(x.sqrt()))
        return root if y == 0.5 else 1 / root if y == -0.5 else root * abs(x)
    if y in range(-2, 5):
        return _repeated_product(1 / x if y < 0 else x, abs(int(y)))
    if y in range(-64, 65) and x.width == 32:
        product = _repeated_product(x.to_float(f64), abs(int(y)))
        return (1 / product if y < 0 else product).to_float(f32)
    return None


def _repeated_product(x: Term, count: int) -> Term:
    if count < 2:
        return x if count else x.like(1)
    root = _repeated_product(x, count // 2)
    return root * root * x if count % 2 else root * root


def ipowi(x: Term, n: Term) -> Term:
    """Wraps on overflow. A negative exponent gives 1 / x^-n rounded toward zero, and 0 for x = 0."""
    if isinstance(count := n.constant, int) and count >= 0:
        return _repeated_product(x, count)

    def multiply_in(bits: range, product: Term, square: Term) -> tuple[Term, Term]:
        for bit in bits:
            product, square = select((n & 1 << bit).differs(0), product * square, product), square * square
        return product, square

    usual = min(6, n.width - 1)
    product, square = multiply_in(range(usual), x.like(1), x)
    [power] = rarely(
        (n >> usual) > 0, lambda: multiply_in(range(usual, n.width - 1), product, square)[:1], [product]
    )
    reciprocal = select(x.equals(1) | x.equals(-1), select((n & 1).differs(0), x, 1), 0)
    return select(n < 0, reciprocal, power)


def cbrt(x: Term) -> Term:
    magnitude = abs(x)
    guess = exp(log(magnitude) * (1 / 3))
    root = multiply_add(magnitude / (guess * guess) - guess, 1 / 3, guess)  # One step of Newton's method.
    return select((magnitude > 0) & (magnitude < math.inf), root.with_sign_of(x), x)
