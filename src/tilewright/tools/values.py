"""Arrays as text, in the notation of `iree-run-module`: `2x2xf32=1 2 3 4`, `@x.npy`, `2x2xf32=@x.bin`."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np

from tilewright.elements import COMPLEXES, DTYPES, FLOATS, Array
from tilewright.errors import Error
from tilewright.runtime.signature import Signature, ValueType
from tilewright.tools.value_files import Reader

_TYPE = re.compile(r"((?:[0-9]{1,18}x){0,64})([a-z][A-Za-z0-9]*(?:<f\d\d>)?)")
_INTEGER = re.compile(r"[+-]?(?:0[xX][0-9a-fA-F]{1,32}|[0-9]{1,40})")


def parse_type(text: str) -> tuple[tuple[int, ...], str]:
    """The shape and element of `2x2xf32`."""
    match = _TYPE.fullmatch(text.strip())
    if match is None:
        raise Error(f"'{_brief(text)}' is not a shape and a type, such as 2x2xf32")
    if match[2] not in DTYPES:
        raise Error(f"'{_brief(match[2])}' is not an element type")
    shape = tuple(map(int, match[1].split("x")[:-1]))
    if prod(size or 1 for size in shape) >= 1 << 48:
        raise Error(f"{_brief(text)} is too large")
    return shape, match[2]


def spell_type(shape: Sequence[int], element: str) -> str:
    return "".join(f"{size}x" for size in shape) + element


def parse_arguments(texts: Sequence[str], signature: Signature) -> list[Array]:
    """The arrays that some `--input` flags give. Calling the function checks them against its types."""
    return [array for array in parse_values(texts, signature.arguments, "--input") if array is not None]


def parse_values(texts: Sequence[str], types: Sequence[ValueType], flag: str) -> list[Array | None]:
    """`types` are those the values should have: they complete a bare number or an array without a type."""
    reader, arrays = Reader(), list[Array | None]()
    for text in texts:
        wanted = types[len(arrays)].element if len(arrays) < len(types) else None
        try:
            if text == "(ignored)" and flag != "--input":
                arrays.append(None)
            elif text.startswith(("@", "+", "*")) and not _is_number(text):
                for array in reader.arrays(text):
                    arrays.append(_restored(array, types[len(arrays)]) if len(arrays) < len(types) else array)
            else:
                arrays.append(_parse(text.removeprefix("&"), wanted, reader))
        except Error as error:
            raise Error(f"{flag}={_brief(text)}: {error}") from None
    return arrays


def _brief(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


def _is_number(text: str) -> bool:
    return (
        re.fullmatch(r"[+-]?(\.?[0-9][0-9a-fxp.+-]*|inf(inity)?|nan)|true|false", text.strip().lower())
        is not None
    )


def _restored(array: Array, type: ValueType) -> Array:
    """A .npy file has no name for bf16 and the like: it holds them as raw bytes."""
    dtype = DTYPES[type.element]
    is_raw = array.dtype.kind == "V" and array.dtype.names is None
    return array.view(dtype) if is_raw and array.itemsize == dtype.itemsize else array


def _parse(text: str, wanted: str | None, reader: Reader) -> Array:
    heading, has_contents, contents = text.strip().strip('"').partition("=")
    if (not has_contents and _TYPE.fullmatch(heading) is None) or heading.lower() in (
        "inf",
        "nan",
        "true",
        "false",
    ):
        if not _is_number(heading):
            raise Error("expected a number, a value such as 2x2xf32=1 2 3 4, or a file such as @x.npy")
        return _elements([heading], wanted or "f64").reshape(())
    shape, element = parse_type(heading)
    contents = contents.strip()
    if contents.startswith(("@", "+")) and not _is_number(re.split(r"[\s,]", contents)[0]):
        return reader.raw(contents, prod(shape), element).reshape(shape)
    numbers = _elements(re.findall(r"[^\s,\[\]]+", contents) or ["0"], element)
    if numbers.size not in (1, prod(shape)):
        raise Error(f"{heading} has {prod(shape)} elements, but {numbers.size} are given")
    try:
        return np.full(shape, numbers[0]) if numbers.size == 1 else numbers.reshape(shape)
    except MemoryError:
        raise Error(f"out of memory for {heading}") from None


def _elements(words: Sequence[str], element: str) -> Array:
    dtype = DTYPES[element]
    if element in FLOATS or element in COMPLEXES:
        with np.errstate(all="ignore"):
            return np.array([(_float if element in FLOATS else _complex)(word) for word in words]).astype(
                dtype
            )
    bits = 64 if element == "index" else int(element.lstrip("sui"))
    # A signless integer may be written as signed or as unsigned.
    least = 0 if element.startswith("ui") else -(1 << bits - 1)
    allowed = range(least, 1 << (bits - 1 if element.startswith("si") else bits))
    numbers = [_integer(word) for word in words]
    for number in numbers:
        if number not in allowed:
            raise Error(f"{number} does not fit {element}")
    return np.array([number % (1 << bits) for number in numbers], f"u{dtype.itemsize}").view(dtype)


def _float(word: str) -> float:
    try:
        return float.fromhex(word) if "x" in word.lower() else float(word)
    except (ValueError, OverflowError):
        raise Error(f"'{_brief(word)}' is not a floating-point number") from None


def _complex(word: str) -> complex:
    try:
        return complex(word)
    except ValueError:
        raise Error(f"'{_brief(word)}' is not a complex number, such as 1-2.5j") from None


def _integer(word: str) -> int:
    if word in ("true", "false"):
        return int(word == "true")
    if _INTEGER.fullmatch(word) is None:
        raise Error(f"'{_brief(word)}' is not an integer")
    return int(word, 16 if "x" in word.lower() else 10)


def spell_number(number: np.generic) -> str:
    """A text that reads back as the same number."""
    if number.dtype.kind == "c":
        return str(number).strip("()")
    if number.dtype not in FLOATS.values():
        return str(int(number.item()))
    return (str(number) if isinstance(number, np.floating) else f"{number.item():.4g}").removesuffix(".0")


def spell(array: Array, element: str, limit: int) -> str:
    """A value as `--input` takes it. One of over `limit` elements shows the ends of each dimension."""
    edge = None if array.size <= limit else 3 if array.ndim <= 2 else 2 if array.ndim <= 3 else 1

    def inside(part: Array) -> str:
        is_cut = edge is not None and len(part) > 2 * edge
        items = [*part[:edge], None, *part[len(part) - (edge or 0) :]] if is_cut else list(part)
        if part.ndim == 1:
            return " ".join("..." if item is None else spell_number(item) for item in items)
        return "".join("..." if item is None else f"[{inside(item)}]" for item in items)

    return f"{spell_type(array.shape, element)}={inside(np.atleast_1d(array)) if array.size else ''}"
