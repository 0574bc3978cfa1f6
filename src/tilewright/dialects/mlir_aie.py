"""The part of Xilinx/mlir-aie's `aie` and `aiex` dialects that an export uses, in their syntax.

Their `aie` is not ours of the same name, so no context holds these by default. Offsets, sizes and
strides count the elements of a buffer.
"""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import IndexType, MemRefType, StringAttr, i1, i32
from xdsl.ir import Attribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    successor_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator, SymbolTable

from tilewright.dialects.syntax.codecs import Integer, Integers, Name, Word
from tilewright.dialects.syntax.define import define
from tilewright.dialects.syntax.template import Template, always
from tilewright.runtime.aie.device import DEVICES

VERSION = "1.4.5"
"""Of mlir-aie. Its pull requests 3306 and 3308, of July 2026, gave `dma_bd` and `use_lock` these forms."""

_NUMBER, _DIRECTION, _BUNDLE = Integer(i32), Word(("S2MM", "MM2S")), Word(("DMA",))


def _properties(required: str, optional: str = "") -> dict[str, Any]:
    return {
        **{name: prop_def(Attribute) for name in required.split()},
        **{name: opt_prop_def(Attribute) for name in optional.split()},
    }


def _on_tile(name: str, optional: str = "") -> type[IRDLOperation]:
    return define(
        name,
        Template("(%tile) region(body) attributes"),
        tile=operand_def(IndexType),
        result=result_def(IndexType),
        body=region_def(),
        **_properties("", optional),
    )


@irdl_op_definition
class _DmaStartOp(IRDLOperation):
    """Starts a channel at the descriptor in `dest`. The next channel, or the end, is in `chain`."""

    name = "aie.dma_start"

    direction = prop_def(StringAttr)
    channel = prop_def(Attribute)
    valid = result_def(i1)
    dest = successor_def()
    chain = successor_def()

    traits = traits_def(IsTerminator())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            direction = parser.expect(lambda: _DIRECTION.parse(parser), "expected S2MM or MM2S")
            parser.parse_punctuation(",")
            properties = {"direction": direction, "channel": _NUMBER.parse(parser)}
            parser.parse_punctuation(",")
            blocks = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_successor)
        return cls.create(result_types=[i1], properties=properties, successors=blocks)

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_string(f"{self.direction.data}, ")
            _NUMBER.print(printer, self.channel)
            printer.print_string(", ")
            printer.print_list(self.successors, printer.print_block_name)


@irdl_op_definition
class _NextOp(IRDLOperation):
    name = "aie.next_bd"

    dest = successor_def()

    traits = traits_def(IsTerminator())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(successors=[parser.parse_successor()])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_block_name(self.dest)


@irdl_op_definition
class _EndOp(IRDLOperation):
    name = "aie.end"

    traits = traits_def(IsTerminator())
    assembly_format = "attr-dict"


@irdl_op_definition
class _RuntimeSequenceOp(IRDLOperation):
    name = "aie.runtime_sequence"

    body = region_def("single_block")

    traits = traits_def(NoTerminator())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        return cls.create(regions=[parser.parse_region(arguments)])

    def print(self, printer: Printer) -> None:
        with printer.delimited("(", ") "):
            printer.print_list(self.body.block.args, printer.print_block_argument)
        printer.print_region(self.body, print_entry_block_args=False)


_CLASSES: Sequence[type[IRDLOperation]] = (
    define(
        "aie.device",
        Template("($device) $sym_name region(body)", device=Word(tuple(DEVICES)), sym_name=Name()),
        body=region_def("single_block"),
        traits=traits_def(SymbolTable(), NoTerminator()),
        **_properties("device sym_name"),
    ),
    define(
        "aie.tile",
        Template("($col, $row)", col=_NUMBER, row=_NUMBER),
        result=result_def(IndexType),
        **_properties("col row"),
    ),
    define(
        "aie.buffer",
        Template("(%tile) attributes : type(buffer)"),
        tile=operand_def(IndexType),
        buffer=result_def(MemRefType),
        **_properties("sym_name address"),
    ),
    define(
        "aie.lock",
        Template("(%tile, $lockID) attributes", lockID=_NUMBER),
        tile=operand_def(IndexType),
        result=result_def(IndexType),
        **_properties("lockID init sym_name"),
    ),
    define(
        "aie.flow",
        Template(
            "(%source, $source_bundle : $source_channel, %dest, $dest_bundle : $dest_channel)",
            source_bundle=_BUNDLE,
            source_channel=_NUMBER,
            dest_bundle=_BUNDLE,
            dest_channel=_NUMBER,
        ),
        source=operand_def(IndexType),
        dest=operand_def(IndexType),
        **_properties("source_bundle source_channel dest_bundle dest_channel"),
    ),
    _on_tile("aie.mem"),
    _on_tile("aie.memtile_dma"),
    _on_tile("aie.core", "stack_size"),
    define(
        "aie.use_lock",
        Template(
            "(%lock, $action, %value)", action=Word(("AcquireGreaterEqual", "Release")), value=always(i32)
        ),
        lock=operand_def(IndexType),
        value=operand_def(i32),
        **_properties("action"),
    ),
    define(
        "aie.dma_bd",
        Template(
            "(%buffer : type(buffer) offset = $offset len = $len"
            "| sizes = $sizes strides = $strides|) attributes",
            offset=_NUMBER,
            len=_NUMBER,
            sizes=Integers(),
            strides=Integers(),
        ),
        buffer=operand_def(MemRefType),
        **_properties("offset len bd_id", "sizes strides"),
    ),
    define(
        "aie.shim_dma_allocation",
        Template(
            "$sym_name(%tile, $direction, $channel)", sym_name=Name(), direction=_DIRECTION, channel=_NUMBER
        ),
        tile=operand_def(IndexType),
        **_properties("sym_name direction channel"),
    ),
    define(
        "aiex.dma_configure_task_for",
        Template("$alloc region(body) attributes", alloc=Name()),
        result=result_def(IndexType),
        body=region_def("single_block"),
        **_properties("alloc", "issue_token repeat_count"),
    ),
    define("aiex.dma_start_task", Template("(%task)"), task=operand_def(IndexType)),
    define("aiex.dma_await_task", Template("(%task)"), task=operand_def(IndexType)),
    *(_DmaStartOp, _NextOp, _EndOp, _RuntimeSequenceOp),
)

OPS = {cls.name: cls for cls in _CLASSES}

INTRINSIC_PREFIX = "xllvm.intr.aie2."
"""Their op for `llvm.aie2.X`, which has only the generic syntax."""
