"""The loop around a register tile, which carries its accumulators."""

import itertools
from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.types import is_float

Values = Sequence[SSAValue]
Body = Callable[[Builder, Index, Values], Values]

_SHORTEST_BLOCK, _MOST_BLOCKS = 128, 2048


def repeat(builder: Builder, count: Index, carried: Values, body: Body) -> Values:
    if count == 1:
        return body(builder, Index(0), carried)
    return builder.loop(
        0, count, 1, carried, lambda inner, counter, values: body(inner, Index.atom(counter), values)
    )


def in_blocks(is_sum: Sequence[bool], builder: Builder, count: Index, carried: Values, body: Body) -> Values:
    """As `repeat`, but the sums start from zero in each block of steps, and then join their totals.

    A running sum loses the low digits of each term once it is much larger than they are. In two levels,
    neither runs for long. `is_sum` is repeated to cover all the carried values.
    """
    size = count // _MOST_BLOCKS + _SHORTEST_BLOCK
    sums = [adds and is_float(value.type) for value, adds in zip(carried, itertools.cycle(is_sum))]

    def block(inner: Builder, start: SSAValue, totals: Values) -> Values:
        end = inner.minimum(Index.atom(start) + size, count)
        zeros = [inner.constant(-0.0, total.type) if adds else total for adds, total in zip(sums, totals)]
        parts = inner.loop(
            start, end, 1, zeros, lambda b, counter, values: body(b, Index.atom(counter), values)
        )
        return [
            inner.pure("arith.addf", total, part) if adds else part
            for adds, total, part in zip(sums, totals, parts)
        ]

    return builder.loop(0, count, size, carried, block)
