"""Fold what is known, merge equal ops and drop unused ones.

Before:  %e = tensor.empty(%n)               After:  %e = tensor.empty(%n)
         %d = tensor.dim %e, %c0                     use(%e, %n)
         %s = arith.addi %d, %c0
         use(%e, %s)

One walk forwards folds and merges; one walk backwards drops. Past a `cf.assert` that two sizes
are equal, one of them stands for both, which lets later passes compare dynamic shapes.
"""

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsolatedFromAbove

from tilewright.ir.builder import erase, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.effects import is_pure, is_removable, is_unused
from tilewright.ir.folding.scalars import fold_scalar
from tilewright.ir.folding.tensors import fold_tensor
from tilewright.ir.forms.structure import attribute_key
from tilewright.ir.passes import Pass
from tilewright.ir.types import INDEX, type_key

_Known = ChainMap[Hashable, Operation]
_Equal = ChainMap[SSAValue, SSAValue]


@dataclass(frozen=True)
class Simplify(Pass):
    name = "simplify"

    fold: bool = True

    def run(self, module: ModuleOp) -> None:
        self._forwards(module.body.block, ChainMap(), ChainMap())
        remove_unused(module)

    def _forwards(self, block: Block, known: _Known, equal: _Equal) -> None:
        op = block.first_op
        while op is not None:
            previous = op.prev_op
            if equal and any(value in equal for value in op.operands):
                op.operands = [_representative(value, equal) for value in op.operands]
            if self.fold and _fold(op):
                # The ops that replace it may fold in turn.
                op = block.first_op if previous is None else previous.next_op
                continue
            following = op.next_op
            if op.regions:
                isolated = op.has_trait(IsolatedFromAbove)
                for inner in (inner for region in op.regions for inner in region.blocks):
                    scopes = (ChainMap(), ChainMap()) if isolated else (known.new_child(), equal.new_child())
                    self._forwards(inner, *scopes)
            elif is_pure(op) or op.name == "cf.assert":
                first = known.setdefault(_key(op), op)
                if first is not op:
                    replace(op, first.results)
                elif self.fold and op.name == "cf.assert":
                    _learn(op.operands[0], equal)
            op = following


def _key(op: Operation) -> Hashable:
    if op.name == "cf.assert":
        return op.name, op.operands[0]
    settings = (*op.properties.items(), *op.attributes.items())
    return (
        op.name,
        *op.operands,
        *[type_key(result.type) for result in op.results],
        *[(name, attribute_key(value)) for name, value in settings],
    )


def _fold(op: Operation) -> bool:
    if op.name == "cf.assert" and constant_integer(op.operands[0]):
        erase(op)
        return True
    if (
        op.name == "scf.if"
        and isinstance(op, scf.IfOp)
        and (condition := constant_integer(op.cond)) is not None
    ):
        _inline_side(op, (op.true_region if condition else op.false_region).first_block)
        return True
    if len(op.results) == 1 and (value := fold_scalar(op) or fold_tensor(op)) is not None:
        replace(op, [value])
        return True
    return False


def _inline_side(op: scf.IfOp, side: Block | None) -> None:
    values: list[SSAValue] = []
    if side is not None and side.last_op is not None:
        values = list(side.last_op.operands)
        erase(side.last_op)
        Rewriter.inline_block(side, InsertPoint.before(op))
    replace(op, values)


def _representative(value: SSAValue, equal: _Equal) -> SSAValue:
    path = []
    while value in equal:
        path.append(value)
        value = equal[value]
    equal.update(dict.fromkeys(path[:-1], value))
    return value


def _learn(condition: SSAValue, equal: _Equal) -> None:
    """Notes the equalities that hold once `condition` has been asserted."""
    if not isinstance(condition, OpResult):
        return
    op = condition.op
    if op.name == "arith.andi":
        for part in op.operands:
            _learn(part, equal)
    predicate = op.properties.get("predicate")
    if isinstance(predicate, IntegerAttr) and predicate.value.data == 0 and op.operands[0].type == INDEX:
        kept, dropped = (_representative(value, equal) for value in op.operands)
        if constant_integer(dropped) is not None:
            kept, dropped = dropped, kept
        if kept is not dropped and constant_integer(dropped) is None:
            equal[dropped] = kept


def simplify(op: Operation) -> None:
    """The pass, on the body of one op."""
    Simplify()._forwards(op.regions[0].block, ChainMap(), ChainMap())
    remove_unused(op)


@dataclass(frozen=True)
class RemoveUnused(Pass):
    """The backward walk alone, for IR that a builder has already merged."""

    name = "remove-unused"

    def run(self, module: ModuleOp) -> None:
        remove_unused(module)


def remove_unused(root: Operation) -> None:
    for region in root.regions:
        for block in region.blocks:
            for op in reversed(block.ops):
                if is_unused(op) and is_removable(op):
                    erase(op)
                elif op.regions:
                    remove_unused(op)
