"""Range reduction for the trigonometric functions: x = quadrant * pi/2 + r, with |r| <= pi/4."""

import math
from fractions import Fraction
from functools import cache
from itertools import pairwise

from xdsl.dialects.builtin import f64

from tilewright.codegen.legalize.math.exponential import Rounded
from tilewright.codegen.legalize.math.pair import Pair, exact_sum, leading_bits
from tilewright.codegen.legalize.math.term import Term, multiply_add, rarely, select
from tilewright.codegen.legalize.math.wide_product import high_product
from tilewright.ir.types import element_type

_SMALL_BITS = 20
"""Below 2 to this power, a quadrant times a 33-bit piece of pi/2 is exact in f64."""


def reduce_to_quadrant(x: Term) -> tuple[Term, Term]:
    """The quadrant, of which only the low two bits count, and r. x must not be negative."""
    wide = x.to_float(f64)

    def narrowed(quadrant: Term, r: Term) -> list[Term]:
        return [quadrant.resized(x.width), r.to_float(element_type(x.type))]

    quadrant, r = rarely(
        x >= 2.0**_SMALL_BITS,
        lambda: narrowed(*_reduce_huge(wide, x.format.bias)),
        narrowed(*_reduce_small(wide, precise=x.width == 64)),
    )
    return quadrant, r


@cache
def _half_pi() -> Fraction:
    """Computes pi / 2 to 1,280 bits, by Machin's formula."""
    one = 1 << 1300

    def arccot(n: int) -> int:
        return sum((-1 if k % 4 == 3 else 1) * (one // (k * n**k)) for k in range(1, 600, 2))

    return Fraction(8 * arccot(5) - 2 * arccot(239), one)


def _reduce_small(x: Term, precise: bool) -> tuple[Term, Term]:
    """Subtracts the multiple of pi/2 piece by piece (Cody and Waite)."""
    n = Rounded.of(x, 2 / math.pi, 0)
    pieces, rest = [], _half_pi()
    for _ in range(3 if precise else 1):
        pieces.append(leading_bits(rest, 53 - _SMALL_BITS))
        rest -= Fraction(pieces[-1])
    r = multiply_add(n.number, -pieces[0], x)
    if not precise:
        return n.biased, multiply_add(n.number, -float(rest), r)
    second = exact_sum(r, n.number * -pieces[1])
    third = exact_sum(second.high, n.number * -pieces[2])
    return n.biased, third.high + multiply_add(n.number, -float(rest), second.low + third.low)


def _reduce_huge(x: Term, max_exponent: int) -> tuple[Term, Term]:
    """x * 2/pi modulo 4 in fixed point, from only the bits of 2/pi that matter (Payne and Hanek)."""
    significand = x.bits() & (1 << 52) - 1 | 1 << 52
    first, second, third = _window((x.bits() >> 52) - (1023 + _SMALL_BITS), max_exponent - _SMALL_BITS)
    partial = significand * second
    middle = partial + high_product(significand, third)
    carry = middle.compare("ult", partial).resized(64)
    top = significand * first + high_product(significand, second) + carry
    # Read as signed, the fraction is the distance to the nearest quadrant.
    upper, lower = top << 2 | middle >> 62, middle << 2
    head = exact_sum(
        (upper & -(1 << 32)).to_float(f64) * 2.0**-64, (upper & (1 << 32) - 1).to_float(f64) * 2.0**-64
    )
    fraction = head + Pair((lower >> 11).to_float(f64) * 2.0**-117, x.like(0))
    r = (fraction * Pair.constant(_half_pi(), x)).rounded()
    return top + (1 << 61) >> 62, select(x < math.inf, r, math.nan)


def _window(position: Term, last_position: int) -> list[Term]:
    """192 bits of 2/pi as three words. Earlier bits only add multiples of 4 to the product."""
    stages = (last_position // 64).bit_length()
    count = 2**stages + 3
    # At position 0 the significand's unit is 2^(_SMALL_BITS - 52), and the product has 2 integer bits.
    digits = int(2 ** (64 * count + _SMALL_BITS - 54) / _half_pi())
    words = [position.like(digits >> 64 * i & (1 << 64) - 1) for i in reversed(range(count))]
    # Selects stand in for a table, which would need a gather.
    for stage in reversed(range(stages)):
        skips = (position & 64 << stage).differs(0)
        words = [select(skips, later, word) for word, later in zip(words, words[2**stage :])]
    shift = position & 63
    return [word << shift | following >> 1 >> 63 - shift for word, following in pairwise(words)]
