"""Element types. The library speaks NumPy's dtypes, which have the sign that MLIR's integers lack."""

import math
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from xdsl.context import Context
from xdsl.ir import Attribute
from xdsl.parser import Parser

from tilewright.elements import FLOATS, INTEGERS
from tilewright.tensors.scope import Unsupported

DType: TypeAlias = np.dtype[Any]
Number: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

_FLOATS = {dtype: name for name, dtype in FLOATS.items()}
_NAMES: dict[DType, str] = {
    **_FLOATS,
    **{dtype: name for name, dtype in INTEGERS.items() if name != "index" and not name.startswith("s")},
}


def _name(dtype: DType) -> str:
    if dtype not in _NAMES:
        raise Unsupported(f"elements of type {dtype} are not supported")
    return _NAMES[dtype]


@cache
def _parsed(name: str) -> Attribute:
    return Parser(Context(), name).parse_type()


def element_of(dtype: DType) -> Attribute:
    """The type that ops compute on: an integer has no sign."""
    return _parsed(_name(dtype).removeprefix("u"))


def declared_element(dtype: DType) -> Attribute:
    """The type that a function's callers see."""
    return _parsed(f"complex<f{4 * dtype.itemsize}>" if dtype.kind == "c" else _name(dtype))


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_unsigned(dtype: DType) -> bool:
    """True of booleans too."""
    return dtype == BOOL or _name(dtype).startswith("u")


def bits(dtype: DType) -> int:
    if dtype == BOOL:
        return 1
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)


def integer(width: int, unsigned: bool = False) -> DType:
    return next(dtype for dtype, name in _NAMES.items() if name == f"{'u' * unsigned}i{width}")


def working(dtype: DType) -> DType:
    """What to compute in, so that a narrow float is rounded once."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def extremes(dtype: DType) -> tuple[Number, Number]:
    """The values below and above all others: the infinities, where the type has them."""
    if dtype == BOOL:
        return False, True
    if not is_float(dtype):
        return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    if math.isinf(rounded(math.inf, dtype)):
        return -math.inf, math.inf
    return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)


def rounded(number: Number, dtype: DType) -> float:
    with np.errstate(all="ignore"):
        return float(np.float64(number).astype(dtype))
