"""Chooses tile sizes, and how many cores to use, by the cycle model.

Each core keeps one tile of the result for a whole round, while tiles of the two factors pass by
in steps. A row of cores shares its lhs tiles and a column its rhs tiles. A round takes as long as
the slowest of the cores, the streams and host memory; the plan with the least time wins.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilewright.ir.passes import error_at
from tilewright.ir.types import element_bytes
from tilewright.runtime.aie.device import WORD, Device
from tilewright.targets.aie.model import costs
from tilewright.targets.aie.multipliers import Multiplier, multiplier_of
from tilewright.targets.aie.operands import Axis, Operand, Role, axes_of
from tilewright.targets.aie.product import Product

DEPTH = 2
"""Buffers of each input, in memory tiles and in cores: one fills while the other is used."""

_LARGEST_TILE = 128
_TILES_PER_AXIS = 8
_TIE = 1.02
"""The model cannot tell apart plans this close. Of those, fewer copies and then fewer steps win."""
_STEP_OVERHEAD = 4 * costs.LOCK_CYCLES + costs.BRANCH_CYCLES

KernelCycles = Callable[[int, int, int], float]
"""The cycles for one step on a tile of m x k x n."""


@dataclass(frozen=True)
class Cut:
    """How the m, n or k loops are cut: one axis into tiles, and the outer ones into single iterations."""

    outer: tuple[Axis, ...]
    axis: Axis
    tile: int
    cores: int = 1
    spread: Axis | None = None
    """The outer axis whose iterations go to different cores, when the tiles of `axis` do not."""

    @cached_property
    def padded(self) -> int:
        multiple = self.tile * (1 if self.spread else self.cores)
        return -(-self.axis.extent // multiple) * multiple

    @cached_property
    def count(self) -> int:
        """Rounds or steps."""
        return math.prod(axis.extent for axis in self.outer) * self.padded // self.tile // self.cores


class Plan(NamedTuple):
    batch: tuple[Axis, ...]
    m: Cut
    k: Cut
    n: Cut
    result_buffers: int
    copied: tuple[bool, ...]
    """For each operand, whether the CPU copies it to or from a padded buffer."""
    cycles: float = 0
    idle_cycles: float = 0
    """How long a core would wait for data in each step."""

    def cuts(self, role: Role) -> tuple[Cut, ...]:
        return _cuts(role, self.m, self.k, self.n)


def _cuts(role: Role, m: Cut, k: Cut, n: Cut) -> tuple[Cut, ...]:
    return {"lhs": (m, k), "rhs": (k, n), "lhs extra": (m,), "rhs extra": (n,), "result": (m, n)}[role]


@dataclass(frozen=True)
class Planner:
    product: Product
    operands: Sequence[Operand]
    has_finish: bool
    """Whether a core turns its sums into results, and so holds both."""
    device: Device
    array: tuple[int, int]
    kernel_cycles: KernelCycles

    def best(self, tile: Sequence[int] = ()) -> Plan:
        """`tile` fixes m, k and n. Then every core with work is used, and results are double-buffered."""
        multiplier = multiplier_of(self.product.contraction)

        def at_peak(m: int, k: int, n: int) -> float:
            return m * k * n / (multiplier.rows * multiplier.depth * multiplier.columns)

        # Asking the model takes time, so it is asked only about plans that could win at peak speed.
        hopefuls = [self._timed(plan, at_peak) for plan in self._fitting(tile)]
        plans, limit = [], math.inf
        for hopeful in sorted(hopefuls, key=lambda plan: plan.cycles):
            if hopeful.cycles > limit:
                break
            plans.append(self._timed(hopeful, self.kernel_cycles))
            limit = min(limit, plans[-1].cycles * _TIE)
        if not plans:
            raise error_at(
                self.product.op,
                f"this does not fit {self.device.name}: data memory: with its {len(self.operands)} operands, "
                f"no tile fits in a core's {self.device.core.memory_bytes} bytes",
            )
        return min(
            (plan for plan in plans if plan.cycles <= limit),
            key=lambda plan: (sum(plan.copied), plan.m.count * plan.k.count * plan.n.count, plan.cycles),
        )

    def _fitting(self, tile: Sequence[int]) -> Iterator[Plan]:
        contraction, multiplier = self.product.contraction, multiplier_of(self.product.contraction)
        fixed: Sequence[int | None] = tile or (None, None, None)
        batch = tuple(axes_of(contraction.batch, self.operands, self.product.extents))
        down, across = multiplier.registers
        choices = itertools.product(
            self._choices(contraction.m, multiplier.rows, down, self.array[0], fixed[0]),
            self._choices(contraction.k, multiplier.depth, 1, 1, fixed[1]),
            self._choices(contraction.n, multiplier.columns, across, self.array[1], fixed[2]),
        )
        streams: dict[tuple[Axis, Axis, Axis], list[bool]] = {}
        for m, k, n in choices:
            if (axes := (m.axis, k.axis, n.axis)) not in streams:
                streams[axes] = [self._can_stream(each, batch, m, k, n, multiplier) for each in self.operands]
            copied = tuple(
                not can or any(cut.padded != cut.axis.extent for cut in _cuts(operand.role, m, k, n))
                for operand, can in zip(self.operands, streams[axes])
            )
            for buffers in (DEPTH,) if tile else (DEPTH, 1):
                size = self._core_bytes(m.tile, k.tile, n.tile, buffers, multiplier)
                if size <= self.device.core.memory_bytes:
                    yield Plan(batch, m, k, n, buffers, copied)

    def _choices(
        self, loops: Sequence[int], block: int, registers: int, cores: int, fixed: int | None
    ) -> list[Cut]:
        axes = axes_of(loops, self.operands, self.product.extents)
        whole = Axis(tuple(loop for axis in axes for loop in axis.loops), math.prod(a.extent for a in axes))
        longest = sorted(axes, key=lambda axis: axis.extent)[-2:]
        # All the loops as one axis has the least padding, but its operands have to be copied.
        ways = {axis: tuple(other for other in axes if other is not axis) for axis in longest} | {whole: ()}
        granule = math.lcm(block, WORD)
        if fixed is not None and (fixed < 1 or fixed % granule):
            raise error_at(self.product.op, f"a tile size of {fixed} is not a positive multiple of {granule}")
        tiles = [fixed] if fixed else range(granule, _LARGEST_TILE + 1, granule)
        choices = []
        for axis, outer in ways.items():
            # Of cuts with the same count, only the smallest of each sort can be the best.
            smallest: dict[tuple[int, bool, bool], Cut] = {}
            for cut in (cut for tile in tiles for cut in _spreads(outer, axis, tile, cores)):
                is_exact, fills_registers = cut.padded == axis.extent, cut.tile % (block * registers) == 0
                smallest.setdefault((cut.count, is_exact, fills_registers), cut)
            for wanted in ((True, True), (True, False), (False, True), (False, False)):
                sort = [cut for key, cut in smallest.items() if key[1:] == wanted]
                sort.sort(key=lambda cut: cut.count)
                choices += sort[: _TILES_PER_AXIS >> wanted.count(False)]
            choices.append(next(iter(smallest.values())))
        return [min(choices, key=lambda cut: cut.count)] if fixed else list(dict.fromkeys(choices))

    def _can_stream(
        self, operand: Operand, batch: Sequence[Axis], m: Cut, k: Cut, n: Cut, multiplier: Multiplier
    ) -> bool:
        cuts = _cuts(operand.role, m, k, n)
        outer = [*batch, *(axis for cut in cuts for axis in cut.outer)]
        turns = multiplier.intrinsic is not None and operand.role in ("lhs", "rhs")
        return operand.can_stream(outer, [cut.axis for cut in cuts], self.product.extents, turns)

    def _core_bytes(self, m: int, k: int, n: int, result_buffers: int, multiplier: Multiplier) -> int:
        elements = {
            "lhs": DEPTH * m * k,
            "rhs": DEPTH * k * n,
            "lhs extra": m * multiplier.columns,
            "rhs extra": n * multiplier.rows,
            "result": result_buffers * m * n,
        }
        sizes = [elements[operand.role] * operand.element_bytes for operand in self.operands]
        sums = m * n * element_bytes(self.product.sum_type) if self.has_finish else 0
        return self.device.stack_bytes + sums + sum(size + -size % self.device.access_bytes for size in sizes)

    def _timed(self, plan: Plan, kernel_cycles: KernelCycles) -> Plan:
        batch, m, k, n, result_buffers, copied, *_ = plan
        host_rate = self.device.speeds.host_bytes_per_second / self.device.speeds.clock_hertz
        lhs = m.tile * k.tile * self.operands[0].element_bytes
        rhs = k.tile * n.tile * self.operands[1].element_bytes
        result = m.tile * n.tile * self.operands[-1].element_bytes
        rows_per_shim = -(-m.cores // self.array[1])
        computing = kernel_cycles(m.tile, k.tile, n.tile) + _STEP_OVERHEAD
        feeding = max(rows_per_shim * lhs / WORD, rhs / WORD, (m.cores * lhs + n.cores * rhs) / host_rate)
        draining = max(m.cores * result / WORD, m.cores * n.cores * result / host_rate)
        # Between rounds a core zeroes its sums, and with one buffer first waits for the last ones to leave.
        pause = m.tile * n.tile * WORD / costs.PORT_BYTES
        if result_buffers == 1 and not self.has_finish:
            pause += result / WORD
        steps = k.count + len(self.operands) - 3
        round = max(k.count * computing + pause, steps * feeding + max(0, pause - DEPTH * feeding), draining)
        batches = math.prod(axis.extent for axis in batch)
        cycles = batches * m.count * n.count * round + 2 * feeding + computing + result / WORD + draining
        for operand in itertools.compress(self.operands, copied):
            size = math.prod(cut.count * cut.cores * cut.tile for cut in _cuts(operand.role, m, k, n))
            cycles += 2 * batches * size * operand.element_bytes / host_rate
        return plan._replace(cycles=cycles, idle_cycles=(round - pause) / k.count - computing)


def _spreads(outer: tuple[Axis, ...], axis: Axis, tile: int, cores: int) -> Iterator[Cut]:
    for count in range(1, cores + 1):
        yield from (
            Cut(outer, axis, tile, count, other) for other in outer if count > 1 and other.extent % count == 0
        )
        yield Cut(outer, axis, tile, count)
