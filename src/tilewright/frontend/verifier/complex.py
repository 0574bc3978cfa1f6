"""Rules of `complex`."""

from typing import Any

from xdsl.dialects.builtin import ComplexType, FloatAttr, i1

from tilewright.dialects.complex import BINARY, TO_FLOAT, UNARY
from tilewright.frontend.verifier.common import need, rule, same_types


@rule(f"{UNARY} {BINARY} {TO_FLOAT} eq neq create", "complex")
def _types(op: Any) -> None:
    name = op.name.removeprefix("complex.")
    type = (op.result if name == "create" else op.operands[0]).type
    need(isinstance(type, ComplexType), "needs a complex number, but got {}", type)
    same_types(
        op.operand_types, [type.element_type if name == "create" else type] * len(op.operands), "operands"
    )
    result = i1 if name in ("eq", "neq") else type.element_type if name in TO_FLOAT.split() else type
    same_types(op.result_types, [result], "a result")


@rule("complex.constant")
def _constant(op: Any) -> None:
    need(all(isinstance(part, FloatAttr) for part in op.value), "needs a list of two floats")
    same_types([part.type for part in op.value], [op.result.type.element_type] * 2, "parts")
