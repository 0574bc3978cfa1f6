"""`arith` and `math`, on scalars and vectors alike. Legalization has already removed what could trap."""

from collections.abc import Callable
from functools import partial

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation

from tilewright.errors import Error
from tilewright.ir.builder import FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.ir.constants import constant_array
from tilewright.ir.types import dtype_of, element_name
from tilewright.targets.llvm import floats
from tilewright.targets.llvm.function import Function, Lowered, Rule
from tilewright.targets.llvm.values import Type, Value

Formula = Callable[..., Value]
"""Takes the function and the operands."""


def _instruction(name: str) -> Formula:
    return lambda function, left, right: function.binary(name, left, right)


def _intrinsic(name: str, *flags: str) -> Formula:
    return lambda function, *operands: function.intrinsic(name, operands[0].type, *operands, *flags)


def _rounded_quotient(function: Function, left: Value, right: Value, sign: str, upwards: bool) -> Value:
    type = left.type
    zero = type.constant(0)
    quotient, remainder = (function.binary(sign + name, left, right) for name in ("div", "rem"))
    adjust = function.compare("icmp ne", remainder, zero)
    if sign == "s":
        signs = function.binary("xor", left, right)
        adjust = function.binary(
            "and", adjust, function.compare("icmp sge" if upwards else "icmp slt", signs, zero)
        )
    return function.binary("add" if upwards else "sub", quotient, function.cast("zext", adjust, type))


_INTEGER_INSTRUCTIONS = {
    **{"addi": "add", "subi": "sub", "muli": "mul", "andi": "and", "ori": "or", "xori": "xor"},
    **{"divsi": "sdiv", "divui": "udiv", "remsi": "srem", "remui": "urem"},
    **{"shli": "shl", "shrsi": "ashr", "shrui": "lshr"},
}

INTEGER_FORMULAS: dict[str, Formula] = {
    **{f"arith.{op}": _instruction(name) for op, name in _INTEGER_INSTRUCTIONS.items()},
    **{f"arith.{op}{sign}i": _intrinsic(sign + op) for op in ("min", "max") for sign in "su"},
    "arith.floordivsi": partial(_rounded_quotient, sign="s", upwards=False),
    "arith.ceildivsi": partial(_rounded_quotient, sign="s", upwards=True),
    "arith.ceildivui": partial(_rounded_quotient, sign="u", upwards=True),
    "math.absi": _intrinsic("abs", "i1 false"),
    "math.ctlz": _intrinsic("ctlz", "i1 false"),
    "math.cttz": _intrinsic("cttz", "i1 false"),
    "math.ctpop": _intrinsic("ctpop"),
}

FLOAT_FORMULAS: dict[str, Formula] = {
    **{f"arith.{op}f": _instruction(f"f{op}") for op in ("add", "sub", "mul", "div")},
    "arith.negf": lambda function, value: function.make(value.type, f"fneg {value}"),
    "arith.minnumf": _intrinsic("minnum"),
    "arith.maxnumf": _intrinsic("maxnum"),
    "arith.minimumf": partial(floats.extremum, largest=False),
    "arith.maximumf": partial(floats.extremum, largest=True),
    "math.absf": _intrinsic("fabs"),
    **{f"math.{name}": _intrinsic(name) for name in ("sqrt", "fma", "copysign")},
    **{
        f"math.{name}": partial(floats.to_whole, name=name)
        for name in ("floor", "ceil", "trunc", "roundeven")
    },
    "vector.fma": lambda function, *operands: function.intrinsic(
        "fma" if function.instructions.has("fma") or function.instructions.has("neon") else "fmuladd",
        operands[0].type,
        *operands,
    ),
}

_CASTS = {
    **{"extsi": "sext", "extui": "zext", "trunci": "trunc", "bitcast": "bitcast"},
    **{name: name for name in ("sitofp", "uitofp", "fptosi", "fptoui")},
}


def require_wide(op: Operation, type: Type) -> None:
    if not type.is_float:
        raise Error(f"the cpu target computes '{op.name}' only on f32 and f64")


