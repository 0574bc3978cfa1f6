"""erf and erfc."""

from tilewright.codegen.legalize.math.coefficients import ERF, ERF_QUOTIENT, ERFC
from tilewright.codegen.legalize.math.exponential import exp_of_pair
from tilewright.codegen.legalize.math.hyperbolic import saturating_quotient
from tilewright.codegen.legalize.math.pair import exact_product
from tilewright.codegen.legalize.math.term import Term, multiply_add, polynomial, select


def erf(x: Term) -> Term:
    if x.width == 32:
        return saturating_quotient(x, 3.92, *ERF_QUOTIENT[32])
    near_zero = multiply_add(polynomial(x * x, ERF[64]), x, x)
    return select(abs(x) < 1, near_zero, (1 - _tail(abs(x))).with_sign_of(x))


def erfc(x: Term) -> Term:
    tail = _tail(abs(x))
    return select(x < 0, 2 - tail, tail)


def _tail(x: Term) -> Term:
    """erfc of a positive x, as exp(-x^2) times a slowly varying factor (Shepherd and Laframboise)."""
    x = x.at_most(28)
    factor = (polynomial((x - 3) / (x + 3), ERFC[x.width]) + 1) / multiply_add(x, 2, 1)
    return select(x.equals(0), 1, exp_of_pair(exact_product(-x, x), factor))
