"""The host sequence: in each round it queues the extras, the factors' tiles and then the results.

As many of the step loops as fit become dimensions of the shims' descriptors. The others stay loops,
the same for every channel, so that no queue fills while a core starves on another.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tilewright.codegen.tiling.tile import sequential_loops
from tilewright.dialects.aie import TransferOp, WaitOp, properties
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, Leaf
from tilewright.runtime.aie.device import Device
from tilewright.runtime.aie.program import Direction
from tilewright.targets.aie.model.trace import trip_count
from tilewright.targets.aie.patterns import Dimension, one_task, tasks
from tilewright.targets.aie.placement import LHS_CHANNEL, RESULT_CHANNEL, RHS_CHANNEL, rows_by_shim
from tilewright.targets.aie.routes import Route, Work


@dataclass(frozen=True)
class _Lane:
    """A shim's channel, and the rows of cores that it serves in turn."""

    column: int
    direction: Direction
    channel: int
    rows: range
    route: Route
    extras: Sequence[Route] = ()


def build_sequence(builder: Builder, work: Work, device: Device) -> None:
    """`builder` is in the sequence's block."""
    columns, arguments = range(work.mapping.columns), builder.block.args
    inputs = [
        *(
            _Lane(column, "MM2S", LHS_CHANNEL, rows, work.lhs, work.lhs_extras)
            for column, rows in enumerate(rows_by_shim(work.mapping))
        ),
        *(_Lane(column, "MM2S", RHS_CHANNEL, range(1), work.rhs, work.rhs_extras) for column in columns),
    ]
    outputs = [
        _Lane(column, "S2MM", RESULT_CHANNEL, range(work.mapping.rows), work.result) for column in columns
    ]
    counters: dict[Leaf, Index] = {}

    def enter(outer: Builder, loops: Sequence[scf.ForOp]) -> Builder:
        inner, values = sequential_loops(outer, [Index(trip_count(loop)) for loop in loops])
        counters.update(zip(map(_counter, loops), values))
        return inner

    def nest(lane: _Lane, route: Route, outer: Sequence[scf.ForOp], repeats: int = 1) -> list[Dimension]:
        loops = [Dimension(trip_count(loop), route.stride(_counter(loop))) for loop in outer]
        return [
            *loops,
            Dimension(len(lane.rows), route.stride(work.row)),
            Dimension(repeats, 0),
            *route.in_host,
        ]

    def transfer(inner: Builder, lane: _Lane, route: Route, dimensions: Sequence[Dimension]) -> None:
        core = {work.row: Index(lane.rows.start), work.column: Index(lane.column)}
        start = route.offset.substitute(
            {**{_counter(loop): Index(0) for loop in work.steps}, **counters, **core}
        )
        first = (lane.channel + device.shim.channels * (lane.direction == "S2MM")) * device.queue_depth
        for pattern, runs, run_stride in tasks(dimensions, device):
            fields = properties(
                direction=lane.direction,
                channel=lane.channel,
                column=lane.column,
                descriptors=range(first, first + device.queue_depth),
                sizes=pattern.sizes,
                strides=pattern.strides,
                runs=runs,
                run_stride=run_stride,
            )
            offset = inner.index(start + pattern.offset)
            inner.op(TransferOp.name, [arguments[route.argument], offset], [], fields)

    kept = next(
        count
        for count in range(len(work.steps) + 1)
        if count == len(work.steps)
        or all(one_task(nest(lane, lane.route, work.steps[count:]), device) for lane in inputs)
    )
    in_round = enter(builder, work.rounds)
    for lane in inputs:
        for extra in lane.extras:
            # It travels in place of a factor's tile, and is repeated to be as long as one.
            transfer(in_round, lane, extra, nest(lane, extra, [], lane.route.size // extra.size))
    in_step = enter(in_round, work.steps[:kept])
    for lane in inputs:
        transfer(in_step, lane, lane.route, nest(lane, lane.route, work.steps[kept:]))
    for lane in outputs:
        transfer(in_round, lane, lane.route, nest(lane, lane.route, []))
    builder.op(WaitOp.name)


def _counter(loop: scf.ForOp) -> SSAValue:
    return loop.body.block.args[0]
