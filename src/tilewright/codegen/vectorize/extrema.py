"""`maxnumf` and `minnumf` take three instructions on x86, or one where the running value cannot be NaN."""

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_number
from tilewright.ir.linalg.reduction import Combiner

_PREDICATES = {"arith.maxnumf": "ogt", "arith.minnumf": "olt"}


def stays_a_number(combiner: Combiner | None, starts: Sequence[SSAValue]) -> bool:
    """These two pass over a NaN, so reductions that all start at one number never hold one."""
    number = constant_number(starts[0]) if len(set(starts)) == 1 else None
    return number is not None and not math.isnan(number) and combiner in list(map(Combiner, _PREDICATES))


def by_comparison(builder: Builder, value: SSAValue, running: SSAValue) -> SSAValue:
    """`value`, which is one more step of such a reduction."""
    op = value.owner
    if not (isinstance(op, Operation) and op.name in _PREDICATES and running in op.operands):
        return value
    term = op.operands[op.operands[0] is running]
    return builder.select(builder.compare(_PREDICATES[op.name], term, running), term, running)
