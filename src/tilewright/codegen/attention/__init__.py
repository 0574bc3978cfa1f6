"""Run attention in one pass over the keys, with a running maximum and total for each query.

Before:  the generics of `ir/linalg/attention.py`, on whole matrices of scores

After:   scf.parallel (heads, blocks of queries) {
           scf.for (blocks of keys) {
             scf.if (the mask may show one of them) {
               scores  = query x key, scaled and masked
               fade    = exp(top - max(top, scores));  top = max(top, scores)
               weights = exp(scores - top)
               total   = total * fade + sum of weights
               sums    = sums * fade + weights x value
             }
           }
           result = sums / total
         }

Each line is a generic with a schedule, for the vectorizer like any other. `strategy/attention.py` chooses
the blocks, `task` and `skipping` write the loops, and `masks` says what a block shows.
"""

from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilewright.codegen.attention.task import Task
from tilewright.codegen.strategy.attention import Blocks, plan_attention
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.linalg.attention import Attention, role_of
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.program import dispatch_functions
from tilewright.machine import Machine


@dataclass(frozen=True)
class TileAttention(Pass):
    name = "tile-attention"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        for function in dispatch_functions(module):
            if ops := [op for op in ops_of(function, GenericOp) if role_of(op)]:
                builder = Builder.before(ops[-1])
                self._tile(Attention.of(ops, builder), builder)
                for op in ops:
                    erase(op)
                remove_unused(function)

    def _tile(self, attention: Attention, builder: Builder) -> None:
        def emit(blocks: Blocks, inner: Builder) -> list[SSAValue]:
            Task(attention, blocks, self.machine, inner).emit()
            return []

        first, *others = plan_attention(attention, self.machine)
        if first.longest is None:
            emit(first, builder)
        else:
            loop, limit = first.longest
            fits = builder.compare("sle", builder.index(attention.extents[loop]), builder.constant(limit))
            builder.branch(fits, partial(emit, first), partial(emit, others[0]))
