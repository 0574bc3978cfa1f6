"""An array as IR in the dialects of Xilinx/mlir-aie.

    aie.device(npu1) @matmul {
      aie.tile, aie.buffer, aie.lock, aie.flow
      aie.memtile_dma(%tile_0_1) { a block for each descriptor }
      func.func private @program(%lhs0: memref<4096xi8>, %lhs_full: index, ...) { scf.while ... }
      aie.core(%tile_0_2) { func.call @program(%lhs0_0_2, %lhs_full_0_2, ...) }
      aie.runtime_sequence(%a: memref<1024xi32>, ...) { aiex.dma_configure_task_for ... }
    }

The form is their explicit one, with no object FIFOs, so that their passes have nothing left to place.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import (
    DenseArrayBase,
    FunctionType,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnregisteredOp,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilewright.dialects.aie import IntrinsicOp
from tilewright.dialects.mlir_aie import INTRINSIC_PREFIX, OPS
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.passes import error_at, ops_of, walk
from tilewright.ir.program import functions
from tilewright.ir.types import INDEX, element_bytes, memref_type, shape_of
from tilewright.runtime.aie.device import DEVICES, FIRST_CORE_ROW, MEMORY_ROW, SHIM_ROW, WORD, Device
from tilewright.runtime.aie.program import Descriptor, Pattern, Port, Program, Tile, Transfer, entry_name
from tilewright.targets.aie.core_code import PROGRAM


def suffix(column: int, row: int) -> str:
    """Ends the name of a tile's buffer or lock, since a device has one symbol table."""
    return f"_{column}_{row}"


@lru_cache(maxsize=4096, typed=True)
def _attribute(value: str | int | tuple[int, ...]) -> Attribute:
    if isinstance(value, int):
        return IntegerAttr(value, i1 if isinstance(value, bool) else i32)
    return StringAttr(value) if isinstance(value, str) else DenseArrayBase.from_list(i64, value)


def _add(
    builder: Builder,
    name: str,
    operands: Sequence[SSAValue] = (),
    type: Attribute | None = None,
    blocks: Sequence[Block] = (),
    successors: Sequence[Block] = (),
    **fields: str | int | tuple[int, ...],
) -> Operation:
    op = OPS[name].create(
        operands=operands,
        result_types=[type] if type else [],
        properties={field: _attribute(value) for field, value in fields.items()},
        regions=[Region(blocks)] if blocks else [],
        successors=successors,
    )
    return builder.insert(op)


