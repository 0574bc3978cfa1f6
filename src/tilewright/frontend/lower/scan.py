"""Turn `tm_tensor.scan` into one generic that carries the running total in a second output.

Before:  %r:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x) outs(%y, %total) { addf }
After:   %r:2 = linalg.generic ins(%x[i, j]) outs(%y[i, j], %total[i]), where j is a reduction
           %next = j == 0 ? %x : addf %total, %x
           linalg.yield %next, %next

The body need not be associative: a reduction whose partial results are used runs in order.
"""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.rewriting import Lowering, integer_property, splice
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access, generic, loop_indices, loop_value
from tilewright.ir.shaped import sizes_of


def _scan(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    source, output, total = op.operands
    dimension, sizes = integer_property(op, "dimension"), sizes_of(builder, source)
    others = [loop for loop in range(len(sizes)) if loop != dimension]
    checks = Requirements(builder, op)
    checks.same_shape(output, source)
    checks.has_sizes(total, [sizes[loop] for loop in others], f"that of {checks.name(source)}")
    last = builder.index(sizes[dimension] - 1)

    def step(body: Builder, args: Sequence[SSAValue]) -> Sequence[SSAValue]:
        element, _, before = args
        [after] = splice(body, op.regions[0].block, [before, element])
        position = loop_value(body, Index.loop(dimension))
        if integer_property(op, "inclusive"):
            return [body.select(body.compare("eq", position, body.constant(0)), element, after)] * 2
        return [before, body.select(body.compare("eq", position, last), before, after)]

    whole = loop_indices(len(sizes))
    outputs = [Access(output, whole), Access(total, loop_indices(others))]
    reductions = [loop == dimension for loop in range(len(sizes))]
    return generic(builder, [Access(source, whole)], outputs, reductions, step).results


class LowerScans(Lowering):
    name = "lower-scans"
    rules = dict.fromkeys(("tm_tensor.scan", "iree_linalg_ext.scan"), _scan)
