"""Lower `affine.apply`, `affine.min` and `affine.max` to `arith`.

Before:  %r = affine.apply affine_map<()[s0] -> (s0 floordiv 8 + 1)>()[%i]     // %i counts from 0

After:   %q = arith.shrui %i, %c3
         %r = arith.addi %q, %c1

A dividend that is known not to be negative divides unsigned, and a power of two becomes a shift or a mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import cast

from xdsl.dialects.builtin import AffineMapAttr, ModuleOp
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineExpr, AffineMap
from xdsl.ir.affine import AffineBinaryOpKind as Kind

from tilewright.codegen.scopes import erase_unused, scoped_ops
from tilewright.ir.builder import Builder, replace
from tilewright.ir.index import Index, NotAffine, evaluate_map
from tilewright.ir.passes import Pass

_COMBINERS = {"affine.apply": "", "affine.min": "arith.minsi", "affine.max": "arith.maxsi"}


@dataclass(frozen=True)
class LowerAffine(Pass):
    name = "lower-affine-arithmetic"

    def run(self, module: ModuleOp) -> None:
        lowered = []
        for builder, op in scoped_ops(module):
            if op.name in _COMBINERS:
                map = cast(AffineMapAttr, op.properties["map"]).data
                operands = [Index.of(operand) for operand in op.operands]
                results = [builder.arithmetic(_evaluate(builder, map, e, operands)) for e in map.results]
                lowered.append((op, reduce(partial(builder.pure, _COMBINERS[op.name]), results)))
        # The affine ops stay until now because ranges are read from them. Users go first: one op's value
        # may be another op, which then hands all its uses on.
        displaced: list[SSAValue] = []
        for op, value in reversed(lowered):
            displaced += [value, *op.operands]
            replace(op, [value])
        erase_unused(displaced)


def _evaluate(builder: Builder, map: AffineMap, expression: AffineExpr, operands: Sequence[Index]) -> Index:
    """An expression as an `Index`, in which a division by a run-time value is an atom computed here."""
    try:
        return evaluate_map(AffineMap(map.num_dims, map.num_symbols, (expression,)), operands)[0]
    except NotAffine:
        assert isinstance(expression, AffineBinaryOpExpr)
    left, right = (_evaluate(builder, map, side, operands) for side in (expression.lhs, expression.rhs))
    if expression.kind in (Kind.Add, Kind.Mul):
        return left + right if expression.kind == Kind.Add else left * right
    name = "arith.ceildivsi" if expression.kind == Kind.CeilDiv else "arith.floordivsi"
    dividend, divisor = builder.arithmetic(left), builder.arithmetic(right)
    if expression.kind != Kind.Mod:
        return Index.atom(builder.pure(name, dividend, divisor))
    remainder = builder.pure("arith.remsi", dividend, divisor)
    is_negative = builder.compare("slt", remainder, builder.constant(0))
    return Index.atom(builder.select(is_negative, builder.pure("arith.addi", remainder, divisor), remainder))
