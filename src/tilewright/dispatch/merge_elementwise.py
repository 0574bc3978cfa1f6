"""Make neighbouring elementwise ops of a dispatch one op with several results.

Before:  %h = linalg.generic ins(%p, %bias) { addf }       After:  %h, %y = linalg.generic ins(%p, %bias) {
         %y = linalg.generic ins(%h) { maximumf }                    addf, maximumf }
         return %h, %y                                             return %h, %y

Fusion has left both, since something else needs the first, as a backward pass needs what came before an
activation. Merged, they pass values in registers, and can be the one op that finishes a product.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.dispatch.liveness import DISPATCH
from tilewright.ir.builder import Builder, erase
from tilewright.ir.effects import users
from tilewright.ir.linalg.generics import covers, is_elementwise, is_empty
from tilewright.ir.linalg.nest import Nest, generic, loop_indices
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.program import PANEL

_LARGEST_BODY = 200


class MergeElementwise(Pass):
    name = "merge-elementwise"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, GenericOp):
            if (
                DISPATCH in op.attributes
                and isinstance(first := op.prev_op, GenericOp)
                and _can_merge(first, op)
            ):
                _merge(first, op)


def _can_merge(first: GenericOp, second: GenericOp) -> bool:
    if first.attributes.get(DISPATCH) != second.attributes[DISPATCH] or not all(
        map(_is_plain, (first, second))
    ):
        return False
    earlier, later = Nest.of(first), Nest.of(second)
    shared = [access for access in earlier.inputs if covers(access, earlier.rank)]
    reads = [access for access in later.inputs if access.value in first.res or access in shared]
    # Results laid out alike, so that one loop order suits them all.
    alike = {access.indices for access in (*earlier.outputs, *reads, *later.outputs)} == {
        loop_indices(later.rank)
    }
    return bool(reads) and alike and len(earlier.body.ops) + len(later.body.ops) <= _LARGEST_BODY


def _is_plain(op: GenericOp) -> bool:
    """Elementwise, and neither the start of a reduction nor a panel."""
    starts = any(
        isinstance(user, GenericOp) and result in user.outputs for result in op.res for user in users(result)
    )
    return (
        is_elementwise(Nest.of(op))
        and all(map(is_empty, op.outputs))
        and not (starts or PANEL in op.attributes or any(inner.regions for inner in op.body.ops))
    )


def _merge(first: GenericOp, second: GenericOp) -> None:
    earlier, later, loops = Nest.of(first), Nest.of(second), loop_indices(len(first.reductions))
    inputs = [*dict.fromkeys([*earlier.inputs, *(a for a in later.inputs if a.value not in first.res)])]
    kept = [number for number, result in enumerate(first.res) if set(users(result)) - {second}]

    def body(builder: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        given = dict(zip(inputs, elements))
        made = earlier.inline(builder, [given[access] for access in earlier.inputs], loops)
        passed: dict[SSAValue, SSAValue] = dict(zip(first.res, made))
        final = later.inline(builder, [passed.get(a.value) or given[a] for a in later.inputs], loops)
        return [*(made[number] for number in kept), *final]

    outputs = [*(earlier.outputs[number] for number in kept), *later.outputs]
    merged = generic(Builder.before(second), inputs, outputs, later.reductions, body)
    merged.attributes.update(second.attributes)
    for old, new in zip([*(first.res[number] for number in kept), *second.res], merged.res):
        old.replace_all_uses_with(new)
    erase(second)
    erase(first)
