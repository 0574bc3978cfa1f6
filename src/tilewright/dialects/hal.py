"""How the host program calls a dispatch, and how the dispatch receives its operands."""

from typing import Any, ClassVar

from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from tilewright.dialects.syntax.codecs import Codec, Integer, Word
from tilewright.dialects.syntax.define import PURE, Templated, define
from tilewright.dialects.syntax.pieces import INDEX
from tilewright.dialects.syntax.template import Parsed, Template


class _Layout(Codec):
    """A pipeline layout. It repeats what the ops say of each binding, so it is read and dropped."""

    def parse(self, parser: Parser) -> Attribute:
        return parser.parse_optional_attribute() or StringAttr(parser._parse_dialect_symbol_body())


class _Flags(Codec):
    """`ReadOnly`, `"ReadOnly|Indirect"` and so on. Only the first matters here."""

    def parse(self, parser: Parser) -> Attribute:
        flags = "|".join(
            parser.parse_list(parser.Delimiter.NONE, parser.parse_identifier_or_str_literal, "|")
        )
        return UnitAttr() if "ReadOnly" in flags.split("|") else StringAttr(flags)

    def print(self, printer: Printer, attribute: Any) -> None:
        printer.print_string("ReadOnly")


def _drop_redundant(parsed: Parsed) -> None:
    named = parsed.named
    named.pop("layout", None)
    if isinstance(named.get("read_only"), StringAttr):
        del named["read_only"]
    if isinstance(number := named.pop("set", None), IntegerAttr) and number.value.data != 0:
        parsed.parser.raise_error("all bindings must be in set(0)")


def _interface_syntax(read: str, printed: str) -> Template:
    """Reads the spellings of every IREE release, and prints the one in `printed`."""
    fields: dict[str, Any] = dict.fromkeys(("set", "binding", "ordinal", "alignment"), Integer(INDEX))
    fields["descriptor_type"] = Word(("storage_buffer", "uniform_buffer"))
    return Template(
        f"| layout($layout)|{read}", _drop_redundant, printed, layout=_Layout(), read_only=_Flags(), **fields
    )


@irdl_op_definition
class ExportOp(Templated):
    """Marks the function `function` as a dispatch. It takes no arguments and returns nothing."""

    name = "hal.executable.export"

    function = prop_def(SymbolRefAttr)
    binding_count = prop_def(IntegerAttr)
    constant_count = prop_def(IntegerAttr)

    SYNTAX: ClassVar = Template(
        "$function bindings($binding_count) constants($constant_count) attributes",
        binding_count=Integer(INDEX),
        constant_count=Integer(INDEX),
    )


@irdl_op_definition
class DispatchOp(Templated):
    """Runs a dispatch to its end. A binding is a contiguous buffer, a push constant any scalar."""

    name = "hal.dispatch"

    function = prop_def(SymbolRefAttr)
    bindings = var_operand_def(MemRefType)
    constants = var_operand_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    SYNTAX: ClassVar = Template(
        "$function| bindings(%bindings : type(bindings))|"
        "| constants(%constants : type(constants))| attributes"
    )


@irdl_op_definition
class ConstantLoadOp(Templated):
    name = "hal.interface.constant.load"

    ordinal = prop_def(IntegerAttr)
    result = result_def()

    traits = traits_def(Pure())
    SYNTAX: ClassVar = _interface_syntax(
        "|[$ordinal]|| ordinal($ordinal)|| alignment($alignment)|| values($values)| "
        "attributes : type(result)",
        "[$ordinal] attributes : type(result)",
    )


_SUBSPAN = (
    "binding($binding)| type($descriptor_type)|| alignment($alignment)|| offset(%byte_offset)|"
    "| flags($read_only)| attributes : type(result)|{%dynamic_sizes}|"
)


@irdl_op_definition
class SubspanOp(Templated):
    """The part of a binding that starts `byte_offset` bytes in, as a dispatch tensor or a memref."""

    name = "hal.interface.binding.subspan"

    byte_offset = opt_operand_def(IndexType)
    dynamic_sizes = var_operand_def(IndexType)
    binding = prop_def(IntegerAttr)
    alignment = opt_prop_def(IntegerAttr)
    read_only = opt_prop_def(UnitAttr)
    descriptor_type = opt_prop_def(StringAttr)
    result = result_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Pure())
    SYNTAX: ClassVar = _interface_syntax(f"| set($set)| {_SUBSPAN}", f"set(0) {_SUBSPAN}")


_WORKGROUP_OPS = [
    define(
        f"hal.interface.workgroup.{name}",
        "$dimension:number $upper_bound:number? -> result:index",
        "[$dimension]| upper_bound $upper_bound| attributes : type(result)",
        PURE,
        dimension=Integer(INDEX),
        upper_bound=Integer(INDEX),
    )
    for name in ("id", "count", "size")
]

OPS = [ExportOp, DispatchOp, ConstantLoadOp, SubspanOp, *_WORKGROUP_OPS]
