"""Reads the text of an export into the program that the simulator runs.

Every array comes this way, so the simulator sees only what AMD's tools would. Each op has the meaning
that mlir-aie's own lowering gives it (`AIEDMATasksToNPU.cpp`, `AIELocalizeLocks.cpp` and
`AIECoreToStandard.cpp`), and a use of one that the simulator cannot follow is refused.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, cast

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, SymbolRefAttr, UnregisteredOp
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue

from tilewright.dialects.aie import values_of
from tilewright.dialects.mlir_aie import INTRINSIC_PREFIX, OPS
from tilewright.frontend.parse import read_module
from tilewright.frontend.reader.operations import Reader
from tilewright.frontend.reader.source import Source
from tilewright.frontend.verify import verify
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.passes import error_at, walk
from tilewright.ir.types import element_bytes
from tilewright.runtime.aie.device import DEVICES, SHIM_ROW, WORD, Device
from tilewright.runtime.aie.program import (
    Argument,
    Buffer,
    Channel,
    Code,
    Command,
    Descriptor,
    Flow,
    Lock,
    Pattern,
    Port,
    Program,
    Tile,
    Transfer,
    entry_name,
)
from tilewright.targets.aie.core_code import declare_buffer, intrinsic
from tilewright.targets.aie.export import suffix
from tilewright.targets.aie.llvm import core_llvm
from tilewright.targets.aie.model.cycles import CoreModel
from tilewright.targets.aie.model.legal_forms import first_illegal
from tilewright.targets.aie.routes import byte_size


def read_export(text: str, model: CoreModel | None = None) -> list[Program]:
    """A program for each `aie.device`."""
    reader = Reader(Source(text, "<mlir-aie>"), {}, allow_unregistered=True)
    for op in OPS.values():
        reader.ctx.load_op(op)
    module = read_module(reader)
    verify(module)
    return [_program(op, model or CoreModel()) for op in module.ops]


def _need(holds: object, op: Operation, rule: str) -> None:
    if not holds:
        raise error_at(op, f"'{op.name}' {rule}")


def _source(value: SSAValue, name: str) -> Operation:
    """The op that defines a value, which must be of one kind."""
    owner = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
    assert owner is not None
    _need(owner.name == name, owner, f"gives a value that is used as that of '{name}'")
    return owner


def _place(tile: SSAValue) -> tuple[int, int]:
    fields = values_of(_source(tile, "aie.tile"))
    return fields["col"], fields["row"]


def _own(value: SSAValue, name: str, user: Operation) -> dict[str, Any]:
    """The fields of a buffer or lock of the tile that `user` is on, with the name that it has there."""
    op = _source(value, name)
    _need(op.operands[0] is user.operands[0], user, "uses a buffer or lock of another tile")
    fields = values_of(op)
    return fields | {"name": fields["sym_name"].removesuffix(suffix(*_place(op.operands[0])))}


def _program(op: Operation, model: CoreModel) -> Program:
    _need(op.name == "aie.device", op, "is outside a device")
    fields, ops = values_of(op), defaultdict[str, list[Operation]](list)
    for inner in op.regions[0].block.ops:
        ops[inner.name].append(inner)
    device = DEVICES[fields["device"]]
    _need(len(ops["aie.runtime_sequence"]) == 1 and ops["aie.core"], op, "needs one sequence and a core")
    flows: dict[Port, list[Port]] = defaultdict(list)
    for flow in ops["aie.flow"]:
        ends, (source, target) = values_of(flow), map(_place, flow.operands)
        flows[Port(*source, "MM2S", ends["source_channel"])].append(
            Port(*target, "S2MM", ends["dest_channel"])
        )
    ports = {}
    for allocation in ops["aie.shim_dma_allocation"]:
        shim = values_of(allocation)
        ports[shim["sym_name"]] = Port(*_place(allocation.operands[0]), shim["direction"], shim["channel"])
    sequence = ops["aie.runtime_sequence"][0].regions[0].block
    return Program(
        name=fields["sym_name"],
        device=device.name,
        arguments=tuple(Argument(byte_size(each), element_bytes(each.type)) for each in sequence.args),
        tiles=tuple(_tile(dma, ops) for dma in ops["aie.memtile_dma"] + ops["aie.mem"]),
        flows=tuple(Flow(source, tuple(targets)) for source, targets in flows.items()),
        sequence=tuple(_commands(sequence, ports)),
        code=_code(ops["aie.core"], ops["func.func"], device, model),
        stays_loaded=True,
    )


def _pattern(op: Operation, dimensions: Sequence[tuple[int, int]]) -> Pattern:
    fields, size = values_of(op), element_bytes(op.operands[0].type)
    moving = [(count, stride * size) for count, stride in dimensions if count > 1]
    _need(
        math.prod(count for count, _ in moving) == fields["len"],
        op,
        "has a length that is not that of its sizes",
    )
    run = moving.pop()[0] * size if moving and moving[-1][1] == size else size
    sizes, strides = zip(*moving, (run, 1))
    return Pattern(fields["offset"] * size, sizes, strides)


def _dimensions(op: Operation) -> list[tuple[int, int]]:
    fields = values_of(op)
    return list(zip(fields.get("sizes", [fields["len"]]), fields.get("strides", [1])))


def _tile(dma: Operation, ops: dict[str, list[Operation]]) -> Tile:
    def own(name: str) -> Iterator[tuple[Operation, dict[str, Any]]]:
        return ((op, _own(op.results[0], name, dma)) for op in ops[name] if op.operands[0] is dma.operands[0])

    def work_of(block: Block) -> list[Operation]:
        work = [op for op in block.ops if not isinstance(op, arith.ConstantOp)]
        actions = [values_of(op).get("action", op.name) for op in work]
        is_usual = actions == ["AcquireGreaterEqual", "aie.dma_bd", "Release", "aie.next_bd"]
        _need(
            is_usual and all(constant_integer(op.operands[1]) == 1 for op in work[::2]),
            work[0],
            "is in a descriptor other than: take 1 from a lock, move, add 1 to a lock, go on",
        )
        return work

    def id_of(block: Block) -> int:
        return cast(int, values_of(work_of(block)[1])["bd_id"])

    channels, starts = [], [dma.regions[0].blocks[0]]
    while (start := starts[-1].last_op) is not None and start.name == "aie.dma_start":
        fields = values_of(start)
        channels.append(Channel(fields["direction"], fields["channel"], id_of(start.successors[0])))
        _need(start.successors[1] not in starts, start, "leads back to an earlier one")
        starts.append(start.successors[1])
    descriptors = []
    for block in (block for block in dma.regions[0].blocks if block not in starts):
        acquire, move, release, following = work_of(block)
        locks = (_own(use.operands[0], "aie.lock", dma)["lockID"] for use in (acquire, release))
        buffer, pattern = _own(move.operands[0], "aie.buffer", dma)["name"], _pattern(move, _dimensions(move))
        descriptors.append(
            Descriptor(
                id_of(block), buffer, pattern, next(locks), next(locks), id_of(following.successors[0])
            )
        )
    return Tile(
        *_place(dma.operands[0]),
        tuple(Buffer(its["name"], its["address"], byte_size(op.results[0])) for op, its in own("aie.buffer")),
        tuple(Lock(its["lockID"], its["name"], its["init"]) for _, its in own("aie.lock")),
        tuple(descriptors),
        tuple(channels),
    )


def _commands(sequence: Block, ports: dict[str, Port]) -> Iterator[Command]:
    for op in sequence.ops:
        if op.name == "aiex.dma_configure_task_for":
            continue
        _need(op.name in ("aiex.dma_start_task", "aiex.dma_await_task"), op, "is not simulated in a sequence")
        task = _source(op.operands[0], "aiex.dma_configure_task_for")
        fields = values_of(task)
        port = ports.get(fields["alloc"])
        _need(port and port.row == SHIM_ROW, task, "names no allocation of a shim")
        _need(fields.get("issue_token"), task, "issues no token, so nothing can wait for it")
        # A wait takes the channel's next token, whichever task it names.
        transfer = (
            _transfer(task, fields.get("repeat_count", 0) + 1) if op.name.endswith("start_task") else None
        )
        yield Command(cast(Port, port), transfer)


def _transfer(task: Operation, runs: int) -> Transfer:
    move, *rest = task.regions[0].block.ops
    _need(move.name == "aie.dma_bd" and len(rest) == 1, task, "is simulated with one descriptor and no lock")
    [buffer], dimensions = move.operands, _dimensions(move)
    _need(isinstance(buffer, BlockArgument), move, "of a shim moves an argument of the sequence")
    wrap, stride = dimensions.pop(0) if len(dimensions) > 3 else (runs, 0)
    _need(wrap == runs, task, "is not repeated as often as its fourth dimension says")
    _need(
        [step for _, step in dimensions if step] == [1] or all(size < 1 << 10 for size, _ in dimensions[-2:]),
        move,
        "has over 1023 words in one of its two innermost dimensions",
    )
    pattern, argument = _pattern(move, dimensions), cast(BlockArgument, buffer).index
    return Transfer(values_of(move)["bd_id"], argument, pattern, runs, stride * WORD)


def _code(
    cores: Sequence[Operation], functions: Sequence[Operation], device: Device, model: CoreModel
) -> Code:
    """The cores' code in our ops. They all make one call, which becomes one without arguments."""
    calls = {_call(core, device) for core in cores}
    _need(len(calls) == 1, cores[0], "and the other cores must run the same function on their own buffers")
    [(callee, arguments)] = calls
    code = ModuleOp([])
    top = Builder(code.body.block)
    for function in cast(Sequence[func.FuncOp], functions):
        function.detach()
        top.insert(function)
        if function.sym_name.data == callee:
            _bind(function, arguments, device)
    for op in walk(code):
        _to_our_op(op)
    entries = [entry_name(*_place(core.operands[0])) for core in cores]
    for entry in entries:
        inner = Builder(Block())
        inner.op("func.call", properties={"callee": SymbolRefAttr(callee)})
        inner.op("func.return")
        top.insert(func.FuncOp(entry, FunctionType.from_lists([], []), Region(inner.block)))
    llvm = core_llvm(code, device)
    if (instruction := first_illegal(llvm)) is not None:
        raise error_at(cores[0], f"AMD's back end for aie2 has no rule for {instruction}")
    timing = model.program(code, entries[0])
    return Code(llvm, timing.code_bytes, timing.steps)


