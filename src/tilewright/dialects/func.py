"""The `func` dialect. IREE's `util.func`, `util.call` and `util.return` are read as these ops."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, ReturnLike

from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.define import PURE, YIELD, amend, amended, define
from tilewright.dialects.syntax.template import Parsed

_Entry = tuple[Attribute, dict[str, Attribute]]


def _attribute_list(name: str, entries: Sequence[_Entry]) -> dict[str, Attribute]:
    if not any(attributes for _, attributes in entries):
        return {}
    return {name: ArrayAttr(DictionaryAttr(attributes) for _, attributes in entries)}


def _parse_result(parser: Parser, operands: Mapping[str, Attribute]) -> Attribute:
    """A type. IREE may give instead the operand whose memory the result shares: `%x` or `%x as type`."""
    if (tied := parser.parse_optional_unresolved_operand()) is None or parser.parse_optional_keyword("as"):
        return parser.parse_type()
    if tied.span.text not in operands:
        parser.raise_error(f"{tied.span.text} is not among the arguments", tied.span)
    return operands[tied.span.text]


@amended(optional=["no_inline", "tied_operands", "inlining_policy"])
class FuncOp(func.FuncOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        visibility = parser.parse_optional_visibility_keyword()
        named: dict[str, Attribute] = {"sym_name": parser.parse_symbol_name()}
        if visibility is not None and visibility.data != "public":
            named["sym_visibility"] = visibility
        arguments: list[Parser.Argument] = []

        def result_type() -> Attribute:
            return _parse_result(parser, {given.name.text: given.type for given in arguments})

        def result() -> _Entry:
            return result_type(), parser.parse_optional_attr_dict()

        def argument() -> _Entry:
            if (given := parser.parse_optional_argument()) is not None:
                arguments.append(given)
            entry = (given.type, parser.parse_optional_attr_dict()) if given else result()
            parser.parse_optional_location()
            return entry

        inputs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument)
        outputs: list[_Entry] | None = []
        if parser.parse_optional_punctuation("->"):
            outputs = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, result)
        if outputs is None:
            outputs = [(result_type(), {})]
        named["function_type"] = FunctionType.from_lists([t for t, _ in inputs], [t for t, _ in outputs])
        named |= _attribute_list("arg_attrs", inputs) | _attribute_list("res_attrs", outputs)
        named = pieces.parse_keyword_attributes(parser) | named
        body = parser.parse_optional_region(arguments if arguments or not inputs else None)
        return pieces.assemble(cls, [], [], named, [body or Region()])

    def print(self, printer: Printer) -> None:
        printer.print_string(" " if self.sym_visibility is None else f" {self.sym_visibility.data} ")
        printer.print_symbol_name(self.sym_name)
        inputs, outputs = self.function_type.inputs.data, self.function_type.outputs.data
        entry = self.body.first_block
        _print_entries(printer, inputs, self.arg_attrs, entry.args if entry else ())
        if len(outputs) == 1 and self.res_attrs is None and not isinstance(outputs[0], FunctionType):
            printer.print_string(" -> ")
            printer.print_attribute(outputs[0])
        elif outputs:
            printer.print_string(" -> ")
            _print_entries(printer, outputs, self.res_attrs)
        shown = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")
        pieces.print_attributes(printer, self, shown, keyword=True)
        if entry is not None:
            printer.print_string(" ")
            printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)


def _print_entries(
    printer: Printer,
    types: Sequence[Attribute],
    attributes: ArrayAttr[DictionaryAttr] | None,
    values: Sequence[SSAValue] = (),
) -> None:
    def entry(position: int) -> None:
        if values:
            printer.print_ssa_value(values[position])
            printer.print_string(": ")
        printer.print_attribute(types[position])
        if attributes is not None:
            printer.print_op_attributes(attributes.data[position].data)

    with printer.in_parens():
        printer.print_list(range(len(types)), entry)


def _call_results(parsed: Parsed) -> None:
    names = [operand.span.text for operand in parsed.operands["arguments"]]
    result = partial(_parse_result, parsed.parser, dict(zip(names, parsed.types["arguments"])))
    types = parsed.parser.parse_optional_comma_separated_list(Parser.Delimiter.PAREN, result)
    parsed.outputs = [result()] if types is None else types


def _callee_types(parsed: Parsed) -> None:
    (type,) = parsed.types["callee"]
    if not isinstance(type, FunctionType):
        parsed.parser.raise_error("expected a function type")
    parsed.types |= {"arguments": type.inputs.data, "res": type.outputs.data}


OPS = [
    FuncOp,
    amend(
        func.CallOp,
        "$callee(%arguments) attributes : (type(arguments)) ->",
        complete=_call_results,
        printed="$callee(%arguments) attributes : signature",
        optional=["no_inline", "arg_attrs", "res_attrs", "tied_operands"],
        traits=[],  # xDSL's trait searches the whole module at each call.
    ),
    amend(func.ReturnOp, YIELD, traits=[IsTerminator(), ReturnLike()]),
    define("func.constant", "$value:symbol -> result:function", " attributes $value : type(result)", PURE),
    define(
        "func.call_indirect",
        "callee:function arguments* $arg_attrs? $res_attrs? -> res*",
        "%callee(%arguments) attributes : type(callee)",
        complete=_callee_types,
    ),
]
