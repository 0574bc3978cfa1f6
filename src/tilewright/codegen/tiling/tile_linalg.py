"""Tile every linalg op by sizes that the user gives, with the slicing that `tile.py` uses for dispatches.

Before:  linalg.matmul ins(%a, %b) outs(%c)            // tile-sizes=2,3,4

After:   scf.for %i ... { scf.for %j ... { scf.for %k ... {
           %rows = affine.min (2, %m - %i * 2)
           %tile_of_a = memref.subview %a[%i * 2, %k * 4] [%rows, %depth] [1, 1]
           ...
           linalg.matmul ins(%tile_of_a, %tile_of_b) outs(%tile_of_c)

The loops count tiles. On tensors they carry the outputs, and the tiles are `tensor.extract_slice`s.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import MemRefType, ModuleOp, StridedLayoutAttr, TensorType
from xdsl.ir import SSAValue

from tilewright.codegen.tiling.tile import tile_span
from tilewright.dialects.linalg import IndexOp, StructuredOp
from tilewright.errors import Error
from tilewright.ir.builder import Builder, replace
from tilewright.ir.indexing.index import Index, map_indices
from tilewright.ir.linalg.nest import Access, Nest, loop_value
from tilewright.ir.linalg.tiles import Span, granularity, operand_slice
from tilewright.ir.memrefs.layouts import strided_layout
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.shaped import Slice, extract_slice, insert_slice, subview
from tilewright.ir.types import memref_type, shape_of, static_layout


@dataclass(frozen=True)
class TileLinalg(Pass):
    name = "linalg-tile"

    tile_sizes: tuple[int, ...] = ()
    """One for each loop, outermost first. A loop with 0, or with none, stays whole."""

    def __post_init__(self) -> None:
        if any(size < 0 for size in self.tile_sizes):
            raise Error("a tile size cannot be negative")

    def run(self, module: ModuleOp) -> None:
        for op in reversed(ops_of(module, StructuredOp)):
            accesses = [Access(value, map_indices(map)) for value, map in zip(op.operands, op.maps)]
            nest = Nest(accesses[: op.input_count], accesses[op.input_count :], op.reductions, op.body.block)
            sizes = {loop: size for loop, size in enumerate(self.tile_sizes[: nest.rank]) if size}
            if (reason := _obstacle(nest, sizes)) is not None:
                decline(op, reason)
            else:
                _tile(op, nest, sizes)


def _obstacle(nest: Nest, sizes: Mapping[int, int]) -> str | None:
    if not sizes:
        return "none of its loops has a tile size"
    for loop, size in sizes.items():
        if (multiple := granularity(nest, loop)) is None or size % multiple:
            return f"tiles of {size} along loop {loop} are not slices of every operand"
    types = [access.value.type for access in nest.accesses]
    if any(isinstance(type, MemRefType) and strided_layout(type) is None for type in types):
        return "an operand's layout has no strides"
    return None


def _tile(op: StructuredOp, nest: Nest, sizes: Mapping[int, int]) -> None:
    outside = Builder.before(op)
    extents = nest.extents(outside)
    counts = {loop: outside.index(extents[loop].ceil_div(size)) for loop, size in sizes.items()}
    written = [
        i for i in range(op.input_count, len(op.operands)) if isinstance(op.operands[i].type, TensorType)
    ]

    def descend(builder: Builder, cut: dict[int, Span], carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
        loop = next((loop for loop in sizes if loop not in cut), None)
        if loop is None:
            slices = [operand_slice(builder, access, cut, extents) for access in nest.accesses]
            return _compute_tile(builder, op, cut, slices, dict(zip(written, carried)))

        def body(inner: Builder, counter: SSAValue, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
            span = tile_span(inner, Index.atom(counter), sizes[loop], extents[loop])
            return descend(inner, {**cut, loop: span}, values)

        return builder.loop(0, counts[loop], 1, carried, body)

    replace(op, descend(outside, {}, [op.operands[position] for position in written]))


def _compute_tile(
    builder: Builder,
    op: StructuredOp,
    cut: Mapping[int, Span],
    slices: Sequence[Slice],
    tensors: Mapping[int, SSAValue],
) -> list[SSAValue]:
    """`tensors` has the current value of each tensor output, by operand. Returns their next values."""
    wholes = [tensors.get(position, operand) for position, operand in enumerate(op.operands)]
    operands = [
        _slice(builder, whole, slice) if slice.sizes else whole for whole, slice in zip(wholes, slices)
    ]
    types = [operands[position].type for position in tensors]
    tile = builder.op(op.name, operands, types, op.properties, [op.body.clone()])
    tile.attributes.update(op.attributes)
    for index in ops_of(tile, IndexOp):
        if (loop := index.dim.value.data) in cut and _enclosing(index) is tile:
            replace(index, [loop_value(Builder.before(index), Index.loop(loop) + cut[loop][0])])
    return [
        insert_slice(builder, result, whole, slices[position]) if shape_of(whole.type) else result
        for result, (position, whole) in zip(tile.results, tensors.items())
    ]


def _enclosing(index: IndexOp) -> StructuredOp | None:
    parent = index.parent_op()
    while parent is not None and not isinstance(parent, StructuredOp):
        parent = parent.parent_op()
    return parent


def _slice(builder: Builder, value: SSAValue, slice: Slice) -> SSAValue:
    type = value.type
    if not isinstance(type, MemRefType):
        return extract_slice(builder, value, slice)
    if static_layout(type) is None and (layout := strided_layout(type)) is not None:
        strided = memref_type(
            shape_of(type), type.element_type, StridedLayoutAttr(*layout), type.memory_space
        )
        value = builder.pure("memref.cast", value, type=strided)
    return subview(builder, value, slice)
