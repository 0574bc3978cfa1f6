"""The kinds of update that `memref.atomic_rmw` and the reductions of `affine.parallel` name by a number."""

import math

from xdsl.ir import Attribute, SSAValue

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.ir.builder import Builder
from tilewright.ir.types import bit_width


def combine(builder: Builder, kind: int, old: SSAValue, new: SSAValue) -> SSAValue:
    name = ATOMIC_KINDS[kind]
    if name == "assign":
        return new
    return builder.pure(
        f"arith.{name}i" if name in ("maxs", "maxu", "mins", "minu") else f"arith.{name}", old, new
    )


def neutral(builder: Builder, kind: int, type: Attribute) -> SSAValue:
    """What a reduction starts from."""
    half = 1 << bit_width(type) - 1
    numbers = {
        **{"mulf": 1, "muli": 1, "andi": -1, "minu": -1, "maxs": -half, "mins": half - 1},
        **{"maximumf": -math.inf, "minimumf": math.inf, "maxnumf": math.nan, "minnumf": math.nan},
    }
    return builder.constant(numbers.get(ATOMIC_KINDS[kind], 0), type)
