"""The ways that a property is written in an op's custom syntax."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.dialects.builtin import (
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    StringAttr,
    UnitAttr,
    f32,
    i64,
)
from xdsl.ir import Attribute, Data
from xdsl.parser import Parser
from xdsl.printer import Printer


class Codec:
    """A whole attribute. Subclasses leave out what the op's syntax implies."""

    def parse(self, parser: Parser) -> Attribute | None:
        """Returns None if the text here is something else."""
        return parser.parse_optional_attribute()

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_attribute(attribute)


@dataclass(eq=False, repr=False)
class Integer(Codec):
    type: Attribute = i64

    def parse(self, parser: Parser) -> Attribute:
        return IntegerAttr(parser.parse_integer(allow_boolean=False), cast(IntegerType, self.type))

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_int(attribute.value.data)


class Float(Codec):
    def parse(self, parser: Parser) -> Attribute:
        return FloatAttr(float(parser.parse_number()), f32)

    def print(self, printer: Printer, attribute: Any) -> None:
        attribute.print_without_type(printer)


class Integers(Codec):
    """`[1, 2]` for `array<i64: 1, 2>`."""

    def parse(self, parser: Parser) -> Attribute:
        numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        return DenseArrayBase.from_list(i64, numbers)

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_string(str(list(attribute.get_values())))


@dataclass(eq=False, repr=False)
class Keyword(Codec):
    """One of some words, kept as its position. Older releases put the word in quotes."""

    words: Sequence[str]
    type: IntegerType = i64

    def parse(self, parser: Parser) -> Attribute | None:
        for position, word in enumerate(self.words):
            if parser.parse_optional_characters(word) or parser.parse_optional_characters(f'"{word}"'):
                return IntegerAttr(position, self.type)
        return None

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_string(self.words[attribute.value.data])


@dataclass(eq=False, repr=False)
class Flag(Codec):
    """A word that stands for a unit attribute."""

    word: str

    def parse(self, parser: Parser) -> Attribute | None:
        return UnitAttr() if parser.parse_optional_keyword(self.word) else None

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_string(self.word)


@dataclass(eq=False, repr=False)
class Body(Codec):
    """`<add>` for `#vector.kind<add>`."""

    kind: type[Data[Any]]

    def parse(self, parser: Parser) -> Attribute:
        return self.kind.new(self.kind.parse_parameter(parser))

    def print(self, printer: Printer, attribute: Any) -> None:
        attribute.print_parameter(printer)


class Name(Codec):
    """The `@name` that defines a symbol."""

    def parse(self, parser: Parser) -> Attribute:
        return parser.parse_symbol_name()

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_symbol_name(attribute)


@dataclass(eq=False, repr=False)
class Word(Codec):
    """One of some words, kept as a string."""

    words: Sequence[str]

    def parse(self, parser: Parser) -> Attribute | None:
        word = parser.parse_optional_keyword_in(self.words)
        return None if word is None else StringAttr(word)

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_string(attribute.data)


VISIBILITY = Word(("public", "private", "nested"))
