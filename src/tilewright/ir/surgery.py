"""Making, linking and unlinking ops: the few steps that every change to the IR is made of.

A compilation makes some hundred thousand ops, and xDSL's constructor and block methods check far more than
a pass needs. These set the same fields directly, which is three times as quick. They also tell the worklist,
if one is running, which ops deserve another look.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation, OptionalDef

from tilewright.ir.passes import walk

OpT = TypeVar("OpT", bound=Operation)

_NOWHERE = UnknownLoc()


@dataclass
class Changes:
    made: list[Operation] = field(default_factory=list)
    touched: list[Operation] = field(default_factory=list)
    """The ops whose operands or users have changed."""
    is_progress: bool = False
    """Whether anything was rewritten. Ops that were only made to be looked at do not count."""


_changes: ContextVar[Changes | None] = ContextVar("changes", default=None)


@contextmanager
def recording(changes: Changes) -> Iterator[None]:
    token = _changes.set(changes)
    try:
        yield
    finally:
        _changes.reset(token)


@cache
def _default_properties(kind: type[Operation]) -> dict[str, Attribute]:
    stated = kind.get_irdl_definition().properties if issubclass(kind, IRDLOperation) else {}
    return {
        name: each.default_value
        for name, each in stated.items()
        if each.default_value is not None and not isinstance(each, OptionalDef)
    }


def create(
    kind: type[OpT],
    operands: Sequence[SSAValue],
    types: Sequence[Attribute],
    properties: Mapping[str, Attribute],
    regions: Sequence[Region] = (),
    location: LocationAttr | None = None,
) -> OpT:
    """Gives the same op as `kind.create`."""
    op: Any = object.__new__(kind)
    op._operands = operands = SSAValues(operands)
    uses = []
    for index, operand in enumerate(operands):
        first = operand.first_use
        use = operand.first_use = Use(op, index, None, first)
        if first is not None:
            first._prev_use = use
        uses.append(use)
    op._operand_uses = tuple(uses)
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(types)])
    op.properties = {**properties}
    for name, value in _default_properties(kind).items():
        op.properties.setdefault(name, value)
    op.attributes = {}
    op.location = location or _NOWHERE
    op.regions = tuple(regions)
    for region in regions:
        region.parent = op
    return op  # type: ignore[no-any-return]


def clone(op: OpT, values: dict[SSAValue, SSAValue]) -> OpT:
    """A copy that uses `values` in place of their keys. Its results are added to them."""
    if op.regions:
        return op.clone(values)
    operands = [values.get(operand, operand) for operand in op._operands]
    copy = create(type(op), operands, [result.type for result in op.results], op.properties, (), op.location)
    copy.attributes.update(op.attributes)
    values.update(zip(op.results, copy.results))
    return copy


def link(op: Operation, block: Block, before: Operation | None) -> None:
    """Puts a detached op before another, or at the end of the block."""
    assert op.parent is None and (before is None or before.parent is block)
    previous = block._last_op if before is None else before._prev_op
    op.parent, op._prev_op, op._next_op = block, previous, before
    if previous is None:
        block._first_op = op
    else:
        previous._next_op = op
    if before is None:
        block._last_op = op
    else:
        before._prev_op = op
    if (changes := _changes.get()) is not None:
        changes.made += walk(op) if op.regions else (op,)


def touch(op: Operation) -> None:
    """Reports that an op was changed where it stands."""
    if (changes := _changes.get()) is not None:
        changes.touched.append(op)
        changes.is_progress = True


def replace_operand(op: Operation, position: int, value: SSAValue) -> None:
    old = op._operands[position]
    op.operands[position] = value
    if (changes := _changes.get()) is not None:
        touch(op)
        _note_lost_use(changes, old)


def redirect(old: SSAValue, new: SSAValue) -> None:
    """Sends the users of one value to another."""
    if old is new:
        return
    while (use := old.first_use) is not None:
        use._operation.operands[use._index] = new
        touch(use._operation)
    if old._name is not None and new._name is None:
        new._name = old._name
    if isinstance(old, OpResult):
        touch(old.op)


def unlink(op: Operation) -> None:
    """Takes an op out of the IR for good."""
    around, changes = op.parent_op(), _changes.get()
    inside = () if changes is None else walk(op) if op.regions else (op,)
    op.detach()
    op.drop_all_references()
    if changes is not None:
        for value in {value: None for each in inside for value in each._operands}:
            _note_lost_use(changes, value)
        if around is not None:
            changes.touched.append(around)


def _note_lost_use(changes: Changes, value: SSAValue) -> None:
    """A value's producer may now be dropped if it has no user left, or fused if it has one."""
    if (use := value.first_use) is None or use._next_use is None:
        if type(value) is OpResult:
            changes.touched.append(value.op)
        if use is not None:
            changes.touched.append(use._operation)


def precedes(first: Operation, second: Operation) -> bool:
    """For two ops of one block. It searches both ways, so it takes only as long as they are apart."""
    ahead, behind = first._next_op, first._prev_op
    while first is not second and ahead is not second and ahead is not None and behind is not second:
        ahead, behind = ahead._next_op, behind and behind._prev_op
    return ahead is second
