"""Keep only the outermost dimension of each `scf.parallel` parallel: the alternative to coalescing.

Before:  scf.parallel (%i, %j) = (0, 0) to (4, 8)      After:  scf.parallel (%i) = (0) to (4) {
           use(%i, %j)                                           scf.for %j = 0 to 8 {
                                                                   use(%i, %j)
"""

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region

from tilewright.codegen.tasks.coalesce import move_ops
from tilewright.ir.builder import Builder, erase, segments
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.types import INDEX


class SerializeInnerLoops(Pass):
    name = "serialize-inner-loops"

    def run(self, module: ModuleOp) -> None:
        for loop in ops_of(module, scf.ParallelOp):
            if loop.results:
                decline(loop, "the loop has results")
            elif len(loop.step) > 1:
                _serialize(loop)


def _serialize(loop: scf.ParallelOp) -> None:
    builder, old = Builder.before(loop), loop.body.block
    assert old.last_op is not None
    erase(old.last_op)
    levels: list[Operation] = []
    for variable, *bounds in zip(old.args, loop.lowerBound, loop.upperBound, loop.step):
        body = Block(arg_types=[INDEX])
        name, properties = ("scf.for", {}) if levels else (loop.name, segments(1, 1, 1, 0))
        levels.append(builder.op(name, bounds, [], properties, [Region(body)]))
        variable.replace_all_uses_with(body.args[0])
        builder = builder.inside(body)
    move_ops(old, builder.block)
    for level in levels:
        builder.inside(level.regions[0].block).op(
            "scf.yield" if isinstance(level, scf.ForOp) else "scf.reduce"
        )
    levels[0].attributes.update(loop.attributes)
    erase(loop)
