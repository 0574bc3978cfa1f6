"""Drop the signs of integer types. Ops say how they read the bits, and `tw.signature` what callers see.

Before:  func.func @f(%a: tensor<4xui8>) { %b = builtin.unrealized_conversion_cast %a to tensor<4xi8> ... }
After:   func.func @f(%a: tensor<4xi8>) { ... }
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import (
    FunctionType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    ModuleOp,
    Signedness,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute
from xdsl.rewriter import Rewriter

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.ir.builder import replace
from tilewright.ir.constants import array_attribute
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import dtype_of, integer, with_element


@dataclass(frozen=True)
class MakeSignless(Pass):
    name = "make-signless"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            arguments = [value for region in op.regions for block in region.blocks for value in block.args]
            for value in (*op.results, *arguments):
                if (type := _signless(value.type)) is not value.type:
                    Rewriter.replace_value_with_new_type(value, type)
            for name in ("value", "initial_value", "type", "function_type"):
                if name in op.properties:
                    op.properties[name] = _signless(op.properties[name])
            if op.name == "builtin.unrealized_conversion_cast" and op.operand_types == op.result_types:
                replace(op, op.operands)


def _signless(attribute: Attribute) -> Attribute:
    """A type or a constant without signs; the same object if it has none."""
    match attribute:
        case IntegerType() if attribute.signedness.data != Signedness.SIGNLESS:
            return integer(attribute.bitwidth)
        case TensorType() | VectorType() | MemRefType():
            element = _signless(attribute.element_type)
            if element is attribute.element_type:
                return attribute
            if isinstance(attribute, MemRefType):
                return MemRefType(element, attribute.shape, attribute.layout, attribute.memory_space)
            return with_element(attribute, element)
        case FunctionType():
            inputs, outputs = (
                [_signless(type) for type in types] for types in (attribute.inputs, attribute.outputs)
            )
            signless = FunctionType.from_lists(inputs, outputs)
            return attribute if signless == attribute else signless
        case IntegerAttr() if (type := _signless(attribute.type)) is not attribute.type:
            assert isinstance(type, IntegerType)
            return IntegerAttr(attribute.value.data, type, truncate_bits=True)
        case ArrayElementsAttr() if (type := _signless(attribute.type)) is not attribute.type:
            return array_attribute(attribute.elements.data.array.view(dtype_of(type)), type)
    return attribute
