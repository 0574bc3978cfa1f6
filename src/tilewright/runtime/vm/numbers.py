"""How registers hold numbers, and the conversions between element types.

A register holds a NumPy scalar, or an array with one number for each lane. An integer whose width is not
8, 16, 32 or 64 sits in the low bits of an unsigned one, as it does in memory.
"""

import re
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tilewright.elements import FLOATS

Value: TypeAlias = Any
WHOLE_WIDTHS = (8, 16, 32, 64)


@cache
def width(element: str) -> int | None:
    """The bits of an integer type that registers can hold; None for any other type."""
    if element == "index":
        return 64
    match = re.fullmatch(r"i([1-9][0-9]?)", element)
    return int(match[1]) if match and int(match[1]) <= 64 else None


def is_element(type: str) -> bool:
    return type in FLOATS or width(type) is not None


@cache
def _container(kind: str, bits: int) -> np.dtype[Any]:
    return np.dtype(f"{kind}{next(whole for whole in WHOLE_WIDTHS if whole >= bits) // 8}")


@cache
def storage(element: str) -> np.dtype[Any]:
    if (bits := width(element)) is None:
        return FLOATS[element]
    return np.dtype(np.bool_) if bits == 1 else _container("i" if bits in WHOLE_WIDTHS else "u", bits)


def limits(element: str) -> Any:
    return ml_dtypes.finfo(FLOATS[element])


def unsigned(x: Value, bits: int) -> Value:
    return x.view(_container("u", bits))


def signed(x: Value, bits: int) -> Value:
    if bits in WHOLE_WIDTHS:
        return x
    spare = 8 * x.itemsize - bits
    return x.view(_container("i", bits)) << spare >> spare


def wrap(x: Value, bits: int) -> Value:
    """The low bits of any integer, as a register holds them."""
    if bits not in WHOLE_WIDTHS:
        x = x.astype(_container("u", bits)) & (1 << bits) - 1
    return x.astype(storage(f"i{bits}"), copy=False)


def widen(x: Value) -> Value:
    """A float in a type that NumPy computes on."""
    return x if x.itemsize >= 4 else x.astype(np.float32)


def round_to(x: Value, element: str) -> Value:
    """An integer or a float as the nearest value of a float type."""
    dtype = FLOATS[element]
    if dtype.itemsize < 4 and x.dtype != np.float32:
        x = _round_to_odd(x.astype(np.longdouble)) if x.itemsize >= 4 else x.astype(np.float32)
    return x.astype(dtype, copy=False)


def _round_to_odd(exact: Value) -> Value:
    """An f32 whose last bit records that it is inexact, so that rounding it again rounds only once."""
    near = exact.astype(np.float32)
    toward_zero = near.view(np.uint32) - (np.abs(near) > np.abs(exact))
    return (toward_zero | (near != exact)).view(np.float32)


def saturate(x: Value, bits: int, is_signed: bool) -> Value:
    """A float as an integer: toward zero, the nearest end when out of range, and 0 for NaN."""
    low, end = (-(1 << bits - 1), 1 << bits - 1) if is_signed else (0, 1 << bits)
    x, dtype = widen(x).astype(np.float64), np.dtype(np.int64 if is_signed else np.uint64)
    inside = np.where((x > low) & (x < float(end)), x, np.where(x <= low, float(low), 0.0)).astype(dtype)
    return wrap(np.where(x >= float(end), dtype.type(end - 1), inside), bits)


def from_bits(bits: int, element: str) -> Value:
    """The number whose representation is the low bits of an integer."""
    dtype = storage(element)
    return np.dtype(f"u{dtype.itemsize}").type(bits % 2 ** (width(element) or 8 * dtype.itemsize)).view(dtype)


def regroup(source: str, result: str, lanes: Value) -> Value:
    """The bits of some lanes, first lane lowest, as lanes of another type."""
    before, after = (width(type) or limits(type).bits for type in (source, result))
    bits = np.unpackbits(lanes.reshape(-1, 1).copy().view(np.uint8), 1, before, "little")
    whole = np.pad(bits.reshape(-1, after), [(0, 0), (0, 8 * storage(result).itemsize - after)])
    return np.packbits(whole, bitorder="little").view(storage(result))
