"""Spell `linalg.softmax` out as four generics.

Before:  %y = linalg.softmax dimension(1) ins(%x) outs(%e)
After:   %top[i]     = max over j of %x[i, j]
         %exp[i, j]  = exp(%x[i, j] - %top[i])
         %sum[i]     = sum over j of %exp[i, j]
         %y[i, j]    = %exp[i, j] / %sum[i]

Floats narrower than f32 are summed in f32 and rounded once.
"""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import UnitAttr, f32
from xdsl.ir import Attribute, SSAValue

from tilewright.dialects.linalg import SoftmaxOp
from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.rewriting import Lowering, as_tensor, deliver, filled, tabulate
from tilewright.ir.builder import Builder
from tilewright.ir.linalg.nest import Access, generic, loop_indices
from tilewright.ir.program import NOT_POSITIVE
from tilewright.ir.shaped import sizes_of
from tilewright.ir.types import bit_width, dtype_of, element_type, shape_of


def _decompose(builder: Builder, op: SoftmaxOp) -> Sequence[SSAValue]:
    Requirements(builder, op).same_shape(op.input, op.output)
    return deliver(
        builder, softmax(builder, as_tensor(builder, op.input), op.dimension.value.data), op.output
    )


def working_type(element: Attribute) -> Attribute:
    return f32 if bit_width(element) < 32 else element


def convert(builder: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """A float as a wider or narrower one."""
    if value.type == type:
        return value
    return builder.pure(
        "arith.extf" if bit_width(type) > bit_width(value.type) else "arith.truncf", value, type=type
    )


def softmax(builder: Builder, tensor: SSAValue, dimension: int, masked: bool = False) -> SSAValue:
    """If `masked`, a row of nothing but minus infinity gives zeros instead of NaN."""
    element = element_type(tensor.type)
    wide, sizes = working_type(element), sizes_of(builder, tensor)
    whole = loop_indices(len(sizes))

    def exponential(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        power = body.op("math.exp", [body.pure("arith.subf", convert(body, args[0], wide), args[1])], [wide])
        power.attributes[NOT_POSITIVE] = UnitAttr()
        return power.results[0]

    def quotient(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        # The largest power is 1, so only the sum of a row that is all masked is less.
        total = body.pure("arith.maximumf", args[1], body.constant(1, wide)) if masked else args[1]
        return convert(body, body.pure("arith.divf", args[0], total), element)

    # A NaN that the maximum passes over still reaches the whole row, through the sum.
    lowest = float(np.finfo(dtype_of(wide)).min) if masked else -math.inf
    top = _reduce(builder, tensor, dimension, "arith.maxnumf", builder.constant(lowest, wide))
    powers = tabulate(builder, sizes, wide, [Access(tensor, whole), top], exponential)
    total = _reduce(builder, powers, dimension, "arith.addf", builder.constant(0, wide))
    return tabulate(builder, sizes, element, [Access(powers, whole), total], quotient)


def _reduce(builder: Builder, tensor: SSAValue, dimension: int, combiner: str, start: SSAValue) -> Access:
    """The reduction of one dimension, as the loops over the whole tensor read it."""
    rank, sizes = len(shape_of(tensor.type)), sizes_of(builder, tensor)
    kept = [loop for loop in range(rank) if loop != dimension]
    output = Access(filled(builder, [sizes[loop] for loop in kept], start), loop_indices(kept))
    op = generic(
        builder,
        [Access(tensor, loop_indices(rank))],
        [output],
        [loop == dimension for loop in range(rank)],
        lambda body, args: [body.pure(combiner, convert(body, args[0], start.type), args[1])],
    )
    return Access(op.res[0], output.indices)


class DecomposeSoftmax(Lowering):
    name = "decompose-softmax"
    rules = {"linalg.softmax": _decompose}
