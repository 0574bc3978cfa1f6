"""The `math` dialect."""

from functools import partial

from xdsl.dialects import math
from xdsl.ir import Dialect

from tilewright.dialects.arith import booleans_like, elementwise, uniform_ops

_ops = partial(elementwise, math.Math)

Math = Dialect(
    "math",
    [
        *uniform_ops(math.Math),
        *_ops("sincos", "%operand", "type(operand)", "fastmath", results="sin cos"),
        *_ops(
            "isfinite isinf isnan isnormal",
            "%operand",
            "type(operand)",
            "fastmath",
            result=booleans_like("operand"),
        ),
        *_ops("fpowi", "%lhs, %rhs", "type(lhs), type(rhs)", "fastmath"),
        *_ops("clampf", "%value to [%min, %max]", "type(value)", "fastmath"),
    ],
)
