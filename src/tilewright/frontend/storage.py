"""Give each value the plain integer type that holds its bits, and drop the casts that then change nothing.

Before:  func.func @f(%a: tensor<4xui8>) { %b = builtin.unrealized_conversion_cast %a to tensor<4xi8> ... }
After:   func.func @f(%a: tensor<4xi8>) { ... }

Ops say how they read the bits, and `tw.signature` what callers see. A tensor's encoding goes too: it says how
to store the elements, which later stages decide.
"""

from collections.abc import Callable

from xdsl.dialects.builtin import (
    ComplexType,
    FunctionType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    ModuleOp,
    NoneAttr,
    Signedness,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute
from xdsl.rewriter import Rewriter

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.syntax.numbers import INNER_DTYPES
from tilewright.ir.builder import replace
from tilewright.ir.constants import array_attribute
from tilewright.ir.memrefs.scopes import defined_by
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import bit_width, dtype_of, element_name, integer, with_element

_Change = Callable[[Attribute], Attribute]
"""Changes a scalar type, or returns the same object if the type stays."""


class MakeSignless(Pass):
    name = "make-signless"

    def run(self, module: ModuleOp) -> None:
        _retype(module, _signless)


class StoreAsIntegers(Pass):
    """Stores complex numbers and integers of odd widths as plain integers, once no op computes on them."""

    name = "store-as-integers"

    def run(self, module: ModuleOp) -> None:
        _retype(module, stored_as)


def _signless(type: Attribute) -> Attribute:
    has_sign = isinstance(type, IntegerType) and type.signedness.data != Signedness.SIGNLESS
    return integer(bit_width(type)) if has_sign else type


def stored_as(type: Attribute) -> Attribute:
    dtype = INNER_DTYPES.get(element_name(type))
    return type if dtype is None else integer(8 * dtype.itemsize)


def _retype(module: ModuleOp, change: _Change) -> None:
    kept: dict[int, Attribute] = {}  # By `id`, since most values share a few types.
    for op in walk(module):
        for value in defined_by(op):
            if id(value.type) in kept:
                continue
            if (type := _changed(value.type, change)) is value.type:
                kept[id(type)] = type
            else:
                Rewriter.replace_value_with_new_type(value, type)
        for name in ("value", "initial_value", "type", "function_type"):
            if name in op.properties:
                op.properties[name] = _changed(op.properties[name], change)
        if op.name == "builtin.unrealized_conversion_cast" and op.operand_types == op.result_types:
            replace(op, op.operands)


def _changed(attribute: Attribute, change: _Change) -> Attribute:
    """A type or a constant; the same object if nothing in it changes."""
    match attribute:
        case TensorType() | VectorType() | MemRefType():
            element, encoding = change(attribute.element_type), getattr(attribute, "encoding", NoneAttr())
            if element is attribute.element_type and isinstance(encoding, NoneAttr):
                return attribute
            if isinstance(attribute, MemRefType):
                return MemRefType(element, attribute.shape, attribute.layout, attribute.memory_space)
            return with_element(attribute, element)
        case FunctionType():
            inputs, outputs = (
                [_changed(type, change) for type in types] for types in (attribute.inputs, attribute.outputs)
            )
            changed = FunctionType.from_lists(inputs, outputs)
            return attribute if changed == attribute else changed
        case IntegerType() | ComplexType():
            return change(attribute)
        case IntegerAttr() if (type := change(attribute.type)) is not attribute.type:
            assert isinstance(type, IntegerType)
            return IntegerAttr(
                attribute.value.data % (1 << bit_width(attribute.type)), type, truncate_bits=True
            )
        case ArrayElementsAttr() if (type := _changed(attribute.type, change)) is not attribute.type:
            return array_attribute(attribute.elements.data.array.view(dtype_of(type)), type)
    return attribute
