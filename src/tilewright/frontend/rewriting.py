"""What the lowerings of the input stage share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import islice
from typing import Any, ClassVar

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    TensorType,
    UnitAttr,
    i1,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue, TypedAttribute

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.ir.builder import Builder, erase, replace, segments
from tilewright.ir.indexing.index import Index, IndexLike
from tilewright.ir.linalg.nest import Access, fill, generic, loop_indices
from tilewright.ir.passes import Pass, walk
from tilewright.ir.shaped import allocate, dynamic_sizes, empty, reinterpret, reshape, sizes_of
from tilewright.ir.types import INDEX, element_type, memref_type, shape_of, static_layout, tensor_type

Rule = Callable[[Builder, Any], Sequence[SSAValue] | None]
"""Builds what replaces an op and returns its results, or returns None to keep the op."""


class Lowering(Pass):
    """Applies the rule for each op's name, once and in order. A rule moves the ops it keeps of a region."""

    rules: ClassVar[Mapping[str, Rule]]

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if (rule := self.rules.get(op.name)) is not None:
                apply(rule, op)


def apply(rule: Rule, op: Operation) -> None:
    builder = Builder.before(op)
    if (values := rule(builder, op)) is not None:
        replace(op, [conform(builder, value, result.type) for value, result in zip(values, op.results)])


