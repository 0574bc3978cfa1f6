"""The time of a matrix product that is cut into tasks and cache blocks in a given way.

A task owns a block of the output. It packs a block of the right operand, which stays in L2 while the left
operand's rows stream past.
"""

import math
from dataclasses import dataclass

from tilewright.cost.estimates import footprint
from tilewright.cost.register_tile import RegisterTile, step_bytes
from tilewright.cost.sizes import volume
from tilewright.cost.work import overlapped
from tilewright.ir.types import element_bytes
from tilewright.machine import Machine

Measure = tuple[int, int, int]
"""Of some loops that are cut: the number of tiles, the iterations of the largest, and those of all."""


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


class ProductModel:
    def __init__(self, tile: RegisterTile, around: Surroundings, machine: Machine):
        product, self.timings = tile.product, machine.timings
        self.around, self.cycles = around, tile.cycles
        self.threads, self.cache = machine.threads, machine.l2_bytes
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
        around, timings, (blocks, depth, total_depth) = self.around, self.timings, depths
        count = batches[0] * rows[0] * columns[0]
        outputs = batches[1] * rows[1] * columns[1]
        left = batches[1] * rows[1] * total_depth * self.left * self.overlap
        right = batches[1] * columns[1] * total_depth * self.right
        cycles = outputs * total_depth * self.cycles + timings.task
        rounds = math.ceil(count / self.threads)

        # Tasks go along the columns first, so a thread meets the same rows several times running.
        held = right * depth / total_depth / (1 if around.packs_rhs else batches[1])
        if around.streams:
            held = 2 * depth * min(columns[1], self.width) * self.right
        left_stays = left + held <= 0.8 * self.cache
        block_stays = left / blocks + held <= 0.8 * self.cache
        trips = columns[1] / self.width if around.streams and not block_stays else 1
        cycles += left * timings.l3_byte * trips / (min(rounds, columns[0]) if left_stays else 1)
        if around.prepares_lhs:
            cycles += left * timings.converted_byte
        if self.writes_far and columns[0] > 1:
            cycles += batches[1] * rows[1] * timings.written_row
        if self.splits_lines and columns[0] > 1 and batches[0] * rows[0] % self.threads:
            cycles += batches[1] * rows[1] * blocks * timings.shared_line / rounds
        if around.packs_rhs:
            cycles += right * timings.packed_byte + batches[1] * total_depth * timings.packed_row
        elif around.streams:
            cycles = overlapped(cycles, right * timings.streamed_byte, timings) + right * timings.l3_byte / 2
        else:
            right_stays = right * columns[0] <= self.cache / 2
            cycles += right * timings.l3_byte / (max(1, rounds // columns[0]) if right_stays else 1)
        if blocks > 1:
            is_near = outputs * self.result + held <= self.cache
            cycles += outputs * (blocks + 1) * timings.resumed_element * (1 if is_near else 2)
        cycles *= 1 + timings.crowding * held / self.cache + max(0, held / self.cache - 0.5)
        if around.keeps_result or (blocks > 1 and around.has_epilogue):
            cycles *= max(1, 0.98 + 0.08 * outputs * self.result / self.cache)

        everything = batches[2] * rows[2] * columns[2]
        average = everything / count / outputs
        slowest = cycles * ((rounds - 1) * average + 1 + timings.jitter) + (
            timings.launch if count > 1 else 0
        )
        return slowest / (everything * total_depth * self.cycles)
