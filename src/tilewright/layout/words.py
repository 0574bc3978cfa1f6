"""Which narrow elements share a 32-bit word, so that one dot-product instruction takes them together."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import bf16, f32, i8, i16, i32
from xdsl.ir import Attribute

from tilewright.cost.register_tile import summation_order
from tilewright.cost.sizes import volume
from tilewright.elements import Array
from tilewright.ir.constants import constant_array, constant_attribute
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction, Factor
from tilewright.ir.linalg.generics import unviewed
from tilewright.ir.types import element_type
from tilewright.machine import Dot, Machine

FEWEST_REUSES = 8
"""An operand that fewer rows or columns meet is cheaper to convert in the kernel."""
BLOCKS = (32, 24, 16)
"""The lengths of a block of activations, best first. With more, the sums of `Dot.U4_I8` would overflow."""
_CODE_DOTS = {4: (Dot.U8_I8, Dot.I8, Dot.U4_I8, Dot.I16), 8: (Dot.I16_I8, Dot.I8)}
"""By the bits of the weights, best first. Activations of 8 bits would more than double int8's error."""


def grouping(product: Contraction, machine: Machine) -> tuple[Dot, int] | None:
    """The instruction for a product of narrow elements, and the summed loop that fills its words."""
    loop, dot = _grouped_loop(product), _dot(product, machine)
    return (
        (dot, loop) if product.is_plain and loop is not None and dot and _repays_grouping(product) else None
    )


def _dot(product: Contraction, machine: Machine) -> Dot | None:
    sides = [_extension(side) for side in (product.lhs, product.rhs)]
    result = element_type(product.output.value.type)
    signed_bytes = [side == ("arith.extsi", i8) for side in sides]
    fits_i16 = all(side in (("arith.extsi", i8), ("arith.extui", i8), ("arith.extsi", i16)) for side in sides)
    takes_unsigned = (
        result == i32
        and fits_i16
        and signed_bytes[1]
        and sides[0] != ("arith.extsi", i16)
        and set(product.rhs.access.plain_loops() or []) >= set(product.k)
    )
    usable = {
        Dot.BF16: result == f32 and sides == [("arith.extf", bf16)] * 2,
        Dot.I8: result == i32 and all(signed_bytes),
        Dot.U8_I8: takes_unsigned,
        Dot.U8_I7: takes_unsigned and fits_seven_bits(constant_array(unviewed(product.rhs.access.value))),
        # Constant bytes stay bytes.
        Dot.I16_I8: result == i32 and fits_i16 and signed_bytes[1] and is_constant(product.rhs),
        Dot.I16: result == i32 and fits_i16,
    }
    return next((dot for dot, fits in usable.items() if fits and dot in machine.dots), None)


def fits_seven_bits(weights: Array | None) -> bool:
    """Tools keep signed bytes from -64 to 64 on request, for the sake of `Dot.U8_I7`."""
    return weights is not None and weights.size > 0 and weights.min() >= -64 and weights.max() <= 64


def is_constant(side: Factor) -> bool:
    return constant_attribute(unviewed(side.access.value)) is not None


def _repays_grouping(product: Contraction) -> bool:
    """A right operand that only a few rows meet is read once, as it lies, unless it can be grouped ahead."""
    return is_constant(product.rhs) or volume(product.nest.static_extents(), product.m) >= FEWEST_REUSES


def _extension(side: Factor) -> tuple[str, Attribute] | None:
    return (side.steps[0].name, element_type(side.access.value.type)) if len(side.steps) == 1 else None


def _grouped_loop(product: Contraction) -> int | None:
    """The innermost `k` loop that is a dimension of its own in both operands."""
    for loop in reversed(summation_order(product)):
        uses = [
            [index for index in side.access.indices if loop in index.loops()]
            for side in (product.lhs, product.rhs)
        ]
        if uses == [[Index.loop(loop)]] * 2 and (product.nest.static_extents()[loop] or 2) > 1:
            return loop
    return None


class CodeRun(NamedTuple):
    """The codes of quantized weights along the dimension that is summed."""

    bits: int
    length: int
    block: int
    """How many neighbours share a scale."""
    is_symmetric: bool


@dataclass(frozen=True)
class Packing:
    """How the codes of one block fill words.

    A dot product takes `group` codes from a word at once, and a word holds `parts` such groups. Code number
    `(member * words + word) * parts + part` is field `member * parts + part` of its word. So the members of a
    group lie far apart, and the activations that meet them are packed from whole vectors with no shuffle.
    """

    bits: int
    block: int
    group: int = 1
    is_signed: bool = True

    @property
    def word_bits(self) -> int:
        return 32 if self.bits == 4 else 8 * self.group

    @property
    def parts(self) -> int:
        return self.word_bits // self.bits // self.group

    @property
    def words(self) -> int:
        return self.block // self.parts // self.group

    def packed(self, codes: Array) -> Array:
        """The last dimension, of whole blocks, becomes blocks and words."""
        if self.is_signed:
            codes = codes ^ np.uint8(1 << self.bits - 1)
        *others, _ = codes.shape
        fields = codes.reshape(*others, -1, self.group, self.words, self.parts)
        words = np.zeros((*fields.shape[:-3], self.words), f"u{self.word_bits // 8}")
        for member, part in np.ndindex(self.group, self.parts):
            words |= (
                fields[..., member, :, part].astype(words.dtype) << (member * self.parts + part) * self.bits
            )
        return words.view(f"i{words.itemsize}")


def float_packing(run: CodeRun) -> Packing:
    """For codes that are decoded one at a time."""
    block = run.block + (-run.block % 8 if run.block >= run.length and run.bits == 4 else 0)
    bits = run.bits if block % 8 == 0 else 8
    return Packing(bits, block, is_signed=run.is_symmetric and bits == run.bits)


def dot_packing(run: CodeRun, machine: Machine) -> tuple[Dot, Packing] | None:
    """For codes that meet quantized activations, if the machine has an instruction for that."""
    fitting = [size for size in BLOCKS if min(run.block, run.length) % size == 0]
    dot = next((dot for dot in _CODE_DOTS[run.bits] if dot in machine.dots), None)
    return (
        (dot, Packing(run.bits, fitting[0], dot.group, is_signed=run.bits == 8)) if dot and fitting else None
    )
