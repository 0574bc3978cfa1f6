"""Blocks and register tiles for attention.

Many queries go along the lanes of a vector. Keys and values are then broadcast from where they lie,
with no packing, and a query's maximum and total need no sum across lanes. A few queries would leave most
lanes idle, so then the lanes go along whatever is contiguous.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tilewright.cost.estimates import stride
from tilewright.cost.sizes import assumed, known_volume
from tilewright.ir.linalg.attention import Attention
from tilewright.ir.linalg.formula import Formula
from tilewright.ir.types import element_bytes
from tilewright.machine import Machine

_WIDE_ROWS, _WIDE_KEYS = 48, 96
"""The scores of a block then stay in L1, beside the queries or the sums."""
_NARROW_ROWS, _NARROW_KEYS = 64, 64
_ONE_BLOCK = 2
"""So many blocks of keys or fewer are taken as one."""
_TASK_VECTORS = 0.6
"""A task reads all the keys and values, which takes as long as so many more vectors of queries would."""
_MOST_STREAMS = 8
"""Rows of keys that a register tile reads side by side."""


@dataclass(frozen=True)
class Unrolling:
    """A register tile, in terms of attention's loops."""

    vector: int
    lanes: int
    counts: Mapping[int, int]


@dataclass(frozen=True)
class Blocks:
    """An op whose register tile is None gets the one that any other op would."""

    rows: Mapping[int, int]
    """How much of which loops over queries a task takes. Of the other outer loops it takes one iteration."""
    keys: int
    lanes: int
    products: Unrolling | None
    sums: Unrolling | None
    light: Unrolling | None = None
    heavy: Unrolling | None = None
    """For the ops between the two products, by the length of their bodies."""
    across: int | None = None
    """The loop over queries that goes along the lanes, if one does."""
    longest: tuple[int, int] | None = None
    """A loop, and the most iterations of it for which these blocks are the ones to use."""


def plan_attention(attention: Attention, machine: Machine) -> list[Blocks]:
    """One way; or, where only the run-time number of queries can say, that for a few and that for more."""
    extents = [extent.static for extent in attention.extents]
    lanes = machine.vector_bytes // element_bytes(attention.type)
    across = max(reversed(attention.rows), key=lambda loop: assumed(extents[loop]), default=None)
    narrow, few = _narrow(attention, extents, lanes, machine), lanes // 2
    if across is None or assumed(extents[across]) <= few:
        return [narrow]
    wide = _wide(attention, extents, across, lanes, machine)
    return [replace(narrow, longest=(across, few)), wide] if extents[across] is None else [wide]


def _keys(count: int | None, block: int) -> int:
    return count if count and count <= _ONE_BLOCK * block else block


def _vectors_per_task(whole: int, heads: int, most: int, widest: int, machine: Machine) -> int:
    """As many as fit L1, unless threads would then be left with nothing to do."""

    def cycles(count: int) -> float:
        rounds = math.ceil(heads * math.ceil(whole / count) / machine.threads)
        return rounds * (count + _TASK_VECTORS)

    return min((min(count, whole) for count in (most, *range(widest, 0, -1))), key=cycles)


def _wide(
    attention: Attention, extents: Sequence[int | None], across: int, lanes: int, machine: Machine
) -> Blocks:
    widest = 4 if machine.vector_registers >= 32 else 3 if machine.has_fma else 2
    others = known_volume(extents[loop] for loop in range(attention.keys) if loop != across)
    most = max(1, _WIDE_ROWS // lanes // widest) * widest
    count = _vectors_per_task(math.ceil(assumed(extents[across]) / lanes), others, most, widest, machine)
    vectors, keys = min(count, widest), _keys(extents[attention.keys], _WIDE_KEYS)
    # One register takes the broadcast, and without a multiply-add another takes the product.
    broadcasts = min((machine.vector_registers - (1 if machine.has_fma else 2)) // vectors - 1, _MOST_STREAMS)

    def product(columns: Sequence[int], summed: int, length: int | None) -> Unrolling:
        steps = math.gcd(4, length or 1, extents[summed] or 0)
        return Unrolling(
            across, lanes, {across: vectors, **dict.fromkeys(columns[-1:], broadcasts), summed: steps}
        )

    return Blocks(
        {across: count * lanes},
        keys,
        lanes,
        products=product([attention.keys], attention.depth[-1], extents[attention.depth[-1]]),
        sums=product(attention.width, attention.keys, keys),
        light=Unrolling(across, lanes, {across: min(count, machine.vector_registers // 2)}),
        heavy=Unrolling(across, lanes, {across: vectors}),
        across=across,
    )


def _narrow(attention: Attention, extents: Sequence[int | None], lanes: int, machine: Machine) -> Blocks:
    # Queries that share keys go together, so that those are read once, as long as every thread has a task.
    rows: dict[int, int] = {}
    for loop in reversed(attention.rows):
        tasks = known_volume(extents[other] for other in range(attention.keys) if other not in (*rows, loop))
        if (extent := extents[loop]) and math.prod(rows.values()) * extent <= _NARROW_ROWS:
            parts = min(extent, math.ceil(machine.threads / max(tasks, 1)))
            rows = {loop: math.ceil(extent / parts), **rows}
    keys = _keys(extents[attention.keys], _NARROW_KEYS)
    together = {loop: min(rows[loop], 4) for loop in list(rows)[-1:]}
    others = min(machine.vector_registers * 3 // 4 // math.prod(together.values()), _MOST_STREAMS)

    def product(element: Formula, columns: Sequence[int], summed: int) -> Unrolling | None:
        for vector in (*columns[-1:], summed):
            length = keys if vector == attention.keys else assumed(extents[vector])
            if length >= lanes and all(stride(read, vector) in (0, 1) for read in element.reads()):
                count = others if vector == summed else min(others, math.ceil(length / lanes))
                return Unrolling(
                    vector, lanes, together | dict.fromkeys(columns[-1:], 1 << count.bit_length() - 1)
                )
        return None

    products = product(attention.key, [attention.keys], attention.depth[-1])
    return Blocks(rows, keys, lanes, products, product(attention.value, attention.width, attention.keys))
