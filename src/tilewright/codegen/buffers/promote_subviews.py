"""Copy the tiles that linalg ops work on into local buffers.

Before:  linalg.matmul ins(%a, %b) outs(%c)           // subviews of at most 2x4, 4x3 and 2x3 f32

After:   %bytes = memref.alloc() : memref<32xi8>      // and 48 and 24
         %full = memref.view %bytes[%c0][%c2, %c4]
         %part = memref.subview %full[0, 0] [%m, %k] [1, 1]
         linalg.fill ins(%zero) outs(%full)
         linalg.copy ins(%a) outs(%part)
         linalg.matmul ins(%full, ...) outs(...)
         linalg.copy ins(%part_of_c) outs(%c)
         memref.dealloc %bytes

An op works on the whole tiles if `padding.py` finds values that change no result. Otherwise it works on the
parts that hold data.
"""

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerAttr, IntegerType, ModuleOp, i8, i64
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue

from tilewright.codegen.buffers.padding import harmless_padding
from tilewright.codegen.buffers.promote import promote_operand
from tilewright.dialects.linalg import StructuredOp
from tilewright.errors import Error
from tilewright.ir.builder import Builder, segments
from tilewright.ir.effects import touches_memory
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.memrefs.layouts import storage_bytes, type_of
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.shaped import Slice, allocate, sizes_of, subview
from tilewright.ir.types import element_type, memref_type, shape_of

_SCALARS = IntegerType | IndexType | AnyFloat


@dataclass(frozen=True)
class _Buffer:
    bytes: SSAValue
    full: SSAValue
    part: SSAValue
    bounds: list[Index]


@dataclass(frozen=True)
class PromoteSubviews(Pass):
    name = "linalg-promote-subviews"

    dynamic_buffers: bool = False
    """Size each buffer at run time to fit its tile, and not for the largest tile there can be."""
    operands: tuple[int, ...] = ()
    """The positions of the operands to promote; by default, all."""
    alignment: int | None = None
    memory_space: int | None = None

    def __post_init__(self) -> None:
        if self.alignment is not None and (self.alignment < 1 or self.alignment & (self.alignment - 1)):
            raise Error(f"the alignment must be a power of two, not {self.alignment}")
        if any(position < 0 for position in self.operands):
            raise Error("operands are numbered from 0")

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, StructuredOp):
            if op.results:
                decline(op, "it works on tensors")
            elif any(map(touches_memory, op.body.block.ops)):
                decline(op, "its body accesses memory, which may be a tile's")
            elif positions := self._positions(op):
                self._promote(op, positions)

    def _positions(self, op: StructuredOp) -> list[int]:
        tiles = [
            position
            for position, operand in enumerate(op.operands)
            if (position in self.operands or not self.operands)
            and isinstance(operand, OpResult)
            and operand.op.name == "memref.subview"
        ]
        positions = [p for p in tiles if isinstance(element_type(op.operands[p].type), _SCALARS)]
        if positions != tiles:
            decline(op, "only tiles of integers or floats are promoted")
        elif not tiles:
            decline(op, "no operand to promote is a memref.subview")
        return positions

    def _promote(self, op: StructuredOp, positions: list[int]) -> None:
        builder, end = Builder.before(op), Builder.after(op)
        tiles = {position: op.operands[position] for position in positions}
        buffers = {position: self._allocate(builder, tile) for position, tile in tiles.items()}
        bounds = {position: buffer.bounds for position, buffer in buffers.items()}
        padding = None if self.dynamic_buffers else harmless_padding(op, bounds)
        for position, number in (padding or {}).items():
            if None in shape_of(tiles[position].type):
                full = buffers[position].full
                _named(builder, "linalg.fill", builder.constant(number, element_type(full.type)), full)
        for position, buffer in buffers.items():
            promote_operand(op, position, buffer=buffer.part, copy=_copy)
            if padding is not None:
                op.operands[position] = buffer.full
            end.op("memref.dealloc", [buffer.bytes])

    def _allocate(self, builder: Builder, tile: SSAValue) -> _Buffer:
        element, sizes = type_of(tile).element_type, sizes_of(builder, tile)
        bounds = sizes if self.dynamic_buffers else [_bound(size) for size in sizes]
        length = product(bounds) * storage_bytes(element)
        if self.dynamic_buffers:
            length = Index.atom(builder.index(length))
        space = IntegerAttr(self.memory_space, i64) if self.memory_space else None
        bytes = allocate(builder, [length], i8, None, space)
        if self.alignment is not None:
            assert isinstance(bytes, OpResult)
            bytes.op.properties["alignment"] = IntegerAttr(self.alignment, i64)
        type = memref_type([None] * len(sizes), element, None, space)
        operands = [bytes, builder.constant(0), *map(builder.index, bounds)]
        [full] = builder.op("memref.view", operands, [type]).results
        return _Buffer(
            bytes, full, full if bounds == sizes else subview(builder, full, Slice.whole(sizes)), bounds
        )


def _bound(size: Index) -> Index:
    """The largest that a size can be, or the size itself when nothing limits it."""
    limit = size.bounds()[1]
    if isinstance(value := size.only_atom, OpResult) and value.op.name in ("arith.minsi", "arith.minui"):
        limits = (_bound(Index.of(operand)).static for operand in value.op.operands)
        limit = min((number for number in limits if number is not None and number >= 0), default=limit)
    return Index(max(int(limit), 0)) if math.isfinite(limit) else size


def _copy(builder: Builder, source: SSAValue, destination: SSAValue) -> Operation:
    return _named(builder, "linalg.copy", source, destination)


def _named(builder: Builder, name: str, source: SSAValue, destination: SSAValue) -> Operation:
    """A `linalg.copy` or `linalg.fill`."""
    body = Block(arg_types=[element_type(destination.type)] * 2)
    builder.inside(body).op("linalg.yield", body.args[:1])
    return builder.op(name, [source, destination], [], segments(1, 1), [Region(body)])
