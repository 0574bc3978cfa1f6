"""Decide which of a core's remaining generics the shared vectorizer gets, and how.

Before:  linalg.generic ins(%sums : memref<16x16x4x4xf32>) outs(...)

After:   linalg.generic ins(%flat : memref<16x16x16xf32>) outs(...)  {tw.schedule = {vector = 2, lanes = 16}}

An elementwise op runs on whole blocks if AMD's back end has all of its body for vectors. Anything else
stays a loop of scalars, as does a contraction without a matrix instruction: there is no vector multiply.
"""

from typing import cast

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen.schedule import Schedule
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access, Nest, loop_indices
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.shaped import reinterpret
from tilewright.ir.types import static_shape
from tilewright.targets.aie.model.costs import LANES, has_vector_form


class ScheduleCores(Pass):
    name = "aie-schedule-cores"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, GenericOp):
            nest = Nest.of(op)
            block = loop_indices([nest.rank - 2, nest.rank - 1])
            if any(op.reductions):
                decline(op, "no matrix instruction multiplies these types")
            elif any(access.indices[-2:] != block for access in nest.accesses):
                decline(op, "an operand is not in blocks")
            elif slow := [inner for inner in list(nest.body.ops)[:-1] if not has_vector_form(inner)]:
                decline(op, f"the vector unit has no {slow[0].name}")
            else:
                _schedule(_with_flat_blocks(op, nest))


def _schedule(op: GenericOp) -> None:
    extents = tuple(cast(list[int], Nest.of(op).static_extents()))
    rank = len(extents)
    Schedule("elementwise", extents, tuple(range(rank)), (1,) * rank, rank - 1, LANES).attach(op)


def _with_flat_blocks(op: GenericOp, nest: Nest) -> GenericOp:
    builder = Builder.before(op)

    def flattened(access: Access) -> Access:
        *outer, rows, columns = static_shape(access.value.type) or ()
        view = reinterpret(builder, access.value, 0, [Index(size) for size in (*outer, rows * columns)])
        return Access(view, access.indices[:-1])

    flat = Nest(
        [*map(flattened, nest.inputs)], [*map(flattened, nest.outputs)], nest.reductions[:-1], nest.body
    )
    rebuilt = flat.build(builder)
    erase(op)
    return rebuilt
