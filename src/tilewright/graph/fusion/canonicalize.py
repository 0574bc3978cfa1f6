"""Put each generic in the one form that later passes expect.

Before:  %r:2 = linalg.generic ins(%x, %x, %ones) outs(%y, %z)   // elementwise, reads %y, %r#1 unused
After:   %r = linalg.generic ins(%x, %y) outs(tensor.empty)      // the body uses 1.0 directly

- Every input is read, and read once; a uniform one is a scalar in the body. Every result is used.
- An elementwise op writes a `tensor.empty`, and its loops are in the order of its first output.
- Any other op starts from a copy that is its alone, into which fusion then pulls the fill or bias.
- A plain copy, and an op with a loop that never runs, are gone.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import shape_donors
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.effects import is_removable
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import (
    GenericPattern,
    covers,
    give_own_starts,
    is_empty,
    is_uniform,
    uniform_element,
)
from tilewright.ir.linalg.nest import Access, Nest, generic, loop_indices
from tilewright.ir.passes import walk
from tilewright.ir.program import PANEL
from tilewright.ir.shaped import empty_like
from tilewright.ir.surgery import redirect


class CanonicalizeGenerics(GenericPattern):
    name = "canonicalize-generics"

    def rewrite(self, op: GenericOp) -> None:
        nest = Nest.of(op)
        if 0 in nest.static_extents():
            replace(op, op.outputs)
        elif _is_plain_copy(op, nest):
            replace(op, op.inputs)
        elif not _tidy(op, nest):
            give_own_starts(op)


def _live_outputs(op: GenericOp, nest: Nest) -> tuple[list[int], set[SSAValue]]:
    """The outputs that are used or that feed one that is, and the values of the body they need."""
    live = {number for number, result in enumerate(op.res) if result.first_use is not None}
    body = list(nest.body.ops)[-2::-1]
    while True:
        needed = {nest.yielded[number] for number in live}
        for inner in body:
            if not needed.isdisjoint(inner.results) or not is_removable(inner):
                for nested in walk(inner) if inner.regions else (inner,):
                    needed.update(nested.operands)
        feeding = {n for n in range(len(op.res)) if nest.body.args[len(nest.inputs) + n] in needed}
        if feeding <= live:
            return sorted(live), needed
        live |= feeding


def _tidy(op: GenericOp, nest: Nest) -> bool:
    """Returns whether it has replaced the op."""
    builder = Builder.before(op)
    live, needed = _live_outputs(op, nest)
    kept = [nest.outputs[number] for number in live]
    # What makes a loop a reduction is that iterations meet in one element, whatever the op says.
    reductions = [any(loop not in output.loops() for output in kept) for loop in range(nest.rank)]
    sources: dict[int, Access] = {}
    for position, (argument, access) in enumerate(zip(nest.body.args, nest.accesses)):
        if argument in needed and (position < len(nest.inputs) or covers(access, nest.rank)):
            sources[position] = access
    inputs = list(dict.fromkeys(access for access in sources.values() if not is_uniform(access.value)))
    outputs = [
        Access(empty_like(builder, output.value), output.indices)
        if covers(output, nest.rank) and not is_empty(output.value)
        else output
        for output in kept
    ]
    order = (outputs[0].plain_loops() if covers(outputs[0], nest.rank) else None) or list(range(nest.rank))
    if not any(reductions) and not all(covers(output, nest.rank) for output in outputs):
        order = list(range(nest.rank))
    donors = [
        access
        for position, access in enumerate(nest.inputs)
        if position not in sources and is_empty(access.value)
    ]
    stated = {index.only_loop for access in inputs + outputs for index in access.indices}
    is_tidy = (inputs + donors, outputs, reductions) == (nest.inputs, nest.outputs, nest.reductions)
    if is_tidy and order == sorted(order) and all(donor.loops() - stated for donor in donors):
        return False
    if any(reductions):
        order = list(range(nest.rank))
    inputs += shape_donors(builder, inputs + outputs, nest.extents(builder))
    loops = loop_indices([order.index(loop) for loop in range(nest.rank)])

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        arguments: list[SSAValue] = list(nest.body.args)
        for number, element in zip(live, elements[len(inputs) :]):
            arguments[len(nest.inputs) + number] = element
        for position, access in sources.items():
            arguments[position] = (
                elements[inputs.index(access)] if access in inputs else uniform_element(inner, access.value)
            )
        yielded = nest.splice(inner, arguments, loops)
        return [yielded[number] for number in live]

    moved = [[access.at(loops) for access in accesses] for accesses in (inputs, outputs)]
    new = generic(builder, moved[0], moved[1], [reductions[loop] for loop in order], body)
    new.attributes.update(nest.attributes)
    for number, result in zip(live, new.res):
        redirect(op.res[number], result)
    erase(op)
    return True


def _is_plain_copy(op: GenericOp, nest: Nest) -> bool:
    if (
        len(op.operands) != 2
        or not nest.inputs
        or list(nest.yielded) != [nest.body.args[0]]
        or PANEL in op.attributes
    ):
        return False
    identity: tuple[Index, ...] = loop_indices(nest.rank)
    is_start = any(
        isinstance(use.operation, GenericOp) and use.index >= len(use.operation.inputs)
        for use in op.res[0].uses
    )
    same = (
        nest.inputs[0].indices == nest.outputs[0].indices == identity
        and op.operands[0].type == op.res[0].type
    )
    return same and len(nest.body.ops) == 1 and not (is_start and op.res[0].has_one_use())
