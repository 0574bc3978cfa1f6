"""The `math` dialect."""

from functools import partial

from xdsl.dialects import math
from xdsl.ir import Dialect

from tilewright.dialects.arith import booleans_like, elementwise

_ops = partial(elementwise, math.Math)

Math = Dialect(
    "math",
    [
        *_ops(
            "absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor "
            "log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc",
            "%operand",
            "type(operand)",
            "fastmath",
        ),
        *_ops("sincos", "%operand", "type(operand)", "fastmath", results="sin cos"),
        *_ops(
            "isfinite isinf isnan isnormal",
            "%operand",
            "type(operand)",
            "fastmath",
            result=booleans_like("operand"),
        ),
        *_ops("atan2 copysign powf", "%lhs, %rhs", "type(lhs)", "fastmath"),
        *_ops("fpowi", "%lhs, %rhs", "type(lhs), type(rhs)", "fastmath"),
        *_ops("fma", "%a, %b, %c", "type(a)", "roundingmode fastmath"),
        *_ops("clampf", "%value to [%min, %max]", "type(value)", "fastmath"),
        *_ops("absi ctlz cttz ctpop", "%operand", "type(operand)"),
        *_ops("ipowi", "%lhs, %rhs", "type(lhs)"),
    ],
)
