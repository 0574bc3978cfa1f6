"""What the formula of a score says about a whole block of scores, before any product is computed.

A comparison of positions is settled at the block's corners, so a causal or sliding mask costs a few
scalar ops for each block. What remains of a formula still has loops, and the caller reduces over those.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import i1

from tilewright.ir.builder import FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.ir.indexing.index import Index, Quotient, Variable
from tilewright.ir.linalg.attention import LARGEST_POSITION
from tilewright.ir.linalg.formula import Formula
from tilewright.ir.types import bit_width

_RISING = ("arith.addf", "arith.extf", "arith.truncf", "arith.maximumf", "arith.maxnumf")
_CASTS = ("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.trunci")
_TRUE, _FALSE = Formula.constant(1, i1), Formula.constant(0, i1)


def unmasked(score: Formula, product: Formula, varying: set[int]) -> Formula:
    """The largest part of a score that holds every use of the product, and nothing that varies in a block."""
    for node in score.nodes():
        if not node.loops & varying and node.holds(product):
            return product if score.replacing(node, _TRUE).holds(product) or node.type == i1 else node
    return product


def adds_to(score: Formula, base: Formula) -> bool:
    """Whether a mask may hide a score by adding to it, which a huge or NaN base would defeat."""
    return any(
        node.name in ("arith.addf", "arith.subf") and node != base and node.holds(base)
        for node in score.nodes()
    )


@dataclass(frozen=True)
class Block:
    base: Formula
    """What `unmasked` gives."""
    limit: Formula
    """The base is nowhere above this, nor is it NaN unless this is infinite."""
    corners: Mapping[int, tuple[Index, Index]]
    """The first and the last iteration of each loop that varies in the block."""

    def ceiling(self, score: Formula) -> Formula | None:
        """A formula that is nowhere below the score, and does without the base. None if none is of use."""
        if score == self.base:
            return self.limit.converted(score.type)
        if score.name == "arith.select" and not score.operands[0].holds(self.base):
            condition, *sides = score.operands
            first, second = map(self.ceiling, sides)
            if first is None or second is None:
                return None
            if self._may_be(condition, True) == condition:
                return condition.apply("arith.select", first, second)
            nothing = Formula.constant(-math.inf, score.type)
            return (
                self._may_be(condition, True)
                .apply("arith.select", first, nothing)
                .apply(
                    "arith.maximumf", self._may_be(condition, False).apply("arith.select", second, nothing)
                )
            )
        rising = self._rising_operands(score)
        parts = [
            self.ceiling(operand) if position in rising else None if operand.holds(self.base) else operand
            for position, operand in enumerate(score.operands)
        ]
        if None in parts:
            return None
        return Formula(score.name, score.type, tuple(filter(None, parts)), score.leaf, score.properties)

    @staticmethod
    def _rising_operands(formula: Formula) -> list[int]:
        """Those that the result never falls with."""
        is_positive = [(operand.number or 0) > 0 for operand in formula.operands]
        if formula.name == "arith.mulf":
            return [position for position in (0, 1) if is_positive[1 - position]]
        if formula.name == "arith.subf" or (formula.name == "arith.divf" and is_positive[1]):
            return [0]
        return list(range(len(formula.operands))) if formula.name in _RISING else []

    def is_plain(self, score: Formula, wanted: Formula | None = None) -> Formula:
        """A condition under which a score is its base, or `wanted`, throughout the block."""
        wanted = wanted or self.base
        if score == wanted:
            return _TRUE
        if score.name == "arith.select" and not score.operands[0].holds(self.base):
            condition, *sides = score.operands
            first, second = (
                _both(_negated(self._may_be(condition, not taken)), self.is_plain(side, wanted))
                for side, taken in zip(sides, (True, False))
            )
            return _either(first, second)
        if score.name == "arith.addf":
            own, added = sorted(score.operands, key=lambda operand: not operand.holds(wanted))
            return _both(self.is_plain(own, wanted), self.is_plain(added, Formula.constant(0, score.type)))
        is_addend = wanted.number == 0 and score.reads() and not score.holds(self.base)
        return score.compare("oeq", wanted) if is_addend else _FALSE

    def _may_be(self, condition: Formula, truth: bool) -> Formula:
        """True wherever a condition has this truth, and if possible the same for the whole block."""
        condition = _as_selection(condition)
        operands = condition.operands
        if condition.number is not None:
            return _TRUE if bool(condition.number) == truth else _FALSE
        if condition.name == "arith.select":
            first, second = (
                _both(self._may_be(operands[0], taken), self._may_be(side, truth))
                for side, taken in zip(operands[1:], (True, False))
            )
            return _either(first, second)
        if condition.name in ("arith.andi", "arith.ori"):
            join = _both if (condition.name == "arith.andi") == truth else _either
            return join(*(self._may_be(operand, truth) for operand in operands))
        if condition.name == "arith.xori" and operands[1].number:
            return self._may_be(operands[0], not truth)
        if (
            condition.name == "arith.cmpi"
            and (order := INTEGER_PREDICATES[condition.predicate or 0])[0] == "s"
        ):
            wants_high = (order[1] == "g") == truth
            for loop, (low, high) in self.corners.items():
                left, right = (_slope(operand, loop) for operand in operands)
                if (slope := _sum(left, right and -right)) is not None:
                    condition = condition.at({loop: high if (slope > 0) == wants_high else low})
        return condition if truth else _negated(condition)


def _as_selection(condition: Formula) -> Formula:
    """`select(c, 1.0, 0.0) == 0.0`, as a triangle of ones makes it, is `select(c, false, true)`."""
    names = {"arith.cmpi": INTEGER_PREDICATES, "arith.cmpf": FLOAT_PREDICATES}.get(condition.name)
    if names is None or (test := names[condition.predicate or 0]) not in ("eq", "ne", "oeq", "une"):
        return condition
    chosen, other = condition.operands
    numbers = [side.number for side in chosen.operands[1:]]
    if chosen.name != "arith.select" or None in (other.number, *numbers):
        return condition
    sides = (_TRUE if (number == other.number) == ("eq" in test) else _FALSE for number in numbers)
    return chosen.operands[0].apply("arith.select", *sides)


def _negated(condition: Formula) -> Formula:
    return {_TRUE: _FALSE, _FALSE: _TRUE}.get(condition) or condition.apply("arith.xori", _TRUE)


def _both(left: Formula, right: Formula) -> Formula:
    if _FALSE in (left, right):
        return _FALSE
    return right if left == _TRUE else left if right == _TRUE else left.apply("arith.andi", right)


def _either(left: Formula, right: Formula) -> Formula:
    return right if left == _FALSE else left if right == _FALSE else left.apply("arith.ori", right)


def _sum(*slopes: int | None) -> int | None:
    signs = set(slopes) - {0}
    return None if len(signs) > 1 else next(iter(signs), 0)


def _slope(formula: Formula, loop: int) -> int | None:
    """1 if an integer never falls along a loop, -1 if it never rises, 0 if both, and None if unknown."""
    if loop not in formula.loops:
        return 0
    if isinstance(formula.leaf, Index):
        return _index_slope(formula.leaf, loop)
    if not all(map(_is_position, formula.nodes())):
        return None
    slopes = [_slope(operand, loop) for operand in formula.operands]
    if formula.name in (*_CASTS, "arith.addi"):
        return _sum(*slopes)
    if formula.name == "arith.subi":
        return _sum(slopes[0], slopes[1] and -slopes[1])
    is_scaled = formula.name in ("arith.divsi", "arith.floordivsi") and (formula.operands[1].number or 0) > 0
    return slopes[0] if is_scaled else None


def _is_position(node: Formula) -> bool:
    """Whether a node can be part of a position plus an offset, which no data can make wrap round."""
    is_data = node.name in ("read", "outer")
    return not is_data and abs(node.number or 0) < LARGEST_POSITION and bit_width(node.type) >= 32


def _index_slope(index: Index, loop: int) -> int | None:
    slopes: list[int | None] = []
    for atom, factor in index.terms.items():
        if loop in Index.atom(atom).loops():
            inner = _index_slope(atom.dividend, loop) if isinstance(atom, Quotient) else None
            slope = 1 if isinstance(atom, Variable) else inner
            slopes.append(slope and (slope if factor > 0 else -slope))
    return _sum(*slopes)
