"""Give each buffer inside a task a fixed size, so that a thread allocates it once.

Before:  scf.parallel ... {                         After:  scf.parallel ... {
           scf.for ... {                                      %scratch = memref.alloc() : memref<8x112xf32>
             %rows = affine.min (8, ...)                      scf.for ... {
             %t = memref.alloc(%rows)                           %rows = affine.min (8, ...)
                 : memref<?x100xf32>                            %t = memref.subview %scratch [%rows, 100]

Rows are padded to whole cache lines, and by one more where a column would otherwise fall into
only a few sets of the cache.
"""

import math
from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tilewright.ir.builder import Builder, replace
from tilewright.ir.effects import users
from tilewright.ir.indexing.index import Index
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.shaped import Slice, allocate, sizes_of, subview
from tilewright.ir.types import element_bytes, element_type
from tilewright.machine import Machine

_CROWDED_LINES = 16


@dataclass(frozen=True)
class PlanScratch(Pass):
    name = "plan-scratch"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        for loop in ops_of(module, scf.ParallelOp):
            for allocation in ops_of(loop, memref.AllocOp):
                self._hoist(allocation, loop)

    def _hoist(self, allocation: memref.AllocOp, loop: scf.ParallelOp) -> None:
        here = Builder.before(allocation)
        sizes = sizes_of(here, allocation.memref)
        # A size with no static bound belongs to a loop that is not tiled, so it is known outside.
        bounds = [
            Index(max(int(high), 0)) if math.isfinite(high := size.bounds()[1]) else size for size in sizes
        ]
        line = self.machine.line_bytes // element_bytes(allocation.memref.type)
        if len(bounds) > 1 and (row := bounds[-1].static) is not None and row > line:
            lines = -(-row // line)
            bounds[-1] = Index((lines + (lines % _CROWDED_LINES == 0)) * line)
        outside = Builder.before(loop)
        top = Builder(loop.body.block, loop.body.block.first_op, allocation.location)
        top.known = outside.known
        for bound in bounds:
            outside.index(bound)
        scratch = allocate(top, bounds, element_type(allocation.memref.type))
        _replace_view(allocation, scratch if bounds == sizes else subview(here, scratch, Slice.whole(sizes)))


def _replace_view(op: Operation, memref_value: SSAValue) -> None:
    """The type of a subview states its strides, so the subviews of a padded buffer are made again."""
    views = [user for user in users(op.results[0]) if isinstance(user, memref.SubviewOp)]
    replace(op, [memref_value])
    for view in views:
        _replace_view(view, subview(Builder.before(view), memref_value, Slice.of(view)))
