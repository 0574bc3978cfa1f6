"""Computes on floats narrower than f32 in f32, and rounds each result once.

Before:  %r = arith.addf %a, %b : bf16          After:  %x = arith.extf %a : bf16 to f32
                                                        %y = arith.extf %b : bf16 to f32
                                                        %s = arith.addf %x, %y : f32
                                                        %r = arith.truncf %s : f32 to bf16

f32 has more than twice their precision, so + - * / and sqrt come out correctly rounded. Afterwards
a narrow float is only moved, extended to f32, or truncated from f32 or f64 to the nearest even.
"""

import math

from xdsl.dialects import arith
from xdsl.dialects.builtin import Float8E8M0FNUType, IntegerAttr, ModuleOp, f32, f64
from xdsl.ir import Attribute, Operation

from tilewright.codegen.legalize.math.term import Format, Term, operands_of, replace_with, select
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import bit_width, element_name, element_type, is_float, with_element

_MOVES = ("arith.constant", "arith.select", "arith.bitcast")
_FLOAT_CASTS = ("arith.extf", "arith.truncf", "arith.convertf")
_SCALED_CASTS = ("arith.scaling_extf", "arith.scaling_truncf")
_SCALE = Float8E8M0FNUType()

# The op that rounds to an integer in each of arith's rounding modes, by the mode's number.
_ROUNDINGS = ("math.roundeven", "math.floor", "math.ceil", "math.trunc", "math.round")


class WidenNarrowFloats(Pass):
    name = "widen-narrow-floats"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if op.name in _SCALED_CASTS:
                replace_with(op, _scaled_cast(op))
            elif _computes(op) and (_touches_narrow(op) or _rounding(op) != _ROUNDINGS[0]):
                replace_with(op, _widened(op))


def is_narrow(type: Attribute) -> bool:
    return is_float(type) and bit_width(type) < 32


def _computes(op: Operation) -> bool:
    is_arithmetic = op.name.startswith(("arith.", "math.")) and op.name not in _MOVES
    return is_arithmetic or op.name in ("vector.fma", "vector.reduction")


def _touches_narrow(op: Operation) -> bool:
    return is_narrow(op.operands[0].type) or is_narrow(op.results[0].type)


def _rounding(op: Operation) -> str:
    mode = op.properties.get("roundingmode") if op.name in _FLOAT_CASTS + _SCALED_CASTS else None
    return _ROUNDINGS[mode.value.data if isinstance(mode, IntegerAttr) else 0]


def _widened(op: Operation) -> Term | list[Term]:
    operands, target = operands_of(op), element_type(op.results[0].type)
    first = operands[0]
    if op.name in _FLOAT_CASTS:
        return _convert(first, target, _rounding(op))
    if isinstance(op, arith.SIToFPOp | arith.UIToFPOp):
        return _from_integer(first, target, isinstance(op, arith.SIToFPOp))
    if op.name == "math.isnormal":
        magnitude = abs(_widen(first))
        return (magnitude >= first.format.smallest_normal) & (magnitude < math.inf)
    values = [_widen(operand).value for operand in operands]
    types = [with_element(type, f32) if is_narrow(type) else type for type in op.result_types]
    wide = first.scope.builder.op(op.name, values, types, op.properties)
    return [
        Term(first.scope, result).cast("truncf", element_type(type))
        for result, type in zip(wide.results, op.result_types)
    ]


def _widen(x: Term) -> Term:
    if not is_narrow(x.type):
        return x
    # A constant stays one, since formulas specialize on them.
    return x.to_float(f32) if x.constant is None else x.like(x.constant, f32)


def _convert(x: Term, target: Attribute, rounding: str) -> Term:
    x = _widen(x)
    if rounding != _ROUNDINGS[0]:
        x = _round_to_grid(x.to_float(f64), Format.named(element_name(target)), rounding)
    return x.to_float(target)


def _round_to_grid(x: Term, target: Format, rounding: str) -> Term:
    """An f64 rounded to a value of the target, so that truncating it is exact or overflows."""
    binade = (x.bits() & 0x7FF << 52).as_float().clamped(target.smallest_normal, 2.0**1023)
    spacing = binade * 2.0**-target.fraction_bits
    rounded = (x / spacing).apply(rounding) * spacing
    # Rounding toward zero never overflows.
    if rounding in ("math.floor", "math.trunc"):
        rounded = select(x < math.inf, rounded.at_most(target.largest), rounded)
    if rounding in ("math.ceil", "math.trunc"):
        rounded = select(x > -math.inf, rounded.at_least(-target.largest), rounded)
    return rounded


def _from_integer(n: Term, target: Attribute, signed: bool) -> Term:
    """Goes through a float that is exact wherever it matters, so that only the last step rounds."""
    name = "sitofp" if signed else "uitofp"
    if n.width <= 24 or Format.named(element_name(target)).largest < 2**23:
        return n.cast(name, f32).to_float(target)
    if n.width > 53:
        # The low bits of a huge number only break ties, so one sticky bit can stand for them.
        is_huge = (n + (1 << 52) if signed else n).compare("uge", 1 << 53)
        n = select(is_huge, (n | (n & 0x7FF) + 0x7FF) & ~0x7FF, n)
    return n.cast(name, f64).to_float(target)


def _scaled_cast(op: Operation) -> Term:
    """Multiplies or divides by a scale, of which only the exponent counts."""
    x, scale = operands_of(op)
    target = element_type(op.results[0].type)
    if element_type(scale.type) != _SCALE:
        scale = (scale.to_float(f32).bits() >> 23).resized(8).cast("bitcast", _SCALE)
    x, scale = _widen(x).to_float(f64), _widen(scale).to_float(f64)
    return _convert(x * scale if op.name == "arith.scaling_extf" else x / scale, target, _rounding(op))
