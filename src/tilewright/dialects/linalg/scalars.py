"""The scalar functions that the bodies of named ops are made of."""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import (
    AnyFloat,
    ComplexType,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    f32,
    i1,
    i64,
)
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects import op_class
from tilewright.elements import FLOATS

_SAME_NAME_IN_MATH = (
    *("exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "tan"),
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "log10", "log1p", "log2"),
)
_UNARY = {"abs": "math.absf", "negf": "arith.negf"} | {name: f"math.{name}" for name in _SAME_NAME_IN_MATH}

# The op for floats, for integers and for i1.
_BINARY = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", None),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", None),
    "div_unsigned": (None, "arith.divui", None),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui"),
    "powf": ("math.powf", None, None),
}

ARITIES = dict.fromkeys([*_UNARY, "reciprocal", "square"], 1) | dict.fromkeys(_BINARY, 2) | {"select": 3}


def is_float(type: Attribute) -> bool:
    return type.name in FLOATS


class Body:
    """Appends scalar ops to the block of a named op."""

    def __init__(self, types: Sequence[Attribute], unsigned: bool = False):
        self.block = Block(arg_types=types)
        self.unsigned = unsigned
        """Whether casts take integers as unsigned."""

    def op(
        self, name: str, operands: Sequence[SSAValue], type: Attribute, **properties: Attribute
    ) -> SSAValue:
        op = op_class(name).create(operands=operands, result_types=[type], properties=properties)
        self.block.add_op(op)
        return op.results[0]

    def finish(self, *values: SSAValue) -> Block:
        self.block.add_op(op_class("linalg.yield").create(operands=values))
        return self.block

    def constant(self, number: float, type: Attribute) -> SSAValue:
        if is_float(type):
            return self.op("arith.constant", [], type, value=FloatAttr(float(number), cast(AnyFloat, type)))
        return self.op("arith.constant", [], type, value=IntegerAttr(int(number), cast(IntegerType, type)))

    def index(self, loop: int) -> SSAValue:
        return self.op("linalg.index", [], IndexType(), dim=IntegerAttr(loop, i64))

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        """One of `ARITIES`."""
        type = operands[-1].type
        if function == "select":
            return self.op("arith.select", operands, type)
        if any(operand.type != type for operand in operands):
            raise VerifyException(f"cannot {function} {operands[0].type} and {type}")
        if isinstance(type, ComplexType) and function in ("add", "sub", "mul", "div"):
            name: str | None = f"complex.{function}"
        elif function in _BINARY:
            name = _BINARY[function][0 if is_float(type) else 2 if type == i1 else 1]
        elif function == "square":
            return self.apply("mul", *operands, *operands)
        elif function == "reciprocal" and is_float(type):
            return self.apply("div", self.constant(1, type), *operands)
        else:
            name = _UNARY[function] if is_float(type) else None
        if name is None:
            raise VerifyException(f"{function} is not defined on {type}")
        return self.op(name, operands, type)

    def cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        if value.type == type:
            return value
        if is_float(value.type) and is_float(type) and _bits(value.type) == _bits(type):
            value = self.cast(value, f32)
        elif IndexType() in (value.type, type) and (is_float(value.type) or is_float(type)):
            value = self.cast(value, i64)
        return self.op(self._cast_name(value.type, type), [value], type)

    def _cast_name(self, source: Attribute, target: Attribute) -> str:
        if not all(is_float(type) or isinstance(type, IntegerType | IndexType) for type in (source, target)):
            raise VerifyException(f"cannot cast {source} to {target}")
        sign = "u" if self.unsigned else "s"
        if IndexType() in (source, target):
            return "arith.index_cast"
        if is_float(source) != is_float(target):
            return f"arith.fpto{sign}i" if is_float(source) else f"arith.{sign}itofp"
        if is_float(source):
            return "arith.extf" if _bits(source) < _bits(target) else "arith.truncf"
        return f"arith.ext{sign}i" if _bits(source) < _bits(target) else "arith.trunci"


def _bits(type: Attribute) -> int:
    return cast(IntegerType, type).bitwidth
