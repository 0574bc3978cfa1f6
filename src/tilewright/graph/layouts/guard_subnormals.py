"""Find out whether a bf16 product meets a subnormal number, which the bf16 instruction would take for zero.

Before:  tw.dot "bf16x2" %a, %b, %sum

After:   %least_a = the least magnitude in %a that is not zero, and the same for %b
         %tiny = whether either is subnormal, or their product is small enough for a sum to be
         tw.dot "bf16x2" %a, %b, %sum widened if %tiny

That reads each operand once more, which is little beside the product. `dispatch/variants.py` later compiles
the product in both ways, and the host picks one.
"""

import numpy as np
from xdsl.dialects.builtin import i16, i32
from xdsl.ir import SSAValue

from tilewright.graph.algorithms.split_reductions import split_if_needed
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_array
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import unviewed
from tilewright.ir.linalg.nest import Access, fill, generic, loop_indices
from tilewright.ir.shaped import empty
from tilewright.ir.types import shape_of
from tilewright.machine import Machine

_FRACTION_BITS, _BIAS, _MAGNITUDE = 7, 127, 0x7FFF
_LEAST_EXPONENT_SUM = 2 * _BIAS + 2 * _FRACTION_BITS - 126
"""From here up every product is a multiple of 2^-126, the least normal number, and so is every sum."""


def meets_subnormals(builder: Builder, product: Contraction, machine: Machine) -> SSAValue:
    """An i1 that is false only if no operand, and no partial sum in any order, is subnormal."""
    left, right = (
        _least_exponent(builder, side.access.value, machine) for side in (product.lhs, product.rhs)
    )
    is_subnormal = builder.compare("eq", builder.pure("arith.minsi", left, right), builder.constant(0, i32))
    total, least = builder.pure("arith.addi", left, right), builder.constant(_LEAST_EXPONENT_SUM, i32)
    return builder.pure("arith.ori", is_subnormal, builder.compare("slt", total, least))


def _least_exponent(builder: Builder, value: SSAValue, machine: Machine) -> SSAValue:
    """The least biased exponent among the elements that are not zero."""
    # Each magnitude is lowered by one, so that a zero wraps round to the largest unsigned number.
    if (array := constant_array(unviewed(value))) is not None:
        lowered = (array.view(np.uint16) & _MAGNITUDE) - np.uint16(1)
        return builder.constant((int(lowered.min(initial=0xFFFF)) + 1) >> _FRACTION_BITS, i32)

    def body(inner: Builder, element: SSAValue, least: SSAValue) -> list[SSAValue]:
        bits = inner.pure("arith.bitcast", element, type=i16)
        magnitude = inner.pure("arith.andi", bits, inner.constant(_MAGNITUDE, i16))
        return [inner.pure("arith.minui", least, inner.pure("arith.subi", magnitude, inner.constant(1, i16)))]

    rank = len(shape_of(value.type))
    start = fill(builder, builder.constant(-1, i16), empty(builder, [], i16)).res[0]
    search = generic(
        builder,
        [Access(value, loop_indices(rank))],
        [Access(start, ())],
        [True] * rank,
        lambda inner, elements: body(inner, *elements),
    )
    found = builder.pure("arith.extui", builder.pure("tensor.extract", search.res[0], type=i16), type=i32)
    split_if_needed(search, machine)
    magnitude = builder.pure("arith.addi", found, builder.constant(1, i32))
    return builder.pure("arith.shrui", magnitude, builder.constant(_FRACTION_BITS, i32))
