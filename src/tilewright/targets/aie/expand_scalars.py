"""Write the scalar ops that AMD's back end has no rule for in terms of those that it has.

Before:  %y = arith.negf %x : f32          After:  %b = arith.bitcast %x : f32 to i32
                                                   %n = arith.xori %b, %sign
                                                   %y = arith.bitcast %n : i32 to f32

A core has no scalar float unit, so the formulas work on the bits, which is also quicker than a library
call. Each result is exactly the op's. Assumes that legalization has left only f32 and f64.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilewright.codegen.legalize.math.term import Scope, Term, operands_of, replace_with, select
from tilewright.ir.builder import Builder
from tilewright.ir.passes import Pass, walk


def _sign_bit(x: Term) -> int:
    return 1 << x.width - 1


def _magnitude(x: Term) -> Term:
    return x.bits() & _sign_bit(x) - 1


def _power(x: Term, exponent: int) -> int:
    """The bits of a power of two."""
    return x.format.bias + exponent << x.format.fraction_bits


def _is_nan(x: Term) -> Term:
    return _magnitude(x) > _power(x, x.format.bias + 1)


def _extremum(a: Term, b: Term, largest: bool, keeps_nan: bool) -> Term:
    # As signed integers these are in the order of the floats, with -0 below +0.
    left, right = (select(x.bits() < 0, ~_magnitude(x), x.bits()) for x in (a, b))
    chosen = select(left > right if largest else left < right, a, b)
    return select(_is_nan(a), a if keeps_nan else b, select(_is_nan(b), b if keeps_nan else a, chosen))


def _to_whole(x: Term, how: str) -> Term:
    bits, magnitude, digits = x.bits(), _magnitude(x), x.format.fraction_bits
    exponent = (magnitude >> digits) - x.format.bias
    unit = bits.like(1 << digits) >> exponent.clamped(0, digits)
    # What carries into the last whole place just when the magnitude is to grow.
    if how == "roundeven":
        carry = select(
            unit > 1, (unit >> 1) - ((magnitude | 1 << digits) & unit).equals(0).resized(x.width), 0
        )
        becomes_one = magnitude > _power(x, -1)
    else:
        grows = {"floor": bits < 0, "ceil": bits >= 0, "trunc": bits.differs(bits)}[how]
        carry, becomes_one = select(grows, unit - 1, 0), grows & (magnitude > 0)
    below_one = select(becomes_one, bits.like(_power(x, 0)), 0)
    return (select(exponent < 0, below_one, magnitude + carry & -unit) | bits & _sign_bit(x)).as_float()


def _square_root(x: Term) -> Term:
    """By long division, one binary digit at a time and one more for the rounding, which is never a tie."""
    bits, digits, bias = x.bits(), x.format.fraction_bits, x.format.bias
    shift = (_magnitude(x).apply("math.ctlz") - (x.width - digits - 1)).at_least(0)
    exponent = (bits >> digits).at_least(1) - shift + bias  # twice the biased one of the result, or 1 more
    significand = (bits << shift & (1 << digits) - 1) | 1 << digits

    def next_digit(builder: Builder, _: SSAValue, carried: Sequence[SSAValue]) -> list[SSAValue]:
        rest, root, place = (Term(Scope(builder, False), value) for value in carried)
        trial = root + root + place
        fits = trial <= rest
        rest, root = select(fits, rest - trial, rest), select(fits, root + place, root)
        return [term.value for term in (rest << 1, root, place >> 1)]

    start = significand << (exponent & 1) + 1, bits.like(0), bits.like(2 << digits)
    _, root, _ = x.scope.builder.loop(0, digits + 2, 1, [term.value for term in start], next_digit)
    result = ((Term(x.scope, root) + 1 >> 1) + ((exponent >> 1) - 1 << digits)).as_float()
    is_own_root = _magnitude(x).equals(0) | (bits >= _power(x, bias + 1))
    return select(is_own_root, x, select(bits < 0, float("nan"), result))


def _population(n: Term) -> Term:
    wide = n.resized(32 if n.width <= 32 else 64)
    step = 1
    while step < wide.width:
        mask = (1 << wide.width) // ((1 << step) + 1)
        wide = (wide & mask) + (wide >> step & mask)
        step *= 2
    return wide.resized(n.width)


_FORMULAS: dict[str, Callable[..., Term]] = {
    "arith.negf": lambda x: (x.bits() ^ _sign_bit(x)).as_float(),
    "math.copysign": lambda x, sign: (_magnitude(x) | sign.bits() & _sign_bit(x)).as_float(),
    "arith.maximumf": partial(_extremum, largest=True, keeps_nan=True),
    "arith.minimumf": partial(_extremum, largest=False, keeps_nan=True),
    "arith.maxnumf": partial(_extremum, largest=True, keeps_nan=False),
    "arith.minnumf": partial(_extremum, largest=False, keeps_nan=False),
    **{f"math.{how}": partial(_to_whole, how=how) for how in ("floor", "ceil", "trunc", "roundeven")},
    "math.sqrt": _square_root,
    "math.ctpop": _population,
    "math.cttz": lambda n: n.width - (~n & n - 1).apply("math.ctlz"),
}


class ExpandScalars(Pass):
    name = "aie-expand-scalars"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if (formula := _FORMULAS.get(op.name)) is not None:
                replace_with(op, formula(*operands_of(op)))
