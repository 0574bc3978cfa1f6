"""Writes array programs in the dialects of Xilinx/mlir-aie, as its commit `COMMIT` defines them.

The form is that dialect's explicit one: buffers, locks, flows and descriptors rather than object
FIFOs, so that what is exported is what was simulated. AMD's tools have not been run on it.
"""

import textwrap
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from io import StringIO

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, SymbolRefAttr, UnregisteredOp
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def
from xdsl.printer import Printer

from tilewright.dialects.aie import IntrinsicOp
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.passes import ops_of
from tilewright.ir.printer import to_text
from tilewright.ir.program import functions
from tilewright.ir.simplify import remove_unused
from tilewright.ir.types import INDEX
from tilewright.runtime.aie.device import DEVICES, FIRST_CORE_ROW, MEMORY_ROW, SHIM_ROW, WORD
from tilewright.runtime.aie.program import Buffer, Descriptor, Port, Program, Tile
from tilewright.targets.aie.core_code import PROGRAM

COMMIT = "e5562efc5191c80413593c93ee5a1115d6187898"

_HERE = "_here"
"""Ends the name of a buffer or lock in the code that cores share, and is replaced by each one's place."""

_SET_CONTROL = "llvm.aie2.set.ctrl.reg"


@irdl_op_definition
class _UseLockOp(IRDLOperation):
    name = "aie.use_lock"

    lock = operand_def()
    action = prop_def(StringAttr)

    def print(self, printer: Printer) -> None:
        printer.print_string("(")
        printer.print_ssa_value(self.lock)
        printer.print_string(f", {self.action.data})")


def to_mlir_aie(arrays: Sequence[tuple[Program, ModuleOp]]) -> str:
    """Each program comes with the module of its cores' code."""
    lines = [f"// For Xilinx/mlir-aie at {COMMIT}. AMD's tools have not been run on this.", "module {"]
    for program, code in arrays:
        name = StringIO()
        Printer(name).print_symbol_name(program.name)
        lines += _indented(
            [f"aie.device({program.device}) {name.getvalue()} {{", *_indented(_device(program, code)), "}"]
        )
    return "\n".join([*lines, "}", ""])


def _indented(lines: Iterator[str] | Sequence[str]) -> list[str]:
    return [textwrap.indent(line, "  ") for line in lines]


def _at(place: Tile | Port) -> str:
    return f"_{place.column}_{place.row}"


def _allocation(port: Port) -> str:
    return f"@{port.direction.lower()}{port.channel}{_at(port)}"


def _buffer_type(tile: Tile, buffer: Buffer) -> str:
    """A core views bytes. A memory tile's descriptors stride over words."""
    return f"memref<{buffer.size // WORD}xi32>" if tile.row == MEMORY_ROW else f"memref<{buffer.size}xi8>"


def _device(program: Program, code: ModuleOp) -> Iterator[str]:
    shims = sorted(
        {port for flow in program.flows for port in (flow.source, *flow.targets) if port.row == SHIM_ROW}
    )
    for column, row in sorted({place[:2] for place in (*shims, *program.tiles)}):
        yield f"%tile_{column}_{row} = aie.tile({column}, {row})"
    for tile in program.tiles:
        for buffer in tile.buffers:
            name = buffer.name + _at(tile)
            attributes = f'{{address = {buffer.address} : i32, sym_name = "{name}"}}'
            yield f"%{name} = aie.buffer(%tile{_at(tile)}) {attributes} : {_buffer_type(tile, buffer)}"
        for lock in tile.locks:
            name = lock.name + _at(tile)
            attributes = f'{{init = {lock.initial} : i32, sym_name = "{name}"}}'
            yield f"%{name} = aie.lock(%tile{_at(tile)}, {lock.id}) {attributes}"
    for source, targets in program.flows:
        for target in targets:
            ends = (f"%tile{_at(port)}, DMA : {port.channel}" for port in (source, target))
            yield f"aie.flow({', '.join(ends)})"
    for tile in program.tiles:
        kind = "memtile_dma" if tile.row == MEMORY_ROW else "mem"
        yield from (f"%{kind}{_at(tile)} = aie.{kind}(%tile{_at(tile)}) {{", *_channels(tile), "}")
    yield from _cores(program, code.clone())
    for port in shims:
        yield f"aie.shim_dma_allocation {_allocation(port)}({port.direction}, {port.channel}, {port.column})"
    arguments = ", ".join(
        f"%arg{n}: memref<{each.size // WORD}xi32>" for n, each in enumerate(program.arguments)
    )
    yield from (f"aiex.runtime_sequence({arguments}) {{", *_indented(_sequence(program)), "}")


def _dimensions(dimensions: Sequence[tuple[int, int]]) -> str:
    if len(dimensions) == 1 and dimensions[0][1] == 1:
        return ""
    return f", [{', '.join(f'<size = {size}, stride = {stride}>' for size, stride in dimensions)}]"


def _channels(tile: Tile) -> Iterator[str]:
    for number, channel in enumerate(tile.channels):
        operands = f"{channel.direction}, {channel.number}, ^descriptor{channel.first}, ^after{number}"
        yield from (f"  %started{number} = aie.dma_start({operands})", f"^after{number}:")
    yield "  aie.end"
    for descriptor in tile.descriptors:
        yield from (f"^descriptor{descriptor.id}:", *_indented(_descriptor(tile, descriptor)))


