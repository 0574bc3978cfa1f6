"""The `math` dialect: computed in f64, then rounded once to the result's type."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from tilewright.elements import Array
from tilewright.ir.types import bit_width
from tilewright.reference.arith import ON_FLOATS, Function, on_integers
from tilewright.reference.interpreter import Frame, Value, implements
from tilewright.reference.numbers import round_to, signed, unsigned, widen, wrap


def _each(function: Callable[[float], float]) -> Function:
    return lambda x: np.fromiter(map(function, np.ravel(x).tolist()), np.float64, x.size).reshape(x.shape)


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.copysign(1.0, x), whole)


def _halves(x: Array) -> tuple[Array, Array]:
    """Two floats of 26 bits each whose sum is x, so that their products are exact (Veltkamp)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _fused_multiply_add(a: Array, b: Array, c: Array) -> Any:
    """Adds back what the product (Dekker) and the sum (Knuth) round away."""
    product = a * b
    total = product + c
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    part = total - product
    error = (product - (total - part)) + (c - part) + product_error
    return np.where(np.isfinite(error) & (error != 0), total + error, total)


_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("ceil", "floor", "trunc", "copysign")},
    "absf": np.abs,
    "clampf": lambda x, low, high: ON_FLOATS["arith.maximumf"](ON_FLOATS["arith.minimumf"](x, high), low),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "fma": _fused_multiply_add,
    # Given one exponent for all elements NumPy takes x ** 0.5 for sqrt(x), which differs at -0 and -inf.
    "powf": lambda x, y: np.where(y == 0.5, np.where(x == -np.inf, np.inf, np.sqrt(x) + 0.0), np.power(x, y)),
    "round": _round_half_away,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1.0 / np.sqrt(x),
}


@implements(*(f"math.{name}" for name in _FUNCTIONS), "vector.fma")
def _function(frame: Frame, op: Operation, *operands: Array) -> Array:
    function = _FUNCTIONS[op.name.partition(".")[2]]
    return round_to(function(*(operand.astype(np.float64) for operand in operands)), operands[0].dtype)


@implements("math.sincos")
def _sine_and_cosine(frame: Frame, op: Operation, x: Array) -> list[Value]:
    return [round_to(function(x.astype(np.float64)), x.dtype) for function in (np.sin, np.cos)]


@implements("math.fpowi")
def _float_to_integer_power(frame: Frame, op: Operation, base: Array, power: Array) -> Array:
    power = signed(power, bit_width(op.operands[1].type))
    size = np.power(np.abs(base.astype(np.float64)), power.astype(np.float64))
    return round_to(np.where(np.signbit(widen(base)) & (power % 2 == 1), -size, size), base.dtype)


@implements("math.isnan", "math.isinf", "math.isfinite", "math.isnormal")
def _classify(frame: Frame, op: Operation, x: Array) -> Value:
    wide = widen(x)
    if op.name == "math.isnormal":
        return np.isfinite(wide) & (np.abs(wide) >= float(ml_dtypes.finfo(x.dtype).smallest_normal))
    return getattr(np, op.name.removeprefix("math."))(wide)


def _integer_power(base: Array, power: Array) -> Any:
    """A negative power is the reciprocal rounded toward zero, and 0 for a base of 0."""
    reciprocal = np.where(np.abs(base) == 1, np.where(power % 2 == 0, 1, base), 0)
    return np.where(power < 0, reciprocal, np.power(base, np.maximum(power, 0)))


on_integers("math.absi", signed, np.abs)
on_integers("math.ipowi", signed, _integer_power)
on_integers("math.ctpop", unsigned, np.bitwise_count)


@implements("math.ctlz", "math.cttz")
def _count_zeros(frame: Frame, op: Operation, value: Array) -> Array:
    type = op.results[0].type
    width = bit_width(type)
    bits = unsigned(value, width)
    if op.name == "math.cttz":
        return wrap(np.minimum(np.bitwise_count(~bits & (bits - 1)), width), type)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return wrap(width - np.bitwise_count(bits), type)
