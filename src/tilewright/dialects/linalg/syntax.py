"""The pieces of syntax that linalg's ops share."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, cast

from xdsl.dialects.builtin import DenseArrayBase, TensorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.pieces import SEGMENTS


def segments(*groups: Sized) -> dict[str, Attribute]:
    return {SEGMENTS: pieces.integers(tuple(map(len, groups)), 32)}


def first_segment(op: Operation) -> int:
    sizes = cast(DenseArrayBase, op.properties[SEGMENTS])
    return int.from_bytes(sizes.data.data[:4], "little")


def parse_group(parser: Parser, keyword: str) -> Sequence[SSAValue]:
    """`ins(%a, %b : type, type)`, or nothing."""
    if parser.parse_optional_keyword(keyword) is None:
        return []
    if not pieces.next_is(parser, "("):
        parser.parse_punctuation("(")
    return pieces.parse_typed_values(parser)


def parse_results(parser: Parser) -> Sequence[Attribute]:
    """`-> type`, `-> (type, type)`, or nothing."""
    if parser.parse_optional_punctuation("->") is None:
        return []
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    if types is not None:
        return types
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def print_results(printer: Printer, op: Operation) -> None:
    if op.results:
        several = len(op.results) > 1
        printer.print_string(" -> (" if several else " -> ")
        printer.print_list(op.result_types, printer.print_attribute)
        printer.print_string(")" if several else "")


def tensor_types(values: Iterable[SSAValue]) -> list[Attribute]:
    """The results that a list of destinations gives."""
    return [value.type for value in values if isinstance(value.type, TensorType)]


def integers(attribute: DenseArrayBase[Any] | None) -> list[int]:
    return [] if attribute is None else [int(number) for number in attribute.get_values()]


def split_properties(
    op: type[IRDLOperation], entries: Mapping[str, Attribute]
) -> tuple[dict[str, Attribute], dict[str, Attribute]]:
    """The properties and the other attributes of an attribute dictionary."""
    declared = op.get_irdl_definition().properties
    return (
        {name: value for name, value in entries.items() if name in declared},
        {name: value for name, value in entries.items() if name not in declared},
    )
