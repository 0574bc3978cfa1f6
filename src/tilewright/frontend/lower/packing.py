"""Spell `pack` and `unpack` out as a pad or a slice, a reshape and a transpose.

Before:  %p = linalg.pack %t padding_value(%zero) inner_dims_pos = [0] inner_tiles = [4] into %e
             : tensor<7x5xf32> -> tensor<2x5x4xf32>
After:   %t padded to 8x5, reshaped to 2x4x5, and transposed by a generic to 2x5x4
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tilewright.dialects.linalg import PackOp, UnpackOp
from tilewright.dialects.linalg.pack import TilingOp
from tilewright.frontend.checks.require import Requirements, at_most, describe
from tilewright.frontend.rewriting import Lowering, as_tensor, deliver, filled, transposed
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.shaped import Slice, extract_slice, insert_slice, reshape, sizes_of


@dataclass(frozen=True)
class _Layout:
    plain: list[Index]
    padded: list[Index]
    """The plain sizes, rounded up to what the tiles cover."""
    split: list[Index]
    """The padded sizes, with each tiled one as a count of tiles and then a tile size."""
    order: list[int]
    """The dimension of `split` that each packed dimension is."""


def _layout(builder: Builder, op: TilingOp) -> _Layout:
    checks = Requirements(builder, op)
    plain, packed = sizes_of(builder, op.plain), sizes_of(builder, op.packed)
    counts, tiles = dict(zip(op.outer_order, packed)), dict(zip(op.tiles, packed[len(plain) :]))
    stated = [Index.of(tile) for tile in op.tiles.values()]
    checks.has_sizes(op.packed, [*packed[: len(plain)], *stated], "the tile size")
    tiles = {
        axis: tile if tile.static is not None else given for (axis, tile), given in zip(tiles.items(), stated)
    }
    padded = [counts[axis] * tiles.get(axis, 1) for axis in range(len(plain))]
    for axis, size in enumerate(plain):
        place = checks.place(op.plain, axis)
        if axis not in tiles or (isinstance(op, PackOp) and op.padding_value is None):
            checks.same_size(size, padded[axis], place, "what the tiles cover")
            padded[axis] = size
        else:
            checks.require(f"the tiles do not cover {describe(size, place)}", at_most(size, padded[axis]))

    split: list[Index] = []
    outer: list[int] = []
    for axis in range(len(plain)):
        outer.append(len(split))
        split += [counts[axis], tiles[axis]] if axis in tiles else [counts[axis]]
    order = [*(outer[axis] for axis in op.outer_order), *(outer[axis] + 1 for axis in tiles)]
    return _Layout(plain, padded, split, order)


def _pack(builder: Builder, op: PackOp) -> Sequence[SSAValue]:
    layout, tensor = _layout(builder, op), as_tensor(builder, op.source)
    if op.padding_value is not None and layout.padded != layout.plain:
        padding = filled(builder, layout.padded, op.padding_value)
        tensor = insert_slice(builder, tensor, padding, Slice.whole(layout.plain))
    return deliver(
        builder, transposed(builder, reshape(builder, tensor, layout.split), layout.order), op.dest
    )


def _unpack(builder: Builder, op: UnpackOp) -> Sequence[SSAValue]:
    layout = _layout(builder, op)
    inverse = [layout.order.index(axis) for axis in range(len(layout.order))]
    tensor = reshape(builder, transposed(builder, as_tensor(builder, op.source), inverse), layout.padded)
    if layout.padded != layout.plain:
        tensor = extract_slice(builder, tensor, Slice.whole(layout.plain))
    return deliver(builder, tensor, op.dest)


class LowerPacking(Lowering):
    name = "lower-packing"
    rules = {"linalg.pack": _pack, "linalg.unpack": _unpack}
