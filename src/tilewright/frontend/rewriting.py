"""What the lowerings of the input stage share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.index import Index
from tilewright.ir.nest import Access, fill, generic, loop_indices
from tilewright.ir.passes import walk
from tilewright.ir.shaped import empty, reshape, sizes_of
from tilewright.ir.types import element_type, shape_of, tensor_type

Rule = Callable[[Builder, Any], Sequence[SSAValue] | None]
"""Builds what replaces an op and returns its results, or returns None to keep the op."""


def rewrite(root: Operation, rules: Mapping[str, Rule]) -> None:
    """Applies the rule for each op's name, once and in order. A rule moves the ops it keeps of a region."""
    for op in walk(root):
        if (rule := rules.get(op.name)) is not None:
            apply(rule, op)


def apply(rule: Rule, op: Operation) -> None:
    builder = Builder.before(op)
    if (values := rule(builder, op)) is not None:
        replace(op, [conform(builder, value, result.type) for value, result in zip(values, op.results)])


def conform(builder: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """A tensor under a type that states more or fewer of its sizes."""
    if value.type == type or not isinstance(type, TensorType):
        return value
    return reshape(builder, value, sizes_of(builder, value), type)


def splice(builder: Builder, block: Block, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    """Moves the ops of a block to the builder, and returns the operands of its terminator."""
    for argument, value in zip(block.args, arguments, strict=True):
        argument.replace_all_uses_with(value)
    *ops, terminator = block.ops
    for op in ops:
        op.detach()
        builder.insert(op)
    values = list(terminator.operands)
    erase(terminator)
    return values


def integer_property(op: Operation, name: str) -> int:
    attribute = op.get_attr_or_prop(name)
    assert isinstance(attribute, IntegerAttr)
    return int(attribute.value.data)


def integers_property(op: Operation, name: str) -> list[int]:
    attribute = op.get_attr_or_prop(name)
    assert isinstance(attribute, DenseArrayBase)
    return [int(number) for number in attribute.get_values()]


def filled(builder: Builder, sizes: Sequence[Index], scalar: SSAValue) -> SSAValue:
    return fill(builder, scalar, empty(builder, sizes, scalar.type)).res[0]


def tabulate(
    builder: Builder,
    sizes: Sequence[Index],
    element: Attribute,
    inputs: Sequence[Access],
    formula: Callable[[Builder, Sequence[SSAValue]], SSAValue],
) -> SSAValue:
    """A new tensor with one loop for each dimension. `formula` gets one element of each input."""
    output = Access(empty(builder, sizes, element), loop_indices(len(sizes)))
    return generic(
        builder, inputs, [output], [False] * len(sizes), lambda body, args: [formula(body, args[:-1])]
    ).res[0]


def transposed(builder: Builder, tensor: SSAValue, order: Sequence[int]) -> SSAValue:
    """Dimension `i` of the result is dimension `order[i]` of `tensor`."""
    if list(order) == sorted(order):
        return tensor
    sizes = sizes_of(builder, tensor)
    source = Access(tensor, loop_indices([order.index(dimension) for dimension in range(len(order))]))
    return tabulate(
        builder,
        [sizes[dimension] for dimension in order],
        element_type(tensor.type),
        [source],
        lambda _, args: args[0],
    )


def as_tensor(builder: Builder, value: SSAValue) -> SSAValue:
    """A tensor itself, or a copy of a memref."""
    if isinstance(value.type, TensorType):
        return value
    type = tensor_type(shape_of(value.type), element_type(value.type))
    return builder.op("bufferization.to_tensor", [value], [type], {"restrict": UnitAttr()}).results[0]


def deliver(builder: Builder, tensor: SSAValue, destination: SSAValue) -> list[SSAValue]:
    """The results of an op that computed `tensor`: that, or none once it is copied to a memref destination."""
    if isinstance(destination.type, TensorType):
        return [tensor]
    type = tensor_type(shape_of(destination.type), element_type(destination.type))
    operands = [conform(builder, tensor, type), destination]
    builder.op("bufferization.materialize_in_destination", operands, [], {"writable": UnitAttr()})
    return []
