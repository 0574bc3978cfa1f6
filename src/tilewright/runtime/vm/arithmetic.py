"""The arithmetic instructions. They have MLIR's names, work lane by lane and never trap."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from tilewright.elements import FLOATS
from tilewright.runtime.vm.numbers import (
    WHOLE_WIDTHS,
    Value,
    limits,
    round_to,
    saturate,
    signed,
    storage,
    unsigned,
    widen,
    width,
    wrap,
)
from tilewright.scalar_ops import SCALAR_OPS

Operation: TypeAlias = Callable[..., Value]

ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_ARITIES = {name.partition(".")[2]: op.operands for name, op in SCALAR_OPS.items()}
_ARITIES |= {"select": 3, "clampf": 3} | dict.fromkeys(("cmpi", "cmpf", "fpowi", "mulhsi", "mulhui"), 2)


def _extreme(pick: Operation, merge_signs: Operation, a: Value, b: Value) -> Value:
    """NumPy leaves open which of two zeros it picks, and MLIR puts -0 below +0."""
    result = pick(a, b)
    if result.all():
        return result
    zero = np.where(merge_signs(np.signbit(a), np.signbit(b)), -0.0, 0.0).astype(result.dtype)
    return np.where((a == 0) & (b == 0), zero, result)


def _round_away(x: Value) -> Value:
    whole = np.trunc(x)
    return np.copysign(np.abs(whole) + (np.abs(x - whole) >= 0.5), x)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(a: Value, b: Value, c: Value) -> Value:
    if a.dtype == np.float64:
        return _each(_exact_fma, a, b, c)
    # The product is exact in f64. The sum is rounded to odd, so that narrowing it rounds only once.
    product = a.astype(np.float64) * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    is_even = total.view(np.int64) & 1 == 0
    return np.where(is_even & (np.abs(error) > 0), np.nextafter(total, error * np.inf), total)


def _each(function: Callable[..., float], *operands: Value) -> Value:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), np.float64)


def _float_power(x: Value, exponent: Value) -> Value:
    # A large odd exponent becomes even as a float.
    magnitude = np.power(np.abs(x).astype(np.float64), exponent.astype(np.float64))
    return np.where(exponent & 1, np.copysign(magnitude, x), magnitude)


_FLOAT: dict[str, Operation] = {
    # NumPy has most math ops under the same name.
    **{
        name: getattr(np, name)
        for name in (*_ARITIES, "isnan", "isinf", "isfinite")
        if isinstance(getattr(np, name, None), np.ufunc)
    },
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "absf": np.abs,
    # NumPy takes a power of 0.5 for a square root, which differs at -0 and -inf.
    "powf": lambda x, y: np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), y),
    "maximumf": partial(_extreme, np.maximum, np.logical_and),
    "minimumf": partial(_extreme, np.minimum, np.logical_or),
    "maxnumf": partial(_extreme, np.fmax, np.logical_and),
    "minnumf": partial(_extreme, np.fmin, np.logical_or),
    "clampf": lambda x, low, high: _FLOAT["maximumf"](_FLOAT["minimumf"](x, high), low),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": _round_away,
    "roundeven": np.rint,
    "erf": partial(_each, math.erf),
    "erfc": partial(_each, math.erfc),
    "fma": _fma,
    "cmpf.false": lambda a, b: (a < b) & False,
    "cmpf.oeq": np.equal,
    "cmpf.ogt": np.greater,
    "cmpf.oge": np.greater_equal,
    "cmpf.olt": np.less,
    "cmpf.ole": np.less_equal,
    "cmpf.one": lambda a, b: (a < b) | (a > b),
    "cmpf.ord": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = "true:false une:oeq ule:ogt ult:oge uge:olt ugt:ole ueq:one uno:ord"
_FLOAT |= {
    f"cmpf.{name}": partial(lambda compare, a, b: ~compare(a, b), _FLOAT[f"cmpf.{opposite}"])
    for name, opposite in (pair.split(":") for pair in _OPPOSITES.split())
}


def _remainder(a: Value, b: Value) -> Value:
    # The processor traps on the least integer modulo -1.
    return np.fmod(a, np.where(b == -1, b.dtype.type(1), b))


def _integer_power(base: Value, exponent: Value) -> Value:
    is_fraction = (exponent < 0) & (np.abs(base) != 1)
    return np.power(base, np.where(exponent < 0, exponent & 1, exponent)) * ~is_fraction


# NumPy already gives 0 for a division by zero, and shifts every bit out when the count is too large.
_EITHER: dict[str, Operation] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "cmpi.eq": np.equal,
    "cmpi.ne": np.not_equal,
}
_ORDERS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_BY_SIGN: dict[str, Operation] = {
    "max{}i": np.maximum,
    "min{}i": np.minimum,
    "shr{}i": np.right_shift,
    "div{}i": lambda a, b: np.floor_divide(a - _remainder(a, b), b),
    "rem{}i": _remainder,
    "ceildiv{}i": lambda a, b: np.floor_divide(a, b) + (_remainder(a, b) != 0),
    **{f"cmpi.{{}}{name}": compare for name, compare in _ORDERS.items()},
}
_SIGNED = _EITHER | {name.format("s"): function for name, function in _BY_SIGN.items()}
_SIGNED |= {"floordivsi": np.floor_divide, "absi": np.abs, "ipowi": _integer_power}
_UNSIGNED = {name.format("u"): function for name, function in _BY_SIGN.items()} | {"ctpop": np.bitwise_count}


def _leading_zeros(bits: int, x: Value) -> Value:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> shift
    return bits - np.bitwise_count(x)


def _high_product(bits: int, a: Value, b: Value) -> Value:
    """The upper half of the product, by way of Python's integers."""
    high = np.frompyfunc(lambda x, y: (int(x) * int(y) >> bits) % 2**64, 2, 1)
    return np.asarray(high(a, b), np.uint64)


