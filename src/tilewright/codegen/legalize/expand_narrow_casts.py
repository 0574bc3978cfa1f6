"""Converts to and from narrow floats by integer arithmetic on their bits.

Before:  %y = arith.extf %x : bf16 to f32          After:  %b = arith.bitcast %x : bf16 to i16
                                                           %w = arith.extui %b : i16 to i32
                                                           %s = arith.shli %w, %c16
                                                           %y = arith.bitcast %s : i32 to f32

Assumes the casts that `widen-narrow-floats` leaves. ml_dtypes says what each format does with an
overflow and a NaN. With `converts_f16`, casts between f16 and f32 stay.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import Attribute

from tilewright.codegen.legalize.math.term import Format, Term, operands_of, replace_with, select
from tilewright.codegen.legalize.widen_narrow_floats import is_narrow
from tilewright.elements import FLOATS
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import element_name, element_type

_EXPONENT_ONLY = "f8E8M0FNU"
"""Has no sign, fraction or zero: code n is 2^(n - 127), and 255 is NaN."""


@dataclass(frozen=True)
class ExpandNarrowCasts(Pass):
    name = "expand-narrow-casts"

    converts_f16: bool = False

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if not isinstance(op, arith.ExtFOp | arith.TruncFOp):
                continue
            source, target = op.operands[0].type, element_type(op.results[0].type)
            if self.converts_f16 and {element_name(source), element_name(target)} == {"f16", "f32"}:
                continue
            if is_narrow(source):
                replace_with(op, _extend(operands_of(op)[0]))
            elif is_narrow(target):
                replace_with(op, _truncate(operands_of(op)[0], target))


@cache
def _code(name: str, number: float) -> int:
    """The bits that a format gives to a number."""
    narrow = np.array(number, np.float32).astype(FLOATS[name])
    return int(narrow.view(f"uint{8 * narrow.itemsize}"))


def _extend(x: Term) -> Term:
    name, layout, code = element_name(x.type), x.format, x.bits().resized(32)
    if name == "bf16":
        return (code << 16).as_float()
    if name == _EXPONENT_ONLY:
        return select(code.equals(255), math.nan, (code << 23).at_least(1 << 22).as_float())
    sign_bit = 1 << layout.width - 1
    magnitude = code & sign_bit - 1
    normal = ((magnitude << 23 - layout.fraction_bits) + (127 - layout.bias << 23)).as_float()
    subnormal = magnitude.to_float(f32) * 2.0 ** (layout.min_exponent - layout.fraction_bits)
    value = select(magnitude < 1 << layout.fraction_bits, subnormal, normal)
    largest, infinity, nan = (_code(name, number) for number in (layout.largest, math.inf, math.nan))
    if largest < sign_bit - 1:
        value = select(magnitude > largest, math.nan, value)
    if infinity not in (largest, nan):
        value = select(magnitude.equals(infinity), math.inf, value)
    if _code(name, -0.0) == 0:  # NaN takes the place of negative zero.
        value = select(code.equals(sign_bit), math.nan, value)
    return (value.bits() | (code & sign_bit) << 32 - layout.width).as_float()


def _truncate(x: Term, target: Attribute) -> Term:
    name = element_name(target)
    if name == "bf16" and x.width == 32:
        # The quiet bit keeps a NaN from becoming infinity when its payload is cut off.
        code = select(x.is_nan(), x.bits() >> 16 | 0x40, _drop_bits(x.bits(), 16))
    else:
        code = _exponent_code(x) if name == _EXPONENT_ONLY else _general_code(x, name)
    return code.resized(Format.named(name).width).cast("bitcast", target)


def _drop_bits(bits: Term, count: int) -> Term:
    """A right shift that rounds to the nearest even."""
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1) >> count


def _general_code(x: Term, name: str) -> Term:
    wide, narrow, magnitude = x.format, Format.named(name), abs(x)
    dropped = wide.fraction_bits - narrow.fraction_bits
    normal = _drop_bits(magnitude.bits() - (wide.bias - narrow.bias << wide.fraction_bits), dropped)
    # The last place of this number is the smallest subnormal, so adding it does the rounding.
    shifter = x.like(2.0 ** (narrow.min_exponent + dropped))
    subnormal = (magnitude + shifter).bits() - shifter.bits()
    code = select(magnitude < narrow.smallest_normal, subnormal, normal).at_most(_code(name, math.inf))
    sign = x.bits() >> wide.width - narrow.width & 1 << narrow.width - 1
    code = select(code.equals(0), code, code | sign) if _code(name, -0.0) == 0 else code | sign
    nan = select(x.bits() < 0, code.like(_code(name, -math.nan)), _code(name, math.nan))
    return select(x.is_nan(), nan, code)


def _exponent_code(x: Term) -> Term:
    """Ties round up. The smallest value is subnormal in f32."""
    layout = x.format
    code = (x.bits() + (1 << layout.fraction_bits - 1) >> layout.fraction_bits) - (layout.bias - 127)
    # Before version 0.7, ml_dtypes rounds up all that lies between the two smallest values.
    is_smallest = x <= 2.0**-127 if _code(_EXPONENT_ONLY, 1.25 * 2.0**-127) else x < 1.5 * 2.0**-127
    code = select(x < 2.0**-126, select(is_smallest, code.like(0), 1), code.at_most(255))
    return select(x > 0, code, 255)
