"""`linalg.softmax`, which is several loop nests and so not a structured op."""

from typing import Self

from xdsl.dialects.builtin import IntegerAttr, MemRefType, TensorType, i64
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.scalars import is_float
from tilewright.dialects.linalg.structured import compatible, element_of, shape_of


@irdl_op_definition
class SoftmaxOp(IRDLOperation):
    name = "linalg.softmax"

    input = operand_def(TensorType | MemRefType)
    output = operand_def(TensorType | MemRefType)
    dimension = prop_def(IntegerAttr)
    res = var_result_def(TensorType)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        parser.parse_keyword("dimension")
        with parser.in_parens():
            dimension = IntegerAttr(parser.parse_integer(), i64)
        return cls.create(
            operands=[*syntax.parse_group(parser, "ins"), *syntax.parse_group(parser, "outs")],
            result_types=syntax.parse_results(parser),
            properties={"dimension": dimension},
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" dimension({self.dimension.value.data})")
        syntax.print_group(printer, "ins", [self.input])
        syntax.print_group(printer, "outs", [self.output])
        syntax.print_results(printer, self)

    def verify_(self) -> None:
        if not compatible(shape_of(self.input), shape_of(self.output)):
            raise VerifyException(f"mismatched shapes: {self.input.type} and {self.output.type}")
        if element_of(self.input) != element_of(self.output) or not is_float(element_of(self.input)):
            raise VerifyException("the input and the output must have one floating-point element type")
        if not 0 <= self.dimension.value.data < len(shape_of(self.input)):
            raise VerifyException(f"{self.input.type} has no dimension {self.dimension.value.data}")
        if list(self.result_types) != syntax.tensor_types([self.output]):
            raise VerifyException("the result must have the type of the tensor in outs")
