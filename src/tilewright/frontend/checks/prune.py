"""Remove each `cf.assert` that cannot fail: it follows from earlier ones, from loop bounds or from a clamp.

Before:  cf.assert %m == %n                          After:  cf.assert %m == %n
         %i = arith.minsi (arith.maxsi %x, 0), 7             %i = arith.minsi (arith.maxsi %x, 0), 7
         cf.assert %n == %m
         cf.assert 0 <= %i < 8
"""

from collections import ChainMap
from collections.abc import Hashable

from xdsl.dialects import arith, cf, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilewright.frontend.rewriting import integer_property
from tilewright.ir.builder import INTEGER_PREDICATES, erase
from tilewright.ir.constants import constant_integer
from tilewright.ir.effects import is_pure, is_unused
from tilewright.ir.forms.structure import attribute_key
from tilewright.ir.indexing.index import Index
from tilewright.ir.passes import Pass
from tilewright.ir.prover import Facts, Values
from tilewright.ir.types import is_float

_OPPOSITES = {"eq": "ne", "slt": "sge", "sle": "sgt", "ult": "uge", "ule": "ugt"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_SIZE_CHECK_OPS = {f"arith.{name}" for name in ("cmpf", "mulf", "sitofp", "index_cast", "maxsi", "constant")}


class PruneChecks(Pass):
    name = "prune-checks"

    def run(self, module: ModuleOp) -> None:
        dropped: list[Operation] = []
        _prune(module.body.block, Facts(Values()), ChainMap(), dropped)
        for check in dropped:
            _erase_with_operands(check)


def _prune(block: Block, facts: Facts, checked: ChainMap[Hashable, None], dropped: list[Operation]) -> None:
    for op in block.ops:
        if isinstance(op, cf.AssertOp):
            condition = op.operands[0]
            key = _key(facts, condition)
            if key in checked or _holds(facts, condition):
                dropped.append(op)
            else:
                checked[key] = None
                _assume(facts, condition, True)
        for position, region in enumerate(op.regions):
            for inner in region.blocks:
                nested = facts.nested()
                if isinstance(op, scf.IfOp):
                    _assume(nested, op.cond, position == 0)
                _prune(inner, nested, checked.new_child(), dropped)


def _comparison(facts: Facts, op: Operation, is_true: bool = True) -> tuple[str, Index, Index]:
    """An `arith.cmpi` or its opposite, turned so that it is never a "greater"."""
    predicate = INTEGER_PREDICATES[integer_property(op, "predicate")]
    predicate = predicate if is_true else _OPPOSITES[predicate]
    left, right = map(facts.values.form, op.operands)
    return (predicate.replace("g", "l"), right, left) if "g" in predicate else (predicate, left, right)


def _parts(condition: SSAValue, name: str) -> list[SSAValue]:
    """The conditions that a tree of `name` ops joins."""
    parts: list[SSAValue] = []
    pending = [condition]
    while pending and len(parts) + len(pending) < 64:
        value = pending.pop()
        if isinstance(value, OpResult) and value.op.name == name:
            pending += reversed(value.op.operands)
        else:
            parts.append(value)
    return parts + pending


def _key(facts: Facts, condition: SSAValue) -> Hashable:
    """Two conditions get the same key if they are an "or" of "and"s of the same comparisons."""

    def single(value: SSAValue) -> Hashable:
        if not isinstance(value, OpResult) or not isinstance(value.op, arith.CmpiOp | arith.CmpfOp):
            return value
        return (
            _comparison(facts, value.op) if isinstance(value.op, arith.CmpiOp) else _float_key(facts, value)
        )

    return frozenset(
        frozenset(map(single, _parts(option, "arith.andi"))) for option in _parts(condition, "arith.ori")
    )


def _float_key(facts: Facts, value: SSAValue, depth: int = 8) -> Hashable:
    """Makes a key for the check that a product of sizes is not too large."""
    if not isinstance(value, OpResult) or value.op.name not in _SIZE_CHECK_OPS or depth == 0:
        return value if is_float(value.type) else facts.values.form(value)
    settings = map(attribute_key, value.op.properties.values())
    return (
        value.op.name,
        value.type,
        *settings,
        *(_float_key(facts, operand, depth - 1) for operand in value.op.operands),
    )


def _holds(facts: Facts, condition: SSAValue) -> bool:
    options = _parts(condition, "arith.ori")
    facts = facts.nested()
    for option in options:
        if all(_is_true(facts, part) for part in _parts(option, "arith.andi")):
            return True
        _assume(facts, option, False)
    return False


def _is_true(facts: Facts, condition: SSAValue) -> bool:
    if not isinstance(condition, OpResult) or not isinstance(condition.op, arith.CmpiOp):
        return bool(constant_integer(condition))
    predicate, left, right = _comparison(facts, condition.op)
    if predicate == "eq":
        return facts.proves(right - left) and facts.proves(left - right)
    if predicate == "ne":
        return facts.proves(right - left - 1) or facts.proves(left - right - 1)
    return facts.proves(right - left - predicate.endswith("t")) and (
        predicate[0] == "s" or facts.proves(left)
    )


def _assume(facts: Facts, condition: SSAValue, is_true: bool) -> None:
    for part in _parts(condition, "arith.andi" if is_true else "arith.ori"):
        if not isinstance(part, OpResult) or not isinstance(part.op, arith.CmpiOp):
            continue
        predicate, left, right = _comparison(facts, part.op, is_true)
        if predicate == "eq":
            facts.assume_zero(right - left)
        elif predicate == "ne":
            for difference in (right - left, left - right):
                if facts.proves(difference):
                    facts.assume(difference - 1)
        elif predicate[0] == "s" or facts.proves(right):
            facts.assume(right - left - predicate.endswith("t"))
            if predicate[0] == "u":
                facts.assume(left)


def _erase_with_operands(op: Operation) -> None:
    pending = [op]
    while pending:
        op = pending.pop()
        producers = dict.fromkeys(value.op for value in op.operands if isinstance(value, OpResult))
        erase(op)
        pending += [producer for producer in producers if is_pure(producer) and is_unused(producer)]
