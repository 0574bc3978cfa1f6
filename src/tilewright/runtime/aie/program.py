"""An array program: all that is loaded into the NPU for one dispatch.

The records are named tuples, so that a program is JSON as it stands. Addresses, sizes and strides
count bytes.
"""

from __future__ import annotations

import math
from functools import cache
from types import UnionType
from typing import Any, Literal, NamedTuple, TypeAlias, get_args, get_origin, get_type_hints

from tilewright.runtime.aie.device import WORD

Direction: TypeAlias = Literal["S2MM", "MM2S"]
"""Stream to memory, or memory to stream."""


class Pattern(NamedTuple):
    """The bytes that a DMA visits: a nest of loops, outermost first, of which the last has stride 1."""

    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.sizes)

    @property
    def end(self) -> int:
        return self.offset + 1 + sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides))

    def in_words(self) -> list[tuple[int, int]]:
        """The size and stride of each dimension as the hardware's fields hold them."""
        outer = [(size, stride // WORD) for size, stride in zip(self.sizes[:-1], self.strides[:-1])]
        return outer if outer and self.sizes[-1] == WORD else [*outer, (self.sizes[-1] // WORD, 1)]


class Buffer(NamedTuple):
    name: str
    address: int
    size: int


class Lock(NamedTuple):
    id: int
    name: str
    initial: int


class Descriptor(NamedTuple):
    """Takes 1 from the lock `acquire`, moves the bytes, adds 1 to `release`, and goes on to `next`."""

    id: int
    buffer: str
    pattern: Pattern
    acquire: int
    release: int
    next: int


class Channel(NamedTuple):
    direction: Direction
    number: int
    first: int
    """The descriptor that it starts with."""


class Tile(NamedTuple):
    column: int
    row: int
    buffers: tuple[Buffer, ...]
    locks: tuple[Lock, ...]
    descriptors: tuple[Descriptor, ...]
    channels: tuple[Channel, ...]

    def __str__(self) -> str:
        return f"tile ({self.column}, {self.row})"


class Port(NamedTuple):
    column: int
    row: int
    direction: Direction
    channel: int

    def __str__(self) -> str:
        return f"{self.direction} channel {self.channel} of tile ({self.column}, {self.row})"


class Flow(NamedTuple):
    """A stream. With several targets it is a broadcast, and moves only when all of them are ready."""

    source: Port
    targets: tuple[Port, ...]


class Transfer(NamedTuple):
    """A shim's task. Its address is the argument's, plus that one's run-time offset, plus the pattern's."""

    descriptor: int
    argument: int
    pattern: Pattern
    runs: int
    run_stride: int
    """What each run adds to the address: 0 repeats the same bytes."""


class Command(NamedTuple):
    """One step of the host sequence: queues a transfer, or without one waits for the port's oldest."""

    port: Port
    transfer: Transfer | None


class Step(NamedTuple):
    """What the cycle model expects of a core. It decides estimated times, and never a result."""

    action: Literal["work", "acquire", "release", "repeat", "for ever"]
    amount: int
    """Cycles, the lock intrinsic's value, or the number of repeats."""
    lock: int = 0
    body: tuple[Step, ...] = ()


class Code(NamedTuple):
    """One LLVM module, with an entry `core_<column>_<row>` for each core. Buffers are its globals."""

    llvm: str
    estimated_bytes: int
    schedule: tuple[Step, ...]


class Argument(NamedTuple):
    """A host buffer. A launch passes its base, and an offset that counts elements."""

    size: int
    element_bytes: int


class Program(NamedTuple):
    name: str
    device: str
    arguments: tuple[Argument, ...]
    tiles: tuple[Tile, ...]
    flows: tuple[Flow, ...]
    sequence: tuple[Command, ...]
    code: Code
    stays_loaded: bool = False
    """Whether a launch finds the array as the last one left it. In older artifacts the cores end."""


def launch_name(array: str) -> str:
    """The external function through which the host program runs an array."""
    return f"{array}.launch"


def entry_name(column: int, row: int) -> str:
    return f"core_{column}_{row}"


def from_json(value: Any) -> Program:
    program: Program = _decode(value, Program)
    return program


@cache
def _field_types(record: type) -> list[Any]:
    return list(get_type_hints(record).values())


def _decode(value: Any, kind: Any) -> Any:
    if not isinstance(value, list):
        return value
    if get_origin(kind) is tuple:
        return tuple(_decode(item, get_args(kind)[0]) for item in value)
    if isinstance(kind, UnionType):
        return _decode(value, get_args(kind)[0])
    return kind(*map(_decode, value, _field_types(kind)))
