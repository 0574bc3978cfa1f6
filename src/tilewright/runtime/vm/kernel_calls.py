"""How an instruction passes its arguments to a micro-kernel.

Its immediates are the number of buffers, the element type and rank of each, and then the kernel's settings.
Its operands are a buffer, an offset, sizes and strides for each, and then any scalars. Outputs come last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.runtime.vm.bytecode import Instruction

KERNELS = ("matmul", "mmt4d", "pack", "unpack", "fill", "copy", "elementwise", "reduce")


@dataclass(frozen=True)
class BufferArgument:
    element: str
    buffer: int
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]


@dataclass(frozen=True)
class KernelCall:
    """The arguments, as registers."""

    buffers: Sequence[BufferArgument]
    scalars: Sequence[int]
    settings: Sequence[Any]

    @staticmethod
    def of(instruction: Instruction) -> "KernelCall":
        count, *immediates = instruction.immediates
        buffers, rest = [], list(instruction.operands)
        for _ in range(count):
            element, rank, *immediates = immediates
            buffer, offset, *rest = rest
            if not 0 <= 2 * rank <= len(rest):
                raise ValueError(f"{instruction.opcode} lacks operands")
            buffers.append(BufferArgument(element, buffer, offset, rest[:rank], rest[rank : 2 * rank]))
            rest = rest[2 * rank :]
        return KernelCall(buffers, rest, immediates)
