"""The program that every core runs: its part of the work, between the locks of its buffers.

A core does rounds for ever, as its DMAs do, so it does not know where one launch ends and the next
starts. Loops are unrolled by the depth of the rings, so that each op names its buffers. LLVM then
knows that they do not alias.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import func
from xdsl.dialects.builtin import (
    FunctionType,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Region, SSAValue

from tilewright.codegen.tiling.tile import sequential_loops
from tilewright.dialects.aie import IntrinsicOp
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, Variable
from tilewright.ir.linalg import nest
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.types import element_bytes, element_type, memref_type, shape_of, static_shape
from tilewright.runtime.aie.device import FIRST_CORE_ROW, Device
from tilewright.runtime.aie.program import Buffer, entry_name
from tilewright.targets.aie.patterns import tile_pattern
from tilewright.targets.aie.placement import Placement, Ring
from tilewright.targets.aie.plan import DEPTH
from tilewright.targets.aie.routes import Route, Work, total_trips

PROGRAM = "program"
"""The function that each core's entry calls."""


def intrinsic(
    builder: Builder, name: str, operands: Sequence[SSAValue | int], *types: Attribute
) -> Sequence[SSAValue]:
    values = [builder.constant(value, i32) if isinstance(value, int) else value for value in operands]
    return builder.op(IntrinsicOp.name, values, types, {"intrinsic": StringAttr(name)}).results


def declare_buffer(builder: Builder, name: str, size: int, device: Device) -> None:
    properties = {
        "sym_name": StringAttr(name),
        "sym_visibility": StringAttr("public"),
        "type": memref_type([size], i8),
        "initial_value": UnitAttr(),
        "alignment": IntegerAttr(device.access_bytes, i64),
    }
    builder.op("memref.global", properties=properties)


def build_code(work: Work, placement: Placement, device: Device) -> ModuleOp:
    code = ModuleOp([])
    top = Builder(code.body.block, None, work.multiply.location)
    cores = [tile for tile in placement.tiles if tile.row >= FIRST_CORE_ROW]
    for buffer in cores[0].buffers:
        declare_buffer(top, buffer.name, buffer.size, device)
    with _function(top, PROGRAM, "private") as builder:
        _Program(work, placement, device).emit(builder)
    for tile in cores:
        with _function(top, entry_name(tile.column, tile.row), None) as builder:
            builder.op("func.call", properties={"callee": SymbolRefAttr(PROGRAM)})
    return code


@contextmanager
def _function(top: Builder, name: str, visibility: str | None) -> Iterator[Builder]:
    builder = Builder(Block(), None, top.location)
    top.insert(func.FuncOp(name, FunctionType.from_lists([], []), Region(builder.block), visibility))
    yield builder
    builder.op("func.return")


