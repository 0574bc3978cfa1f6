"""Reads `dense<...>`, `sparse<...>`, `dense_resource<...>` and the trailer that holds the resources."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType, VectorType
from xdsl.ir import Attribute
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsData
from tilewright.dialects.syntax.numbers import ALL_DTYPES, LiteralError, nest, values_of
from tilewright.elements import Array
from tilewright.frontend.reader.source import Source
from tilewright.frontend.reader.tokens import TokenParser
from tilewright.frontend.weights import Hex, decoder

_LITERAL = re.compile(r"(?:[^>/]++|//[^\n]*+)*+(?=>)")
_COMMENT = re.compile(r"//[^\n]*")
_WORD = re.compile(r"[^\s\[\],]+")
_PAIR = re.compile(r"\(\s*+([^\s,()]++)\s*+,\s*+([^\s,()]++)\s*+\)")
_ENTRIES = re.compile(r"(\d+|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\])\s*,(.*)", re.DOTALL)
_DECODED_AT_ONCE = 4096
"""A string of up to this many bytes is decoded at once. A longer one waits until a pass needs it."""


@dataclass
class _Use:
    """A resource read as one type. Its digits come later, in the trailer."""

    name: str
    element: str
    shape: tuple[int, ...]
    place: int
    decode: Callable[[], Array] | None = None

    def array(self) -> Array:
        assert self.decode is not None
        return self.decode()


def _from_words(text: str, element: str, shape: tuple[int, ...]) -> Array:
    text = re.sub(r"-\s+", "-", _COMMENT.sub("", text))
    text = _PAIR.sub(r"(\1;\2)", text)
    words = _WORD.findall(text)
    brackets = "".join(_WORD.sub("x", text).split())
    if brackets == "x":
        return np.broadcast_to(values_of(words, element).reshape(()), shape)
    if len(words) != math.prod(shape):
        raise LiteralError(f"the literal has {len(words)} elements, but its type has {math.prod(shape)}")
    if words and brackets != nest("x" * len(words), shape, ","):
        raise LiteralError(f"the literal's brackets do not have the shape {list(shape)} of its type")
    values = values_of(words, element)
    return np.broadcast_to(values[0], shape) if len(set(words)) == 1 else values.reshape(shape)


def _from_entries(text: str, element: str, shape: tuple[int, ...]) -> Callable[[], Array]:
    """`[[0, 1], [2, 3]], [1.5, 2.5]`: the positions of the elements that are not zero, and their values."""
    match = _ENTRIES.fullmatch(_COMMENT.sub("", text).strip() or "[], []")
    if match is None:
        raise LiteralError("expected a list of positions and a list of values")
    coordinates, values = (
        values_of(_WORD.findall(match[1]), "i64"),
        values_of(_WORD.findall(match[2]), element),
    )
    if not match[1].startswith("["):
        coordinates = coordinates.repeat(len(shape))
    count, extra = divmod(coordinates.size, len(shape) or 1)
    if extra or not shape or values.size not in (1, count):
        raise LiteralError(f"expected {len(shape)} coordinates for each value")
    positions = coordinates.reshape(count, len(shape))
    if np.any((positions < 0) | (positions >= shape)):
        raise LiteralError("a position is outside the type's shape")

    def decode() -> Array:
        try:
            array = np.zeros(shape, values.dtype)
        except MemoryError:
            raise LiteralError("out of memory for these elements") from None
        array[tuple(positions.T)] = values
        return array

    return decode


class ElementsReader(TokenParser):
    def __init__(self, source: Source, strings: dict[int, Hex]):
        super().__init__(source)
        self._strings = strings
        self._resources: dict[str, Hex] = {}
        self._uses: list[_Use] = []
        self._arrays: dict[tuple[str, str, Attribute], ArrayElementsAttr] = {}

    @contextmanager
    def literal_at(self, place: int) -> Iterator[None]:
        try:
            yield
        except LiteralError as problem:
            raise self.source.error(str(problem), place) from None

    def _lazily(self, decode: Callable[[], Array], place: int) -> Callable[[], Array]:
        source = self.source  # and not the parser, which holds every op

        def located() -> Array:
            try:
                return decode()
            except LiteralError as problem:
                raise source.error(str(problem), place) from None

        return located

    def parse_elements(self, type: Attribute | None = None) -> ArrayElementsAttr:
        place = self.pos
        keyword = self.parse_keyword_in(("dense", "dense_resource", "sparse"))
        digits = None
        self.parse_characters("<")
        if keyword == "dense_resource":
            text = self.parse_identifier_or_str_literal()
        elif self._current_token.kind is Kind.STRING_LIT:
            text, digits = f"@{place}", self._parse_hex()
        else:
            if (match := _LITERAL.match(self.source.text, self.pos)) is None:
                self.raise_error("this literal has no closing '>'", place)
            text = match[0]
            self._resume_from(match.end())
        self.parse_characters(">")
        if type is None:
            self.parse_characters(":", " before the type of the elements")
            type = self.parse_type()
        if (known := self._arrays.get((keyword, text, type))) is not None:
            return known

        element, shape = self._layout(type, place)
        if keyword == "dense_resource":
            self._uses.append(use := _Use(text, element, shape, place))
            elements = Elements(use.array, text)
        elif keyword == "sparse":
            with self.literal_at(place):
                elements = Elements(self._lazily(_from_entries(text, element, shape), place))
        else:
            with self.literal_at(place):
                if digits is not None and digits.size > _DECODED_AT_ONCE:
                    elements = Elements(self._lazily(decoder(digits, element, shape, inline=True), place))
                else:
                    array = (
                        _from_words(text, element, shape)
                        if digits is None
                        else decoder(digits, element, shape, inline=True)()
                    )
                    elements = Elements(lambda: array)
        return self._arrays.setdefault((keyword, text, type), ArrayElementsAttr(type, ElementsData(elements)))

    def _layout(self, type: Attribute, place: int) -> tuple[str, tuple[int, ...]]:
        if not isinstance(type, TensorType | VectorType) or DYNAMIC_INDEX in type.get_shape():
            self.raise_error(f"elements need a tensor or vector type of static shape, not {type}", place)
        if (element := str(type.element_type)) not in ALL_DTYPES:
            self.raise_error(f"the element type {element} is not supported", place)
        return element, type.get_shape()

    def _parse_hex(self) -> Hex:
        place, text = self.pos, self._current_token.text
        if not text.startswith('"0x'):
            self.raise_error('expected a hexadecimal string, as in "0x0000803F"')
        self._consume_token()
        return self._strings.get(place) or Hex(text, 3, len(text) - 1)

    def parse_trailer(self) -> None:
        """`{-# dialect_resources: { builtin: { name: "0x..." } } #-}`. Other sections are skipped."""

        def entry(path: tuple[str, ...]) -> None:
            name = self.parse_identifier_or_str_literal()
            self.parse_characters(":")
            if len(path) < 2:
                self.parse_comma_separated_list(self.Delimiter.BRACES, lambda: entry((*path, name)))
            elif path != ("dialect_resources", "builtin"):
                self._consume_token()
            elif name in self._resources:
                self.raise_error(f"the resource '{name}' is defined twice")
            else:
                self._resources[name] = self._parse_hex()

        self.parse_comma_separated_list(self.Delimiter.METADATA_TOKEN, lambda: entry(()))

    def link_resources(self) -> None:
        for use in self._uses:
            if use.name not in self._resources:
                problem = (
                    "these weights were elided when the file was printed"
                    if use.name == "__elided__"
                    else f"the file's dialect_resources has no data for '{use.name}'"
                )
                self.raise_error(f"{problem}: print the model again in full, with no elide option", use.place)
            with self.literal_at(use.place):
                digits = self._resources[use.name].without_alignment()
                use.decode = self._lazily(decoder(digits, use.element, use.shape, inline=False), use.place)
