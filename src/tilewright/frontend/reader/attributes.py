"""Reads attributes and types. A spelling that comes again gives the same object, with no work."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AnyFloat,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    ShapedType,
    UnknownLoc,
    UnregisteredAttr,
    f64,
    i64,
)
from xdsl.ir import Attribute, TypeAttribute
from xdsl.ir.affine import AffineMap, AffineSet
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.dialects import RENAMED
from tilewright.dialects.syntax.affine import parse_map, parse_set
from tilewright.dialects.syntax.numbers import integer_value, values_of
from tilewright.elements import FLOATS
from tilewright.frontend import limits
from tilewright.frontend.reader.elements import ElementsReader
from tilewright.frontend.reader.foreign import unknown
from tilewright.frontend.reader.source import Source
from tilewright.frontend.weights import Hex

T = TypeVar("T")

_SPELLING = re.compile(
    r"(?:tensor|vector|memref|affine_map|array|\#[\w.]+)<(?:[^<>\n-]|->?|<[^<>\n]*>)*+>"
    r"|(?:[su]?i[0-9]+|b?f[0-9]\w*|index)(?![\w$.])"
    r"|-?[0-9][\w.+-]*\ :\ \w+(?![\w$.<])",
    re.VERBOSE | re.ASCII,
)
_NOWHERE = UnknownLoc()


class AttributeReader(ElementsReader):
    def __init__(self, source: Source, strings: dict[int, Hex], allow_unregistered: bool):
        super().__init__(source, strings)
        self.allow_unregistered = allow_unregistered
        self._types: dict[str, TypeAttribute] = {}
        self._attributes: dict[str, Attribute] = {}
        self._depth = self._deepest = self._drawn = 0
        self._alias_extents: dict[str, tuple[int, int]] = {}

    def _remembered(self, known: dict[str, T], parse: Callable[[], T | None]) -> T | None:
        match = _SPELLING.match(self.source.text, self.pos)
        if match is not None and (value := known.get(match[0])) is not None:
            self._resume_from(match.end())
            return value
        self._descend(1)
        self._depth += 1
        value = parse()
        self._depth -= 1
        if match is not None and value is not None and not self.source.text[match.end() : self.pos].strip():
            known[match[0]] = value
        return value

    def _descend(self, levels: int) -> None:
        self._deepest = max(self._deepest, self._depth + levels)
        if self._deepest > limits.MAX_NESTING:
            self.raise_error(f"attributes and types may nest {limits.MAX_NESTING} deep at most")

    def parse_optional_type(self) -> TypeAttribute | None:
        return self._remembered(self._types, self._parse_new_type)

    def _parse_new_type(self) -> TypeAttribute | None:
        place = self.pos
        type = super().parse_optional_type()
        if type is not None and not isinstance(type, TypeAttribute | UnregisteredAttr):
            self.raise_error("expected a type", place)
        if isinstance(type, ShapedType):
            sizes = [size for size in type.get_shape() if size not in (0, DYNAMIC_INDEX)]
            if (rank := type.get_num_dims()) > limits.MAX_RANK:
                self.raise_error(f"this type has rank {rank}, and the limit is {limits.MAX_RANK}", place)
            if math.prod(sizes) > limits.MAX_ELEMENTS:
                limit = f"2^{limits.MAX_ELEMENTS.bit_length() - 1}"
                self.raise_error(f"this type has more elements than the limit of {limit}", place)
        return type

    def parse_optional_attribute(self) -> Attribute | None:
        token = self._current_token
        if token.text in ("dense", "dense_resource", "sparse"):
            return self.parse_elements()
        return self._remembered(self._attributes, super().parse_optional_attribute)

    def parse_optional_builtin_int_or_float_attr(self) -> Any:
        if self._current_token.kind not in (Kind.MINUS, Kind.INTEGER_LIT, Kind.FLOAT_LIT):
            return self.try_parse_builtin_boolean_attr()
        place = self.pos
        sign = self.parse_optional_characters("-") or ""
        if (token := self._parse_optional_token_in((Kind.INTEGER_LIT, Kind.FLOAT_LIT))) is None:
            self.raise_error("expected a number after '-'")
        type: Attribute = f64 if token.kind is Kind.FLOAT_LIT else i64
        if self.parse_optional_characters(":"):
            type = self.parse_type()
        with self.literal_at(place):
            if isinstance(type, IndexType) or (isinstance(type, IntegerType) and 0 < type.bitwidth <= 512):
                return IntegerAttr(integer_value(sign + token.text, str(type)), type)
            if isinstance(type, AnyFloat) and str(type) in FLOATS:
                return FloatAttr(float(values_of([sign + token.text], str(type))[0]), type)
        self.raise_error(f"a number of type {type} is not supported", place)

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: bool) -> Any:
        name = RENAMED.get(attr_or_dialect_name, attr_or_dialect_name)
        place = self.pos
        if (extent := self._alias_extents.get(("!" if is_type else "#") + name)) is not None:
            self._descend(extent[0])
            self._drawn += extent[1]
        attribute = super()._parse_extended_type_or_attribute(name, is_type)  # type: ignore[call-overload]
        if is_type and isinstance(attribute, UnregisteredAttr) and not self.allow_unregistered:
            start = self.source.text.rfind("!", 0, place)
            self.raise_error(unknown("type", attribute.attr_name.data, self.source.name), start)
        return attribute

    def parse_alias(self) -> None:
        """`#name = attribute` or `!name = type`."""
        start, name = self.pos, self._current_token.text
        self._deepest = self._drawn = 0
        self._parse_alias_def()  # type: ignore[no-untyped-call]
        if self._drawn > limits.MAX_ALIAS_TEXT:
            self.raise_error(f"this alias stands for more than {limits.MAX_ALIAS_TEXT} characters", start)
        self._alias_extents[name] = (self._deepest, self._drawn + min(self.pos - start, 1024))

    def parse_optional_location(self) -> LocationAttr | None:
        """Skips a `loc(...)`. Errors point at the text that we read, not at what it was made from."""
        if not self.parse_optional_characters("loc"):
            return None
        self.parse_characters("(")
        depth = 1
        while depth:
            if self._current_token.kind is Kind.EOF:
                self.raise_error("a location has no closing ')'")
            depth += {"(": 1, ")": -1}.get(self._consume_token().text, 0)
        return _NOWHERE

    def parse_affine_map(self) -> AffineMap:
        return parse_map(self)

    def parse_affine_set(self) -> AffineSet:
        return parse_set(self)
