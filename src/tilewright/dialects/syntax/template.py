"""An op's custom syntax as one line that looks like the op.

    Template("%value, %memref[%indices] attributes : type(memref)", value=element_of("memref"))

    %name            a group of operands       $name        a property, through its codec
    type(name)       a group's types           signature    `(operand types) -> result types`
    [#name]          values and numbers mixed  attributes   the attribute dictionary
    region(name)     a region                  |...|        optional, and printed if its fields are there
    ^name            a successor               @name        a part that a `Custom` reads and writes

Keywords give a property's codec, or the type of a group that the text leaves out: else it is `index`.
xDSL's `assembly_format` cannot be set on a class that already has one, and checks every constraint
as it parses, which the verifier then does again.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ContainerType
from xdsl.ir import Attribute, Block, Region, SSAValue, TypedAttribute
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import Codec
from tilewright.dialects.syntax.pieces import OpT


@dataclass
class Parsed:
    """What has been read of one op."""

    parser: Parser
    variadic: frozenset[str]
    operands: dict[str, list[UnresolvedOperand]] = field(default_factory=dict)
    values: dict[str, Sequence[SSAValue]] = field(default_factory=dict)
    """The groups of operands that a `Custom` has resolved itself."""
    types: dict[str, Sequence[Attribute]] = field(default_factory=dict)
    named: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    inputs: Sequence[Attribute] | None = None
    outputs: Sequence[Attribute] | None = None


class Custom(NamedTuple):
    parse: Callable[[Parsed], object]
    print: Callable[[Printer, Any], object]
    shown: Sequence[str] = ()
    """The properties that it writes."""


def _parse_results(parsed: Parsed) -> None:
    parsed.outputs = pieces.parse_arrow_types(parsed.parser)


RESULTS = Custom(_parse_results, lambda printer, op: pieces.print_arrow_types(printer, op.result_types))
"""`-> (types)`, or nothing."""


def bodies(terminator: str, second: str = "") -> Custom:
    """A region that may leave out its terminator. With a keyword `second`, one more may follow that."""

    def parse(parsed: Parsed) -> None:
        parser = parsed.parser
        parsed.regions.append(pieces.parse_body(parser, terminator))
        if second:
            is_there = parser.parse_optional_keyword(second)
            parsed.regions.append(pieces.parse_body(parser, terminator) if is_there else Region())

    def print(printer: Printer, op: IRDLOperation) -> None:
        for keyword, region in zip(("", f" {second}"), op.regions):
            if region.blocks:
                printer.print_string(keyword)
                pieces.print_body(printer, region)

    return Custom(parse, print)


Implied = Callable[[Parsed], Sequence[Attribute]]
"""The types of a group, from what the text did state. One type stands for every member."""


def same_as(name: str) -> Implied:
    return lambda parsed: parsed.types.get(name, ())


def always(type: Attribute) -> Implied:
    return lambda parsed: [type]


def element_of(name: str) -> Implied:
    def element(parsed: Parsed) -> Sequence[Attribute]:
        type = parsed.types[name][0]
        if not isinstance(type, ContainerType):
            parsed.parser.raise_error(f"expected a tensor, memref or vector type, but got {type}")
        return [type.get_element_type()]

    return element


def type_of_property(name: str) -> Implied:
    def stated(parsed: Parsed) -> Sequence[Attribute]:
        if not isinstance(value := parsed.named[name], TypedAttribute):
            parsed.parser.raise_error("expected a number or dense elements, with their type")
        return [value.get_type()]

    return stated


class _Piece(NamedTuple):
    kind: str
    text: str
    name: str = ""
    inner: tuple["_Piece", ...] = ()


_PIECE = re.compile(
    r"\|(?P<optional>[^|]*)\| | %(?P<operands>\w+) | \$(?P<property>\w+) | type\((?P<types>\w+)\)"
    r"| [(\[]\#(?P<mixed>\w+)[)\]] | region\((?P<region>\w+)\) | \ ?(?P<attributes>attributes)"
    r"| @(?P<custom>\w+) | (?P<signature>signature) | \^(?P<successor>\w+)"
    r"| (?P<space>\ ) | (?P<literal>\w+|->|.)",
    re.VERBOSE,
)


def _split(text: str) -> tuple[_Piece, ...]:
    found = [(match.lastgroup or "", match) for match in _PIECE.finditer(text)]
    return tuple(
        _Piece(kind, match[0], match[kind], _split(match[kind]) if kind == "optional" else ())
        for kind, match in found
    )


def _group(op: IRDLOperation, name: str) -> Sequence[SSAValue]:
    values = getattr(op, name)
    return () if values is None else (values,) if isinstance(values, SSAValue) else values


class Template:
    def __init__(
        self,
        text: str,
        /,
        complete: Callable[[Parsed], object] = lambda parsed: None,
        printed: str | None = None,
        **fields: Codec | Custom | Implied | str,
    ):
        """`complete` works out what the text left unsaid. Where `text` reads several spellings, `printed` is
        the one to write. A string among `fields` names a mixed list's property, if not `static_<name>`.
        """
        self.text = text if text.startswith(("(", "[", "|", " ", "@")) else f" {text}"
        self.fields: dict[str, Any] = fields
        self.complete = complete
        self.printed = self if printed is None else Template(printed, complete, None, **fields)

    @cached_property
    def _pieces(self) -> tuple[_Piece, ...]:
        return _split(self.text)

    @cached_property
    def _shown(self) -> frozenset[str]:
        every = [inner for piece in self._pieces for inner in (piece, *piece.inner)]
        names = [self._property(piece) for piece in every if piece.kind in ("property", "mixed")]
        return frozenset(names).union(
            *(self.fields[piece.name].shown for piece in every if piece.kind == "custom")
        )

    def _property(self, piece: _Piece) -> str:
        return self.fields.get(piece.name, f"static_{piece.name}") if piece.kind == "mixed" else piece.name

    def _codec(self, name: str) -> Codec:
        return self.fields.get(name) or Codec()

    def parse(self, parser: Parser, cls: type[OpT]) -> OpT:
        definition = cls.get_irdl_definition()
        variadic = frozenset(
            name
            for name, group in (*definition.operands, *definition.results)
            if isinstance(group, VariadicDef) and not isinstance(group, OptionalDef)
        )
        parsed = Parsed(parser, variadic)
        for piece in self._pieces:
            if piece.kind != "space":
                self._parse(parsed, piece)
        self.complete(parsed)
        groups = [self._resolve(parsed, name) for name, _ in definition.operands]
        if parsed.inputs:
            parser.raise_error("the signature has more types than the op has operands")
        results = parsed.outputs
        if results is None:
            results = [
                type for name, group in definition.results for type in self._results(parsed, name, group)
            ]
        return pieces.assemble(cls, groups, results, parsed.named, parsed.regions, parsed.successors)

    def for_op(self, op: IRDLOperation) -> "Template":
        """Lets a subclass choose between spellings."""
        return self.printed

    def shown(self, op: IRDLOperation) -> frozenset[str]:
        """The properties that the attribute dictionary leaves out."""
        return self._shown

    def _results(self, parsed: Parsed, name: str, group: object) -> Sequence[Attribute]:
        if name in parsed.types:
            return parsed.types[name]
        if name in self.fields:
            return list(self.fields[name](parsed))
        return [] if isinstance(group, VariadicDef) else [pieces.INDEX]

    def _resolve(self, parsed: Parsed, name: str) -> Sequence[SSAValue]:
        if name in parsed.values:
            return parsed.values[name]
        operands = parsed.operands.get(name, [])
        types = parsed.types.get(name)
        if parsed.inputs is not None:
            types, parsed.inputs = parsed.inputs[: len(operands)], parsed.inputs[len(operands) :]
        elif types is None:
            implied = self.fields.get(name)
            types = [implied(parsed)[0] if callable(implied) else pieces.INDEX] * len(operands)
        return parsed.parser.resolve_operands(operands, types, parsed.parser.pos)

    def _parse(self, parsed: Parsed, piece: _Piece) -> None:
        parser, name = parsed.parser, piece.name
        match piece.kind:
            case "literal":
                parser.parse_characters(name)
            case "operands":
                many = name in parsed.variadic
                parsed.operands[name] = (
                    pieces.parse_operands(parser) if many else [parser.parse_unresolved_operand()]
                )
            case "types":
                many = name in parsed.variadic
                parsed.types[name] = pieces.parse_types(parser) if many else [parser.parse_type()]
            case "optional":
                for rest in self._enter(parsed, piece.inner):
                    self._parse(parsed, rest)
            case "attributes":
                parsed.named = pieces.parse_attributes(parser) | parsed.named
            case "property":
                if (value := self._codec(name).parse(parser)) is None:
                    parser.raise_error(f"expected the op's '{name}'")
                parsed.named[name] = value
            case "mixed":
                values, static = pieces.parse_mixed(parser, piece.text[0] + piece.text[-1])
                parsed.operands[name], parsed.named[self._property(piece)] = values, static
            case "region":
                parsed.regions.append(parser.parse_region())
            case "custom":
                self.fields[name].parse(parsed)
            case "successor":
                parsed.successors.append(parser.parse_successor())
            case "signature":
                signature = parser.parse_function_type()
                parsed.inputs, parsed.outputs = signature.inputs.data, signature.outputs.data

    def _enter(self, parsed: Parsed, inner: Sequence[_Piece]) -> Sequence[_Piece]:
        """Reads as much of an optional part as shows that it is there. Returns what is left of it."""
        parser = parsed.parser
        start = parser.pos
        for position, piece in enumerate(inner):
            match piece.kind:
                case "space":
                    continue
                case "literal":
                    if parser.parse_optional_characters(piece.name):
                        continue
                case "operands":
                    if pieces.next_is(parser, "%"):
                        return inner[position:]
                case "property" if parser.pos == start:
                    if (value := self._codec(piece.name).parse(parser)) is not None:
                        parsed.named[piece.name] = value
                        return inner[position + 1 :]
                case _:
                    return inner[position:]
            if parser.pos != start:
                parser._resume_from(start)
            break
        return ()

    def print(self, printer: Printer, op: IRDLOperation) -> None:
        for piece in self._pieces:
            self._print(printer, op, piece)

    def _print(self, printer: Printer, op: IRDLOperation, piece: _Piece) -> None:
        name = piece.name
        match piece.kind:
            case "literal" | "space":
                printer.print_string(name)
            case "operands":
                printer.print_list(_group(op, name), printer.print_ssa_value)
            case "types":
                printer.print_list([value.type for value in _group(op, name)], printer.print_attribute)
            case "optional" if any(self._is_there(op, inner) for inner in piece.inner):
                for inner in piece.inner:
                    self._print(printer, op, inner)
            case "attributes":
                pieces.print_attributes(printer, op, self.shown(op))
            case "property":
                self._codec(name).print(printer, op.properties[name])
            case "mixed":
                static = op.properties[self._property(piece)]
                pieces.print_mixed(printer, _group(op, name), static, piece.text[0] + piece.text[-1])
            case "region":
                printer.print_region(getattr(op, name), print_empty_block=False)
            case "custom":
                self.fields[name].print(printer, op)
            case "successor":
                printer.print_block_name(getattr(op, name))
            case "signature":
                printer.print_function_type(op.operand_types, op.result_types)

    def _is_there(self, op: IRDLOperation, piece: _Piece) -> bool:
        if piece.kind == "property":
            return pieces.is_stated(op, piece.name)
        return piece.kind in ("operands", "types") and bool(_group(op, piece.name))
