"""Writes a planned product in the form that `work.py` describes."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Block, Region, SSAValue

from tilewright.dialects.aie import ArrayOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg import nest
from tilewright.ir.linalg.nest import Access
from tilewright.ir.shaped import allocate, reinterpret
from tilewright.ir.types import element_type, memref_type, shape_of
from tilewright.targets.aie.multipliers import multiplier_of
from tilewright.targets.aie.plan import Plan
from tilewright.targets.aie.product import Product
from tilewright.targets.aie.staging import Placed
from tilewright.targets.aie.work import CORE, Loops, Mapping


class _Split(NamedTuple):
    """The two loops of a tiled axis."""

    block: int
    within: int


def build_work(
    array: ArrayOp, product: Product, plan: Plan, operands: Sequence[Placed], has_finish: bool, shims: int
) -> None:
    multiplier = multiplier_of(product.contraction)
    parallel, reducing = [*plan.batch, *plan.m.outer, *plan.n.outer], plan.k.outer
    count = len(parallel) + 4
    loops = Loops.at_end_of(count, count + len(reducing) + 2)
    loop_of = {axis: loop for loop, axis in [*enumerate(parallel), *enumerate(reducing, count)]}
    extents = {loop: axis.extent for axis, loop in loop_of.items()}
    m, n = _Split(loops.row_block, loops.row), _Split(loops.column_block, loops.column)
    k = _Split(loops.depth_block, loops.depth)
    for split, cut, size in (
        (m, plan.m, multiplier.rows),
        (k, plan.k, multiplier.depth),
        (n, plan.n, multiplier.columns),
    ):
        extents |= {split.block: cut.padded // size, split.within: size}
    splits = {"lhs": (m, k), "rhs": (k, n), "lhs extra": (m,), "rhs extra": (n,), "result": (m, n)}

    types = [memref_type(shape_of(each.memref.type), element_type(each.memref.type)) for each in operands]
    builder = Builder(Block(arg_types=types), None, array.location)

    def view(argument: SSAValue, placed: Placed) -> Access:
        """The view's dimensions are in the order in which a memory tile will hold them."""
        role = placed.operand.role
        tiled = [(split, stride) for split, (_, stride) in zip(splits[role], placed.tiled)]
        strides = {loop_of[axis]: stride for axis, stride in placed.outer.items()}
        for split, stride in reversed(tiled) if role != "result" and tiled[0][1] == 1 else tiled:
            strides[split.block] = stride * extents[split.within]
            if role == "rhs extra":
                strides[m.within] = 0
            strides[split.within] = stride
        # An extra is repeated across a block, so that a vector of sums meets a vector of it.
        if role == "lhs extra":
            strides[n.within] = 0
        sizes = [Index(extents[loop]) for loop in strides]
        memref = reinterpret(builder, argument, 0, sizes, [*map(Index, strides.values())])
        return Access(memref, nest.loop_indices(list(strides)))

    lhs, rhs, *extras, result = map(view, builder.block.args, operands)
    buffer = allocate(builder, [Index(extents[loop]) for loop in range(count)], product.sum_type, None, CORE)
    sums = Access(buffer, nest.loop_indices(count))

    def finish(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        return [product.finish(inner, elements[0], elements[1:-1], [Index(0)] * len(product.extents))]

    nest.generic(builder, [], [sums], [False] * count, lambda b, _: [b.constant(0, product.sum_type)])
    reductions = [loop >= count for loop in range(len(extents))]
    nest.generic(
        builder, [lhs, rhs], [sums], reductions, lambda b, elements: [product.multiply_add(b, *elements)]
    )
    nest.generic(
        builder, [sums, *extras], [result], [False] * count, finish if has_finish else lambda _, e: e[:1]
    )
    builder.op("func.return")
    work = func.FuncOp("work", FunctionType.from_lists(types, []), Region(builder.block), "private")
    array.body.block.add_op(ModuleOp([work]))
    Mapping(
        rows=plan.m.cores,
        columns=plan.n.cores,
        row_loop=loop_of[plan.m.spread] if plan.m.spread else m.block,
        column_loop=loop_of[plan.n.spread] if plan.n.spread else n.block,
        shims=shims,
        m=plan.m.tile,
        k=plan.k.tile,
        n=plan.n.tile,
        result_buffers=plan.result_buffers,
        idle_cycles=int(plan.idle_cycles),
    ).attach(array)