def _integer(function: Function, op: Operation) -> Value:
    return INTEGER_FORMULAS[op.name](function, *function.operands(op))


def _float(function: Function, op: Operation) -> Value:
    operands = function.operands(op)
    require_wide(op, operands[0].type)
    return FLOAT_FORMULAS[op.name](function, *operands)


def constant(function: Function, op: Operation) -> Value:
    type, attribute = function.result_type(op), op.properties["value"]
    if isinstance(attribute, IntegerAttr):
        return type.constant(attribute.value.data)
    if isinstance(attribute, FloatAttr):
        with np.errstate(all="ignore"):
            return type.elements(np.array(attribute.value.data).astype(dtype_of(attribute.type)))
    array = constant_array(op.results[0])
    assert array is not None
    return type.elements(array)


def _compare(function: Function, op: Operation) -> Value:
    predicate = op.properties["predicate"]
    assert isinstance(predicate, IntegerAttr)
    left, right = function.operands(op)
    if isinstance(op, arith.CmpiOp):
        return function.compare(f"icmp {INTEGER_PREDICATES[predicate.value.data]}", left, right)
    require_wide(op, left.type)
    return function.compare(f"fcmp {FLOAT_PREDICATES[predicate.value.data]}", left, right)


def _select(function: Function, op: Operation) -> list[Lowered]:
    condition = function.value(op.operands[0])
    sides = zip(function.parts([op.operands[1]]), function.parts([op.operands[2]]))
    return function.assemble(op.result_types, [function.select(condition, *pair) for pair in sides])


def _cast(function: Function, op: Operation) -> Value:
    instruction = _CASTS[op.name.removeprefix("arith.")]
    value, type = function.value(op.operands[0]), function.result_type(op)
    if "fp" in instruction:
        require_wide(op, value.type if instruction.startswith("fp") else type)
    return function.cast(instruction, value, type)


def _index_cast(function: Function, op: Operation) -> Value:
    extension = "zext" if op.name.endswith("ui") else "sext"
    return function.resize(function.value(op.operands[0]), function.result_type(op), extension)


def _change_precision(function: Function, op: Operation) -> Value:
    value, type = function.value(op.operands[0]), function.result_type(op)
    source, target = (
        Type("half", 16, type.lanes) if element_name(side.type) == "f16" else function.llvm.type(side.type)
        for side in (op.operands[0], op.results[0])
    )
    for side in (source, target):
        if side.element != "half":
            require_wide(op, side)
    instruction = "fpext" if target.bits > source.bits else "fptrunc"
    return function.cast(
        "bitcast", function.cast(instruction, function.cast("bitcast", value, source), target), type
    )


def _extended_product(function: Function, op: Operation) -> list[Lowered]:
    left, right = function.operands(op)
    type = left.type
    wide = type.integer(2 * type.bits)
    extension = "sext" if isinstance(op, arith.MulSIExtendedOp) else "zext"
    product = function.binary("mul", *(function.cast(extension, side, wide) for side in (left, right)))
    high = function.binary("lshr", product, wide.constant(type.bits))
    return [function.resize(product, type), function.resize(high, type)]


def _extended_sum(function: Function, op: Operation) -> list[Lowered]:
    left, right = function.operands(op)
    total = function.binary("add", left, right)
    return [total, function.compare("icmp ult", total, left)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(INTEGER_FORMULAS, _integer),
    **dict.fromkeys(FLOAT_FORMULAS, _float),
    **{f"arith.{name}": _cast for name in _CASTS},
    "arith.constant": constant,
    "arith.cmpi": _compare,
    "arith.cmpf": _compare,
    "arith.select": _select,
    "arith.index_cast": _index_cast,
    "arith.index_castui": _index_cast,
    "arith.extf": _change_precision,
    "arith.truncf": _change_precision,
    "arith.mulsi_extended": _extended_product,
    "arith.mului_extended": _extended_product,
    "arith.addui_extended": _extended_sum,
    "util.optimization_barrier": lambda function, op: [function.values[operand] for operand in op.operands],
}
