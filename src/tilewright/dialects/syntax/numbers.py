"""Numbers and arrays as the text of MLIR literals, and back. A value survives the trip bit for bit."""

import math
import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.elements import COMPLEXES, DTYPES, FLOATS, Array

_INTEGER = r"-?(?:0x[0-9a-fA-F]+|[0-9]+)"
_INTEGER_LITERAL = re.compile(_INTEGER)
_FLOAT_LITERAL = re.compile(r"-?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?|0x[0-9a-fA-F]+")
_PAIR = re.compile(r"\((.*);(.*)\)")
"""A complex number, once its comma no longer looks like those between elements."""

COMPLEX = "complex<f32>"
INNER_DTYPES: dict[str, np.dtype[Any]] = {
    COMPLEX: np.dtype(np.complex64),
    **{
        f"i{bits}": np.dtype(f"int{max(1 << bits.bit_length(), 8)}")
        for bits in range(3, 64)
        if bits.bit_count() > 1
    },
}
"""The element types that a program may use inside, but that no caller can pass and no later stage sees."""

ALL_DTYPES = DTYPES | INNER_DTYPES


class LiteralError(ValueError):
    """A literal that its type cannot hold. The parser adds the place."""


def width_of(element: str) -> int:
    if element in FLOATS:
        return int(ml_dtypes.finfo(FLOATS[element]).bits)
    return 8 * DTYPES[element].itemsize if element in ("index", *COMPLEXES) else int(element.lstrip("sui"))


def _bits(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"uint{8 * dtype.itemsize}")


def round_floats(wide: Array, dtype: np.dtype[Any]) -> Array:
    """Doubles rounded once, to the nearest."""
    with np.errstate(all="ignore"):
        if dtype.kind == "f" and dtype.itemsize > 1:
            return wide.astype(dtype)
        # ml_dtypes goes through f32. Rounding to odd there keeps the second rounding right.
        single = wide.astype(np.float32)
        inexact = np.isfinite(single) & (single != wide)
        bits = single.view(np.uint32) - (inexact & (np.abs(single) > np.abs(wide)))
        rounded: Array = (bits | inexact).view(np.float32).astype(dtype)
        return rounded


def integer_value(word: str, element: str) -> int:
    if element == "i1" and word in ("true", "false"):
        return word == "true"
    if not _INTEGER_LITERAL.fullmatch(word):
        raise LiteralError(f"expected an integer of type {element}, but got '{word[:40]}'")
    width = width_of(element)
    least = 0 if element[0] == "u" else -1 << width >> 1
    limit = 1 << width - (element[0] == "s" or element == "index")
    if len(word) > 200 or not least <= (number := int(word, 16 if "x" in word else 10)) < limit:
        raise LiteralError(f"{word[:40]} is out of range for {element}")
    return number


def values_of(words: Sequence[str], element: str) -> Array:
    """The flat array that some literals spell. A float in hexadecimal gives its bits."""
    dtype, width = ALL_DTYPES[element], width_of(element)
    if element in COMPLEXES:
        pairs = [_PAIR.fullmatch(word) for word in words]
        if None in pairs:
            raise LiteralError("expected complex numbers, as in (1.0, 2.0)")
        return values_of([part for pair in pairs if pair for part in pair.groups()], f"f{width // 2}").view(
            dtype
        )
    if element not in FLOATS:
        mask = (1 << width) - 1
        stored = {word: integer_value(word, element) & mask for word in dict.fromkeys(words)}
        return np.array([stored[word] for word in words], _bits(dtype)).view(dtype)
    for word in words:
        if not _FLOAT_LITERAL.fullmatch(word):
            raise LiteralError(f"expected a float of type {element}, but got '{word[:40]}'")
    patterns = {position: int(word, 16) for position, word in enumerate(words) if "x" in word}
    if any(pattern >> width for pattern in patterns.values()):
        raise LiteralError(f"a hexadecimal float has more bits than {element}")
    values = round_floats(np.array([0.0 if "x" in word else float(word) for word in words]), dtype)
    values.view(_bits(dtype))[list(patterns)] = list(patterns.values())
    return values


def words_of(values: Array) -> list[str]:
    """The inverse of `values_of`."""
    dtype = values.dtype
    if dtype == np.bool_:
        return ["true" if value else "false" for value in values.tolist()]
    if dtype.kind == "c":
        return [
            f"({real},{imaginary})" for real, imaginary in zip(words_of(values.real), words_of(values.imag))
        ]
    if dtype not in FLOATS.values():
        return [str(int(value)) for value in values.tolist()]
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.float64).tolist()
    short = [f"{number:.6e}" for number in numbers]
    patterns = values.view(_bits(dtype))
    exact = round_floats(np.array([float(word) for word in short]), dtype).view(_bits(dtype)) == patterns

    def word(position: int) -> str:
        if not math.isfinite(numbers[position]):
            return f"0x{patterns[position]:0{2 * dtype.itemsize}X}"
        return short[position] if exact[position] else np.format_float_scientific(values[position], trim="0")

    return [word(position) for position in range(len(numbers))]


def repeats(array: Array) -> bool:
    """Whether an array is one stored element, repeated."""
    return array.size > 0 and all(size == 1 or step == 0 for size, step in zip(array.shape, array.strides))


def nest(words: Sequence[str], shape: Sequence[int], separator: str = ", ") -> str:
    """Words in the brackets of a shape."""
    for position in reversed(range(len(shape))):
        size, lists = shape[position], math.prod(shape[:position])
        words = [f"[{separator.join(words[i * size : (i + 1) * size])}]" for i in range(lists)]
    return words[0]


def literal_text(array: Array) -> str:
    """What goes between the brackets of `dense<...>`."""
    if repeats(array):
        return words_of(array[(0,) * array.ndim + (np.newaxis,)])[0]
    words = words_of(array.ravel())
    return nest(words, array.shape) if len(set(words)) > 1 else "".join(words[:1])
