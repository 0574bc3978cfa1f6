"""Small generics over only the loops that their operands have, such as a scale for each channel."""

from collections.abc import Callable, Sequence

from xdsl.ir import Attribute, BlockArgument, SSAValue

from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access, Nest, generic, loop_indices, loop_value
from tilewright.ir.shaped import empty, sizes_of
from tilewright.ir.types import element_type

Formula = Callable[[Builder, Sequence[SSAValue]], SSAValue]


def apply(builder: Builder, inputs: Sequence[Access], type: Attribute, formula: Formula) -> Access:
    """A formula of some operands, indexed by the same loops as they are."""
    extents = {
        loop: size
        for access in inputs
        for index, size in zip(access.indices, sizes_of(builder, access.value))
        if (loop := index.only_loop) is not None
    }
    if any(not access.loops() <= extents.keys() for access in inputs):
        raise Irregular
    return _tabulate(builder, inputs, dict(sorted(extents.items())), type, lambda b, x, _: formula(b, x))


class Irregular(Exception):
    """An operand is read through a window, so nothing says how long its loops are."""


def value_of(op: GenericOp, value: SSAValue) -> Access | None:
    """A value of a generic's body as a tensor, indexed by the generic's loops."""
    nest, builder = Nest.of(op), Builder.before(op)
    if isinstance(value, BlockArgument) and value.block is nest.body:
        return nest.inputs[value.index] if value.index < len(nest.inputs) else None
    steps = nest.steps_to(value)
    used = {value, *(operand for step in steps for operand in step.operands)}
    arguments = [argument for argument in nest.body.args if argument in used]
    if any(step.regions for step in steps) or any(each.index >= len(nest.inputs) for each in arguments):
        return None
    inputs = [nest.inputs[argument.index] for argument in arguments]
    loops = {step.dim.value.data for step in steps if isinstance(step, IndexOp)}
    if any(len(index.loops()) > 1 for access in inputs for index in access.indices):
        return None
    if any(step.name == "cf.assert" for step in nest.body.ops):  # The steps may count on it.
        return None

    def formula(inner: Builder, elements: Sequence[SSAValue], at: Sequence[Index]) -> SSAValue:
        values: dict[SSAValue, SSAValue] = dict(zip(arguments, elements))
        for step in steps:
            if isinstance(step, IndexOp):
                values[step.result] = loop_value(inner, at[step.dim.value.data])
            else:
                inner.insert(step.clone(values))
        return values.get(value, value)

    extents = nest.extents(builder)
    own = {loop: extents[loop] for loop in sorted(loops.union(*(access.loops() for access in inputs)))}
    return _tabulate(builder, inputs, own, value.type, formula)


def spread(builder: Builder, access: Access, sizes: Sequence[Index]) -> SSAValue:
    """An operand with one dimension for each loop."""
    if access.indices == loop_indices(len(sizes)):
        return access.value
    type = element_type(access.value.type)
    return _tabulate(builder, [access], dict(enumerate(sizes)), type, lambda _, x, __: x[0]).value


def _tabulate(
    builder: Builder,
    inputs: Sequence[Access],
    extents: dict[int, Index],
    type: Attribute,
    formula: Callable[[Builder, Sequence[SSAValue], Sequence[Index]], SSAValue],
) -> Access:
    loops = list(extents)
    at = [
        Index.loop(loops.index(loop)) if loop in extents else Index(0)
        for loop in range(max(loops, default=-1) + 1)
    ]
    output = Access(empty(builder, list(extents.values()), type), loop_indices(len(loops)))
    moved = [access.at(at) for access in inputs]
    op = generic(builder, moved, [output], [False] * len(loops), lambda b, x: [formula(b, x[:-1], at)])
    return Access(op.res[0], loop_indices(loops))
