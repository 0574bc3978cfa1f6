"""The `complex` dialect, on scalars."""

from typing import Any

from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.dialects.builtin import ComplexType, i1
from xdsl.ir import Attribute

from tilewright.dialects.syntax.codecs import Body
from tilewright.dialects.syntax.define import PURE, Deferred, define
from tilewright.dialects.syntax.template import Implied, Parsed, always, same_as

UNARY = "neg conj exp expm1 log log1p sqrt rsqrt sign sin cos tan tanh"
BINARY = "add sub mul div pow"
TO_FLOAT = "re im abs angle"


def _part_of(name: str) -> Implied:
    def part(parsed: Parsed) -> list[Attribute]:
        if not isinstance(type := parsed.types[name][0], ComplexType):
            parsed.parser.raise_error(f"expected a complex type, but got {type}")
        return [type.element_type]

    return part


def _ops(names: str, operands: str, stated: str, **implied: Implied) -> list[Deferred]:
    """The text has the type of the value called `stated`. Those not `implied` by it have the same."""
    fields: dict[str, Any] = dict.fromkeys([*operands.split(), "result"], same_as(stated)) | implied
    values = ", ".join(f"%{name}" for name in operands.split())
    layout, text = (
        f"{operands} $fastmath? -> result",
        f"{values}| fastmath$fastmath| attributes : type({stated})",
    )
    fields["fastmath"] = Body(FastMathFlagsAttr)
    return [define(f"complex.{name}", layout, text, PURE, **fields) for name in names.split()]


OPS = [
    *_ops(UNARY, "operand", "operand"),
    *_ops(BINARY, "lhs rhs", "lhs"),
    *_ops(TO_FLOAT, "operand", "operand", result=_part_of("operand")),
    *_ops("eq neq", "lhs rhs", "lhs", result=always(i1)),
    *_ops("create", "real imaginary", "result", real=_part_of("result"), imaginary=_part_of("result")),
    define("complex.constant", "$value -> result:complex", "$value attributes : type(result)", PURE),
]
