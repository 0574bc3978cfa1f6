"""Pieces of syntax that many ops have."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import TypeVar

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, IntegerAttr, i32, i64
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import AttrSizedOperandSegments, IRDLOperation
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator

from tilewright.dialects import op_class

OpT = TypeVar("OpT", bound=IRDLOperation)

INDEX = IndexType()
SEGMENTS = "operandSegmentSizes"

_CLAUSES = (
    "alignment",
    "nontemporal",
    "invariant",
    "offsets",
    "sizes",
    "strides",
    "reduction_dim",
    "inclusive",
)
_PROPERTIES = re.compile(r"<\s*[{a-zA-Z_]")


@lru_cache(maxsize=4096)
def integers(numbers: tuple[int, ...], bits: int = 64) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64 if bits == 64 else i32, numbers)


def assemble(
    cls: type[OpT],
    groups: Sequence[Sequence[SSAValue]],
    types: Sequence[Attribute],
    named: Mapping[str, Attribute],
    regions: Sequence[Region] = (),
    successors: Sequence[Block] = (),
) -> OpT:
    """An op from its groups of operands. Of `named`, those that the op defines become its properties."""
    definition = cls.get_irdl_definition()
    properties = {name: value for name, value in named.items() if name in definition.properties}
    if any(isinstance(option, AttrSizedOperandSegments) for option in definition.options):
        properties[SEGMENTS] = integers(tuple(map(len, groups)), 32)
    return cls.create(
        operands=[value for group in groups for value in group],
        result_types=types,
        properties=properties,
        attributes={name: value for name, value in named.items() if name not in properties},
        regions=regions,
        successors=successors,
    )


def is_stated(op: IRDLOperation, name: str) -> bool:
    """Whether an op has a property, with other than its default value."""
    if name not in op.properties:
        return False
    definition = op.get_irdl_definition().properties.get(name)
    return definition is None or op.properties[name] != definition.default_value


def print_attributes(
    printer: Printer, op: IRDLOperation, shown: Collection[str] = (), keyword: bool = False
) -> None:
    """The attributes, and the properties that the rest of the syntax has not `shown`."""
    names = [name for name in op.properties if name not in shown and name != SEGMENTS and is_stated(op, name)]
    named = {**{name: op.properties[name] for name in names}, **op.attributes}
    printer.print_op_attributes(dict(sorted(named.items())), print_keyword=keyword)


def parse_attributes(parser: Parser) -> dict[str, Attribute]:
    """An attribute dictionary. After MLIR 22, properties precede it: `alignment = 4` or `<a = 1, b>`."""
    named: dict[str, Attribute] = {}
    while parser._current_token.text in _CLAUSES:
        name = parser.parse_identifier()
        is_assigned = parser.parse_optional_punctuation("=")
        with nullcontext() if is_assigned else parser.in_parens():
            # A number here has no type: the `:` after it starts the op's own.
            number = parser.parse_optional_integer(allow_boolean=False)
            named[name] = parser.parse_attribute() if number is None else IntegerAttr(number, i64)
        parser.parse_optional_punctuation(",")
    if next_is(parser, "<") and _PROPERTIES.match(parser.lexer.input.content, parser.pos):
        with parser.in_angle_brackets():
            named |= parser.parse_optional_attr_dict() or dict(
                parser.parse_comma_separated_list(parser.Delimiter.NONE, parser._parse_attribute_entry)
            )
    return parser.parse_optional_attr_dict() | named if next_is(parser, "{") else named


def parse_keyword_attributes(parser: Parser) -> dict[str, Attribute]:
    return parser.parse_optional_attr_dict() if parser.parse_optional_keyword("attributes") else {}


def next_is(parser: Parser, start: str) -> bool:
    """Whether the next token starts with some text."""
    return parser._current_token.text.startswith(start)


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    """Reads any number of operands, with commas between them."""
    if not next_is(parser, "%"):
        return []
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)


def parse_types(parser: Parser) -> list[Attribute]:
    """Types between commas, or none."""
    return list(
        parser.parse_optional_undelimited_comma_separated_list(parser.parse_optional_type, parser.parse_type)
        or ()
    )


def parse_typed_values(parser: Parser) -> Sequence[SSAValue]:
    """`(%a, %b : f32, i1)` or nothing."""
    if parser.parse_optional_punctuation("(") is None:
        return []
    start, operands = parser.pos, parse_operands(parser)
    if operands:
        parser.parse_punctuation(":")
    values = parser.resolve_operands(operands, parse_types(parser), start)
    parser.parse_punctuation(")")
    return values


def print_typed_values(printer: Printer, values: Sequence[SSAValue], keyword: str = "") -> None:
    if values:
        print_values(printer, values, (f" {keyword}(" if keyword else "(", " : "))
        printer.print_list([value.type for value in values], printer.print_attribute)
        printer.print_string(")")


def parse_indices(parser: Parser, brackets: str) -> list[SSAValue]:
    with parser.delimited(*brackets):
        return [parser.resolve_operand(operand, INDEX) for operand in parse_operands(parser)]


def print_values(printer: Printer, values: Sequence[SSAValue], brackets: Sequence[str] = ("", "")) -> None:
    with printer.delimited(*brackets):
        printer.print_list(values, printer.print_ssa_value)


def parse_mixed(parser: Parser, brackets: str) -> tuple[list[UnresolvedOperand], DenseArrayBase]:
    """`[%a, 4]`: the values, and the numbers with a marker in the place of each value."""
    values: list[UnresolvedOperand] = []

    def entry() -> int:
        if (value := parser.parse_optional_unresolved_operand()) is None:
            return parser.parse_integer(allow_boolean=False, context_msg=" or value")
        values.append(value)
        return DYNAMIC_INDEX

    numbers = parser.parse_comma_separated_list(parser.Delimiter(tuple(brackets)), entry)
    return values, integers(tuple(numbers))


def print_mixed(printer: Printer, values: Sequence[SSAValue], static: Attribute, brackets: str) -> None:
    assert isinstance(static, DenseArrayBase)
    remaining = iter(values)

    def entry(number: float) -> None:
        if number == DYNAMIC_INDEX:
            printer.print_ssa_value(next(remaining))
        else:
            printer.print_int(int(number))

    with printer.delimited(*brackets):
        printer.print_list(static.get_values(), entry)


def parse_arrow_types(parser: Parser) -> list[Attribute]:
    """`-> f32`, `-> (f32, i1)` or nothing."""
    if parser.parse_optional_punctuation("->") is None:
        return []
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if types is None else list(types)


def print_arrow_types(printer: Printer, types: Sequence[Attribute]) -> None:
    if types:
        with printer.delimited(" -> (", ")"):
            printer.print_list(types, printer.print_attribute)


def parse_assignments(parser: Parser) -> list[tuple[Parser.UnresolvedArgument, UnresolvedOperand]]:
    """`(%argument = %value, ...)`."""

    def assignment() -> tuple[Parser.UnresolvedArgument, UnresolvedOperand]:
        argument = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        return argument, parser.parse_unresolved_operand()

    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, assignment)


def parse_carried(
    parser: Parser, keyword: str
) -> tuple[list[Parser.Argument], Sequence[SSAValue], list[Attribute]]:
    """`keyword(%argument = %value) -> (type)` or nothing: the arguments, the values and the types."""
    pairs = parse_assignments(parser) if parser.parse_optional_keyword(keyword) else []
    types = parse_arrow_types(parser)
    values = parser.resolve_operands([value for _, value in pairs], types, parser.pos)
    return [argument.resolve(type) for (argument, _), type in zip(pairs, types)], values, types


def print_assignments(printer: Printer, arguments: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
    with printer.in_parens():
        pairs = zip(arguments, values)
        printer.print_list(pairs, lambda pair: printer.print_list(pair, printer.print_ssa_value, " = "))


def print_carried(
    printer: Printer, keyword: str, arguments: Sequence[SSAValue], values: Sequence[SSAValue]
) -> None:
    if values:
        printer.print_string(f" {keyword}")
        print_assignments(printer, arguments, values)
        print_arrow_types(printer, [value.type for value in values])


def parse_induction_variables(parser: Parser) -> list[Parser.Argument]:
    return parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False).resolve(INDEX)
    )


def parse_body(parser: Parser, terminator: str, arguments: Sequence[Parser.Argument] | None = None) -> Region:
    """A region whose terminator may be left out when it has no operands."""
    region = parser.parse_region(arguments)
    if region.last_block is None:
        region.add_block(Block())
    block = region.blocks[-1]
    if block.last_op is None or not block.last_op.has_trait(IsTerminator, value_if_unregistered=False):
        end = op_class(terminator)
        block.add_op(end.create(regions=[Region(Block())] if end.has_trait(NoTerminator) else []))
    return region


def print_body(printer: Printer, region: Region) -> None:
    """The inverse of `parse_body`."""
    last = region.blocks[-1].last_op
    says_something = last is not None and bool(
        last.operands or last.attributes or any(r.ops for r in last.regions)
    )
    printer.print_string(" ")
    printer.print_region(
        region, print_entry_block_args=False, print_empty_block=False, print_block_terminators=says_something
    )
