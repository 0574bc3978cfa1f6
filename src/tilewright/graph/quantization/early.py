"""Converts a product's operand where it is computed, so that the conversion joins that dispatch.

Before:  convert(pad(reshape(%x), 0))        After:  pad(reshape(convert(%x)), convert(0))
"""

from collections.abc import Callable

from xdsl.dialects import tensor
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import flow
from tilewright.ir.builder import Builder
from tilewright.ir.linalg.generics import is_uniform, is_view, producer, uniform_element
from tilewright.ir.linalg.nest import Nest, elementwise, fill
from tilewright.ir.shaped import Slice, empty_like, insert_slice, reshape, sizes_of
from tilewright.ir.types import shape_of, tensor_type


class Conversion:
    """Converts each tensor once, however many products read it."""

    def __init__(self, element: Attribute, convert: Callable[[Builder, SSAValue], SSAValue]):
        self.element, self.convert = element, convert
        self.known: dict[SSAValue, SSAValue] = {}

    def of(self, value: SSAValue, user: Builder) -> SSAValue:
        if value not in self.known:
            self.known[value] = self._converted(value, user)
        return self.known[value]

    def _converted(self, value: SSAValue, user: Builder) -> SSAValue:
        source = value.owner
        builder = Builder.after(source) if isinstance(source, Operation) else Builder(source, source.first_op)
        builder.location = user.location
        if isinstance(source, flow.ReshapeOp):
            type = tensor_type(shape_of(value.type), self.element)
            return reshape(builder, self.of(source.source, user), sizes_of(builder, value), type)
        if (
            isinstance(source, tensor.InsertSliceOp)
            and (op := producer(source.dest))
            and is_view(Nest.of(op))
        ):
            border = self._converted(source.dest, user)
            return insert_slice(builder, self.of(source.source, user), border, Slice.of(source))
        output = empty_like(builder, value, self.element)
        if is_uniform(value):
            return fill(builder, self.convert(builder, uniform_element(builder, value)), output).res[0]
        return elementwise(builder, [value], output, lambda b, x: self.convert(b, x[0])).res[0]
