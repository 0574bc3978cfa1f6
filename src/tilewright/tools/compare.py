"""Compares two arrays, and says where they first differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.elements import FLOATS, Array
from tilewright.tools.values import spell_number


@dataclass(frozen=True)
class Tolerance:
    """Floats agree when they are equal, both NaN, or within `absolute + relative * |expected|`."""

    absolute: float = 0.0
    relative: float = 0.0


def is_float(array: Array) -> bool:
    return array.dtype in FLOATS.values() or array.dtype.kind == "c"


def _limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)


def _wide(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _agree(actual: Array, expected: Array, tolerance: Tolerance | None) -> Any:
    if actual.dtype.kind == "c" and tolerance is None:
        return _agree(actual.real, expected.real, None) & _agree(actual.imag, expected.imag, None)
    bits = f"u{actual.itemsize}"
    if not is_float(actual):
        return actual.view(bits) == expected.view(bits)
    if tolerance is None:
        return (actual.view(bits) == expected.view(bits)) | np.isnan(_wide(actual)) & np.isnan(
            _wide(expected)
        )
    with np.errstate(all="ignore"):
        return np.isclose(
            _wide(actual), _wide(expected), tolerance.relative, tolerance.absolute, equal_nan=True
        )


def difference(actual: Array, expected: Array, tolerance: Tolerance | None = None) -> str | None:
    """Returns None if the arrays agree. With no tolerance they need the same bits, but NaNs are alike."""
    if actual.shape != expected.shape:
        return f"the shape is {list(actual.shape)}, expected {list(expected.shape)}"
    is_signless = (
        actual.dtype.kind in "iu" and expected.dtype.kind in "iu" and actual.itemsize == expected.itemsize
    )
    if actual.dtype != expected.dtype and not is_signless:
        return f"the element type is {actual.dtype}, expected {expected.dtype}"
    wrong = ~np.asarray(_agree(actual, expected, tolerance))
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    found = f"is {spell_number(actual[first])}, expected {spell_number(expected[first])}"
    if not actual.ndim:
        return f"the value {found}"
    return f"element {list(map(int, first))} {found} ({np.count_nonzero(wrong)} of {wrong.size} differ)"


def largest_error(actual: Array, expected: Array) -> float:
    with np.errstate(all="ignore"):
        errors = np.abs(_wide(actual) - _wide(expected))
    return float(np.max(errors, initial=0.0, where=np.isfinite(errors)))


def rounding_allowance(sums: Mapping[np.dtype[Any], int]) -> float:
    """The relative error that reordering may cause, given the longest sum in each float type in use.

    Rounding errors add up like a random walk. f32 and f64 get a wide margin, which costs nothing; a narrower
    type has none to spare.
    """
    allowances = [0.0]
    for dtype, terms in sums.items():
        steps = 64 + 16 * sqrt(terms) if dtype.itemsize >= 4 else 1 + sqrt(terms)
        allowances.append(steps * float(_limits(dtype).eps))
    return min(max(allowances), 0.25)


def scaled_tolerance(expected: Array, allowance: float) -> Tolerance:
    """An element that cancelled to near zero still carries the error of a typical one."""
    if not is_float(expected):
        return Tolerance()
    sizes = np.abs(_wide(expected)).reshape(-1)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return Tolerance(allowance * float(_limits(expected.dtype).eps), allowance)
    # Quantiles, since a few huge elements or a mask must not excuse the others.
    low, high = np.quantile(sizes, [0.1, 0.75])
    typical = high if high < 1e8 else min(high, max(low, 1.0))
    return Tolerance(allowance * typical + float(_limits(expected.dtype).smallest_subnormal), allowance)
