"""Tile an array's work over rounds, cores and steps, and promote its operands into the array's memories.

Before:  zero %sums;  multiply %a, %b into %sums;  finish %sums, %bias into %c

After:   scf.for ... {                                  // rounds
           scf.parallel (%row, %column) {               // cores
             zero %sums : memref<..., 2>
             scf.for ... {                              // steps
               copy %a[...] to %a.l2 : memref<..., 1>
               copy %a.l2 to %a.l1 : memref<..., #blocks, 2>
               ...
               multiply %a.l1, %b.l1 into %sums
             }
             copy %bias[...] to %bias.l1
             finish %sums, %bias.l1 into %c.l1
             copy %c.l1 to %c.l2;  copy %c.l2 to %c[...]

Memory space 1 is a memory tile and 2 a core, where the layout keeps each of the multiplier's blocks together.
"""

from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir.affine import AffineMap

from tilewright.codegen.buffers.promote import promote_operand
from tilewright.codegen.tiling.tile import tile_together
from tilewright.dialects.aie import ArrayOp
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.indexing.affine_maps import indexing_map
from tilewright.ir.linalg.nest import Nest, loop_indices
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.types import element_bytes
from tilewright.runtime.aie.device import WORD
from tilewright.targets.aie.arrays import unformed_arrays
from tilewright.targets.aie.work import CORE, MEMORY_TILE, Loops, Mapping


class Distribute(Pass):
    name = "aie-distribute"

    def run(self, module: ModuleOp) -> None:
        for array in unformed_arrays(module):
            _distribute(array)


def _distribute(array: ArrayOp) -> None:
    mapping, ops = Mapping.of(array), ops_of(array, GenericOp)
    loops, extents = Loops.of(ops[1]), cast(list[int], Nest.of(ops[1]).static_extents())
    axes = [range(len(op.reductions)) for op in ops]

    per_core = dict.fromkeys(range(loops.row_block), 1)
    per_core[loops.row_block] = mapping.m // extents[loops.row]
    per_core[loops.column_block] = mapping.n // extents[loops.column]
    cores = {mapping.row_loop: mapping.rows, mapping.column_loop: mapping.columns}
    per_round = {loop: size * cores.get(loop, 1) for loop, size in per_core.items()}
    per_step = dict.fromkeys(range(loops.column + 1, loops.depth_block), 1)
    per_step[loops.depth_block] = mapping.k // extents[loops.depth]

    # An axis that is a single tile gets no loop.
    ops = tile_together(ops, axes, {loop: size for loop, size in per_round.items() if size < extents[loop]})
    spread = {loop: per_core[loop] for loop, count in cores.items() if count > 1}
    _, multiply, finish = tile_together(ops, axes, spread, parallel=True)
    steps = {loop: size for loop, size in per_step.items() if size < extents[loop]}
    [multiply] = tile_together([multiply], [axes[1]], steps)

    result = len(finish.operands) - 1
    for op, position in ((multiply, 0), (multiply, 1), (finish, result)):
        promote_operand(op, position, space=MEMORY_TILE)
        promote_operand(op, position, layout=_blocked(op, position, loops), space=CORE)
    for position in range(1, result):
        promote_operand(finish, position, space=CORE)


def _blocked(op: GenericOp, position: int, loops: Loops) -> AffineMap:
    """Blocks outside and their elements inside. Narrow elements keep their order: a DMA cannot turn them."""
    access = Nest.of(op).accesses[position]
    present = access.plain_loops() or []
    blocks, inside = (
        [loops.row_block, loops.column_block, loops.depth_block],
        [loops.row, loops.depth, loops.column],
    )
    if element_bytes(access.value.type) < WORD:
        inside = [loop for loop in present if loop in inside]
    order = [*(loop for loop in present if loop not in loops), *blocks, *inside]
    return indexing_map(
        len(present), loop_indices([present.index(loop) for loop in order if loop in present])
    )
