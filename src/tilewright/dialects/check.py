"""IREE's `check` dialect: what a test program expects of its values."""

from typing import ClassVar

from xdsl.dialects.builtin import FloatAttr, IntegerType, TensorType, f32
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.syntax.codecs import Float
from tilewright.dialects.syntax.define import Templated
from tilewright.dialects.syntax.template import Parsed, Template, same_as


class _Comparison(Template):
    """`tolerance`, or a bare number, is how older releases give `atol`."""

    def __init__(self, expected: str, tolerances: bool = False):
        optional = "|, atol $atol||, rtol $rtol||, tolerance $tolerance||, $tolerance|" if tolerances else ""
        text = f"(%lhs, {expected}{optional}) attributes : type(lhs)"
        super().__init__(text, rhs=same_as("lhs"), atol=Float(), rtol=Float(), tolerance=Float())

    def complete(self, parsed: Parsed) -> None:
        if "tolerance" in parsed.named:
            parsed.named["atol"] = parsed.named.pop("tolerance")


_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = FloatAttr(1e-4, f32), FloatAttr(0.0, f32)
_ONE_OPERAND = Template("(%operand) attributes : type(operand)")


@irdl_op_definition
class ExpectTrueOp(Templated):
    name = "check.expect_true"

    operand = operand_def(IntegerType)

    SYNTAX: ClassVar = _ONE_OPERAND


@irdl_op_definition
class ExpectFalseOp(Templated):
    name = "check.expect_false"

    operand = operand_def(IntegerType)

    SYNTAX: ClassVar = _ONE_OPERAND


@irdl_op_definition
class ExpectAllTrueOp(Templated):
    name = "check.expect_all_true"

    operand = operand_def(TensorType)

    SYNTAX: ClassVar = _ONE_OPERAND


@irdl_op_definition
class ExpectEqOp(Templated):
    name = "check.expect_eq"

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)

    SYNTAX: ClassVar = _Comparison("%rhs")


@irdl_op_definition
class ExpectEqConstOp(Templated):
    name = "check.expect_eq_const"

    lhs = operand_def(TensorType)
    value = prop_def(ArrayElementsAttr)

    SYNTAX: ClassVar = _Comparison("$value")


@irdl_op_definition
class ExpectAlmostEqOp(Templated):
    """Elements agree when `|lhs - rhs| <= atol + rtol * |rhs|`."""

    name = "check.expect_almost_eq"

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    atol = prop_def(FloatAttr, default_value=_ABSOLUTE_TOLERANCE)
    rtol = prop_def(FloatAttr, default_value=_RELATIVE_TOLERANCE)

    SYNTAX: ClassVar = _Comparison("%rhs", tolerances=True)


@irdl_op_definition
class ExpectAlmostEqConstOp(Templated):
    name = "check.expect_almost_eq_const"

    lhs = operand_def(TensorType)
    value = prop_def(ArrayElementsAttr)
    atol = prop_def(FloatAttr, default_value=_ABSOLUTE_TOLERANCE)
    rtol = prop_def(FloatAttr, default_value=_RELATIVE_TOLERANCE)

    SYNTAX: ClassVar = _Comparison("$value", tolerances=True)


Check = Dialect(
    "check",
    [
        ExpectAllTrueOp,
        ExpectAlmostEqConstOp,
        ExpectAlmostEqOp,
        ExpectEqConstOp,
        ExpectEqOp,
        ExpectFalseOp,
        ExpectTrueOp,
    ],
)
