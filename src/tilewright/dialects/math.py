"""The `math` dialect. It does without xDSL's classes, which take a fiftieth of a start to import."""

from functools import partial

from tilewright.dialects.arith import booleans_like, elementwise, uniform_ops

_ops = partial(elementwise, "math")

OPS = [
    *uniform_ops("math"),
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
]
