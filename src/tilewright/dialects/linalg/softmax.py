"""`linalg.softmax`, which is several loop nests and so not a structured op."""

from typing import ClassVar

from xdsl.dialects.builtin import IntegerAttr, MemRefType, TensorType
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_result_def
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.scalars import is_float
from tilewright.dialects.linalg.structured import compatible, element_of, shape_of
from tilewright.dialects.syntax.codecs import Integer
from tilewright.dialects.syntax.define import Templated
from tilewright.dialects.syntax.template import Template


@irdl_op_definition
class SoftmaxOp(Templated):
    name = "linalg.softmax"

    input = operand_def(TensorType | MemRefType)
    output = operand_def(TensorType | MemRefType)
    dimension = prop_def(IntegerAttr)
    res = var_result_def(TensorType)
    SYNTAX: ClassVar = Template(
        " attributes dimension($dimension) ins(%input : type(input)) outs(%output : type(output))"
        "| -> type(res)|",
        dimension=Integer(),
    )

    def verify_(self) -> None:
        if not compatible(shape_of(self.input), shape_of(self.output)):
            raise VerifyException(f"mismatched shapes: {self.input.type} and {self.output.type}")
        if element_of(self.input) != element_of(self.output) or not is_float(element_of(self.input)):
            raise VerifyException("the input and the output must have one floating-point element type")
        if not 0 <= self.dimension.value.data < len(shape_of(self.input)):
            raise VerifyException(f"{self.input.type} has no dimension {self.dimension.value.data}")
        if list(self.result_types) != syntax.tensor_types([self.output]):
            raise VerifyException("the result must have the type of the tensor in outs")
