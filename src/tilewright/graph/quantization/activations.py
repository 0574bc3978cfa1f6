"""Quantize the other operand of a product while the program runs, so that integer dot products can take it.

Before:  %x : tensor<?x576xf32>

After:   %largest = max |x| over each block of 32                 : tensor<?x18xi32>
         %scale   = %largest / 127                                : tensor<?x18xf32>
         %words   = round(%x / %scale), four to a word            : tensor<?x18x8xi32>
         %shift   = -zero * %scale * the sum of a block's codes   : tensor<?x18xf32>

`%shift` undoes the zero point of weights that the instruction takes as unsigned. A NaN or an infinity
makes its block's scale one too, and so reaches every result that it would have reached.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from tilewright.graph.rewriting import shape_donors
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Factor
from tilewright.ir.linalg.nest import Access, elementwise, fill, generic, loop_indices
from tilewright.ir.shaped import empty, sizes_of
from tilewright.layout.words import Packing

_ROUNDER = 1.5 * 2**23
"""Added to a small float, it leaves the nearest integer in the low bits."""
_LEAST_MAGNITUDE = 2.0**-110
"""Stands in for that of a block of zeros. Dividing by it cannot overflow."""


def _bits_of(number: float) -> int:
    return int(np.float32(number).view(np.int32))


@dataclass(frozen=True)
class Activations:
    """Each has the operand's other dimensions and then the blocks; `words` has a block's words after that."""

    words: SSAValue
    scale: SSAValue
    shift: SSAValue | None


def quantize(
    builder: Builder, factor: Factor, value: SSAValue, axis: int, packing: Packing, zero: int
) -> Activations:
    """`value` is the factor's operand, padded to whole blocks along `axis`."""
    sizes, group, bits = sizes_of(builder, value), packing.group, 32 // packing.group
    count, length = sizes[axis] // packing.block, Index(packing.block // group)
    blocks = [*sizes[:axis], *sizes[axis + 1 :], count]
    *others, block, word = loops = loop_indices(len(blocks) + 1)
    # With no reshape, which would spread to the product that made the operand and narrow its panels.
    places = (block * packing.block + length * member + word for member in range(group))
    members = [Access(value, (*others[:axis], place, *others[axis:])) for place in places]
    reductions, limit = [False] * len(blocks) + [True], (1 << bits - 1) - 1

    def start(number: int) -> Access:
        return Access(
            fill(builder, builder.constant(number, i32), empty(builder, blocks, i32)).res[0], loops[:-1]
        )

    def largest(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        # As integers, magnitudes keep their order, and NaN is the largest.
        patterns = (inner.pure("arith.bitcast", factor.compute(inner, x), type=i32) for x in elements[:group])
        magnitudes = [inner.pure("arith.andi", x, inner.constant(0x7FFFFFFF, i32)) for x in patterns]
        term = functools.reduce(functools.partial(inner.pure, "arith.maxsi"), magnitudes)
        return [inner.pure("arith.maxsi", elements[-1], term)]

    def scales(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        magnitude = inner.pure("arith.bitcast", elements[0], type=f32)
        return [
            inner.pure("arith.mulf", magnitude, inner.constant(1 / limit, f32)),
            inner.pure("arith.divf", inner.constant(limit, f32), magnitude),
        ]

    def pack(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        scaled = (
            inner.pure("arith.mulf", factor.compute(inner, x), elements[group]) for x in elements[:group]
        )
        shifted = (inner.pure("arith.addf", x, inner.constant(_ROUNDER, f32)) for x in scaled)
        codes = [inner.pure("arith.bitcast", x, type=i32) for x in shifted]
        fields = [
            inner.pure(
                "arith.shli",
                inner.pure("arith.andi", code, inner.constant((1 << bits) - 1, i32)),
                inner.constant(member * bits, i32),
            )
            for member, code in enumerate(codes)
        ]
        packed = functools.reduce(functools.partial(inner.pure, "arith.ori"), fields)
        if not zero:
            return [packed]
        total = functools.reduce(functools.partial(inner.pure, "arith.addi"), codes)
        return [packed, inner.pure("arith.addi", elements[-1], total)]

    def shift(inner: Builder, elements: Sequence[SSAValue]) -> SSAValue:
        total = inner.pure("arith.muli", elements[0], inner.constant(-zero, i32))
        return inner.pure("arith.mulf", inner.pure("arith.sitofp", total, type=f32), elements[1])

    outputs = [start(_bits_of(_LEAST_MAGNITUDE))]
    donors = shape_donors(builder, members + outputs, [*blocks, length])
    [magnitudes] = generic(builder, members + donors, outputs, reductions, largest).res
    outputs = [Access(empty(builder, blocks, f32), loops[:-1]) for _ in range(2)]
    scale, inverse = generic(builder, [Access(magnitudes, loops[:-1])], outputs, reductions[:-1], scales).res
    outputs = [Access(empty(builder, [*blocks, length], i32), loops)]
    # Each code is summed with the rounder's bits still above it.
    outputs += [start(-packing.block * _bits_of(_ROUNDER))] if zero else []
    inputs = [*members, Access(inverse, loops[:-1])]
    words, *sums = generic(builder, inputs, outputs, [*reductions[:-1], bool(zero)], pack).res
    shifts = elementwise(builder, [*sums, scale], empty(builder, blocks, f32), shift).res[0] if zero else None
    return Activations(words, scale, shifts)
