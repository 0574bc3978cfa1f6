"""Places buffers, locks and DMA descriptors on tiles, and connects the tiles by streams.

      rhs of column 0      lhs of row 0 ->          Every queue is a ring of buffers with two locks:
row 3   core --- core --- core --- core             one counts the free buffers and one the full.
row 2   core --- core --- core --- core
row 1   memory   memory   memory   memory           The memory tile of a column broadcasts that
row 0   shim     shim     shim     shim             column's rhs and some row's lhs, and joins
                                                    the column's results.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.runtime.aie.device import FIRST_CORE_ROW, MEMORY_ROW, SHIM_ROW, Device
from tilewright.runtime.aie.program import (
    Buffer,
    Channel,
    Descriptor,
    Direction,
    Flow,
    Lock,
    Pattern,
    Port,
    Tile,
)
from tilewright.targets.aie.patterns import tile_pattern
from tilewright.targets.aie.plan import DEPTH
from tilewright.targets.aie.routes import Route, Work, byte_size
from tilewright.targets.aie.work import Mapping

LHS_CHANNEL, RHS_CHANNEL, RESULT_CHANNEL = 0, 1, 0
"""A shim and a core both use these channels."""


class Ring(NamedTuple):
    buffers: list[Buffer]
    free: int
    full: int


@dataclass
class TileBuilder:
    column: int
    row: int
    device: Device
    buffers: list[Buffer] = field(default_factory=list)
    locks: list[Lock] = field(default_factory=list)
    descriptors: list[Descriptor] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)

    def buffer(self, name: str, size: int) -> Buffer:
        start = self.device.stack_bytes if self.row >= FIRST_CORE_ROW else 0
        free = max((buffer.address + buffer.size for buffer in self.buffers), default=start)
        self.buffers.append(Buffer(name, free + -free % self.device.access_bytes, size))
        return self.buffers[-1]

    def ring(self, name: str, size: int, depth: int = DEPTH) -> Ring:
        free, full = len(self.locks), len(self.locks) + 1
        self.locks += [
            Lock(free, f"{name.rstrip('_')}_free", depth),
            Lock(full, f"{name.rstrip('_')}_full", 0),
        ]
        return Ring([self.buffer(f"{name}{number}", size) for number in range(depth)], free, full)

    def channel(self, direction: Direction, rings: Sequence[Ring], route: Route | None = None) -> Port:
        """The next free channel. It serves the rings in turn, and reorders them for a route's core."""
        kind = self.device.kind(self.row)
        number = sum(channel.direction == direction for channel in self.channels)
        pool = kind.pool(number)
        first = pool.start + sum(descriptor.id in pool for descriptor in self.descriptors)
        chain = [(ring, ring.buffers[slot]) for slot in range(len(rings[0].buffers)) for ring in rings]
        for position, (ring, buffer) in enumerate(chain):
            pattern = tile_pattern(route.in_memory_tile, kind) if route else Pattern(0, (buffer.size,), (1,))
            locks = (ring.free, ring.full) if direction == "S2MM" else (ring.full, ring.free)
            following = first + (position + 1) % len(chain)
            self.descriptors.append(Descriptor(first + position, buffer.name, pattern, *locks, following))
        self.channels.append(Channel(direction, number, first))
        return Port(self.column, self.row, direction, number)

    def tile(self) -> Tile:
        parts = tuple(self.buffers), tuple(self.locks), tuple(self.descriptors), tuple(self.channels)
        return Tile(self.column, self.row, *parts)


@dataclass(frozen=True)
class CoreMemory:
    """What every core has, at the same addresses."""

    lhs: Ring
    rhs: Ring
    result: Ring
    sums: Buffer | None
    extras: list[Buffer]
    """The buffers for the extra operands of the lhs, and then for those of the rhs."""


@dataclass(frozen=True)
class Placement:
    tiles: list[Tile]
    flows: list[Flow]
    core: CoreMemory


def rows_by_shim(mapping: Mapping) -> list[range]:
    """The rows of cores whose lhs enters at each column."""
    share = -(-mapping.rows // mapping.shims)
    return [range(first, min(first + share, mapping.rows)) for first in range(0, mapping.rows, share)]


def place(work: Work, device: Device) -> Placement:
    mapping = work.mapping
    core = TileBuilder(0, FIRST_CORE_ROW, device)
    memory = CoreMemory(
        core.ring("lhs", work.lhs.size),
        core.ring("rhs", work.rhs.size),
        core.ring("result", work.result.size, mapping.result_buffers),
        core.buffer("sums", byte_size(work.multiply.outputs[0])) if work.has_finish else None,
        [
            core.buffer(f"extra{n}", byte_size(extra.local))
            for n, extra in enumerate(work.lhs_extras + work.rhs_extras)
        ],
    )
    core.channel("S2MM", [memory.lhs])
    core.channel("S2MM", [memory.rhs])
    core.channel("MM2S", [memory.result])
    columns = max(mapping.columns, len(rows_by_shim(mapping)))
    memory_tiles = [TileBuilder(column, MEMORY_ROW, device) for column in range(columns)]
    flows = [flow for tile in memory_tiles for flow in _connect(tile, work)]
    cores = [
        core.tile()._replace(column=column, row=FIRST_CORE_ROW + row)
        for column in range(mapping.columns)
        for row in range(mapping.rows)
    ]
    return Placement([*(tile.tile() for tile in memory_tiles), *cores], flows, memory)


def _connect(tile: TileBuilder, work: Work) -> Iterator[Flow]:
    """Sets up a memory tile, and gives the streams that touch it."""
    mapping, column = work.mapping, tile.column

    def shim(direction: Direction, channel: int) -> Port:
        return Port(column, SHIM_ROW, direction, channel)

    def cores(columns: Sequence[int], rows: Sequence[int], channel: int) -> tuple[Port, ...]:
        return tuple(
            Port(across, FIRST_CORE_ROW + row, "S2MM", channel) for across in columns for row in rows
        )

    for rows in rows_by_shim(mapping)[column : column + 1]:
        rings = [tile.ring(f"lhs_row{row}_", work.lhs.size) for row in rows]
        yield Flow(shim("MM2S", LHS_CHANNEL), (tile.channel("S2MM", rings),))
        for row, ring in zip(rows, rings):
            yield Flow(
                tile.channel("MM2S", [ring], work.lhs), cores(range(mapping.columns), [row], LHS_CHANNEL)
            )
    if column >= mapping.columns:
        return
    ring = tile.ring("rhs", work.rhs.size)
    yield Flow(shim("MM2S", RHS_CHANNEL), (tile.channel("S2MM", [ring]),))
    yield Flow(tile.channel("MM2S", [ring], work.rhs), cores([column], range(mapping.rows), RHS_CHANNEL))
    rings = [tile.ring(f"result_row{row}_", work.result.size) for row in range(mapping.rows)]
    for row, ring in enumerate(rings):
        source = Port(column, FIRST_CORE_ROW + row, "MM2S", RESULT_CHANNEL)
        yield Flow(source, (tile.channel("S2MM", [ring], work.result),))
    yield Flow(tile.channel("MM2S", rings), (shim("S2MM", RESULT_CHANNEL),))
