"""The kinds of generic that passes tell apart."""

from typing import ClassVar

from xdsl.dialects import tensor
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_array, constant_elements, constant_number, is_splat
from tilewright.ir.effects import touches_memory
from tilewright.ir.linalg.nest import Access, Nest, copy
from tilewright.ir.passes import ops_of
from tilewright.ir.shaped import empty_like
from tilewright.ir.surgery import replace_operand
from tilewright.ir.types import element_type, is_float
from tilewright.ir.worklist import Pattern, Rewrite

WIDENINGS = ("arith.extf", "arith.extsi", "arith.extui")


def tensor_generics(root: Operation) -> list[GenericOp]:
    """The generics under `root` that are functions of their tensors, and so may be rewritten and moved."""
    return [op for op in ops_of(root, GenericOp) if is_functional(op)]


class GenericPattern(Pattern):
    """A pattern that is shown only the generics that are functions of their tensors."""

    roots: ClassVar[tuple[type[Operation], ...]] = (GenericOp,)

    def start(self, root: Operation) -> Rewrite:
        return lambda op: (type(op) is not GenericOp or is_functional(op)) and self.rewrite(op)


def is_functional(op: GenericOp) -> bool:
    return bool(op.results) and not touches_memory(op)


def producer(value: SSAValue) -> GenericOp | None:
    op = value.owner
    return op if isinstance(op, GenericOp) and is_functional(op) else None


def covers(access: Access, rank: int) -> bool:
    """Whether the iterations and the operand's elements correspond one to one."""
    return len(access.indices) == rank and access.plain_loops() is not None


def is_elementwise(nest: Nest) -> bool:
    return not any(nest.reductions) and all(covers(output, nest.rank) for output in nest.outputs)


def is_regular(nest: Nest) -> bool:
    """Whether no two values of the parallel loops write the same element, so that any order will do."""
    parallel = {loop for loop, reduces in enumerate(nest.reductions) if not reduces}
    written = [output.plain_loops() for output in nest.outputs]
    return all(loops is not None and (set(loops) == parallel or len(loops) == nest.rank) for loops in written)


def is_view(nest: Nest) -> bool:
    """Whether it computes nothing: a fill, copy, transpose or broadcast."""
    computes = any(op.name not in ("arith.constant", "linalg.yield") for op in nest.body.ops)
    return not computes and len(nest.outputs) == 1 and is_elementwise(nest)


def only_widens(nest: Nest) -> bool:
    """Whether it converts each element to a wider type, and does nothing else."""
    first, *others = nest.body.ops
    return first.name in WIDENINGS and len(others) == len(nest.inputs) == 1 and is_elementwise(nest)


def unviewed(value: SSAValue) -> SSAValue:
    """The tensor that this one is a reshape or slice of."""
    while isinstance(value.owner, flow.ReshapeOp | tensor.ExtractSliceOp):
        value = value.owner.operands[0]
    return value


def is_empty(value: SSAValue) -> bool:
    return isinstance(value.owner, tensor.EmptyOp)


def is_uniform(value: SSAValue) -> bool:
    """Whether a tensor is plainly one value repeated."""
    source = unviewed(value)
    if (elements := constant_elements(source)) is not None:
        return elements.recipe is None and is_splat(elements.array)
    if not isinstance(source, OpResult) or not isinstance(source.op, GenericOp):
        return False
    nest = Nest.of(source.op)
    return is_view(nest) and not any(map(nest.is_read, range(len(nest.accesses))))


def uniform_element(builder: Builder, value: SSAValue) -> SSAValue:
    """The scalar that a tensor which `is_uniform` repeats."""
    source, type = unviewed(value), element_type(value.type)
    if (array := constant_array(source)) is not None:
        return builder.constant(float(array.flat[0]) if is_float(type) else int(array.flat[0]), type)
    assert isinstance(source.owner, GenericOp)
    return Nest.of(source.owner).inline(builder, [], [])[0]


def starts_at_zero(op: GenericOp) -> bool:
    start = op.outputs[0]
    return is_uniform(start) and constant_number(uniform_element(Builder.before(op), start)) == 0


def give_own_starts(op: GenericOp) -> list[GenericOp]:
    """Makes each output whose old contents matter the result of an elementwise op that nothing else uses.

    Returns the copies that this took. The op can then update its outputs in place.
    """
    nest, builder, copies = Nest.of(op), Builder.before(op), []
    for position, output in enumerate(nest.outputs, start=len(nest.inputs)):
        if is_empty(output.value) and covers(output, nest.rank):
            continue
        start = producer(output.value)
        is_own = (
            start is not None
            and len(start.res) == 1
            and output.value.has_one_use()
            and start.parent is op.parent
        )
        if not (
            start is not None and is_own and is_elementwise(Nest.of(start)) and is_empty(start.outputs[0])
        ):
            copies.append(copy(builder, output.value, empty_like(builder, output.value)))
            replace_operand(op, position, copies[-1].res[0])
    return copies
