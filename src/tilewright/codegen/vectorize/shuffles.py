"""Rearranging elements in registers."""

from collections.abc import Sequence
from functools import cache

from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.types import element_type, shape_of, vector_type


@cache
def _mask(lanes: tuple[int, ...]) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64, lanes)


def shuffle(builder: Builder, first: SSAValue, second: SSAValue, lanes: Sequence[int]) -> SSAValue:
    type = vector_type(len(lanes), element_type(first.type))
    return builder.pure("vector.shuffle", first, second, type=type, properties={"mask": _mask(tuple(lanes))})


def transpose(builder: Builder, rows: Sequence[SSAValue]) -> list[SSAValue]:
    """The columns of a square block. Each round swaps the off-diagonal quarters of blocks twice as large."""
    rows, count, half = list(rows), len(rows), 1
    while half < count:
        low = [lane + count - half if lane & half else lane for lane in range(count)]
        high = [lane + count if lane & half else lane + half for lane in range(count)]
        for top in (row for row in range(count) if not row & half):
            pair = rows[top], rows[top + half]
            rows[top], rows[top + half] = shuffle(builder, *pair, low), shuffle(builder, *pair, high)
        half *= 2
    return rows


def pick(builder: Builder, sources: Sequence[SSAValue], places: Sequence[tuple[int, int]]) -> SSAValue:
    """A vector whose lanes are `sources[source][lane]` for each place."""
    count = shape_of(sources[0].type)[0] or 0
    result = sources[0]
    kept = [lane if source == 0 else 0 for source, lane in places]
    for number, other in enumerate(sources[1:] or sources, start=1):
        lanes = [count + lane if source == number else old for (source, lane), old in zip(places, kept)]
        result, kept = shuffle(builder, result, other, lanes), list(range(len(places)))
    return result
