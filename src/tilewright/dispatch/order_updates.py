"""Put off each update of state until nothing else can run.

Before:  %new = tensor.insert_slice %row into %old      After:  %sum = linalg.generic ins(%old)
         %sum = linalg.generic ins(%old)                        cf.assert %fits
         cf.assert %fits                                        %new = tensor.insert_slice %row into %old

Whatever reads the old value then does so before it is overwritten, so no copy of it is needed. And the
checks that do not depend on an update come before the first one, so a call that fails them changes nothing.
A slice of the old value that is needed later is copied out first.
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tilewright.dispatch.liveness import root_of, used_by
from tilewright.dispatch.materialize import copied
from tilewright.dispatch.state import updates_of
from tilewright.ir.builder import Builder
from tilewright.ir.effects import is_removable
from tilewright.ir.passes import Pass, walk

_Updates = Mapping[Operation, Sequence[SSAValue]]


class OrderUpdates(Pass):
    name = "order-updates"

    def run(self, module: ModuleOp) -> None:
        updates = updates_of(module)
        for block in dict.fromkeys(op.parent for op in updates):
            assert block is not None
            _order(block, updates)


def _order(block: Block, updates: _Updates) -> None:
    waiting: dict[Operation, None] = {}
    for op in list(block.ops):
        is_late = op in updates or any(value.owner in waiting for value in used_by(op))
        if _may_wait(op):
            if is_late:
                waiting[op] = None
        elif is_late or op.name != "cf.assert":
            # Later ops may rely on a check, and effects keep their order.
            _release(waiting, op, updates)


def _may_wait(op: Operation) -> bool:
    """A check inside a region guards only that region."""
    return is_removable(op) or (
        bool(op.regions and op.results)
        and all(
            is_removable(inner) or inner.regions or inner.next_op is None or inner.name == "cf.assert"
            for inner in walk(op)[1:]
        )
    )


def _release(waiting: dict[Operation, None], before: Operation, updates: _Updates) -> None:
    """Moves the waiting ops before another: one update, then all that this lets run, and so on."""
    builder, needs = Builder.before(before), {op: used_by(op) for op in waiting}
    readers: dict[SSAValue, list[Operation]] = {}
    for op, values in needs.items():
        for value in values:
            readers.setdefault(root_of(value), []).append(op)

    def is_ready(op: Operation) -> bool:
        return not any(value.owner in waiting for value in needs[op])

    def others(update: Operation) -> list[Operation]:
        found = (op for old in updates[update] for op in readers.get(root_of(old), ()))
        return [op for op in found if op in waiting and op is not update]

    def place(op: Operation) -> None:
        del waiting[op]
        op.detach()
        builder.insert(op)

    while waiting:
        ready = [op for op in waiting if op in updates and is_ready(op)]
        update = next((op for op in ready if not others(op)), ready[0])
        for reader in dict.fromkeys(others(update)):
            _keep_slices(builder, reader, set(map(root_of, updates[update])), waiting)
        place(update)
        for op in list(waiting):
            if op not in updates and is_ready(op):
                place(op)


def _keep_slices(
    builder: Builder, reader: Operation, old: set[SSAValue], waiting: Mapping[Operation, None]
) -> None:
    for position, value in enumerate(reader.operands):
        if root_of(value) in old and value.owner not in waiting and _is_part(value):
            reader.operands[position] = copied(builder, value)


def _is_part(value: SSAValue) -> bool:
    while value is not root_of(value) and isinstance(op := value.owner, Operation):
        if isinstance(op, tensor.ExtractSliceOp):
            return True
        value = op.operands[op.results.index(value)]
    return False
