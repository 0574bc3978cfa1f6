"""How integers wrap and floats round, on arrays."""

from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects.builtin import UnrankedTensorType
from xdsl.ir import Attribute

from tilewright.dialects.syntax.numbers import ALL_DTYPES
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.ir.types import bit_width, element_name, element_type

_SIGNED = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def storage(type: Attribute) -> np.dtype[Any]:
    """The NumPy type of a value's elements. An integer of an odd width sits in the next wider one."""
    return _storage(type.element_type if isinstance(type, UnrankedTensorType) else element_type(type))


@cache
def _storage(element: Attribute) -> np.dtype[Any]:
    if (dtype := ALL_DTYPES.get(element_name(element))) is not None:
        return dtype
    raise Error(f"the reference interpreter has no type {element}")


def bits_of(value: Array) -> Array:
    """The stored bits of each element, as an unsigned number."""
    return value.view(_UNSIGNED[value.itemsize])


def signed(value: Array, width: int) -> Array:
    number = value.view(_SIGNED[value.itemsize])
    spare = 8 * value.itemsize - width
    return (number << spare) >> spare if spare else number


def unsigned(value: Array, width: int) -> Array:
    return bits_of(value) & ((1 << width) - 1) if width < 8 * value.itemsize else bits_of(value)


def wrap(number: Array, type: Attribute) -> Array:
    """The low bits of an integer, as an element of `type`."""
    dtype = storage(type)
    return unsigned(number.astype(_UNSIGNED[dtype.itemsize], copy=False), bit_width(type)).view(dtype)


def widen(value: Array) -> Array:
    """A float in a type that NumPy computes in.

    f32 has over twice the digits of any narrower type, so a sum, product or quotient may round twice.
    """
    return value if value.itemsize >= 4 else value.astype(np.float32)


def round_to(value: Array, dtype: np.dtype[Any]) -> Array:
    """The nearest float of a type, ties to even."""
    if value.itemsize == 8 and dtype.itemsize < 4:
        # ml_dtypes rounds twice, through f32. An inexact f32 whose last bit is set is never taken for a tie.
        near = value.astype(np.float32)
        toward_zero = bits_of(near) - (np.abs(near) > np.abs(value)).astype(np.uint32)
        value = (toward_zero | (near != value).astype(np.uint32)).view(np.float32)
    return widen(value).astype(dtype, copy=False)


def integer_to_float(number: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.itemsize >= 4:
        return number.astype(dtype)
    if number.itemsize == 8:
        # Bits that f64 would round away become one sticky bit.
        sticky = (number >> 12 << 12) | ((number & 4095) != 0).astype(number.dtype) << 11
        number = np.where(np.abs(number.astype(np.float64)) < 2.0**53, number, sticky)
    return round_to(number.astype(np.float64), dtype)


def float_to_integer(value: Array, type: Attribute, is_signed: bool) -> Array:
    """Rounds toward zero and saturates. NaN gives 0."""
    width = bit_width(type)
    low, end = (-(1 << width - 1), 1 << width - 1) if is_signed else (0, 1 << width)
    wide = np.dtype(np.int64 if is_signed else np.uint64)
    whole = np.trunc(value.astype(np.float64))
    above, below = whole >= float(end), whole < float(low)
    number = np.where(above | below | np.isnan(whole), 0.0, whole).astype(wide)
    return wrap(np.where(above, wide.type(end - 1), np.where(below, wide.type(low), number)), type)


def constant(value: Any, type: Attribute) -> Array:
    """The elements of an attribute."""
    if hasattr(value, "elements"):
        array: Array = value.elements.data.array
        return array
    number = value.value.data
    if isinstance(number, float):
        return round_to(np.asarray(number), storage(type))
    return wrap(np.asarray(int(number) % (1 << 64), np.uint64), type)
