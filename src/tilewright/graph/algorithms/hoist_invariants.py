"""Compute once for each row what a body would compute for each element of it.

Before:  %y[i, j] = %x[i, j] * rsqrt(%v[i] / 768)       After:  %r[i]    = rsqrt(%v[i] / 768)
                                                                %y[i, j] = %x[i, j] * %r[i]

The new op is vectorized across the rows, and the old one is left light enough to unroll.
"""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilewright.cost.estimates import op_cycles
from tilewright.cost.sizes import volume
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import with_accesses
from tilewright.ir.builder import Builder, replace
from tilewright.ir.effects import users
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import is_matrix_product
from tilewright.ir.linalg.generics import GenericPattern
from tilewright.ir.linalg.nest import Access, Nest, generic, loop_indices
from tilewright.ir.shaped import empty
from tilewright.ir.types import is_float

_COSTLY_CYCLES = 10
_FEWEST_REPEATS = 8
_SMALLEST_OP = 1024


class HoistInvariants(GenericPattern):
    name = "hoist-invariants"

    def rewrite(self, op: GenericOp) -> None:
        if (steps := _invariant_steps(op)) is not None:
            _hoist(op, steps)


def _loops_of_values(nest: Nest) -> dict[SSAValue, set[int]]:
    """For each value that is plain arithmetic on input elements, the loops along which it changes."""
    loops: dict[SSAValue, set[int]] = {
        element: access.loops()
        for access, element in zip(nest.inputs, nest.body.args)
        if access.plain_loops() is not None
    }
    defined = {*nest.body.args, *(result for op in nest.body.ops for result in op.results)}
    for op in nest.body.ops:
        inner = defined.intersection(op.operands)
        if op.name.startswith(("arith.", "math.")) and len(op.results) == 1 and loops.keys() >= inner:
            loops[op.results[0]] = set().union(*(loops[value] for value in inner))
    return loops


def _invariant_steps(op: GenericOp) -> list[Operation] | None:
    """The ops that lead to a value worth hoisting, in order."""
    nest = Nest.of(op)
    extents, every = nest.static_extents(), set(range(nest.rank))
    is_broadcast = any(set() < access.loops() < every for access in nest.inputs)
    if not is_broadcast or volume(extents, every) < _SMALLEST_OP or is_matrix_product(op):
        return None
    loops = _loops_of_values(nest)
    # The latest first, since it takes the most work with it.
    for value, own in reversed(loops.items()):
        is_repeated = own and volume(extents, every - own) >= _FEWEST_REPEATS
        if is_repeated and is_float(value.type) and users(value):
            steps = nest.steps_to(value)
            if any(op_cycles(step) >= _COSTLY_CYCLES for step in steps):
                return steps
    return None


def _hoist(op: GenericOp, steps: list[Operation]) -> None:
    nest, builder, [value] = Nest.of(op), Builder.before(op), steps[-1].results
    used = {operand for step in steps for operand in step.operands}
    sources = {element: access for access, element in zip(nest.inputs, nest.body.args) if element in used}
    loops = sorted(set().union(*(access.loops() for access in sources.values())))
    renumbered = [Index.loop(loops.index(loop)) if loop in loops else Index(0) for loop in range(nest.rank)]
    extents = nest.extents(builder)

    def compute(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        values: dict[SSAValue, SSAValue] = dict(zip(sources, elements))
        for step in steps:
            inner.insert(step.clone(values))
        return [values[value]]

    hoisted = generic(
        builder,
        [access.at(renumbered) for access in sources.values()],
        [Access(empty(builder, [extents[loop] for loop in loops], value.type), loop_indices(len(loops)))],
        [False] * len(loops),
        compute,
    )
    value.replace_all_uses_with(nest.body.insert_arg(value.type, len(nest.inputs)))
    inputs = [*nest.inputs, Access(hoisted.res[0], loop_indices(loops))]
    replace(op, with_accesses(op, inputs, nest.outputs).res)
