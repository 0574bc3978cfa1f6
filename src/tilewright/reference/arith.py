"""The `arith` dialect. Where MLIR leaves a result undefined, this file defines it for every target."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Operation

from tilewright.dialects.arith import ROUNDING_MODES
from tilewright.elements import FLOATS, Array
from tilewright.errors import Error
from tilewright.ir.types import bit_width
from tilewright.reference import numbers
from tilewright.reference.interpreter import MEANINGS, Frame, Value, attribute, implements
from tilewright.reference.numbers import round_to, signed, storage, unsigned, widen, wrap

Function = Callable[..., Any]
Reading = Callable[[Array, int], Array]


def on_integers(name: str, reading: Reading, function: Function) -> None:
    """Defines an op by a function of its operands, read as signed or unsigned numbers."""

    def meaning(frame: Frame, op: Operation, *operands: Array) -> Array:
        width = bit_width(op.operands[0].type)
        return wrap(function(*(reading(operand, width) for operand in operands)), op.results[0].type)

    MEANINGS[name] = meaning


def _floor_quotient(a: Array, b: Array) -> Any:
    return np.floor_divide(a, b)  # NumPy gives 0 for x/0, and INT_MIN for INT_MIN/-1.


def _ceiling_quotient(a: Array, b: Array) -> Any:
    return _floor_quotient(a, b) + (np.remainder(a, b) != 0)


def _truncated_quotient(a: Array, b: Array) -> Any:
    return np.where((a < 0) != (b < 0), _ceiling_quotient(a, b), _floor_quotient(a, b))


def _same(a: Array) -> Array:
    return a


_SIGNED: dict[str, Function] = {
    "divsi": _truncated_quotient,
    "floordivsi": _floor_quotient,
    "ceildivsi": _ceiling_quotient,
    "remsi": lambda a, b: np.fmod(a, np.where(b == -1, 0, b)),
    "maxsi": np.maximum,
    "minsi": np.minimum,
    # NumPy shifts every bit out when the count is too large or negative.
    "shrsi": np.right_shift,
    "extsi": _same,
    "index_cast": _same,
}
_UNSIGNED: dict[str, Function] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "divui": _floor_quotient,
    "ceildivui": _ceiling_quotient,
    "remui": np.remainder,
    "maxui": np.maximum,
    "minui": np.minimum,
    "shli": np.left_shift,
    "shrui": np.right_shift,
    "extui": _same,
    "trunci": _same,
    "index_castui": _same,
}
for _reading, _table in ((signed, _SIGNED), (unsigned, _UNSIGNED)):
    for _name, _function in _table.items():
        on_integers(f"arith.{_name}", _reading, _function)


@implements("arith.addui_extended")
def _with_carry(frame: Frame, op: Operation, a: Array, b: Array) -> list[Value]:
    type = op.results[0].type
    a, b = (unsigned(operand, bit_width(type)) for operand in (a, b))
    total = wrap(a + b, type)
    return [total, unsigned(total, bit_width(type)) < a]


@implements("arith.subui_extended")
def _with_borrow(frame: Frame, op: Operation, a: Array, b: Array) -> list[Value]:
    type = op.results[0].type
    a, b = (unsigned(operand, bit_width(type)) for operand in (a, b))
    return [wrap(a - b, type), a < b]


@implements("arith.mulsi_extended", "arith.mului_extended")
def _multiply_extended(frame: Frame, op: Operation, a: Array, b: Array) -> list[Value]:
    type = op.results[0].type
    width, reading = bit_width(type), signed if isinstance(op, arith.MulSIExtendedOp) else unsigned
    product = np.asarray(reading(a, width)).astype(object) * np.asarray(reading(b, width)).astype(object)
    return [wrap(np.asarray(half % (1 << width), np.uint64), type) for half in (product, product >> width)]


def _ordering_zeros(choose: Function, join_signs: Function) -> Function:
    """NumPy's maximum and minimum take either zero; MLIR's put -0 below +0."""

    def function(a: Array, b: Array) -> Any:
        return np.where(
            a == b, join_signs(numbers.bits_of(a), numbers.bits_of(b)).view(a.dtype), choose(a, b)
        )

    return function


def _ignoring_nan(choose: Function) -> Function:
    return lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, choose(a, b)))


_maximum = _ordering_zeros(np.maximum, np.bitwise_and)
_minimum = _ordering_zeros(np.minimum, np.bitwise_or)

ON_FLOATS: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": _maximum,
    "arith.minimumf": _minimum,
    "arith.maxnumf": _ignoring_nan(_maximum),
    "arith.minnumf": _ignoring_nan(_minimum),
}


@implements(*ON_FLOATS)
def _on_floats(frame: Frame, op: Operation, *operands: Array) -> Array:
    return round_to(ON_FLOATS[op.name](*map(widen, operands)), operands[0].dtype)


@implements(
    "arith.constant", "util.unfoldable_constant", "flow.tensor.constant", "flow.tensor.dynamic_constant"
)
def _constant(frame: Frame, op: Operation) -> Array:
    return numbers.constant(attribute(op, "value"), op.results[0].type)


@implements("arith.select")
def _select(frame: Frame, op: Operation, condition: Array, if_true: Value, if_false: Value) -> Value:
    if condition.ndim == 0:
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
_INTEGER_PREDICATES = (np.equal, np.not_equal, *_ORDERS, *_ORDERS)


@implements("arith.cmpi")
def _compare_integers(frame: Frame, op: Operation, a: Array, b: Array) -> Value:
    predicate, width = attribute(op, "predicate").value.data, bit_width(op.operands[0].type)
    reading = signed if predicate < 6 else unsigned
    return _INTEGER_PREDICATES[predicate](reading(a, width), reading(b, width))


_OUTCOMES = ("", "=", ">", ">=", "<", "<=", "<>", "<=>", "=?", ">?", ">=?", "<?", "<=?", "<>?", "?", "<=>?")
"""For each predicate of `cmpf`, when it holds. `?` is unordered."""
_TESTS: dict[str, Function] = {
    "<": np.less,
    "=": np.equal,
    ">": np.greater,
    "?": lambda a, b: np.isnan(a) | np.isnan(b),
}


@implements("arith.cmpf")
def _compare_floats(frame: Frame, op: Operation, a: Array, b: Array) -> Value:
    holds = np.zeros(np.broadcast(a, b).shape, np.bool_)
    for outcome in _OUTCOMES[attribute(op, "predicate").value.data]:
        holds = holds | _TESTS[outcome](widen(a), widen(b))
    return holds


@implements("arith.flush_denormals")
def _flush(frame: Frame, op: Operation, value: Array) -> Array:
    wide, least = widen(value), float(ml_dtypes.finfo(value.dtype).smallest_normal)
    return round_to(np.where(np.abs(wide) < least, wide * 0, wide), value.dtype)


@implements("arith.bitcast", "tensor.bitcast")
def _bitcast(frame: Frame, op: Operation, value: Array) -> Array:
    return value.view(storage(op.results[0].type))


@implements("arith.extf", "arith.truncf", "arith.convertf")
def _convert_float(frame: Frame, op: Operation, value: Array) -> Array:
    nearest = round_to(value, storage(op.results[0].type))
    mode = attribute(op, "roundingmode")
    return nearest if mode is None else _round_directed(value, nearest, ROUNDING_MODES[mode.value.data])


def _round_directed(value: Array, nearest: Array, mode: str) -> Array:
    """Chooses between the nearest float and the one on the other side of the value."""
    exact, near = value.astype(np.float64), nearest.astype(np.float64)
    bits = numbers.bits_of(nearest)
    is_beyond = np.abs(near) > np.abs(exact)
    other = np.where(is_beyond, bits - 1, bits + 1).view(nearest.dtype)
    is_tie = (near + other.astype(np.float64)) / 2 == exact
    moves = {
        "to_nearest_even": np.False_,
        "downward": near > exact,
        "upward": near < exact,
        "toward_zero": is_beyond,
        "to_nearest_away": is_tie & (np.abs(near) < np.abs(exact)),
    }[mode]
    return np.where(moves, other, nearest)


@implements("arith.scaling_extf", "arith.scaling_truncf")
def _scale(frame: Frame, op: Operation, value: Array, scale: Array) -> Array:
    if scale.dtype != FLOATS["f8E8M0FNU"]:  # Only the exponent of a scale counts.
        scale = (numbers.bits_of(scale.astype(np.float32)) >> 23).astype(np.uint8).view(FLOATS["f8E8M0FNU"])
    apply = np.multiply if op.name == "arith.scaling_extf" else np.divide
    return round_to(apply(value.astype(np.float64), scale.astype(np.float64)), storage(op.results[0].type))


@implements("arith.sitofp", "arith.uitofp")
def _to_float(frame: Frame, op: Operation, value: Array) -> Array:
    reading = signed if isinstance(op, arith.SIToFPOp) else unsigned
    return numbers.integer_to_float(
        reading(value, bit_width(op.operands[0].type)), storage(op.results[0].type)
    )


@implements("arith.fptosi", "arith.fptoui")
def _to_integer(frame: Frame, op: Operation, value: Array) -> Array:
    return numbers.float_to_integer(value, op.results[0].type, isinstance(op, arith.FPToSIOp))


@implements("builtin.unrealized_conversion_cast")
def _change_signedness(frame: Frame, op: Operation, *operands: Array) -> list[Value]:
    if [bit_width(value.type) for value in op.operands] != [bit_width(value.type) for value in op.results]:
        raise Error("a conversion cast can only change the signedness of integers")
    return [value.view(storage(result.type)) for value, result in zip(operands, op.results)]
