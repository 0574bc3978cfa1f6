"""IREE's `util` dialect: globals, and ops that hide a value from the optimiser."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import FunctionType, IndexType, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute, TypeAttribute, TypedAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, Pure, SymbolOpInterface

from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import VISIBILITY, Flag, Name
from tilewright.dialects.syntax.define import Templated
from tilewright.dialects.syntax.template import Parsed, Template, same_as, type_of_property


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


class _GlobalSyntax(Template):
    def complete(self, parsed: Parsed) -> None:
        value = parsed.named.get("initial_value")
        if isinstance(value, UninitializedAttr):
            parsed.named.setdefault("type", value.type)
        if "type" not in parsed.named and isinstance(value, TypedAttribute):
            parsed.named["type"] = value.get_type()


@irdl_op_definition
class GlobalOp(Templated):
    name = "util.global"

    sym_name = prop_def(StringAttr)
    sym_visibility = opt_prop_def(StringAttr)
    type = prop_def(TypeAttribute)
    is_mutable = opt_prop_def(UnitAttr)
    initial_value = opt_prop_def()
    inlining_policy = opt_prop_def()

    traits = traits_def(SymbolOpInterface())
    SYNTAX: ClassVar = _GlobalSyntax(
        "| $sym_visibility|| $is_mutable| $sym_name attributes| : $type|| = $initial_value|",
        sym_visibility=VISIBILITY,
        is_mutable=Flag("mutable"),
        sym_name=Name(),
    )


@irdl_op_definition
class GlobalLoadOp(Templated):
    name = "util.global.load"

    symbol = prop_def(SymbolRefAttr, prop_name="global")
    is_immutable = opt_prop_def(UnitAttr)
    result = result_def()

    SYNTAX: ClassVar = Template(
        "| $is_immutable| $global attributes : type(result)", is_immutable=Flag("immutable")
    )


@irdl_op_definition
class GlobalStoreOp(Templated):
    name = "util.global.store"

    value = operand_def()
    symbol = prop_def(SymbolRefAttr, prop_name="global")

    SYNTAX: ClassVar = Template("%value, $global attributes : type(value)")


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
class OptimizationBarrierOp(Templated):
    """Returns its operands. No pass may look through it."""

    name = "util.optimization_barrier"

    inputs = var_operand_def()
    outputs = var_result_def()

    SYNTAX: ClassVar = Template(" attributes| %inputs : type(inputs)|", outputs=same_as("inputs"))


@irdl_op_definition
class UnfoldableConstantOp(Templated):
    """A constant behind a barrier."""

    name = "util.unfoldable_constant"

    value = prop_def()
    result = result_def()

    SYNTAX: ClassVar = Template(" attributes $value", result=type_of_property("value"))


@irdl_op_definition
class SizeOfOp(Templated):
    """The bytes that one element of a type takes."""

    name = "util.sizeof"

    sizedType = prop_def(TypeAttribute)
    result = result_def(IndexType)

    traits = traits_def(Pure())
    SYNTAX: ClassVar = Template("$sizedType attributes")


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


Util = Dialect(
    "util",
    [
        AssumeIntOp,
        GlobalLoadOp,
        GlobalOp,
        GlobalStoreOp,
        InitializerOp,
        OptimizationBarrierOp,
        SizeOfOp,
        UnfoldableConstantOp,
    ],
    [BufferType, UninitializedAttr],
)
