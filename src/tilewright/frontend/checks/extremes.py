"""Finds the least and greatest value that an index takes in loops, to check them instead of every value."""

from collections.abc import Mapping

from xdsl.dialects import scf
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.frontend.checks.require import Comparison, Requirements, at_most, within
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, Leaf, Quotient
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.shaped import size_of
from tilewright.ir.types import INDEX, shape_of

Ranges = Mapping[Leaf, tuple[Index, Index]]
"""The first and last value of each loop variable."""


def extremes(index: Index, ranges: Ranges) -> tuple[Index, Index] | None:
    """The exact extremes, if the index only grows or only shrinks with each variable."""
    rising: dict[Leaf, bool] = {}
    if not _directions(index, True, ranges, rising):
        return None
    low, high = (
        index.substitute({leaf: ranges[leaf][rises == is_high] for leaf, rises in rising.items()})
        for is_high in (False, True)
    )
    return low, high


def _directions(index: Index, sign: bool, ranges: Ranges, rising: dict[Leaf, bool]) -> bool:
    for atom, factor in index.terms.items():
        rises = sign == (factor > 0)
        if isinstance(atom, Quotient):
            if not _directions(atom.dividend, rises, ranges, rising):
                return False
        elif isinstance(atom, Leaf) and atom in ranges:
            if rising.setdefault(atom, rises) != rises:
                return False
        elif any(leaf in ranges for leaf in Index.atom(atom).leaves()):
            return False
    return True


def check_access(op: Operation, source: SSAValue, dimension: int, index: Index) -> None:
    """Checks one index of an access, outside as many loops as run the access in every iteration."""
    if (static := shape_of(source.type)[dimension]) is not None and within(index, Index(static)).holds:
        return
    size = size_of(_after_definition(source, op), source, dimension)
    place, low, high = op, index, index
    empty: list[Comparison] = []
    short: list[Comparison] = []
    while (loop := place.parent_op()) is not None and not _is_inside(source, loop):
        variables = [leaf for leaf in (*low.leaves(), *high.leaves()) if _is_inside(leaf, loop)]
        others = [side for condition in (*empty, *short) for side in (condition.left, condition.right)]
        if any(_is_inside(leaf, loop) for other in others for leaf in other.leaves()):
            break
        if (found := _ranges(loop, variables)) is None:
            break
        lows, highs = extremes(low, found[0]), extremes(high, found[0])
        if lows is None or highs is None:
            break
        place, low, high = loop, lows[0], highs[1]
        empty += found[1]
        # The product of a factor and a huge bound could wrap around into range.
        short += [
            within(last - first, size)
            for leaf, (first, last) in found[0].items()
            if abs(index.terms.get(leaf, 0)) > 1
        ]
    checks = Requirements(Builder.before(place), op)
    checks.builder.location = op.location
    cause = f"an index is out of bounds for {checks.place(source, dimension)}"
    checks.require(cause, within(low, size), within(high, size), *short, unless=empty)


def _ranges(loop: Operation, variables: list[Leaf]) -> tuple[Ranges, list[Comparison]] | None:
    """The ranges of some of a loop's own variables, and the conditions under which it never runs."""
    if isinstance(loop, GenericOp):
        owners = {
            leaf: leaf.op for leaf in variables if isinstance(leaf, OpResult) and isinstance(leaf.op, IndexOp)
        }
        if len(owners) != len(set(variables)):
            return None
        extents = Nest.of(loop).extents(Builder.before(loop))
        loops = {leaf: owner.dim.value.data for leaf, owner in owners.items()}
        # Two ops may read one loop, and are then not independent.
        if len(set(loops.values())) != len(loops):
            return None
        return {leaf: (Index(0), extents[position] - 1) for leaf, position in loops.items()}, [
            at_most(extent, 0) for extent in extents
        ]
    if not isinstance(loop, scf.ForOp) or loop.lb.type != INDEX:
        return None
    lower, upper, step = map(Index.of, loop.operands[:3])
    if (step.static or 0) <= 0 or any(leaf is not loop.body.block.args[0] for leaf in variables):
        return None
    last = lower + (upper - lower - 1) // step.constant * step.constant
    return dict.fromkeys(variables, (lower, last)), [at_most(upper, lower)]


def _is_inside(leaf: Leaf, op: Operation) -> bool:
    return isinstance(leaf, SSAValue) and leaf.owner is not op and op.is_ancestor(leaf.owner)


def _after_definition(value: SSAValue, user: Operation) -> Builder:
    if isinstance(value, BlockArgument):
        return Builder(value.block, value.block.first_op, user.location)
    assert isinstance(value, OpResult)
    return Builder.after(value.op)
