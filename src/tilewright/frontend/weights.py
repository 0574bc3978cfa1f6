"""Keeps weights away from the parser.

An exported model is a little text and hundreds of megabytes of hexadecimal strings. Those are cut out
and left where they are, in the mapped file, until a pass asks for their elements.
"""

import binascii
import math
import mmap
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dialects.syntax.numbers import ALL_DTYPES, LiteralError, width_of
from tilewright.elements import Array

Content = str | bytes | mmap.mmap

_LONG_STRING = r'"0x[0-9a-fA-F]{256}'
_STAND_IN = '"0x..."'


@dataclass(frozen=True)
class Hex:
    """Hexadecimal digits somewhere in a text."""

    content: Content
    start: int
    end: int

    @property
    def size(self) -> int:
        """The number of bytes that the digits stand for."""
        if (self.end - self.start) % 2:
            raise LiteralError("a hexadecimal string has an odd number of digits")
        return (self.end - self.start) // 2

    def without_alignment(self) -> "Hex":
        """A resource starts with its alignment, in 4 bytes."""
        if self.size < 4:
            raise LiteralError("a resource starts with its alignment, in 4 bytes")
        return Hex(self.content, self.start + 8, self.end)

    def decode(self) -> Array:
        content = self.content
        digits = (content if isinstance(content, str) else memoryview(content))[self.start : self.end]
        try:
            return np.frombuffer(binascii.unhexlify(digits), np.uint8)
        except ValueError:
            raise LiteralError("a hexadecimal string has a character that is no digit") from None
        finally:
            _release(content, self.start, self.end)


def _release(content: Content, start: int, end: int) -> None:
    """Gives back the pages of a mapped file that have been read."""
    if isinstance(content, mmap.mmap):
        start -= start % mmap.PAGESIZE
        content.madvise(mmap.MADV_DONTNEED, start, end - start)


def cut_weights(content: Content) -> tuple[str, dict[int, Hex]]:
    """The text with a short stand-in for each long hexadecimal string, and the strings by their place in it.

    Bytes that are not UTF-8 become lone surrogates, so that the caller can say where they are.
    """
    # The same steps serve str and bytes, which mypy cannot follow.
    spell: Any = str if isinstance(content, str) else str.encode
    source: Any = content
    long_string, quote, newline = re.compile(spell(_LONG_STRING)), spell('"'), spell("\n")

    def text(start: int, end: int) -> str:
        piece = source[start:end]
        return piece if isinstance(piece, str) else str(piece, "utf-8", "surrogateescape")

    pieces: list[str] = []
    strings: dict[int, Hex] = {}
    copied = searched = length = 0
    while (match := long_string.search(source, searched)) is not None:
        if (end := source.find(quote, match.end())) < 0:
            break
        searched = end
        if source.find(newline, match.end(), end) < 0:
            pieces += [text(copied, match.start()), _STAND_IN]
            strings[length + len(pieces[-2])] = Hex(content, match.start() + 3, end)
            length += len(pieces[-2]) + len(_STAND_IN)
            copied = searched = end + 1
        _release(content, match.start(), end)
    return "".join([*pieces, text(copied, len(content))]), strings


def decoder(digits: Hex, element: str, shape: tuple[int, ...], inline: bool) -> Callable[[], Array]:
    """Checks the length of a string now, and returns what decodes it later.

    An element takes whole bytes, so an `i24` has 3. An inline string may hold one element for all. MLIR up
    to 22 packs its `i1`s, 8 to a byte.
    """
    dtype, count, size, width = ALL_DTYPES[element], math.prod(shape), digits.size, width_of(element)
    # Our own printer gives an odd width the bytes of its NumPy type.
    stride = dtype.itemsize if size in (dtype.itemsize, count * dtype.itemsize) else -(-width // 8)
    whole = size == count * stride
    packed = inline and element == "i1" and not whole and size == -(-count // 8)
    if not (whole or packed or (inline and size == stride)):
        raise LiteralError(
            f"the data has {size} bytes, but {count} elements of {element} take {count * stride}"
        )

    def decode() -> Array:
        data = digits.decode()
        if packed:
            data = np.unpackbits(data, count=count, bitorder="little")
        elif width < 8 * dtype.itemsize:
            padded = np.pad(data.reshape(-1, stride), ((0, 0), (0, dtype.itemsize - stride)))
            data = padded.view(f"u{dtype.itemsize}") & ((1 << width) - 1)
        values = data.view(dtype)
        return values.reshape(shape) if whole or packed else np.broadcast_to(values.reshape(()), shape)

    return decode