class _Program:
    def __init__(self, work: Work, placement: Placement, device: Device):
        self.work, self.memory, self.device = work, placement.core, device
        self.rings = self.memory.lhs, self.memory.rhs, self.memory.result
        self.taken = {ring.free: 0 for ring in self.rings}
        """For each ring, how many buffers the code so far takes in one pass through every loop."""

    def emit(self, builder: Builder) -> None:
        steps = total_trips(self.work.steps)
        per_round = steps + len(self.work.lhs_extras), steps + len(self.work.rhs_extras), 1
        returns = all(count % len(ring.buffers) == 0 for count, ring in zip(per_round, self.rings))
        test, body = builder.inside(Block()), builder.inside(Block())
        builder.op("scf.while", regions=[Region(test.block), Region(body.block)])
        test.op("scf.condition", [test.constant(1, i1)])
        for _ in range(1 if returns else DEPTH):
            self._round(body)
        body.op("scf.yield")

    def _round(self, builder: Builder) -> None:
        work, memory = self.work, self.memory
        buffers = dict(zip((extra.local for extra in work.lhs_extras + work.rhs_extras), memory.extras))
        for ring, carrier, extras in (
            (memory.lhs, work.lhs, work.lhs_extras),
            (memory.rhs, work.rhs, work.rhs_extras),
        ):
            for extra in extras:
                with self._holding(builder, ring, ring.full, ring.free) as slot:
                    self._unpack(builder, slot, carrier, extra, buffers[extra.local])
        sums = work.multiply.outputs[0]
        if memory.sums is not None:
            self._sum(builder, memory.sums)
        with self._holding(builder, memory.result, memory.result.free, memory.result.full) as result:
            if memory.sums is None:
                self._sum(builder, result)
            else:
                _on_buffers(builder, work.finish, {sums: memory.sums, work.result.local: result, **buffers})

    def _sum(self, builder: Builder, buffer: Buffer) -> None:
        work, memory, sums = self.work, self.memory, self.work.multiply.outputs[0]

        def step(inner: Builder) -> None:
            with (
                self._holding(inner, memory.lhs, memory.lhs.full, memory.lhs.free) as lhs,
                self._holding(inner, memory.rhs, memory.rhs.full, memory.rhs.free) as rhs,
            ):
                _on_buffers(inner, work.multiply, {work.lhs.local: lhs, work.rhs.local: rhs, sums: buffer})

        _on_buffers(builder, work.zero, {sums: buffer})
        _repeat(builder, total_trips(work.steps), DEPTH, step)

    @contextmanager
    def _holding(self, builder: Builder, ring: Ring, acquire: int, release: int) -> Iterator[Buffer]:
        intrinsic(builder, "acquire", [self.device.own_locks + acquire, -1])
        yield ring.buffers[self.taken[ring.free] % len(ring.buffers)]
        self.taken[ring.free] += 1
        intrinsic(builder, "release", [self.device.own_locks + release, 1])

    def _unpack(self, builder: Builder, slot: Buffer, carrier: Route, extra: Route, buffer: Buffer) -> None:
        """Picks an extra out of the factor's buffer that it came in, shuffled by a DMA like a factor."""
        shape, size = static_shape(extra.local.type) or (), element_bytes(extra.local.type)
        *_, block, row, column = (Index.atom(Variable(loop, extent)) for loop, extent in enumerate(shape))
        is_by_row = carrier is self.work.lhs
        sent = (block * shape[-2] + row if is_by_row else block * shape[-1] + column) * size
        pattern = tile_pattern(carrier.in_memory_tile, self.device.memory)
        arrived = Index(0)
        for extent, stride in zip(pattern.sizes, pattern.strides):
            arrived = arrived * extent + sent // stride % extent
        index = (arrived // size).substitute(
            {Variable(loop, n): Index.loop(loop) for loop, n in enumerate(shape)}
        )
        source = _view(builder, slot, memref_type([slot.size // size], element_type(extra.local.type)))
        target = Access(_view(builder, buffer, extra.local.type), nest.loop_indices(len(shape)))
        nest.generic(builder, [Access(source, (index,))], [target], [False] * len(shape), lambda _, e: e[:1])


def _repeat(builder: Builder, count: int, period: int, body: Callable[[Builder], None]) -> None:
    """Runs `body` `count` times. After `period` of them the rings are back where they started."""
    turns, rest = divmod(count, period)
    if turns:
        inner = builder if turns == 1 else sequential_loops(builder, [Index(turns)])[0]
        for _ in range(period):
            body(inner)
    for _ in range(rest):
        body(builder)


def _view(builder: Builder, buffer: Buffer, like: Attribute) -> SSAValue:
    name = {"name": SymbolRefAttr(buffer.name)}
    raw = builder.pure("memref.get_global", type=memref_type([buffer.size], i8), properties=name)
    return builder.pure(
        "memref.view", raw, builder.constant(0), type=memref_type(shape_of(like), element_type(like))
    )


def _on_buffers(builder: Builder, op: GenericOp, buffers: Mapping[SSAValue, Buffer]) -> None:
    copy = Nest.of(op)
    for side in (copy.inputs, copy.outputs):
        side[:] = [Access(_view(builder, buffers[a.value], a.value.type), a.indices) for a in side]
    copy.build(builder)
