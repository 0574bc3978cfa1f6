"""Multiply instead of dividing, where that is as good.

Before:  %e = exp(%x - max %x)              After:  %e = exp(%x - max %x)
         %y = %e / sum %e                           %y = %e * (1 / sum %e)
         %z = %y / 8.0                              %z = %y * 0.125

By a power of two the result is the same. A softmax's sum lies between 1 and its length, so the
reciprocal is safe, and its rounding is no more than a reordering of that sum would cause.
"""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, f64
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_number
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import (
    GenericPattern,
    is_elementwise,
    is_uniform,
    producer,
    starts_at_zero,
    uniform_element,
)
from tilewright.ir.linalg.nest import Access, Nest, elementwise, loop_indices
from tilewright.ir.linalg.reduction import reduced_term
from tilewright.ir.passes import ops_of
from tilewright.ir.shaped import empty_like
from tilewright.ir.surgery import replace_operand

_DEEPEST_FORMULA = 10
_LOWEST = -1e38


class AvoidDivisions(GenericPattern):
    name = "avoid-divisions"

    def rewrite(self, op: GenericOp) -> None:
        for division in ops_of(op, arith.DivfOp):
            if division.result.type not in (f32, f64) or constant_number(division.lhs) == 1:
                continue
            builder = Builder.before(division)
            if factor := _reciprocal(op, division.rhs, builder):
                replace(division, [builder.pure("arith.mulf", division.lhs, factor)])


def _reciprocal(op: GenericOp, divisor: SSAValue, inner: Builder) -> SSAValue | None:
    if (number := constant_number(divisor)) is not None:
        fraction, exponent = math.frexp(number)
        is_exact = abs(fraction) == 0.5 and abs(exponent) < 100
        return inner.constant(1 / number, divisor.type) if is_exact else None
    sums = _access(divisor)
    if sums is None or not divisor.has_one_use() or not _is_softmax_sum(sums.value):
        return None
    assert isinstance(divisor, BlockArgument)
    builder = Builder.before(op)
    inverse = elementwise(
        builder,
        [sums.value],
        empty_like(builder, sums.value),
        lambda b, x: b.pure("arith.divf", b.constant(1, divisor.type), x[0]),
    )
    replace_operand(op, divisor.index, inverse.res[0])
    return divisor


def _access(element: SSAValue) -> Access | None:
    """The input of a generic that a value in its body is an element of."""
    if isinstance(element, BlockArgument) and isinstance(op := element.block.parent_op(), GenericOp):
        return Nest.of(op).inputs[element.index] if element.index < len(op.inputs) else None
    return None


def _term(op: GenericOp | None, *kinds: str) -> SSAValue | None:
    """What a reduction of one of these kinds reduces."""
    reduced = reduced_term(Nest.of(op), 0) if op and len(op.res) == 1 and any(op.reductions) else None
    return reduced[1] if reduced and reduced[0].kind in kinds else None


def _formula(value: SSAValue, loops: Sequence[Index], depth: int = _DEEPEST_FORMULA) -> Any:
    """A value of a body as a tree of op names and accesses, whether or not its producers have been fused."""
    if (access := _access(value)) is not None:
        access, source = access.at(loops), producer(access.value)
        if source is None or not is_elementwise(nest := Nest.of(source)):
            return access
        number = source.res.index(access.value)
        where = dict(zip(nest.outputs[number].plain_loops() or [], access.indices))
        return _formula(nest.yielded[number], [where[loop] for loop in range(nest.rank)], depth)
    op = value.owner
    if isinstance(op, IndexOp):
        return loops[op.dim.value.data]
    if not depth or not isinstance(op, Operation) or not op.name.startswith(("arith.", "math.")):
        return (value, *loops) if isinstance(op.parent_op(), GenericOp) else value
    return op.name, op.properties, *(_formula(operand, loops, depth - 1) for operand in op.operands)


def _is_softmax_sum(sums: SSAValue) -> bool:
    """Whether each sum is of `exp(x - max x)` over one row, and so has a term that is 1."""
    total = producer(sums)
    if total is None or (term := _term(total, "add")) is None or not starts_at_zero(total):
        return False
    match _formula(term, loop_indices(len(total.reductions))):
        case ("math.exp", _, ("arith.subf", _, x, Access() as largest)):
            along = [loop for loop, reduces in enumerate(total.reductions) if reduces]
            return _is_maximum(largest, x, along)
    return False


def _is_maximum(largest: Access, x: Any, along: list[int]) -> bool:
    op = producer(largest.value)
    term = _term(op, "maximumf", "maxnumf")
    if op is None or term is None or largest.loops() & set(along) or not is_uniform(op.outputs[0]):
        return False
    start = constant_number(uniform_element(Builder.before(op), op.outputs[0]))
    if start is None or start > _LOWEST or sum(op.reductions) != len(along):
        return False
    where = dict(zip(Nest.of(op).outputs[0].plain_loops() or [], largest.indices))
    rest = iter(loop_indices(along))
    loops = [where[loop] if loop in where else next(rest) for loop in range(len(op.reductions))]
    return bool(_formula(term, loops, _DEEPEST_FORMULA - 2) == x)
