"""The pieces of syntax that linalg's ops share."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import lru_cache
from typing import Any, cast

from xdsl.dialects.builtin import DenseArrayBase, TensorType, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer

SEGMENTS = "operandSegmentSizes"


def segments(*groups: Sized) -> dict[str, Attribute]:
    return {SEGMENTS: _sizes_attribute(*map(len, groups))}


@lru_cache(maxsize=256)
def _sizes_attribute(*sizes: int) -> Attribute:
    return DenseArrayBase.from_list(i32, sizes)


def first_segment(op: Operation) -> int:
    sizes = cast(DenseArrayBase, op.properties[SEGMENTS])
    return int.from_bytes(sizes.data.data[:4], "little")


def parse_group(parser: Parser, keyword: str) -> Sequence[SSAValue]:
    """`ins(%a, %b : type, type)`, or nothing."""
    if parser.parse_optional_keyword(keyword) is None:
        return []
    with parser.in_parens():
        start = parser.pos
        names = parser.parse_optional_undelimited_comma_separated_list(
            parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
        )
        if not names:
            return []
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return parser.resolve_operands(names, types, start)


def print_group(printer: Printer, keyword: str, values: Sequence[SSAValue]) -> None:
    if values:
        printer.print_string(f" {keyword}(")
        printer.print_list(values, printer.print_ssa_value)
        printer.print_string(" : ")
        printer.print_list((value.type for value in values), printer.print_attribute)
        printer.print_string(")")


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


def parse_integers(parser: Parser, keyword: str) -> DenseArrayBase:
    """`keyword = [1, 2]`."""
    parser.parse_keyword(keyword)
    parser.parse_punctuation("=")
    return parse_integer_list(parser)


def parse_integer_list(parser: Parser) -> DenseArrayBase:
    numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
    return DenseArrayBase.from_list(i64, numbers)


def integers(attribute: DenseArrayBase[Any] | None) -> list[int]:
    return [] if attribute is None else [int(number) for number in attribute.get_values()]


def print_integers(printer: Printer, keyword: str, attribute: DenseArrayBase) -> None:
    printer.print_string(f" {keyword} = {integers(attribute)}")


def split_properties(
    op: type[IRDLOperation], entries: Mapping[str, Attribute]
) -> tuple[dict[str, Attribute], dict[str, Attribute]]:
    """The properties and the other attributes of an attribute dictionary."""
    declared = op.get_irdl_definition().properties
    return (
        {name: value for name, value in entries.items() if name in declared},
        {name: value for name, value in entries.items() if name not in declared},
    )