def to_device(program: Program, code: ModuleOp) -> Operation:
    """Builds an `aie.device`. The cores' code comes from `code`, and everything else from `program`."""
    device, top = DEVICES[program.device], Builder(Block())
    ports = sorted({port for flow in program.flows for port in (flow.source, *flow.targets)})
    values: dict[str, SSAValue] = {}

    def name(hint: str, op: Operation) -> None:
        values[hint] = op.results[0]
        values[hint].name_hint = _hint(hint)

    def tile_of(place: Tile | Port) -> SSAValue:
        return values["tile" + suffix(*place[:2])]

    for column, row in sorted({port[:2] for port in ports} | {tile[:2] for tile in program.tiles}):
        name("tile" + suffix(column, row), _add(top, "aie.tile", [], INDEX, col=column, row=row))
    for tile in program.tiles:
        at = suffix(*tile[:2])
        for label, address, size in tile.buffers:
            # A core views bytes. A memory tile's descriptors stride over words.
            type = memref_type([size // WORD], i32) if tile.row == MEMORY_ROW else memref_type([size], i8)
            name(
                label + at,
                _add(top, "aie.buffer", [tile_of(tile)], type, sym_name=label + at, address=address),
            )
        for id, label, initial in tile.locks:
            lock = _add(top, "aie.lock", [tile_of(tile)], INDEX, lockID=id, init=initial, sym_name=label + at)
            name(label + at, lock)
    for source, targets in program.flows:
        for target in targets:
            _add(
                top,
                "aie.flow",
                [tile_of(source), tile_of(target)],
                source_bundle="DMA",
                source_channel=source.channel,
                dest_bundle="DMA",
                dest_channel=target.channel,
            )
    for tile in program.tiles:
        kind = "aie.memtile_dma" if tile.row == MEMORY_ROW else "aie.mem"
        _add(top, kind, [tile_of(tile)], INDEX, _channels(tile, values))

    cores = [tile for tile in program.tiles if tile.row >= FIRST_CORE_ROW]
    parameters = _share_code(top, code, cores, device)
    for tile in cores:
        inner, at = Builder(Block()), suffix(*tile[:2])
        labels = {device.own_locks + lock.id: lock.name for lock in tile.locks}
        arguments = [
            values.get(labels.get(key, "") + at if isinstance(key, int) else key + at) for key in parameters
        ]
        if None in arguments:
            key = parameters[arguments.index(None)]
            what = f"lock id {key}" if isinstance(key, int) else f"the buffer {key}"
            raise error_at(code, f"the core of {tile} uses {what}, which the tile lacks")
        inner.op("func.call", list(filter(None, arguments)), [], {"callee": SymbolRefAttr(PROGRAM)})
        _add(inner, "aie.end")
        _add(top, "aie.core", [tile_of(tile)], INDEX, [inner.block], stack_size=device.stack_bytes)

    for port in (port for port in ports if port.row == SHIM_ROW):
        _add(
            top,
            "aie.shim_dma_allocation",
            [tile_of(port)],
            sym_name=_allocation(port),
            direction=port.direction,
            channel=port.channel,
        )
    _add(top, "aie.runtime_sequence", blocks=[_sequence(program)])
    op = _add(Builder(Block()), "aie.device", blocks=[top.block], device=device.name, sym_name=program.name)
    op.detach()
    return op


def _hint(name: str) -> str:
    """xDSL takes a trailing `_2` for a count of its own, and drops it."""
    stem, column, row = name.rsplit("_", 2)
    return f"{stem}.{column}.{row}"


def _allocation(port: Port) -> str:
    return f"{port.direction.lower()}{port.channel}{suffix(*port[:2])}"


def _use_lock(builder: Builder, lock: SSAValue, amount: int, releases: bool) -> None:
    action = "Release" if releases else "AcquireGreaterEqual"
    _add(builder, "aie.use_lock", [lock, builder.constant(amount, i32)], action=action)


def _descriptor(
    builder: Builder, buffer: SSAValue, id: int, pattern: Pattern, dimensions: Sequence[tuple[int, int]]
) -> None:
    size = element_bytes(buffer.type)
    fields: dict[str, str | int | tuple[int, ...]] = {
        "offset": pattern.offset // size,
        "len": pattern.length // size,
    }
    if len(dimensions) > 1 or dimensions[0][1] != 1:
        fields["sizes"], fields["strides"] = zip(*dimensions)
    _add(builder, "aie.dma_bd", [buffer], None, (), (), bd_id=id, **fields)


def _channels(tile: Tile, values: dict[str, SSAValue]) -> list[Block]:
    at = suffix(*tile[:2])
    locks = {lock.id: values[lock.name + at] for lock in tile.locks}
    starts = [Block() for _ in range(len(tile.channels) + 1)]
    blocks = {descriptor.id: Block() for descriptor in tile.descriptors}

    def describe(builder: Builder, descriptor: Descriptor) -> None:
        pattern = descriptor.pattern
        dimensions = pattern.in_words() if tile.row == MEMORY_ROW else [*zip(pattern.sizes, pattern.strides)]
        _use_lock(builder, locks[descriptor.acquire], 1, releases=False)
        _descriptor(builder, values[descriptor.buffer + at], descriptor.id, pattern, dimensions)
        _use_lock(builder, locks[descriptor.release], 1, releases=True)
        _add(builder, "aie.next_bd", successors=[blocks[descriptor.next]])

    for (direction, number, first), block, following in zip(tile.channels, starts, starts[1:]):
        successors = [blocks[first], following]
        _add(Builder(block), "aie.dma_start", [], i1, (), successors, direction=direction, channel=number)
    for descriptor in tile.descriptors:
        describe(Builder(blocks[descriptor.id]), descriptor)
    _add(Builder(starts[-1]), "aie.end")
    return [*starts[:-1], *blocks.values(), starts[-1]]


def _share_code(top: Builder, code: ModuleOp, cores: Sequence[Tile], device: Device) -> list[str | int]:
    """Copies the functions. `@program` takes what it uses of a tile: the buffers and lock ids returned.

    Those buffers are not `noalias`, since DMAs write them while it runs.
    """
    entries = {entry_name(*tile[:2]) for tile in cores}
    copies = {
        f.sym_name.data: top.insert(f.clone()) for f in functions(code) if f.sym_name.data not in entries
    }
    main, parameters = copies[PROGRAM], dict[str | int, SSAValue]()
    lock_names = {device.own_locks + lock.id: lock.name for lock in cores[0].locks}

    def parameter(key: str | int, type: Attribute) -> SSAValue:
        if key not in parameters:
            parameters[key] = main.body.block.insert_arg(type, len(parameters))
            parameters[key].name_hint = key if isinstance(key, str) else lock_names.get(key)
        return parameters[key]

    for load in ops_of(main, memref.GetGlobalOp):
        replace(load, [parameter(load.name_.string_value(), load.memref.type)])
    for op in ops_of(main, IntrinsicOp):
        if (name := op.intrinsic.data) in ("acquire", "release"):
            lock, value = (constant_integer(operand) or 0 for operand in op.operands)
            releases = name == "release"
            _use_lock(Builder.before(op), parameter(lock, INDEX), value if releases else -value, releases)
            erase(op)
    main.function_type = FunctionType.from_lists(main.body.block.arg_types, [])
    for function in copies.values():
        remove_unused(function)
        _to_their_ops(function, device)
    return list(parameters)


def _to_their_ops(function: func.FuncOp, device: Device) -> None:
    for op in walk(function):
        op.attributes = {name: value for name, value in op.attributes.items() if not name.startswith("tw.")}
        if isinstance(op, IntrinsicOp):
            theirs = UnregisteredOp.with_name(INTRINSIC_PREFIX + op.intrinsic.data)
            made = theirs.create(operands=op.operands, result_types=op.result_types)
            replace(op, Builder.before(op).insert(made).results)
        elif op.name in ("vector.load", "vector.store"):
            # MLIR would assume that of one element, and AMD's back end needs that of a word at least.
            type = (op.results or op.operands)[0].type
            size = (shape_of(type)[0] or 1) * element_bytes(type)
            op.properties["alignment"] = IntegerAttr(min(size, device.access_bytes), i64)


def _shim_dimensions(transfer: Transfer) -> list[tuple[int, int]]:
    """In their order: the runs, if those advance, and then three, of which only the first has no wrap."""
    outermost, *inner = transfer.pattern.in_words()
    unused = (1, 0)
    if inner or outermost[1] != 1:
        inner = inner or [(1, 1)]
        dimensions = [outermost, *[unused] * (2 - len(inner)), *inner]
    else:
        dimensions = [unused, unused, outermost] if transfer.run_stride else [outermost]
    return [(transfer.runs, transfer.run_stride // WORD), *dimensions] if transfer.run_stride else dimensions


def _sequence(program: Program) -> Block:
    builder = Builder(Block(arg_types=[memref_type([each.size // WORD], i32) for each in program.arguments]))
    queued: dict[Port, deque[SSAValue]] = defaultdict(deque)
    for port, transfer in program.sequence:
        if transfer is None:
            _add(builder, "aiex.dma_await_task", [queued[port].popleft()])
            continue
        inner, buffer = Builder(Block()), builder.block.args[transfer.argument]
        _descriptor(inner, buffer, transfer.descriptor, transfer.pattern, _shim_dimensions(transfer))
        _add(inner, "aie.end")
        [task] = _add(
            builder,
            "aiex.dma_configure_task_for",
            type=INDEX,
            blocks=[inner.block],
            alloc=_allocation(port),
            issue_token=True,
            repeat_count=transfer.runs - 1,
        ).results
        _add(builder, "aiex.dma_start_task", [task])
        queued[port].append(task)
    return builder.block
