"""Turns an `aie.array` into the text of its export, and that text into the program that is loaded."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument

from tilewright.dialects import aie
from tilewright.dialects.mlir_aie import VERSION
from tilewright.errors import Error
from tilewright.ir.forms.printer import to_text
from tilewright.ir.indexing.index import Index, Leaf
from tilewright.ir.passes import error_at, ops_of
from tilewright.ir.types import element_bytes
from tilewright.runtime.aie import limits
from tilewright.runtime.aie.device import DEVICES, SHIM_ROW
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
)
from tilewright.targets.aie.export import to_device
from tilewright.targets.aie.model.cycles import CoreModel
from tilewright.targets.aie.model.trace import trip_count
from tilewright.targets.aie.read_export import read_export
from tilewright.targets.aie.routes import byte_size


def assemble(array: aie.ArrayOp, model: CoreModel | None = None) -> Program:
    """What its export says. That has words for arguments, so only their element sizes are ours."""
    planned = _planned(array)
    text = _text([(planned, array)])
    with _errors_at(array):
        [program] = read_export(text, model)
        limits.check(program, DEVICES[program.device])
    return program._replace(arguments=planned.arguments)


def export(arrays: Sequence[aie.ArrayOp]) -> str:
    return _text([(_planned(array), array) for array in arrays])


def _text(arrays: Sequence[tuple[Program, aie.ArrayOp]]) -> str:
    module = ModuleOp([to_device(program, array.code) for program, array in arrays])
    return f"// For Xilinx/mlir-aie {VERSION}. AMD's tools have not been run on this.\n{to_text(module)}"


@contextmanager
def _errors_at(array: aie.ArrayOp) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise error_at(array, error.message) from None


def _planned(array: aie.ArrayOp) -> Program:
    """Builds everything of a program but its code, with the host's sequence unrolled."""
    [sequence] = ops_of(array, aie.SequenceOp)
    program = Program(
        name=array.sym_name.data,
        device=array.device.data,
        arguments=tuple(
            Argument(byte_size(each), element_bytes(each.type)) for each in sequence.body.block.args
        ),
        tiles=tuple(map(_tile, ops_of(array, aie.TileOp))),
        flows=tuple(map(_flow, ops_of(array, aie.FlowOp))),
        sequence=tuple(_Unroller().commands(sequence.body.block, {})),
        code=Code("", 0, ()),
    )
    with _errors_at(array):
        limits.check(program, DEVICES[program.device])
    return program


def _tile(op: aie.TileOp) -> Tile:
    buffers, locks, descriptors, channels = (
        [aie.values_of(inner) for inner in op.body.block.ops if isinstance(inner, kind)]
        for kind in (aie.BufferOp, aie.LockOp, aie.DescriptorOp, aie.ChannelOp)
    )
    for fields in descriptors:
        fields["pattern"] = Pattern(*(fields.pop(name) for name in Pattern._fields))
    return Tile(
        op.column.value.data,
        op.row.value.data,
        tuple(Buffer(fields.pop("label"), **fields) for fields in buffers),
        tuple(Lock(name=fields.pop("label"), **fields) for fields in locks),
        tuple(Descriptor(**fields) for fields in descriptors),
        tuple(Channel(**fields) for fields in channels),
    )


def _flow(op: aie.FlowOp) -> Flow:
    fields = aie.values_of(op)
    places = zip(fields["target_columns"], fields["target_rows"])
    return Flow(
        Port(fields["column"], fields["row"], "MM2S", fields["channel"]),
        tuple(Port(column, row, "S2MM", fields["target_channel"]) for column, row in places),
    )


class _Unroller:
    """The NPU's firmware runs a flat list, in which each task names its descriptor."""

    def __init__(self) -> None:
        self._in_use: dict[Port, deque[int]] = defaultdict(deque)
        self._read: dict[aie.TransferOp, tuple[Port, tuple[int, ...], Index, Transfer]] = {}

    def commands(self, block: Block, counters: dict[Leaf, Index]) -> Iterator[Command]:
        for op in block.ops:
            if isinstance(op, scf.ForOp):
                for trip in range(trip_count(op)):
                    counters[op.body.block.args[0]] = Index.of(op.lb) + Index.of(op.step) * trip
                    yield from self.commands(op.body.block, counters)
            elif isinstance(op, aie.TransferOp):
                yield from self._transfer(op, counters)
            elif isinstance(op, aie.WaitOp):
                yield from (Command(port, None) for port, ids in self._in_use.items() for _ in ids)
                self._in_use.clear()

    def _transfer(self, op: aie.TransferOp, counters: dict[Leaf, Index]) -> Iterator[Command]:
        if op not in self._read:
            fields = aie.values_of(op)
            port = Port(fields["column"], SHIM_ROW, fields["direction"], fields["channel"])
            pattern, argument = (
                Pattern(0, fields["sizes"], fields["strides"]),
                cast(BlockArgument, op.buffer).index,
            )
            task = Transfer(0, argument, pattern, fields["runs"], fields["run_stride"])
            self._read[op] = port, fields["descriptors"], Index.of(op.offset), task
        port, descriptors, offset, task = self._read[op]
        in_use = self._in_use[port]
        while not (free := [id for id in descriptors if id not in in_use]):
            in_use.popleft()
            yield Command(port, None)
        in_use.append(free[0])
        pattern = task.pattern._replace(offset=offset.substitute(counters).constant)
        yield Command(port, task._replace(descriptor=free[0], pattern=pattern))
