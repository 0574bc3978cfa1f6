"""Lower `affine.apply`, `affine.min` and `affine.max` to `arith`.

Before:  %r = affine.apply affine_map<()[s0] -> (s0 floordiv 8 + 1)>()[%i]     // %i counts from 0

After:   %q = arith.shrui %i, %c3
         %r = arith.addi %q, %c1

A dividend that is known not to be negative divides unsigned, and a power of two becomes a shift or a mask.
"""

from functools import partial, reduce
from typing import cast

from xdsl.dialects.builtin import AffineMapAttr, ModuleOp
from xdsl.ir import SSAValue

from tilewright.ir.builder import replace
from tilewright.ir.memrefs.scopes import erase_unused, scoped_ops
from tilewright.ir.passes import Pass
from tilewright.ir.semi_affine import evaluate

_COMBINERS = {"affine.apply": "", "affine.min": "arith.minsi", "affine.max": "arith.maxsi"}


class LowerAffine(Pass):
    name = "lower-affine-arithmetic"

    def run(self, module: ModuleOp) -> None:
        lowered = []
        for builder, op in scoped_ops(module):
            if op.name in _COMBINERS:
                map = cast(AffineMapAttr, op.properties["map"]).data
                results = [builder.arithmetic(index) for index in evaluate(builder, map, op.operands)]
                lowered.append((op, reduce(partial(builder.pure, _COMBINERS[op.name]), results)))
        # The affine ops stay until now because ranges are read from them. Users go first: one op's value
        # may be another op, which then hands all its uses on.
        displaced: list[SSAValue] = []
        for op, value in reversed(lowered):
            displaced += [value, *op.operands]
            replace(op, [value])
        erase_unused(displaced)
