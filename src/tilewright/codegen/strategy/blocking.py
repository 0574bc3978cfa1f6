"""Cache blocks and thread tiles of a matrix product.

A task owns a block of the output. It packs a block of the right operand, which stays in L2 while
the left operand's rows stream past. Each way to cut the batch, the rows, the columns and the sum
is costed in cycles on the slowest thread, and the cheapest wins.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.codegen.strategy.cuts import Cut, cuts
from tilewright.cost.algorithms import LAUNCH_CYCLES, PACK_CYCLES_PER_BYTE
from tilewright.cost.estimates import footprint
from tilewright.cost.register_tile import RegisterTile, step_bytes, summation_order
from tilewright.cost.sizes import assumed_range, expected_extents, volume
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.types import element_bytes
from tilewright.machine import Machine

_TASK_CYCLES = 200
_READ_CYCLES_PER_BYTE, _SLOW_READ_CYCLES_PER_BYTE = 0.015, 0.08
"""What the kernel loses by reading from L3: on Zen 4, and on a Skylake server."""
_STREAM_CYCLES_PER_BYTE = 0.3
_UNHIDDEN = 0.1
"""The share of the multiplying that adds to the time even when fetching the weights takes longer."""
_PREPARE_CYCLES_PER_BYTE = 0.1
_PACK_CYCLES_PER_ROW = 4
_WRITE_CYCLES_PER_ROW = 20
"""A short piece of a row is over before the hardware has begun to prefetch it."""
_SHARED_LINE_CYCLES = 125
"""For each row in which two threads write the same cache line."""
_RESUME_CYCLES_PER_ELEMENT = 0.25
"""To store an accumulator between two blocks of the sum, and load it again."""
_CROWDING = 0.09
"""The slowdown if panels filled L2. Pages fall into its sets at random, so it misses long before that."""
_DEPTH_MULTIPLE = 16
_LONGEST_BLOCK = 4096
"""Of a sum. A longer run in one accumulator would lose too many digits."""
_JITTER = 0.2
"""Threads do not run level, and the last task cannot be shared: smaller ones finish closer together."""


@dataclass(frozen=True)
class Surroundings:
    """What else the dispatch does for the product."""

    packs_rhs: bool
    prepares_lhs: bool
    keeps_result: bool
    """Whether the results wait in a local buffer for an op that does not run on the accumulators."""
    has_epilogue: bool
    streams: bool
    """Whether packed weights pass by once for each task, with the next block being prefetched."""
    whole: frozenset[int]
    """The loops that another op of the dispatch does not allow to be cut."""


@dataclass(frozen=True)
class Blocks:
    task: dict[int, int]
    """Tile sizes of parallel loops."""
    depth: dict[int, int]
    """The tile size of a `k` loop, if the sum is too long for one block."""


Measure = tuple[int, int, int]


def has_dynamic_rows(product: Contraction) -> bool:
    extents = expected_extents(product)
    return any(extents[loop] is None for loop in product.m)


def choose_blocks(tile: RegisterTile, around: Surroundings, machine: Machine) -> Blocks:
    product, extents = tile.product, expected_extents(tile.product)
    groups = (product.batch, product.m, product.n, product.k)
    options = [
        cuts([loop for loop in loops if loop not in around.whole], extents, tile.step, machine.threads)
        for loops in groups[:3]
    ]
    options.append(depth_cuts(tile, around, machine))
    ranges = [assumed_range(extent, loop in product.batch) for loop, extent in enumerate(extents)]
    guesses = list(dict.fromkeys(zip(*ranges)))
    weights = [1.0] * len(guesses)
    if around.streams and has_dynamic_rows(product):
        # One row, as when a model makes a token, takes as long as reading the weights.
        guesses.append(
            tuple(
                1 if extent is None and n in product.m else guesses[0][n] for n, extent in enumerate(extents)
            )
        )
        weights.append(min(1.0, tile.cycles / (step_bytes(product) * _STREAM_CYCLES_PER_BYTE)))

    def measured(cut: Cut, loops: tuple[int, ...]) -> tuple[Cut, list[Measure]]:
        return cut, [cut.measure(loops, sizes.__getitem__) for sizes in guesses]

    def cost(choice: Sequence[tuple[Cut, list[Measure]]]) -> float:
        return math.fsum(map(operator.mul, weights, map(model.slowdown, *(each for _, each in choice))))

    model = _Model(tile, around, machine)
    choices = itertools.product(
        *([measured(cut, loops) for cut in own] for own, loops in zip(options, groups))
    )
    best = min(choices, key=cost)
    return Blocks({loop: size for cut, _ in best[:3] for loop, size in cut.tiles.items()}, best[3][0].tiles)


def depth_cuts(tile: RegisterTile, around: Surroundings, machine: Machine) -> list[Cut]:
    """Equal blocks of the sum, such that one panel takes half of L2, or a quarter, and so on."""
    product, extents = tile.product, tile.product.nest.static_extents()
    summed, size = summation_order(product), step_bytes(product)
    size *= volume(extents, around.whole.intersection(product.batch))
    found = []
    for share in (4, 8) if around.streams else (2, 4, 8, 16, 32):
        rows, tiles = min(int(machine.l2_bytes // share // (tile.width * size)), _LONGEST_BLOCK), {}
        for place, loop in enumerate(summed):
            block, extent = rows // volume(extents, summed[place + 1 :]), extents[loop]
            if block and extent is not None:
                block = math.ceil(extent / math.ceil(extent / block))
                block += -block % _DEPTH_MULTIPLE if block > 4 * _DEPTH_MULTIPLE else 0
            if block < (extent or math.inf):
                tiles[loop] = max(1, block)
            if block:
                break
        found.append(Cut(tiles))
    return [cut for number, cut in enumerate(found) if cut not in found[:number]]


class _Model:
    def __init__(self, tile: RegisterTile, around: Surroundings, machine: Machine):
        product = tile.product
        self.around, self.cycles = around, tile.cycles
        self.threads, self.cache = machine.threads, machine.l2_bytes
        self.read_cycles = _SLOW_READ_CYCLES_PER_BYTE if machine.has_slow_l3 else _READ_CYCLES_PER_BYTE
        self.left, self.right = element_bytes(product.lhs.access.value.type), step_bytes(product)
        self.width = tile.width
        self.writes_far = footprint(product.output) > machine.l2_bytes
        self.result = element_bytes(product.output.value.type)
        row = product.nest.static_extents()[tile.vector]
        self.splits_lines = row is not None and row * self.result % machine.line_bytes != 0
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
        held = right * depth / total_depth / (1 if around.packs_rhs else batches[1])
        if around.streams:
            held = 2 * depth * min(columns[1], self.width) * self.right
        left_stays = left + held <= 0.8 * self.cache
        block_stays = left / blocks + held <= 0.8 * self.cache
        trips = columns[1] / self.width if around.streams and not block_stays else 1
        cycles += left * self.read_cycles * trips / (min(rounds, columns[0]) if left_stays else 1)
        if around.prepares_lhs:
            cycles += left * _PREPARE_CYCLES_PER_BYTE
        if self.writes_far and columns[0] > 1:
            cycles += batches[1] * rows[1] * _WRITE_CYCLES_PER_ROW
        if self.splits_lines and columns[0] > 1 and batches[0] * rows[0] % self.threads:
            cycles += batches[1] * rows[1] * blocks * _SHARED_LINE_CYCLES / rounds
        if around.packs_rhs:
            cycles += right * PACK_CYCLES_PER_BYTE + batches[1] * total_depth * _PACK_CYCLES_PER_ROW
        elif around.streams:
            fetching = right * _STREAM_CYCLES_PER_BYTE + _UNHIDDEN * cycles
            cycles = max(cycles, fetching) + right * self.read_cycles / 2
        else:
            right_stays = right * columns[0] <= self.cache / 2
            cycles += right * self.read_cycles / (max(1, rounds // columns[0]) if right_stays else 1)
        if blocks > 1:
            is_near = outputs * self.result + held <= self.cache
            cycles += outputs * (blocks + 1) * _RESUME_CYCLES_PER_ELEMENT * (1 if is_near else 2)
        cycles *= 1 + _CROWDING * held / self.cache + max(0, held / self.cache - 0.5)
        if around.keeps_result or (blocks > 1 and around.has_epilogue):
            cycles *= max(1, 0.98 + 0.08 * outputs * self.result / self.cache)

        everything = batches[2] * rows[2] * columns[2]
        average = everything / count / outputs
        slowest = cycles * ((rounds - 1) * average + 1 + _JITTER) + (LAUNCH_CYCLES if count > 1 else 0)
        return slowest / (everything * total_depth * self.cycles)
