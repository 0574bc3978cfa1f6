"""Prints a program as text."""

import json
import re
from collections.abc import Iterator, Sequence

from tilewright.runtime.vm.bytecode import Block, Function, Immediate, Instruction, Program
from tilewright.runtime.vm.kernel_calls import KERNELS, KernelCall
from tilewright.runtime.vm.numbers import from_bits, width


def disassemble(program: Program) -> str:
    lines = [
        f"{'mutable' if value.is_mutable else 'constant'} {_immediate(name)}, {len(value.data)} bytes"
        for name, value in program.globals.items()
    ]
    for name, function in program.functions.items():
        lines += ["", f"function {_immediate(name)}", *_block(function, function.body, "")]
    return "\n".join(lines).lstrip() + "\n"


def _immediate(value: Immediate) -> str:
    return str(value) if re.fullmatch(r"[\w.+-]+", str(value), re.ASCII) else json.dumps(value)


def _registers(registers: Sequence[int]) -> str:
    return ", ".join(f"r{register}" for register in registers)


def _definitions(function: Function, registers: Sequence[int]) -> str:
    return ", ".join(f"r{register}:{function.registers[register]}" for register in registers)


def _block(function: Function, block: Block, indent: str) -> Iterator[str]:
    yield f"{indent}block({_definitions(function, block.parameters)})"
    for instruction in block.instructions:
        results = f"{_definitions(function, instruction.results)} = " if instruction.results else ""
        yield f"{indent}  {results}{_instruction(function, instruction)}"
        for inner in instruction.blocks:
            yield from _block(function, inner, indent + "    ")
    yield f"{indent}  end {_registers(block.results)}".rstrip()


def _instruction(function: Function, instruction: Instruction) -> str:
    immediates, operands = instruction.immediates, _registers(instruction.operands)
    if instruction.opcode == "constant" and width(type := function.registers[instruction.results[0]]) is None:
        immediates = [str(from_bits(bits, type)) for bits in immediates]
    if instruction.opcode in KERNELS:
        call = KernelCall.of(instruction)
        parts = [
            f"{b.element} r{b.buffer}+r{b.offset} [{_registers(b.sizes)}] by [{_registers(b.strides)}]"
            for b in call.buffers
        ]
        immediates, operands = call.settings, ", ".join([*parts, *map("r{}".format, call.scalars)])
    settings = f"<{', '.join(map(_immediate, immediates))}>" if immediates else ""
    return f"{instruction.opcode}{settings} {operands}".rstrip()
