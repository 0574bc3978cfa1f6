"""Replaces each math op that would need a library by inline arithmetic.

Before:  %y = math.rsqrt %x : f32          After:  %s = math.sqrt %x : f32
                                                   %y = arith.divf %one, %s : f32

Assumes that floats are f32 or f64. Of the float ops of `math`, only absf, copysign, sqrt, floor, ceil,
trunc and roundeven remain, and with `has_fma` also fma.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import cast

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen.legalize.math.term import Term, operands_of, replace_with
from tilewright.ir.passes import Pass, walk
from tilewright.ir.program import NOT_POSITIVE

Formula = Callable[..., Term | Sequence[Term]]

_FILES = {
    "error_function": "erf erfc",
    "exponential": "exp exp2 expm1",
    "hyperbolic": "sinh cosh tanh asinh acosh atanh",
    "logarithm": "log log2 log10 log1p",
    "power": "powf fpowi ipowi cbrt",
    "trigonometric": "sin cos sincos tan asin acos atan atan2",
}
"""Each file of `math/` has a function with the name of each of these ops. It is imported on first use."""

_FORMULAS: dict[str, Formula | str] = {
    **{f"math.{name}": f"{file}.{name}" for file, names in _FILES.items() for name in names.split()},
    "arith.remf": "remainder.remf",
    "math.round": "rounding.round_away",
    "math.clampf": lambda x, low, high: x.apply("arith.minimumf", high).apply("arith.maximumf", low),
    "math.isfinite": lambda x: abs(x) < math.inf,
    "math.isinf": lambda x: abs(x).equals(math.inf),
    "math.isnan": Term.is_nan,
    "math.isnormal": lambda x: (abs(x) >= x.format.smallest_normal) & (abs(x) < math.inf),
    "math.rsqrt": lambda x: 1 / x.sqrt(),
}


@dataclass(frozen=True)
class ExpandMath(Pass):
    name = "expand-math"

    has_fma: bool = True

    def run(self, module: ModuleOp) -> None:
        formulas = _FORMULAS if self.has_fma else _FORMULAS | {"math.fma": "rounding.emulated_fma"}
        for op in walk(module):
            if (formula := formulas.get(op.name)) is not None:
                if op.name == "math.exp" and NOT_POSITIVE in op.attributes:
                    formula = "exponential.softmax_exp"
                replace_with(op, _loaded(formula)(*operands_of(op, self.has_fma)))


def _loaded(formula: Formula | str) -> Formula:
    if not isinstance(formula, str):
        return formula
    file, name = formula.split(".")
    return cast(Formula, getattr(import_module(f"tilewright.codegen.legalize.math.{file}"), name))
