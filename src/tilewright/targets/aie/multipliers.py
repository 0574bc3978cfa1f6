"""How a core multiplies two small blocks: by a matrix instruction, or for other types without one."""

from dataclasses import dataclass, replace

from tilewright.ir.linalg.contraction import Contraction, Factor
from tilewright.ir.types import element_name


@dataclass(frozen=True)
class Multiplier:
    rows: int
    depth: int
    columns: int
    registers: tuple[int, int]
    """How many blocks of the result, down and across, fit in the accumulator registers at once."""
    intrinsic: str | None = None
    conf: int = 0
    splits: bool = False
    """Whether each factor is split into pieces that the instruction can take."""

    def register_tile(self, row_blocks: int, column_blocks: int) -> tuple[int, int]:
        """The most blocks that fit in registers and divide a tile evenly."""
        down, across = (
            max(count for count in range(1, limit + 1) if blocks % count == 0)
            for blocks, limit in zip((row_blocks, column_blocks), self.registers)
        )
        return down, across


# Fields of a matrix instruction's conf word, from llvm-aie's `aiev2_vmult.h`.
DROP_ACCUMULATOR = 1
_F32_LANES = 2 << 1
_8_BIT_OPERANDS, _16_BIT_OPERANDS = 1 << 3, 3 << 3
_RHS_SIGNED, _LHS_SIGNED = 1 << 8, 1 << 9

BF16 = Multiplier(4, 8, 4, (4, 4), "bf.mac16.conf", _F32_LANES | _16_BIT_OPERANDS)
# The pieces of a block take four of the twelve vector registers, so only one block of the rhs is kept.
F32 = replace(BF16, registers=(4, 1), splits=True)
PLAIN = Multiplier(2, 8, 8, (1, 1))


def multiplier_of(contraction: Contraction) -> Multiplier:
    lhs, rhs = _widening(contraction.lhs), _widening(contraction.rhs)
    total = element_name(contraction.output.value.type)
    if total == "f32" and lhs == rhs == ("bf16", "arith.extf"):
        return BF16
    if total == "f32" and lhs == rhs == ("f32",):
        return F32
    if total == "i32" and {lhs, rhs} <= {("i8", "arith.extsi"), ("i8", "arith.extui")}:
        signs = _LHS_SIGNED * ("arith.extsi" in lhs) | _RHS_SIGNED * ("arith.extsi" in rhs)
        return Multiplier(4, 8, 8, (4, 2), "I512.I512.ACC1024.acc32.mac.conf", _8_BIT_OPERANDS | signs)
    return PLAIN


def _widening(factor: Factor) -> tuple[str, ...]:
    return element_name(factor.access.value.type), *(step.name for step in factor.steps)
