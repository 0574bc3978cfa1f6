"""What is certain about dynamic sizes: their ranges, and what earlier checks have established.

`Index.bounds` knows sums and quotients. This also sees through minima, maxima and selects, and remembers:
once `2 * n - 1` has been a size, `n` is at least 1.
"""

import math
from collections.abc import Mapping

from xdsl.ir import OpResult

from tilewright.importers.tensors.scope import facts
from tilewright.ir.indexing.index import Atom, Bounds, Index, Leaf, Product, Quotient

# Each level of minima, maxima and selects doubles the work.
_DEPTH = 5
_CHOICES = ("arith.minsi", "arith.maxsi", "arith.select")


def alternatives(atom: Atom) -> tuple[str, list[Index]]:
    """The op that chooses it, and the two values that it chooses from."""
    if isinstance(atom, OpResult) and atom.op.name in _CHOICES:
        return atom.op.name, [Index.of(operand) for operand in atom.op.operands[-2:]]
    return "", []


def _form(index: Index) -> tuple[Index, int]:
    """Its terms without their common factor, and that factor."""
    common = math.gcd(*index.terms.values())
    return Index(0, {atom: factor // common for atom, factor in index.terms.items()}), common


def _learned(form: Index, low: float, high: float) -> Bounds:
    return max(low, facts().get(("least", form), low)), min(high, -facts().get(("least", -form), -high))


def bounds(index: Index, assumed: Mapping[Leaf, Bounds] = {}, depth: int = _DEPTH) -> Bounds:
    low: float = index.constant
    high: float = index.constant
    for atom, factor in index.terms.items():
        ends = [end * factor for end in _learned(Index.atom(atom), *_atom_bounds(atom, assumed, depth))]
        low, high = low + min(ends), high + max(ends)
    if len(index.terms) > 1:
        form, common = _form(index)
        least, most = (end * common + index.constant for end in _learned(form, -math.inf, math.inf))
        return max(low, least), min(high, most)
    return low, high


def _atom_bounds(atom: Atom, assumed: Mapping[Leaf, Bounds], depth: int) -> Bounds:
    if isinstance(atom, Quotient):
        ends = bounds(atom.dividend, assumed, depth)
        low, high = (end // atom.divisor if math.isfinite(end) else end for end in ends)
        return low, high
    if isinstance(atom, Product):
        lows, highs = zip(*(bounds(Index.atom(factor), assumed, depth) for factor in atom.factors))
        if min(lows) >= 0:
            return math.prod(lows), 0 if 0 in highs else math.prod(highs)
    name, sides = alternatives(atom)
    if sides and depth and atom not in assumed:
        lows, highs = zip(*(bounds(side, assumed, depth - 1) for side in sides))
        return (max if name == "arith.maxsi" else min)(lows), (min if name == "arith.minsi" else max)(highs)
    return assumed.get(atom) or Index.atom(atom).bounds()  # type: ignore[arg-type]


def is_nonnegative(index: Index, depth: int = _DEPTH) -> bool:
    """Whether that is certain. `n - min(n, 5)` is, though ranges alone do not show it."""
    if not index.terms:
        return index.constant >= 0
    low, high = bounds(index, {}, depth)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    for atom, factor in index.terms.items():
        name, sides = alternatives(atom)
        if sides:
            settles = any if name == ("arith.maxsi" if factor > 0 else "arith.minsi") else all
            rest = index - Index.atom(atom) * factor
            return settles(is_nonnegative(rest + side * factor, depth - 1) for side in sides)
    return False


def learn_nonnegative(index: Index) -> None:
    if index.terms:
        form, common = _form(index)
        least = -(index.constant // common)
        facts()["least", form] = max(least, facts().get(("least", form), least))


def resolved(index: Index) -> Index:
    while equal := {leaf: facts()["equal", leaf] for leaf in index.leaves() if ("equal", leaf) in facts()}:
        index = index.substitute(equal)
    return index


def is_dimension(leaf: Atom) -> bool:
    return isinstance(leaf, OpResult) and leaf.op.name == "tensor.dim"


def learn_equal(left: Index, right: Index) -> None:
    """Where one side is a single value, the other stands for it from now on, if it says more."""
    left, right = resolved(left), resolved(right)
    for own, other in ((left, right), (right, left)):
        leaves = list(other.leaves())
        if not isinstance(value := own.only_atom, OpResult) or value in leaves:
            continue
        if not is_dimension(value) or all(map(is_dimension, leaves)):
            facts()["equal", value] = other
            return
