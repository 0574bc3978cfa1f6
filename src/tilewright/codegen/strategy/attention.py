"""Tiles for two products with row reductions between them.

A task takes one head, or part of one when heads are few, and packs its keys and values once. Its
rows then pass through both products a strip at a time, so that the scores never leave the cache.
"""

import math

from tilewright.codegen.schedule import Level
from tilewright.codegen.strategy.plan import Plan
from tilewright.cost.sizes import assumed, assumed_range
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.program import PANEL

_LONGEST_STRIP = 48
_DYNAMIC_STRIPS_PER_TASK = 4
_PACKING_ROWS = 12
"""Packing the keys and values takes about as long as this many rows."""


def plan_attention(plan: Plan, first: GenericOp) -> None:
    shared = [axis for axis in plan.axes[first] if axis in plan.alignment.rows() and plan.granularity(axis)]
    if not shared:
        return
    products = [op for op in plan.ops if plan.schedules[op].kind == "matmul"]

    def steps(axis: int) -> list[int]:
        return [plan.schedules[op].step(loop) for op, loop in plan.loops_on(axis) if op in products]

    row = max(reversed(shared), key=lambda axis: max(steps(axis)))
    strip = math.lcm(*steps(row))
    strip = strip if strip <= 2 * _LONGEST_STRIP else max(steps(row))
    strip *= max(1, _LONGEST_STRIP // strip)
    heads = {axis: math.lcm(*steps(axis)) for axis in shared if axis != row}
    count = math.prod(
        math.ceil(assumed_range(plan.extents[axis], is_batch=True)[0] / size) for axis, size in heads.items()
    )
    strips = math.ceil(assumed(plan.extents[row]) / strip)

    def slowest_thread(each: int) -> int:
        return math.ceil(count * math.ceil(strips / each) / plan.machine.threads) * (
            each * strip + _PACKING_ROWS
        )

    each = (
        _DYNAMIC_STRIPS_PER_TASK
        if plan.extents[row] is None
        else min(range(1, strips + 1), key=slowest_thread)
    )
    sizes = heads | {row: each * strip}
    plan.tile(
        plan.ops,
        Level.THREADS,
        {axis: size for axis, size in sizes.items() if size < (plan.extents[axis] or math.inf)},
    )
    if each > 1:
        with_rows = [op for op in plan.ops if row in plan.axes[op]]
        assert all(op in with_rows or PANEL in op.attributes for op in plan.ops)
        plan.tile(with_rows, Level.ROWS, {row: strip})
