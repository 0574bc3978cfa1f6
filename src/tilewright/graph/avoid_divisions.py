"""Multiply instead of dividing, where that is as good.

Before:  %e = exp(%x - max %x)              After:  %e = exp(%x - max %x)
         %y = %e / sum %e                           %y = %e * (1 / sum %e)
         %z = %y / 8.0                              %z = %y * 0.125

By a power of two the result is the same. A softmax's sum lies between 1 and its length, so the
reciprocal is safe, and its rounding is no more than a reordering of that sum would cause.
"""

import math
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, f32, f64
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_number
from tilewright.ir.generics import producer, starts_at_zero, tensor_generics
from tilewright.ir.nest import Nest, elementwise
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.reduction import reduced_term
from tilewright.ir.shaped import empty_like


@dataclass(frozen=True)
class AvoidDivisions(Pass):
    name = "avoid-divisions"

    def run(self, module: ModuleOp) -> None:
        for op in tensor_generics(module):
            for division in ops_of(op, arith.DivfOp):
                if division.result.type in (f32, f64) and (
                    factor := _reciprocal(op, division.rhs, Builder.before(division))
                ):
                    replace(
                        division,
                        Builder.before(division)
                        .op("arith.mulf", [division.lhs, factor], [factor.type])
                        .results,
                    )


def _reciprocal(op: GenericOp, divisor: SSAValue, inner: Builder) -> SSAValue | None:
    if (number := constant_number(divisor)) is not None:
        fraction, exponent = math.frexp(number)
        return (
            inner.constant(1 / number, divisor.type) if abs(fraction) == 0.5 and abs(exponent) < 100 else None
        )
    sums = _operand(divisor)
    if sums is None or not divisor.has_one_use() or not _is_softmax_sum(sums):
        return None
    assert isinstance(divisor, BlockArgument)
    builder = Builder.before(op)
    inverse = elementwise(
        builder,
        [sums],
        empty_like(builder, sums),
        lambda b, x: b.pure("arith.divf", b.constant(1, divisor.type), x[0]),
    )
    op.operands[divisor.index] = inverse.res[0]
    return divisor


def _operand(element: SSAValue) -> SSAValue | None:
    """The input of a generic that a value in its body is an element of."""
    if isinstance(element, BlockArgument) and isinstance(op := element.block.parent_op(), GenericOp):
        return op.operands[element.index] if element.index < len(op.inputs) else None
    return None


def _reduced(tensor: SSAValue | None, *kinds: str) -> SSAValue | None:
    """The term of the reduction that made a tensor, if it is of one of these kinds."""
    op = tensor and producer(tensor)
    reduced = reduced_term(Nest.of(op), 0) if op and len(op.res) == 1 and any(op.reductions) else None
    return reduced[1] if reduced and reduced[0].kind in kinds else None


def _is_softmax_sum(sums: SSAValue) -> bool:
    term = _reduced(sums, "add")
    if term is None or not isinstance(sums.owner, GenericOp) or not starts_at_zero(sums.owner):
        return False
    if (terms := _operand(term)) is not None and (source := producer(terms)) is not None:
        term = Nest.of(source).yielded[source.res.index(terms)]
    if not isinstance(exponential := term.owner, Operation) or exponential.name != "math.exp":
        return False
    difference = exponential.operands[0].owner
    return (
        isinstance(difference, arith.SubfOp)
        and _reduced(_operand(difference.rhs), "maximumf", "maxnumf") is not None
    )
