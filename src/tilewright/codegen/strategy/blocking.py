"""Cache blocks and thread tiles of a matrix product.

A task owns a block of the output. It packs a block of the right operand, which stays in L2 while
the left operand's rows stream past. Each way to cut the batch, the rows, the columns and the sum
is costed in cycles on the slowest thread, and the cheapest wins.
"""

import itertools
import math
from dataclasses import dataclass

from tilewright.codegen.strategy.cuts import Cut, cuts
from tilewright.codegen.strategy.register_tile import RegisterTile
from tilewright.codegen.strategy.traits import footprint, volume
from tilewright.ir.types import element_bytes
from tilewright.machine import Machine

LAUNCH_CYCLES = 3000
"""To hand work to other threads and collect them again."""
_TASK_CYCLES = 300
_READ_CYCLES_PER_BYTE = 0.08
_PACK_CYCLES_PER_BYTE = 0.2
_PACK_CYCLES_PER_ROW = 30
"""A short piece of a row is over before the hardware has begun to prefetch it."""
_RESUME_CYCLES_PER_ELEMENT = 0.25
"""To store an accumulator between two blocks of the sum, and load it again."""
_DEPTH_MULTIPLE = 16
_JITTER = 0.04
"""Threads do not run level, and the last task cannot be shared: smaller ones finish closer together."""
_DYNAMIC_EXTENTS = (60, 1000)
"""A size known only at run time may be small or large, and the blocks must suit both."""


@dataclass(frozen=True)
class Surroundings:
    """What else the dispatch does for the product."""

    packs_rhs: bool
    prepares_lhs: bool
    keeps_result: bool
    """Whether the block of results waits in a local buffer for an op that does not run on the accumulators."""
    has_epilogue: bool


@dataclass(frozen=True)
class Blocks:
    task: dict[int, int]
    """Tile sizes of parallel loops."""
    depth: dict[int, int]
    """The tile size of a `k` loop, if the sum is too long for one block."""


Measure = tuple[int, int, int]


def choose_blocks(tile: RegisterTile, around: Surroundings, machine: Machine) -> Blocks:
    product, extents = tile.product, tile.product.nest.static_extents()
    groups = (product.batch, product.m, product.n, product.k)
    options = [cuts(loops, extents, tile.step, machine.threads) for loops in groups[:3]] + [
        depth_cuts(tile, machine)
    ]
    guesses = _DYNAMIC_EXTENTS if None in extents else _DYNAMIC_EXTENTS[:1]

    def measured(cut: Cut, loops: tuple[int, ...]) -> tuple[Cut, list[Measure]]:
        # A dynamic batch is as likely to be 1 as anything.
        sizes = [
            {
                loop: extents[loop] or (guess // _DYNAMIC_EXTENTS[0] if loop in product.batch else guess)
                for loop in loops
            }
            for guess in guesses
        ]
        return cut, [cut.measure(loops, size.__getitem__) for size in sizes]

    model = _Model(tile, around, machine)
    choices = itertools.product(
        *([measured(cut, loops) for cut in own] for own, loops in zip(options, groups))
    )
    best = min(choices, key=lambda choice: sum(map(model.slowdown, *(measures for _, measures in choice))))
    return Blocks({loop: size for cut, _ in best[:3] for loop, size in cut.tiles.items()}, best[3][0].tiles)


def depth_cuts(tile: RegisterTile, machine: Machine) -> list[Cut]:
    """Equal blocks of the longest `k` loop, such that one panel takes half, a quarter or an eighth of L2."""
    product, extents = tile.product, tile.product.nest.static_extents()
    longest = max(product.k, key=lambda loop: extents[loop] or math.inf)
    row = (
        tile.width
        * element_bytes(product.rhs.access.value.type)
        * volume(extents, set(product.k) - {longest})
    )
    sizes = []
    for share in (2, 4, 8):
        size, extent = max(1, machine.l2_bytes // share // row), extents[longest]
        if extent is not None:
            size = math.ceil(extent / math.ceil(extent / size) / _DEPTH_MULTIPLE) * _DEPTH_MULTIPLE
        sizes.append(0 if size >= (extent or math.inf) else size)
    return [Cut({longest: size} if size else {}) for size in dict.fromkeys(sizes)]


class _Model:
    def __init__(self, tile: RegisterTile, around: Surroundings, machine: Machine):
        product = tile.product
        self.around, self.threads, self.cache, self.cycles = (
            around,
            machine.threads,
            machine.l2_bytes,
            tile.cycles,
        )
        self.left, self.right = (element_bytes(side.access.value.type) for side in (product.lhs, product.rhs))
        self.result = element_bytes(product.output.value.type)
        # A sliding window reads the same elements again from the cache.
        touched = volume(product.nest.static_extents(), (*product.batch, *product.m, *product.k)) * self.left
        self.overlap = min(1.0, footprint(product.lhs.access) / max(touched, 1))

    def slowdown(self, batches: Measure, rows: Measure, columns: Measure, depths: Measure) -> float:
        """The time of the slowest thread, over that of one thread doing nothing but multiply."""
        around, (blocks, depth, total_depth) = self.around, depths
        count = batches[0] * rows[0] * columns[0]
        outputs = batches[1] * rows[1] * columns[1]
        left = batches[1] * rows[1] * total_depth * self.left * self.overlap
        right = batches[1] * columns[1] * total_depth * self.right
        cycles = outputs * total_depth * self.cycles + _TASK_CYCLES
        rounds = math.ceil(count / self.threads)

        # Tasks go along the columns first, so a thread meets the same rows several times running.
        left_stays = left + right / blocks <= 0.75 * self.cache
        cycles += left * _READ_CYCLES_PER_BYTE / (min(rounds, columns[0]) if left_stays else 1)
        if around.prepares_lhs:
            cycles += left * _READ_CYCLES_PER_BYTE
        if around.packs_rhs:
            cycles += right * _PACK_CYCLES_PER_BYTE + batches[1] * total_depth * _PACK_CYCLES_PER_ROW
        else:
            right_stays = right * columns[0] <= self.cache / 2
            cycles += right * _READ_CYCLES_PER_BYTE / (max(1, rounds // columns[0]) if right_stays else 1)
        if blocks > 1:
            cycles += outputs * (blocks + 1) * _RESUME_CYCLES_PER_ELEMENT
        held = right * depth / total_depth / (1 if around.packs_rhs else batches[1])
        cycles *= max(1, 0.5 + held / self.cache)
        if around.keeps_result or (blocks > 1 and around.has_epilogue):
            cycles *= max(1, 0.98 + 0.08 * outputs * self.result / self.cache)

        everything = batches[2] * rows[2] * columns[2]
        average = everything / count / outputs
        slowest = cycles * ((rounds - 1) * average + 1 + _JITTER) + (LAUNCH_CYCLES if count > 1 else 0)
        return slowest / (everything * total_depth * self.cycles)