def _descriptor(tile: Tile, descriptor: Descriptor) -> Iterator[str]:
    locks = {lock.id: f"%{lock.name}{_at(tile)}" for lock in tile.locks}
    buffer, pattern = (
        next(each for each in tile.buffers if each.name == descriptor.buffer),
        descriptor.pattern,
    )
    if tile.row == MEMORY_ROW:
        span = f"{pattern.offset // WORD}, {pattern.length // WORD}{_dimensions(pattern.in_words())}"
    else:
        span = f"{pattern.offset}, {pattern.length}{_dimensions(list(zip(pattern.sizes, pattern.strides)))}"
    yield f"aie.use_lock({locks[descriptor.acquire]}, AcquireGreaterEqual, 1)"
    yield f"aie.dma_bd(%{buffer.name}{_at(tile)} : {_buffer_type(tile, buffer)}, {span})"
    yield f"aie.use_lock({locks[descriptor.release]}, Release, 1)"
    yield f"aie.next_bd ^descriptor{descriptor.next}"


def _cores(program: Program, code: ModuleOp) -> Iterator[str]:
    device, cores = DEVICES[program.device], [tile for tile in program.tiles if tile.row >= FIRST_CORE_ROW]
    main = next(function for function in functions(code) if function.sym_name.data == PROGRAM)
    _to_their_ops(code, main, {device.own_locks + lock.id: lock.name for lock in cores[0].locks})
    yield f"func.func private @{_SET_CONTROL}(i32, i32)"
    for function in functions(code):
        if "tw.outlined" in function.attributes:
            function.attributes.clear()
            yield to_text(function).rstrip()
    # Without the function's heading, its return and its closing brace. Outside one, a call names its dialect.
    body = "\n".join(to_text(main).splitlines()[1:-2]).replace("  call @", "  func.call @")
    for tile in cores:
        yield f"%core{_at(tile)} = aie.core(%tile{_at(tile)}) {{"
        yield from (
            body.replace(_HERE, _at(tile)),
            "  aie.end",
            f"}} {{stack_size = {device.stack_bytes} : i32}}",
        )


def _to_their_ops(code: ModuleOp, main: func.FuncOp, locks: dict[int, str]) -> None:
    """Buffers and locks become arguments of `main`, named as the values that will stand for them."""
    block, named = main.body.block, dict[str, SSAValue]()

    def argument(name: str, type: Attribute) -> SSAValue:
        if name not in named:
            named[name] = block.insert_arg(type, len(block.args))
            named[name].name_hint = name + _HERE
        return named[name]

    for load in ops_of(main, memref.GetGlobalOp):
        replace(load, [argument(load.name_.string_value(), load.memref.type)])
    for op in ops_of(code, IntrinsicOp):
        builder, name = Builder.before(op), op.intrinsic.data
        if name in ("acquire", "release"):
            lock, value = (constant_integer(operand) or 0 for operand in op.operands)
            action = f"{'Release' if name == 'release' else 'AcquireGreaterEqual'}, {abs(value)}"
            builder.insert(
                _UseLockOp.create(
                    operands=[argument(locks[lock], INDEX)], properties={"action": StringAttr(action)}
                )
            )
            erase(op)
        elif not op.results:
            builder.op("func.call", op.operands, [], {"callee": SymbolRefAttr(_SET_CONTROL)})
            erase(op)
        else:
            theirs = UnregisteredOp.with_name(f"xllvm.intr.aie2.{name}")
            replace(
                op, builder.insert(theirs.create(operands=op.operands, result_types=op.result_types)).results
            )
    main.function_type = FunctionType.from_lists(block.arg_types, [])
    remove_unused(main)


def _sequence(program: Program) -> Iterator[str]:
    queued: dict[Port, deque[str]] = defaultdict(deque)
    for number, (port, transfer) in enumerate(program.sequence):
        if transfer is None:
            yield f"aiex.dma_await_task({queued[port].popleft()})"
            continue
        task, pattern = f"%task{number}", transfer.pattern
        dimensions = pattern.in_words()
        if len(dimensions) == 2:
            # Only the third dimension may be longer than a wrap field.
            dimensions.insert(1, (1, 1))
        if transfer.runs > 1:
            # The runs are the fourth dimension, however many the pattern has.
            dimensions = [
                (transfer.runs, transfer.run_stride // WORD),
                *[(1, 0)] * (3 - len(dimensions)),
                *dimensions,
            ]
        buffer = f"%arg{transfer.argument} : memref<{program.arguments[transfer.argument].size // WORD}xi32>"
        yield f"{task} = aiex.dma_configure_task_for {_allocation(port)} {{"
        span = f"{pattern.offset // WORD}, {pattern.length // WORD}{_dimensions(dimensions)}"
        yield f"  aie.dma_bd({buffer}, {span})"
        yield from ("  aie.end", f"}} {{issue_token = true, repeat_count = {transfer.runs - 1} : i32}}")
        yield f"aiex.dma_start_task({task})"
        queued[port].append(task)
