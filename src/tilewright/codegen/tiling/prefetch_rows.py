"""Fetch the rows that a fused dispatch needs next while it computes on those it has.

Before:  max over %x;  exp of %x;  sum;  scale into %y

After:   max over %x;  exp of %x { prefetch %x[i + rows, j]; prefetch %y[i, j] };  sum;  scale into %y

Without this the passes over a tile take turns: the first waits for memory, then memory waits for
the others. The prefetches go into the op that computes longest.
"""

from dataclasses import dataclass

from xdsl.dialects import memref
from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen.schedule import Schedule
from tilewright.codegen.vectorize.prefetch import prefetch
from tilewright.cost.estimates import body_cycles, footprint, stride
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Nest, loop_value
from tilewright.ir.passes import Pass, decline
from tilewright.ir.program import kernel_blocks
from tilewright.ir.types import element_bytes
from tilewright.machine import Machine

_ROWS_IN_L2 = 8


@dataclass(frozen=True)
class PrefetchRows(Pass):
    name = "prefetch-rows"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        for ops in kernel_blocks(module):
            schedules = {op: schedule for op in ops if (schedule := Schedule.of(op)) and schedule.lanes > 1}
            rank = max((len(schedule.axes) for schedule in schedules.values()), default=0)
            passes = {op: own for op, own in schedules.items() if len(own.axes) == rank}
            if len(passes) > 1 and all(
                own.kind in ("elementwise", "reduction") for own in schedules.values()
            ):
                self._insert(passes)

    def _insert(self, passes: dict[GenericOp, Schedule]) -> None:
        host = max(
            passes,
            key=lambda op: (body_cycles(Nest.of(op)) - (op is list(passes)[-1]) * 2) / passes[op].lanes,
        )
        schedule = passes[host]
        cut = [loop for loop in schedule.order if schedule.tile(0)[loop]]
        if not cut or schedule.vector in cut:
            return
        nest = Nest.of(host)
        row = (nest.static_extents()[schedule.vector] or 0) * element_bytes(nest.outputs[0].value.type)
        if row > self.machine.l2_bytes // _ROWS_IN_L2:
            decline(host, "the next row would push this one out of L2")
            return
        builder, seen, is_past = (
            Builder(host.body.block, host.body.block.first_op, host.location),
            set(),
            False,
        )
        for op, own in passes.items():
            if set(own.axes) != set(schedule.axes):
                continue
            loops = [Index.loop(schedule.axes.index(axis)) for axis in own.axes]
            for access in (access.at(loops) for access in Nest.of(op).accesses):
                is_far = (
                    not isinstance(access.value.owner, memref.AllocOp)
                    and footprint(access) > self.machine.l2_bytes // 4
                )
                if (
                    is_far
                    and access.value not in seen
                    and stride(access, schedule.vector) == 1
                    and cut[-1] in access.loops()
                ):
                    seen.add(access.value)
                    ahead = [
                        Index.loop(n) + (schedule.tile(0)[n] if n == cut[-1] and not is_past else 0)
                        for n in range(len(loops))
                    ]
                    prefetch(
                        builder,
                        access.value,
                        [loop_value(builder, index) for index in access.at(ahead).indices],
                    )
            is_past = is_past or op is host
