"""Fold what is known, merge equal ops and drop unused ones.

Before:  %e = tensor.empty(%n)               After:  %e = tensor.empty(%n)
         %d = tensor.dim %e, %c0                     use(%e, %n)
         %s = arith.addi %d, %c0
         use(%e, %s)

Past a `cf.assert` that two sizes are equal, one of them stands for both, which lets later passes compare
dynamic shapes.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import arith, cf, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.effects import is_pure, is_removable, is_unused
from tilewright.ir.folding.dominance import Dominance, enclosing_blocks
from tilewright.ir.folding.scalars import fold_scalar
from tilewright.ir.folding.tensors import fold_tensor
from tilewright.ir.forms.structure import attribute_key
from tilewright.ir.passes import Pass
from tilewright.ir.surgery import replace_operand
from tilewright.ir.types import INDEX, type_key
from tilewright.ir.worklist import Pattern, Rewrite

_ASSERT, _IF = cf.AssertOp.name, scf.IfOp.name


@dataclass(frozen=True)
class Simplify(Pattern):
    name = "simplify"
    is_urgent = True

    fold: bool = True

    def start(self, root: Operation) -> Rewrite:
        return _Simplifier(self.fold).visit


class _Simplifier:
    def __init__(self, folds: bool):
        self.folds = folds
        self.dominance = Dominance()
        self.known: dict[Hashable, dict[Block, Operation]] = {}
        """For each computation, the op that does it in each block. One that has changed since is ignored."""
        self.equal: dict[SSAValue, list[tuple[Operation, SSAValue]]] = {}
        """For a size, each assertion past which another size stands for it."""

    def visit(self, op: Operation) -> None:
        if self.equal and any(value in self.equal for value in op.operands):
            self._use_representatives(op)
        if self.folds and _fold(op):
            return
        if op.name == _ASSERT:
            if not self._merge(op) and self.folds:
                self._learn(op, op.operands[0])
        elif is_pure(op):
            self._merge(op)

    def _merge(self, op: Operation) -> bool:
        """Returns whether an earlier op has taken the place of this one."""
        assert op.parent is not None
        known = self.known.setdefault(key := _key(op), {})
        for block in enclosing_blocks(op) if known else ():
            twin = known.get(block)
            if twin is None or twin is op or twin.parent is not block or _key(twin) != key:
                continue
            if self.dominance.dominates(twin, op):
                replace(op, twin.results)
                return True
            if block is op.parent:
                replace(twin, op.results)
        known[op.parent] = op
        return False

    def _representative(self, value: SSAValue, user: Operation) -> SSAValue:
        seen = {value}
        while True:
            later = (
                kept
                for check, kept in self.equal.get(value, ())
                if kept not in seen and _exists(kept) and self.dominance.dominates(check, user)
            )
            if (kept := next(later, None)) is None:
                return value
            seen.add(value := kept)

    def _use_representatives(self, op: Operation) -> None:
        for position, value in enumerate(op.operands):
            if value in self.equal and (kept := self._representative(value, op)) is not value:
                replace_operand(op, position, kept)

    def _learn(self, check: Operation, condition: SSAValue) -> None:
        """Notes the equalities that hold once `condition` has been asserted."""
        op = condition.owner
        if isinstance(op, arith.AndIOp):
            for part in op.operands:
                self._learn(check, part)
        elif isinstance(op, arith.CmpiOp) and op.predicate.value.data == 0 and op.lhs.type == INDEX:
            kept, dropped = (self._representative(value, check) for value in op.operands)
            if constant_integer(dropped) is not None:
                kept, dropped = dropped, kept
            if kept is dropped or constant_integer(dropped) is not None:
                return
            if (check, kept) not in (facts := self.equal.setdefault(dropped, [])):
                facts.append((check, kept))
                for use in list(dropped.uses):
                    self._use_representatives(use.operation)


def _exists(value: SSAValue) -> bool:
    return value.owner.parent is not None


def _key(op: Operation) -> Hashable:
    if op.name == _ASSERT:
        return op.name, op.operands[0]
    key: list[Hashable] = [op.name, *op.operands]
    for result in op.results:
        key.append(type_key(result.type))
    for settings in (op.properties, op.attributes):
        for name, value in settings.items():
            # An array is known by its address, since a key that held it would keep a dropped weight alive.
            key += name, id(value.elements.data) if type(value) is ArrayElementsAttr else attribute_key(value)
    return tuple(key)


def _fold(op: Operation) -> bool:
    if op.name == _ASSERT and constant_integer(op.operands[0]):
        replace(op, [])
        return True
    if op.name == _IF and (condition := constant_integer(op.operands[0])) is not None:
        _inline_side(op, op.regions[0 if condition else 1].first_block)
        return True
    if len(op.results) == 1 and (value := fold_scalar(op) or fold_tensor(op)) is not None:
        replace(op, [value])
        return True
    return False


def _inline_side(op: Operation, side: Block | None) -> None:
    if side is None:
        replace(op, [])
        return
    *ops, end = side.ops
    builder = Builder.before(op)
    for inner in ops:
        builder.insert(side.detach_op(inner))
    replace(op, list(end.operands))


class RemoveUnused(Pass):
    """Drops unused ops in one backward walk, for IR that a builder has already merged."""

    name = "remove-unused"

    def run(self, module: ModuleOp) -> None:
        remove_unused(module)


def remove_unused(root: Operation) -> None:
    for region in root.regions:
        for block in region.blocks:
            op = block.last_op
            while op is not None:
                previous = op.prev_op
                if is_unused(op) and is_removable(op):
                    erase(op)
                elif op.regions:
                    remove_unused(op)
                op = previous
