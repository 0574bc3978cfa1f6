"""Replaces each math op that would need a library by inline arithmetic.

Before:  %y = math.rsqrt %x : f32          After:  %s = math.sqrt %x : f32
                                                   %y = arith.divf %one, %s : f32

Assumes that floats are f32 or f64. Of the float ops of `math`, only absf, copysign, sqrt, floor, ceil,
trunc and roundeven remain, and with `has_fma` also fma.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen.legalize.math import (
    error_function,
    exponential,
    hyperbolic,
    logarithm,
    power,
    remainder,
    rounding,
    trigonometric,
)
from tilewright.codegen.legalize.math.term import Term, operands_of, replace_with
from tilewright.ir.passes import Pass, walk
from tilewright.ir.program import NOT_POSITIVE

Formula = Callable[..., Term | Sequence[Term]]

_FORMULAS: dict[str, Formula] = {
    "arith.remf": remainder.remf,
    "math.acos": trigonometric.acos,
    "math.acosh": hyperbolic.acosh,
    "math.asin": trigonometric.asin,
    "math.asinh": hyperbolic.asinh,
    "math.atan": trigonometric.atan,
    "math.atan2": trigonometric.atan2,
    "math.atanh": hyperbolic.atanh,
    "math.cbrt": power.cbrt,
    "math.clampf": lambda x, low, high: x.apply("arith.minimumf", high).apply("arith.maximumf", low),
    "math.cos": trigonometric.cos,
    "math.cosh": hyperbolic.cosh,
    "math.erf": error_function.erf,
    "math.erfc": error_function.erfc,
    "math.exp": exponential.exp,
    "math.exp2": exponential.exp2,
    "math.expm1": exponential.expm1,
    "math.fpowi": power.fpowi,
    "math.ipowi": power.ipowi,
    "math.isfinite": lambda x: abs(x) < math.inf,
    "math.isinf": lambda x: abs(x).equals(math.inf),
    "math.isnan": Term.is_nan,
    "math.isnormal": lambda x: (abs(x) >= x.format.smallest_normal) & (abs(x) < math.inf),
    "math.log": logarithm.log,
    "math.log10": logarithm.log10,
    "math.log1p": logarithm.log1p,
    "math.log2": logarithm.log2,
    "math.powf": power.powf,
    "math.round": rounding.round_away,
    "math.rsqrt": lambda x: 1 / x.sqrt(),
    "math.sin": trigonometric.sin,
    "math.sincos": trigonometric.sincos,
    "math.sinh": hyperbolic.sinh,
    "math.tan": trigonometric.tan,
    "math.tanh": hyperbolic.tanh,
}


@dataclass(frozen=True)
class ExpandMath(Pass):
    name = "expand-math"

    has_fma: bool = True

    def run(self, module: ModuleOp) -> None:
        formulas = _FORMULAS if self.has_fma else _FORMULAS | {"math.fma": rounding.emulated_fma}
        for op in walk(module):
            if (formula := formulas.get(op.name)) is not None:
                if formula is exponential.exp and NOT_POSITIVE in op.attributes:
                    formula = exponential.softmax_exp
                replace_with(op, formula(*operands_of(op, self.has_fma)))
