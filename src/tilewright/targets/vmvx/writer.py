"""Collects the registers and instructions of one function."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, SSAValue

from tilewright.dialects.util import BufferType
from tilewright.ir.types import element_name
from tilewright.runtime.vm.bytecode import REF, Block, Immediate, Instruction


def register_type(type: Attribute) -> str:
    """A vector has its element's type: any register may hold lanes."""
    return REF if isinstance(type, MemRefType | BufferType) else element_name(type)


class Writer:
    def __init__(self) -> None:
        self.types: list[str] = []
        self.registers: dict[SSAValue, int] = {}
        self.instructions: list[Instruction] = []

    def new(self, type: str) -> int:
        self.types.append(type)
        return len(self.types) - 1

    def define(self, values: Sequence[SSAValue]) -> list[int]:
        self.registers.update({value: self.new(register_type(value.type)) for value in values})
        return self.of(values)

    def of(self, values: Sequence[SSAValue]) -> list[int]:
        return [self.registers[value] for value in values]

    def emit(
        self,
        opcode: str,
        types: Sequence[str],
        operands: Sequence[int] = (),
        immediates: Sequence[Immediate] = (),
        blocks: Sequence[Block] = (),
    ) -> list[int]:
        """An instruction with a result of each of the types."""
        results = [self.new(type) for type in types]
        self.instructions.append(Instruction(opcode, results, operands, immediates, blocks))
        return results

    def value(self, opcode: str, type: str, *operands: int, immediates: Sequence[Immediate] = ()) -> int:
        return self.emit(opcode, [type], operands, immediates)[0]

    def index(self, number: int) -> int:
        return self.value("constant", "index", immediates=[number])

    def block(self, parameters: Sequence[SSAValue], write: Callable[[], Sequence[int]]) -> Block:
        """`write` emits the block's instructions and returns its results."""
        outer, self.instructions = self.instructions, []
        registers = self.define(parameters)
        results = write()
        block, self.instructions = Block(registers, self.instructions, results), outer
        return block
