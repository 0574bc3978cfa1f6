"""Spell out the scalar ops that are short formulas of others.

Before:  %d, %borrow = arith.subui_extended %a, %b       After:  %d = arith.subi %a, %b
                                                                 %borrow = arith.cmpi ult, %a, %b
"""

from collections.abc import Sequence

import ml_dtypes
from xdsl.ir import Operation, SSAValue

from tilewright.frontend.rewriting import Lowering
from tilewright.ir.builder import Builder
from tilewright.ir.types import dtype_of


def _with_borrow(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return [builder.pure("arith.subi", *op.operands), builder.compare("ult", *op.operands)]


def _flush(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    [value] = op.operands
    least = builder.constant(float(ml_dtypes.finfo(dtype_of(value.type)).smallest_normal), value.type)
    zero = builder.pure("math.copysign", builder.constant(0, value.type), value)
    return [builder.select(builder.compare("olt", builder.pure("math.absf", value), least), zero, value)]


class ExpandArithmetic(Lowering):
    name = "expand-arithmetic"
    rules = {"arith.subui_extended": _with_borrow, "arith.flush_denormals": _flush}
