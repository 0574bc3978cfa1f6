"""`vector` ops that touch no memory."""

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase
from xdsl.ir import Attribute, Data, Operation

from tilewright.ir.types import is_float
from tilewright.targets.llvm.arithmetic import FLOAT_FORMULAS, INTEGER_FORMULAS, Formula, require_wide
from tilewright.targets.llvm.function import Function, Rule
from tilewright.targets.llvm.values import I32, I64, Type, Value, word

_INTEGER_REDUCTIONS = {
    **{name: name for name in ("add", "mul", "and", "or", "xor")},
    **{f"{op}{sign}i": sign + op for op in ("min", "max") for sign in "su"},
}


def integers(attribute: Attribute) -> list[int]:
    assert isinstance(attribute, DenseArrayBase)
    return [int(number) for number in attribute.get_values()]


def splat(function: Function, value: Value, lanes: int) -> Value:
    if not value.type.lanes:
        single = value.type.with_lanes(1)
        value = function.make(single, f"insertelement {single} poison, {value}, i64 0")
    return value if value.type.lanes == lanes else function.shuffle(value, [0] * lanes)


def _broadcast(function: Function, op: Operation) -> Value:
    value, type = function.value(op.operands[0]), function.result_type(op)
    if value.is_constant and not value.type.lanes:
        return Value(type, f"splat ({value})")
    return splat(function, value, type.lanes)


def _position(function: Function, op: Operation) -> Value:
    static = integers(op.properties["static_position"]) or [0]
    return function.value(op.operands[-1]) if static[0] == DYNAMIC_INDEX else word(static[0])


def lane(function: Function, vector: Value, position: Value) -> Value:
    return function.make(vector.type.with_lanes(0), f"extractelement {vector}, {position}")


def _extract(function: Function, op: Operation) -> Value:
    vector = function.value(op.operands[0])
    return vector if function.result_type(op).lanes else lane(function, vector, _position(function, op))


def _insert(function: Function, op: Operation) -> Value:
    value, vector = function.operands(op)[:2]
    if value.type.lanes:
        return value
    return function.make(vector.type, f"insertelement {vector}, {value}, {_position(function, op)}")


def _from_elements(function: Function, op: Operation) -> Value:
    vector = Value(function.result_type(op), "poison")
    for position, value in enumerate(function.operands(op)):
        vector = function.make(vector.type, f"insertelement {vector}, {value}, i64 {position}")
    return vector


def widen(function: Function, vector: Value, lanes: int) -> Value:
    count = vector.type.lanes
    return vector if count == lanes else function.shuffle(vector, [*range(count), *[-1] * (lanes - count)])


def shuffle(function: Function, first: Value, second: Value, mask: list[int]) -> Value:
    """Unlike LLVM's, MLIR's operands may differ in length."""
    count = first.type.lanes
    lanes = max(count, second.type.lanes)
    mask = [source if source < count else source - count + lanes for source in mask]
    return function.shuffle(widen(function, first, lanes), mask, widen(function, second, lanes))


def _shuffle(function: Function, op: Operation) -> Value:
    first, second = function.operands(op)
    return shuffle(function, first, second, integers(op.properties["mask"]))


def _reduction(function: Function, op: Operation) -> Value:
    vector, *accumulator = function.operands(op)
    attribute = op.properties["kind"]
    assert isinstance(attribute, Data)
    kind = str(attribute.data)
    if is_float(op.results[0].type):
        require_wide(op, vector.type)
        combine = FLOAT_FORMULAS[f"arith.{kind.removesuffix('f')}f"]
        result = _tree(function, vector, combine)
    else:
        combine = INTEGER_FORMULAS[f"arith.{kind.removesuffix('i')}i"]
        result = function.intrinsic(
            f"vector.reduce.{_INTEGER_REDUCTIONS[kind]}", vector.type.with_lanes(0), vector
        )
    return combine(function, accumulator[0], result) if accumulator else result


def _tree(function: Function, vector: Value, combine: Formula) -> Value:
    count = vector.type.lanes
    if count == 1:
        return lane(function, vector, word(0))
    half = count // 2
    halves = (function.shuffle(vector, range(start, start + half)) for start in (0, half))
    result = _tree(function, combine(function, *halves), combine)
    return combine(function, result, lane(function, vector, word(count - 1))) if count % 2 else result


def _steps(type: Type) -> Value:
    return type.elements(np.arange(type.lanes))


def _create_mask(function: Function, op: Operation) -> Value:
    lanes = function.result_type(op).lanes
    count = function.intrinsic("smax", I64, function.value(op.operands[0]), word(0))
    count = function.resize(function.intrinsic("smin", I64, count, word(lanes)), I32)
    return function.compare("icmp slt", _steps(I32.with_lanes(lanes)), splat(function, count, lanes))


def _constant_mask(function: Function, op: Operation) -> Value:
    type = function.result_type(op)
    (count,) = integers(op.properties["mask_dim_sizes"])
    return type.elements(np.arange(type.lanes) < count)


def _bitcast(function: Function, op: Operation) -> Value:
    return function.cast("bitcast", function.value(op.operands[0]), function.result_type(op))


RULES: dict[str, Rule] = {
    "vector.broadcast": _broadcast,
    "vector.extract": _extract,
    "vector.insert": _insert,
    "vector.from_elements": _from_elements,
    "vector.shuffle": _shuffle,
    "vector.reduction": _reduction,
    "vector.step": lambda function, op: _steps(function.result_type(op)),
    "vector.create_mask": _create_mask,
    "vector.constant_mask": _constant_mask,
    "vector.bitcast": _bitcast,
    "vector.shape_cast": _bitcast,
}
