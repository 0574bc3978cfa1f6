"""Says whether one op always runs before another, in constant time while ops come and go."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from xdsl.ir import Block, Operation
from xdsl.traits import IsolatedFromAbove

_GAP = 1 << 40


@cache
def _is_isolated(kind: type[Operation]) -> bool:
    return kind.has_trait(IsolatedFromAbove)


def enclosing_blocks(op: Operation) -> Iterator[Block]:
    """The blocks whose values an op may use, innermost first."""
    block = op.parent
    while block is not None:
        yield block
        owner = block.parent_op()
        block = None if owner is None or _is_isolated(type(owner)) else owner.parent


class Dominance:
    """Numbers the ops of each block in order, with gaps for new ones. No op may move within its block."""

    def __init__(self) -> None:
        self._numbers: defaultdict[Block, dict[Operation, int]] = defaultdict(dict)

    def dominates(self, first: Operation, second: Operation) -> bool:
        """Whether `second`, or an op around it, comes later in the block of `first`."""
        block, outer = first.parent, second
        while outer.parent is not block:
            if (owner := outer.parent_op()) is None:
                return False
            outer = owner
        if block is None:
            return False
        numbers = self._numbers[block]
        for op in (first, outer):
            if op not in numbers:
                _number(op, block, numbers)
        return numbers[first] < numbers[outer]


def _number(op: Operation, block: Block, numbers: dict[Operation, int]) -> None:
    """Numbers the run of new ops around `op`; or the whole block afresh, if the gap is used up."""
    while op.prev_op is not None and op.prev_op not in numbers:
        op = op.prev_op
    run = [op]
    while (after := run[-1].next_op) is not None and after not in numbers:
        run.append(after)
    low = 0 if op.prev_op is None else numbers[op.prev_op]
    step = _GAP if after is None else (numbers[after] - low) // (len(run) + 1)
    if not step:
        run, low, step = list(block.ops), 0, _GAP
    numbers.update({each: low + place * step for place, each in enumerate(run, start=1)})
