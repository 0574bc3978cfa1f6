"""IREE's `flow` dialect: tensors at the edge of a dispatch, and tensor ops that name their dynamic sizes."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, IndexType, StringAttr, TensorType
from xdsl.ir import Attribute, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.define import PURE, TERMINATOR, YIELD, Deferred, Templated, define
from tilewright.dialects.syntax.template import Template, element_of, same_as, type_of_property

_SLICE = "offsets = [#offsets], sizes = [#sizes], strides = [#strides]"


@irdl_attr_definition
class DispatchTensorType(ParametrizedAttribute, TypeAttribute):
    name = "flow.dispatch.tensor"

    access: StringAttr
    """readonly, writeonly or readwrite."""
    tensor: TensorType

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            access = parser.parse_keyword_in(("readonly", "writeonly", "readwrite"))
            parser.parse_punctuation(":")
            return [StringAttr(access), parser.parse_type()]

    def print_parameters(self, printer: Printer) -> None:
        with printer.delimited(f"<{self.access.data}:", ">"):
            printer.print_attribute(self.tensor)


@irdl_op_definition
class LoadOp(Templated):
    name = "flow.dispatch.tensor.load"

    source = operand_def(DispatchTensorType)
    source_dims = var_operand_def(IndexType)
    offsets = var_operand_def(IndexType)
    sizes = var_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    static_offsets = prop_def(DenseArrayBase)
    static_sizes = prop_def(DenseArrayBase)
    static_strides = prop_def(DenseArrayBase)
    result = result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    SYNTAX: ClassVar = Template(
        f"%source, {_SLICE} attributes : type(source)|{{%source_dims}}| -> type(result)"
    )


@irdl_op_definition
class StoreOp(Templated):
    name = "flow.dispatch.tensor.store"

    value = operand_def(TensorType)
    target = operand_def(DispatchTensorType)
    target_dims = var_operand_def(IndexType)
    offsets = var_operand_def(IndexType)
    sizes = var_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    static_offsets = prop_def(DenseArrayBase)
    static_sizes = prop_def(DenseArrayBase)
    static_strides = prop_def(DenseArrayBase)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    SYNTAX: ClassVar = Template(
        f"%value, %target, {_SLICE} attributes : type(value) -> type(target)|{{%target_dims}}|"
    )


class _RecastOp(Templated):
    source = operand_def(TensorType)
    source_dims = var_operand_def(IndexType)
    result_dims = var_operand_def(IndexType)
    result = result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Pure())
    SYNTAX: ClassVar = Template(
        "%source : type(source)|{%source_dims}| -> type(result)|{%result_dims}| attributes"
    )


@irdl_op_definition
class ReshapeOp(_RecastOp):
    """Gives the same elements in the same row-major order, under any other shape."""

    name = "flow.tensor.reshape"


@irdl_op_definition
class BitcastOp(_RecastOp):
    """Gives the same bytes as other elements."""

    name = "flow.tensor.bitcast"


@irdl_op_definition
class RegionOp(IRDLOperation):
    """Ops that IREE would keep in one dispatch. We form our own, so only the body counts."""

    name = "flow.dispatch.region"

    result_dims = var_operand_def(IndexType)
    workload = var_operand_def(IndexType)
    res = var_result_def()
    body = region_def("single_block")
    workgroup_count = region_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes: list[SSAValue] = []

        def result() -> Attribute:
            type = parser.parse_type()
            sizes.extend(pieces.parse_indices(parser, "{}") if pieces.next_is(parser, "{") else ())
            return type

        named = parser.parse_optional_attr_dict()
        workload = pieces.parse_indices(parser, "[]") if pieces.next_is(parser, "[") else []
        parser.parse_punctuation("->")
        types = parser.parse_comma_separated_list(parser.Delimiter.PAREN, result)
        named |= pieces.parse_keyword_attributes(parser)
        regions = [parser.parse_region(), Region()]
        if parser.parse_optional_keyword("count"):
            arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
            pieces.parse_arrow_types(parser)
            regions[1] = parser.parse_region(arguments)
        return pieces.assemble(cls, [sizes, workload], types, named, regions)


def _pure(name: str, layout: str, text: str, **fields: Any) -> Deferred:
    return define(f"flow.tensor.{name}", f"{layout} -> result", text, PURE, **fields)


_DIMS = "type(result)|{%result_dims}| attributes"

OPS = [
    *(LoadOp, StoreOp, ReshapeOp, BitcastOp, RegionOp),
    define("flow.return", "arguments*", YIELD, TERMINATOR),
    _pure("clone", "source result_dims:index*", f"%source : {_DIMS}", source=same_as("result")),
    _pure("tie_shape", "source result_dims:index*", f"%source : {_DIMS}", source=same_as("result")),
    _pure("constant", "$value", " attributes $value", result=type_of_property("value")),
    _pure(
        "dynamic_constant", "$value", " attributes $value| -> type(result)|", result=type_of_property("value")
    ),
    _pure("empty", "result_dims:index*", f": {_DIMS}"),
    _pure("splat", "value result_dims:index*", f"%value : {_DIMS}", value=element_of("result")),
    _pure(
        "slice",
        "source source_dims:index* start_indices:index* lengths:index* result_dims:index*",
        "%source[%start_indices for %lengths] : type(source)|{%source_dims}| -> " + _DIMS,
    ),
    _pure(
        "update",
        "target target_dims:index* start_indices:index* update update_dims:index*",
        "%update, %target[%start_indices] "
        ": type(update)|{%update_dims}| -> %target as type(target)|{%target_dims}| attributes",
        result=same_as("target"),
    ),
    _pure(
        "load",
        "source source_dims:index* indices:index*",
        "%source|[%indices]| : type(source)|{%source_dims}| attributes",
        result=element_of("source"),
    ),
    _pure(
        "store",
        "value target target_dims:index* indices:index*",
        "%value, %target|[%indices]| : type(target)|{%target_dims}| attributes",
        value=element_of("target"),
        result=same_as("target"),
    ),
]
ATTRIBUTES = [DispatchTensorType]
