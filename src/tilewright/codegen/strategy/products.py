"""Schedules for a matrix product or convolution, with the ops that feed and finish it."""

import math

from tilewright.codegen.schedule import Schedule
from tilewright.codegen.strategy.blocking import Blocks, Surroundings, choose_blocks, depth_cuts
from tilewright.codegen.strategy.plan import CACHE, STRIP, THREADS, Plan
from tilewright.codegen.strategy.register_tile import RegisterTile, choose_register_tile, summation_order
from tilewright.codegen.strategy.traits import assumed, footprint, panel_width
from tilewright.codegen.strategy.vectors import stated_extents
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.contraction import Contraction
from tilewright.ir.program import PANEL

_SHORT_SUM = 3


def plan_product(plan: Plan, op: GenericOp, product: Contraction, alone: bool) -> RegisterTile:
    """With `alone`, the product is the whole dispatch and decides how it spreads over threads."""
    tile = choose_register_tile(product, plan.machine)
    stage, axes = plan.schedules[op].stage, plan.axes[op]
    left, right = (_panel(plan, op, side.position) for side in (product.lhs, product.rhs))
    streams = (
        panel_width(product.rhs.access) is not None and right is None and _streams_weights(plan, product)
    )
    plan.schedules[op] = _kernel_schedule(tile, stage, streams)
    for panel in filter(None, (left, right)):
        plan.update(panel, kind="pack", stage=stage)

    finish = plan.finish(op)
    around = Surroundings(
        packs_rhs=right is not None,
        prepares_lhs=left is not None,
        keeps_result=finish is not None and not plan.can_fuse(op, finish),
        has_epilogue=finish is not None,
    )
    blocks = (
        choose_blocks(tile, around, plan.machine)
        if alone
        else Blocks({}, depth_cuts(tile, plan.machine)[0].tiles)
    )
    plan.tile(plan.ops, THREADS, {axes[loop]: size for loop, size in blocks.task.items()})
    plan.tile(
        filter(None, (left, right, op)), CACHE, {axes[loop]: size for loop, size in blocks.depth.items()}
    )
    fused = [] if any(plan.schedules[op].tile(CACHE)) else plan.fuse(op)
    if left is not None:
        # The left operand is prepared a few rows at a time, which then stay in L1 for the whole block.
        steps = dict(zip(plan.axes[left], map(plan.schedules[left].step, range(len(plan.axes[left])))))
        strip = {
            axes[loop]: math.lcm(tile.step(loop), steps.get(axes[loop], 1))
            for loop in (*product.batch, *product.m)
        }
        plan.tile([left, op, *fused], STRIP, strip)
    return tile


def _panel(plan: Plan, op: GenericOp, position: int) -> GenericOp | None:
    writer = plan.writer(op, position)
    return writer if writer is not None and PANEL in writer.attributes else None


def _streams_weights(plan: Plan, product: Contraction) -> bool:
    """Whether the left operand is small enough to stay in L2 while packed weights pass by once."""
    return footprint(product.lhs.access) <= plan.machine.l2_bytes * 0.6


def _kernel_schedule(tile: RegisterTile, stage: int, streams: bool) -> Schedule:
    product = tile.product
    extents, summed = product.nest.static_extents(), summation_order(product)
    unroll = [
        tile.vectors if loop == tile.vector else tile.rows.get(loop, 1) for loop in range(product.nest.rank)
    ]
    if assumed(extents[summed[-1]]) <= _SHORT_SUM:
        unroll[summed[-1]] = assumed(extents[summed[-1]])
    order = (*product.batch, *((*product.n, *product.m) if streams else (*product.m, *product.n)), *summed)
    kind = "convolution" if product.is_windowed else "matmul"
    return Schedule(
        kind, stated_extents(product.nest), order, tuple(unroll), tile.vector, tile.lanes, stage=stage
    )
