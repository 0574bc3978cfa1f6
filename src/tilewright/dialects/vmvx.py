"""A memref as micro-kernels take it: an untyped buffer, with an offset, sizes and strides in elements."""

from typing import ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IndexType, IntegerAttr, MemRefType, StringAttr
from xdsl.ir import Attribute
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    SameVariadicResultSize,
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
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.syntax.define import Templated
from tilewright.dialects.syntax.template import Template
from tilewright.dialects.util import BufferType


@irdl_op_definition
class GetBufferDescriptorOp(Templated):
    name = "vmvx.get_buffer_descriptor"

    source = operand_def(MemRefType)
    base_buffer = result_def(BufferType)
    offset = result_def(IndexType)
    sizes = var_result_def(IndexType)
    strides = var_result_def(IndexType)

    irdl_options = (SameVariadicResultSize(),)
    traits = traits_def(Pure())
    SYNTAX: ClassVar = Template(
        "%source attributes : type(source) -> type(base_buffer), type(offset)|, type(sizes)| attributes",
        printed="%source : type(source) -> type(results) attributes",
    )

    def verify_(self) -> None:
        assert isinstance(self.source.type, MemRefType)
        if len(self.sizes) != (rank := self.source.type.get_num_dims()):
            raise VerifyException(f"a memref of rank {rank} has {rank} sizes and {rank} strides")


@irdl_op_definition
class GetRawInterfaceBindingBufferOp(IRDLOperation):
    """The whole of a dispatch's binding."""

    name = "vmvx.get_raw_interface_binding_buffer"

    binding = prop_def(IntegerAttr)
    layout = opt_prop_def(Attribute)
    result = result_def(BufferType)

    traits = traits_def(Pure())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        keyword = parser.parse_keyword_in(("set", "layout"))
        with parser.in_parens():
            if keyword == "layout":
                properties["layout"] = parser.parse_attribute()
            elif parser.parse_integer() != 0:
                parser.raise_error("every binding is in set 0")
        parser.parse_keyword("binding")
        with parser.in_parens():
            properties["binding"] = IntegerAttr(parser.parse_integer(allow_negative=False), IndexType())
        return cls.create(
            result_types=[BufferType()], properties=properties, attributes=parser.parse_optional_attr_dict()
        )

    def print(self, printer: Printer) -> None:
        if self.layout is None:
            printer.print_string(" set(0)")
        else:
            printer.print_string(" layout")
            with printer.in_parens():
                printer.print_attribute(self.layout)
        printer.print_string(f" binding({self.binding.value.data})")
        printer.print_op_attributes(self.attributes)


@irdl_op_definition
class MicrokernelOp(IRDLOperation):
    """A call to one of the VM's micro-kernels.

    The arguments are a buffer, an offset, sizes and strides for each of `elements`, and then any scalars.
    The body, if any, takes an element of each buffer and the index of each loop.
    """

    name = "vmvx.microkernel"

    arguments = var_operand_def()
    kernel = prop_def(StringAttr)
    elements = prop_def(ArrayAttr[Attribute])
    ranks = prop_def(DenseArrayBase)
    settings = prop_def(ArrayAttr[IntegerAttr | StringAttr])
    body = region_def()

    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$kernel `(` $arguments `)` attr-dict-with-keyword `:` type($arguments) ($body^)?"


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "vmvx.yield"

    arguments = var_operand_def()

    traits = traits_def(IsTerminator(), HasParent(MicrokernelOp))
    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"


OPS = [GetBufferDescriptorOp, GetRawInterfaceBindingBufferOp, MicrokernelOp, YieldOp]