_WITH_WIDTH: dict[str, tuple[Operation, Operation]] = {
    "ctlz": (_leading_zeros, unsigned),
    "cttz": (lambda bits, x: np.minimum(np.bitwise_count(~x & x - 1), bits), unsigned),
    "mulhsi": (_high_product, signed),
    "mulhui": (_high_product, unsigned),
}


def _on_floats(function: Operation, source: str, result: str) -> Operation:
    if isinstance(function, np.ufunc) and source in ("f32", "f64"):
        return function
    if result == "i1":
        return lambda *operands: function(*map(widen, operands))
    return lambda *operands: round_to(function(*map(widen, operands)), result)


def _on_integers(function: Operation, read: Operation, bits: int, result_bits: int) -> Operation:
    if isinstance(function, np.ufunc) and read is signed and bits in WHOLE_WIDTHS:
        return function
    return lambda *operands: wrap(function(*(read(x, bits) for x in operands)), result_bits)


def _round_directed(mode: str, element: str, x: Value) -> Value:
    """The nearest float, or its neighbour on the other side of `x`."""
    exact, nearest = widen(x).astype(np.float64), round_to(widen(x), element)
    near, bits = nearest.astype(np.float64), unsigned(nearest, 8 * nearest.itemsize)
    overshoots = np.abs(near) > np.abs(exact)
    neighbour = np.where(overshoots, bits - 1, bits + 1).view(nearest.dtype)
    if mode == "to_nearest_away":
        moves = (np.abs(near) < np.abs(exact)) & (exact - near == neighbour.astype(np.float64) - exact)
    else:
        moves = overshoots if mode == "toward_zero" else near > exact if mode == "downward" else near < exact
    return np.where(moves, neighbour, nearest)


def _conversion(name: str, source: str, result: str) -> Operation | None:
    bits, result_bits = width(source) or 0, width(result) or 0
    read = unsigned if "ui" in name else signed
    match name:
        case "extsi" | "extui" | "trunci" | "index_cast" | "index_castui" if bits and result_bits:
            return lambda x: wrap(read(x, bits), result_bits)
        case "sitofp" | "uitofp" if bits and not result_bits:
            return lambda x: round_to(read(x, bits), result)
        case "fptosi" | "fptoui" if result_bits and not bits:
            return lambda x: saturate(x, result_bits, name == "fptosi")
        case "extf" | "truncf" if not bits and not result_bits:
            return lambda x: round_to(widen(x), result)
        case "bitcast" if storage(source).itemsize == storage(result).itemsize:
            return lambda x: x.view(storage(result))
        case "isnormal" if not bits and result_bits == 1:
            least = float(limits(source).smallest_normal)
            return lambda x: np.isfinite(widen(x)) & (np.abs(widen(x)) >= least)
    if (mode := name.removeprefix("truncf.")) in ROUNDING_MODES and not bits and not result_bits:
        return partial(_round_directed, mode, result)
    return None


@cache
def operation(name: str, operands: tuple[str, ...], result: str) -> Operation | None:
    """The function that computes an instruction on these element types, or None if there is none."""
    source = operands[0] if operands else result
    if name == "select":
        return np.where if operands == ("i1", result, result) else None
    if name == "fpowi" and len(operands) == 2 and source in FLOATS and (exponent_bits := width(operands[1])):
        return lambda x, n: round_to(_float_power(widen(x), signed(n, exponent_bits)), result)
    if set(operands) != {source}:
        return None
    if len(operands) == 1 and (conversion := _conversion(name, source, result)) is not None:
        return conversion
    if result != ("i1" if name.startswith(("cmp", "is")) else source):
        return None
    if (bits := width(source)) is None:
        return _on_floats(_FLOAT[name], source, result) if name in _FLOAT else None
    function: Any
    if name in _WITH_WIDTH:
        function, read = partial(_WITH_WIDTH[name][0], bits), _WITH_WIDTH[name][1]
    else:
        function, read = (_SIGNED[name], signed) if name in _SIGNED else (_UNSIGNED.get(name), unsigned)
    return None if function is None else _on_integers(function, read, bits, width(result) or 0)


def arity(name: str) -> int:
    return _ARITIES.get(name.partition(".")[0], 1)
