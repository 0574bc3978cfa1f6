"""The program that the VM runs, and its encoding.

Each register of a function has one type and is written by one instruction. Control flow is structured:
an instruction may hold blocks, which see the registers around them.

The code is a sequence of 32-bit words. A list is its length and then its items. Opcodes, types and other
constants are positions in a pool.

    function    = list of types, block
    block       = list of parameter registers, list of instructions, list of result registers
    instruction = opcode, then a list each of result registers, operand registers, immediates and blocks
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tilewright.elements import Array

Immediate: TypeAlias = int | str
Item = TypeVar("Item")

REF = "ref"
"""The type of a register that holds a buffer or a memref. Every other type is an element's."""
WORD = np.dtype("<u4")


@dataclass(frozen=True)
class Instruction:
    opcode: str
    results: Sequence[int] = ()
    operands: Sequence[int] = ()
    immediates: Sequence[Any] = ()
    blocks: Sequence[Block] = ()


@dataclass(frozen=True)
class Block:
    parameters: Sequence[int]
    instructions: Sequence[Instruction]
    results: Sequence[int]


@dataclass(frozen=True)
class Function:
    registers: Sequence[str]
    """The type of each."""
    body: Block


@dataclass(frozen=True)
class Global:
    data: Array
    """The initial contents, as little-endian bytes."""
    is_mutable: bool


@dataclass(frozen=True)
class Program:
    functions: Mapping[str, Function]
    globals: Mapping[str, Global]


def encode(functions: Mapping[str, Function]) -> tuple[list[Immediate], bytes]:
    """The pool and the code."""
    pool: dict[Immediate, int] = {}
    words: list[int] = []

    def constant(value: Immediate) -> None:
        words.append(pool.setdefault(value, len(pool)))

    def items(write: Callable[[Item], None], values: Sequence[Item]) -> None:
        words.append(len(values))
        for value in values:
            write(value)

    def instruction(value: Instruction) -> None:
        constant(value.opcode)
        items(words.append, value.results)
        items(words.append, value.operands)
        items(constant, value.immediates)
        items(block, value.blocks)

    def block(value: Block) -> None:
        items(words.append, value.parameters)
        items(instruction, value.instructions)
        items(words.append, value.results)

    def function(name: str) -> None:
        constant(name)
        items(constant, functions[name].registers)
        block(functions[name].body)

    items(function, list(functions))
    return list(pool), np.array(words, WORD).tobytes()


def decode(pool: Sequence[Immediate], code: bytes | memoryview) -> dict[str, Function]:
    """Raises ValueError if the words are not a list of functions. What they say is left to the verifier."""
    words: Iterator[int] = iter(np.frombuffer(code, WORD).tolist())

    def word() -> int:
        if (value := next(words, None)) is None:
            raise ValueError("the code ends too soon")
        return value

    def constant() -> Immediate:
        if (position := word()) >= len(pool):
            raise ValueError(f"the pool has no entry {position}")
        return pool[position]

    def name() -> str:
        return str(constant())

    def items(read: Callable[[], Item]) -> list[Item]:
        return [read() for _ in range(word())]

    def instruction() -> Instruction:
        return Instruction(name(), items(word), items(word), items(constant), items(block))

    def block() -> Block:
        return Block(items(word), items(instruction), items(word))

    functions = dict(items(lambda: (name(), Function(items(name), block()))))
    if next(words, None) is not None:
        raise ValueError("there are words after the last function")
    return functions
