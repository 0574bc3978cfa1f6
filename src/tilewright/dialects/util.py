"""IREE's `util` dialect: globals, and ops that hide a value from the optimiser."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute, TypedAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, Pure, SymbolOpInterface

from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import VISIBILITY, Flag, Name
from tilewright.dialects.syntax.define import PURE, define
from tilewright.dialects.syntax.template import Parsed, same_as, type_of_property


@irdl_attr_definition
class BufferType(ParametrizedAttribute, TypeAttribute):
    name = "util.buffer"


@irdl_attr_definition
class UninitializedAttr(ParametrizedAttribute):
    """`#util.uninitialized : type`, which says the same as no initial value."""

    name = "util.uninitialized"

    type: Attribute

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        parser.parse_punctuation(":")
        return [parser.parse_type()]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(" : ")
        printer.print_attribute(self.type)


def _global_type(parsed: Parsed) -> None:
    value = parsed.named.get("initial_value")
    if isinstance(value, UninitializedAttr):
        parsed.named.setdefault("type", value.type)
    if "type" not in parsed.named and isinstance(value, TypedAttribute):
        parsed.named["type"] = value.get_type()


@irdl_op_definition
class InitializerOp(IRDLOperation):
    """Runs once, before any function. Its body ends in a `func.return`."""

    name = "util.initializer"

    body = region_def()
    function_type = opt_prop_def()

    traits = traits_def(IsolatedFromAbove())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        named = pieces.parse_keyword_attributes(parser) | {"function_type": FunctionType.from_lists([], [])}
        return pieces.assemble(cls, [], [], named, [parser.parse_region()])

    def print(self, printer: Printer) -> None:
        pieces.print_attributes(printer, self, ["function_type"], keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body)


@irdl_op_definition
class AssumeIntOp(IRDLOperation):
    """Returns its operands. The ranges that it promises are only hints, and are not kept."""

    name = "util.assume.int"

    inputs = var_operand_def()
    outputs = var_result_def()
    assumptions = opt_prop_def()

    traits = traits_def(Pure())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def bound() -> None:
            parser.parse_keyword_in(("umin", "umax", "udiv"))
            parser.parse_punctuation("=")
            parser.parse_integer()

        def assumption() -> None:
            parser.parse_comma_separated_list(parser.Delimiter.ANGLE, bound)

        def operand() -> UnresolvedOperand:
            value = parser.parse_unresolved_operand()
            if parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, assumption) is None:
                assumption()
            return value

        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, operand)
        parser.parse_punctuation(":")
        types: list[Attribute] = pieces.parse_types(parser)
        values = parser.resolve_operands(operands, types, parser.pos)
        return pieces.assemble(cls, [values], types, parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        with printer.delimited(" ", "<> : "):
            printer.print_list(self.inputs, printer.print_ssa_value, "<>, ")
        printer.print_list(self.result_types, printer.print_attribute)
        pieces.print_attributes(printer, self, ["assumptions"])


OPS = [
    AssumeIntOp,
    InitializerOp,
    define(
        "util.global",
        "$sym_name:string $sym_visibility:string? $type:type $is_mutable:unit? $initial_value? "
        "$inlining_policy?",
        "| $sym_visibility|| $is_mutable| $sym_name attributes| : $type|| = $initial_value|",
        [SymbolOpInterface()],
        complete=_global_type,
        sym_visibility=VISIBILITY,
        is_mutable=Flag("mutable"),
        sym_name=Name(),
    ),
    define(
        "util.global.load",
        "$global:symbol $is_immutable:unit? -> result",
        "| $is_immutable| $global attributes : type(result)",
        is_immutable=Flag("immutable"),
    ),
    define("util.global.store", "value $global:symbol", "%value, $global attributes : type(value)"),
    # No pass may look through a barrier, or at the value of an unfoldable constant.
    define(
        "util.optimization_barrier",
        "inputs* -> outputs*",
        " attributes| %inputs : type(inputs)|",
        outputs=same_as("inputs"),
    ),
    define(
        "util.unfoldable_constant", "$value -> result", " attributes $value", result=type_of_property("value")
    ),
    define("util.sizeof", "$sizedType:type -> result:index", "$sizedType attributes", PURE),
]
ATTRIBUTES = [BufferType, UninitializedAttr]