def conform(builder: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """Gives a tensor or a memref a type that states more or fewer of its sizes."""
    if isinstance(type, MemRefType):
        return cast_memref(builder, value, type)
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


def instantiate(builder: Builder, block: Block, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    """Works like `splice`, but inserts copies of the ops."""
    values: dict[SSAValue, SSAValue] = dict(zip(block.args, arguments, strict=True))
    *ops, terminator = block.ops
    for op in ops:
        builder.insert(op.clone(values))
    return [values.get(value, value) for value in terminator.operands]


def loop_nest(
    builder: Builder,
    ranges: Sequence[tuple[IndexLike, IndexLike, IndexLike]],
    carried: Sequence[SSAValue],
    body: Callable[[Builder, Sequence[SSAValue], Sequence[SSAValue]], Sequence[SSAValue]],
    outer: Sequence[SSAValue] = (),
) -> Sequence[SSAValue]:
    """One `scf.for` for each (lower, upper, step). `body` gets their variables and the carried values."""
    if not ranges:
        return body(builder, outer, carried)
    return builder.loop(
        *ranges[0],
        carried,
        lambda inner, variable, values: loop_nest(inner, ranges[1:], values, body, [*outer, variable]),
    )


def for_each(
    builder: Builder, sizes: Sequence[Index], body: Callable[[Builder, Sequence[SSAValue]], object]
) -> None:
    """Loops over every position of a shape, in row-major order."""

    def step(inner: Builder, position: Sequence[SSAValue], _: Sequence[SSAValue]) -> Sequence[SSAValue]:
        body(inner, position)
        return []

    loop_nest(builder, [(0, size, 1) for size in sizes], [], step)


def load(builder: Builder, source: SSAValue, position: Sequence[IndexLike]) -> SSAValue:
    """One element of a tensor or a memref."""
    name = "tensor.extract" if isinstance(source.type, TensorType) else "memref.load"
    return builder.op(name, [source, *map(builder.index, position)], [element_type(source.type)]).results[0]


def store(builder: Builder, value: SSAValue, memref: SSAValue, position: Sequence[IndexLike]) -> None:
    builder.op("memref.store", [value, memref, *map(builder.index, position)])


def cast_index(builder: Builder, value: SSAValue, type: Attribute = INDEX) -> SSAValue:
    """An integer as an index, or an index as an integer."""
    return value if value.type == type else builder.pure("arith.index_cast", value, type=type)


def cast_memref(builder: Builder, memref: SSAValue, type: Attribute) -> SSAValue:
    return memref if memref.type == type else builder.pure("memref.cast", memref, type=type)


def operand_groups(op: Operation) -> list[Sequence[SSAValue]]:
    operands = iter(op.operands)
    return [list(islice(operands, count)) for count in integers_property(op, "operandSegmentSizes")]


def integer_property(op: Operation, name: str) -> int:
    attribute = op.get_attr_or_prop(name)
    assert isinstance(attribute, IntegerAttr)
    return int(attribute.value.data)


def integers_property(op: Operation, name: str) -> list[int]:
    attribute = op.get_attr_or_prop(name)
    if isinstance(attribute, ArrayElementsAttr):
        return [int(number) for number in attribute.elements.data.array.flat]
    if isinstance(attribute, ArrayAttr):
        return [number.value.data for number in attribute]
    assert isinstance(attribute, DenseArrayBase | DenseIntOrFPElementsAttr)
    return [int(number) for number in attribute.get_values()]


def constant(builder: Builder, value: Attribute) -> SSAValue:
    """An `arith.constant` of a number or an array."""
    assert isinstance(value, TypedAttribute)
    return builder.op("arith.constant", [], [value.get_type()], {"value": value}).results[0]


def filled(builder: Builder, sizes: Sequence[Index], scalar: SSAValue) -> SSAValue:
    return fill(builder, scalar, empty(builder, sizes, scalar.type)).res[0]


def placeholder(builder: Builder, type: Attribute) -> SSAValue:
    """A value of a type, for where one is needed and will never be read."""
    if not isinstance(type, TensorType | MemRefType):
        return builder.constant(0, type)
    sizes = [Index(size or 0) for size in shape_of(type)]
    if isinstance(type, TensorType):
        return builder.op("tensor.empty", dynamic_sizes(builder, type, sizes), [type]).results[0]
    cell = memref_type([], type.element_type, None, type.memory_space)
    strides, offset = static_layout(type) or ([0] * len(sizes), 0)
    base = builder.op("memref.alloca", [], [cell], segments(0, 0)).results[0]
    result = reinterpret(builder, base, offset or 0, sizes, [Index(stride or 0) for stride in strides])
    return cast_memref(builder, result, type)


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


def all_of(builder: Builder, conditions: Sequence[SSAValue]) -> SSAValue:
    return reduce(partial(builder.pure, "arith.andi"), conditions or [builder.constant(1, i1)])


def as_tensor(builder: Builder, value: SSAValue) -> SSAValue:
    """A tensor itself, or a copy of a memref."""
    if isinstance(value.type, TensorType):
        return value
    type = tensor_type(shape_of(value.type), element_type(value.type))
    return builder.op("bufferization.to_tensor", [value], [type], {"restrict": UnitAttr()}).results[0]


def as_new_memref(builder: Builder, tensor: SSAValue) -> SSAValue:
    """A new memref with a copy of a tensor."""
    memref = allocate(builder, sizes_of(builder, tensor), element_type(tensor.type))
    deliver(builder, tensor, memref)
    return memref


def release(builder: Builder, memref: SSAValue) -> SSAValue:
    """The contents of a memref, which is then freed."""
    tensor = as_tensor(builder, memref)
    builder.op("memref.dealloc", [memref])
    return tensor


def deliver(builder: Builder, tensor: SSAValue, destination: SSAValue) -> list[SSAValue]:
    """The results of an op that computed `tensor`. A memref destination gets a copy instead."""
    if isinstance(destination.type, TensorType):
        return [tensor]
    type = tensor_type(shape_of(destination.type), element_type(destination.type))
    operands = [conform(builder, tensor, type), destination]
    builder.op("bufferization.materialize_in_destination", operands, [], {"writable": UnitAttr()})
    return []


def retyped(builder: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """The same bits under another type, for `StoreAsIntegers` to settle."""
    return (
        value if value.type == type else builder.pure("builtin.unrealized_conversion_cast", value, type=type)
    )
