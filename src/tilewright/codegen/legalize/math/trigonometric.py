"""The trigonometric functions and their inverses."""

import math

from tilewright.codegen.legalize.math.coefficients import ATAN, COS, SIN
from tilewright.codegen.legalize.math.quadrant import reduce_to_quadrant
from tilewright.codegen.legalize.math.term import Term, odd_series, polynomial, select


def sin(x: Term) -> Term:
    return _flip(_sine_in(*reduce_to_quadrant(abs(x))), x.bits())


def cos(x: Term) -> Term:
    quadrant, r = reduce_to_quadrant(abs(x))
    return _sine_in(quadrant + 1, r)


def sincos(x: Term) -> tuple[Term, Term]:
    quadrant, r = reduce_to_quadrant(abs(x))
    return _flip(_sine_in(quadrant, r), x.bits()), _sine_in(quadrant + 1, r)


def tan(x: Term) -> Term:
    sine, cosine = sincos(x)
    return sine / cosine


def _sine_in(quadrant: Term, r: Term) -> Term:
    value = select((quadrant & 1).equals(0), odd_series(r, SIN), polynomial(r * r, (1, *COS[r.width])))
    return _flip(value, quadrant << r.width - 2)


def _flip(x: Term, sign: Term) -> Term:
    """x, negated where the top bit of `sign` is set."""
    return (x.bits() ^ sign & -(1 << x.width - 1)).as_float()


def atan(x: Term) -> Term:
    is_steep = abs(x) > 1
    angle = odd_series(select(is_steep, 1 / abs(x), abs(x)), ATAN)
    return select(is_steep, math.pi / 2 - angle, angle).with_sign_of(x)


def atan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    # Two zeros and two infinities have an angle, though they have no quotient.
    slope = select(rise.equals(run), select(rise.equals(0), rise, 1), slope)
    angle = odd_series(slope, ATAN)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return select(x.bits() < 0, math.pi - angle, angle).with_sign_of(y)


def asin(x: Term) -> Term:
    return atan2(x, _other_leg(x))


def acos(x: Term) -> Term:
    return atan2(_other_leg(x), x)


def _other_leg(x: Term) -> Term:
    return ((1 - x) * (1 + x)).sqrt()