def _call(core: Operation, device: Device) -> tuple[str, tuple[str | int, ...]]:
    """What a core calls, with the names of the buffers and the ids of the locks as the core sees them."""
    call, *rest = core.regions[0].blocks[0].ops
    _need(isinstance(call, func.CallOp) and len(rest) == 1, core, "is simulated only if it makes one call")
    stack = values_of(core).get("stack_size", device.stack_bytes)
    _need(stack == device.stack_bytes, core, f"is simulated with a stack of {device.stack_bytes} bytes")
    return cast(func.CallOp, call).callee.string_value(), tuple(
        device.own_locks + _own(value, "aie.lock", core)["lockID"]
        if value.type.name == "index"
        else _own(value, "aie.buffer", core)["name"]
        for value in call.operands
    )


def _bind(function: func.FuncOp, arguments: Sequence[str | int], device: Device) -> None:
    block = function.body.block
    builder = Builder(block, block.first_op)
    for parameter, argument in list(zip(block.args, arguments)):
        if isinstance(argument, int):
            value = builder.constant(argument)
        else:
            declare_buffer(Builder.before(function), argument, byte_size(parameter), device)
            value = builder.pure(
                "memref.get_global", type=parameter.type, properties={"name": SymbolRefAttr(argument)}
            )
        parameter.replace_all_uses_with(value)
        block.erase_arg(parameter)
    function.function_type = FunctionType.from_lists([], [])


def _to_our_op(op: Operation) -> None:
    if op.name == "aie.use_lock":
        lock, amount = map(constant_integer, op.operands)
        if lock is None or amount is None:
            raise error_at(op, "'aie.use_lock' is simulated only with a constant lock and value")
        releases = cast(StringAttr, op.properties["action"]).data == "Release"
        intrinsic(
            Builder.before(op), "release" if releases else "acquire", [lock, amount if releases else -amount]
        )
        erase(op)
    elif isinstance(op, UnregisteredOp):
        name = op.op_name.data.removeprefix(INTRINSIC_PREFIX)
        replace(op, intrinsic(Builder.before(op), name, op.operands, *op.result_types))
