"""`pack` and `unpack`, which move between a plain layout and one of tiles."""

from typing import ClassVar

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, MemRefType, TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    var_operand_def,
    var_result_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.structured import element_of, shape_of
from tilewright.dialects.syntax.codecs import Integers
from tilewright.dialects.syntax.define import Templated
from tilewright.dialects.syntax.template import Template


def _syntax(padding: str) -> Template:
    return Template(
        f"%source{padding}| outer_dims_perm = $outer_dims_perm| inner_dims_pos = $inner_dims_pos "
        "inner_tiles = [#inner_tiles] into %dest attributes : type(source) -> type(dest)",
        outer_dims_perm=Integers(),
        inner_dims_pos=Integers(),
        res=lambda parsed: [type for type in parsed.types["dest"] if isinstance(type, TensorType)],
    )


class TilingOp(Templated):
    """The operands are the source, the destination, perhaps a padding value, and the dynamic tile sizes."""

    outer_dims_perm = opt_prop_def(DenseArrayBase)
    inner_dims_pos = prop_def(DenseArrayBase)
    static_inner_tiles = prop_def(DenseArrayBase)
    res = var_result_def(TensorType)

    @property
    def plain(self) -> SSAValue:
        return self.operands[isinstance(self, UnpackOp)]

    @property
    def packed(self) -> SSAValue:
        return self.operands[isinstance(self, PackOp)]

    @property
    def outer_order(self) -> list[int]:
        """The plain dimension that each outer dimension of the packed value runs over."""
        return syntax.integers(self.outer_dims_perm) or list(range(len(shape_of(self.plain))))

    @property
    def tiles(self) -> dict[int, int | SSAValue]:
        """The tile size of each tiled dimension, in the order of the packed value's inner dimensions."""
        sizes = syntax.integers(self.static_inner_tiles)
        dynamic = iter(self.operands[len(self.operands) - sizes.count(DYNAMIC_INDEX) :])
        return {
            dimension: next(dynamic) if size == DYNAMIC_INDEX else size
            for dimension, size in zip(syntax.integers(self.inner_dims_pos), sizes)
        }

    def verify_(self) -> None:
        plain, packed = shape_of(self.plain), shape_of(self.packed)
        positions, sizes = syntax.integers(self.inner_dims_pos), syntax.integers(self.static_inner_tiles)
        padding = self.padding_value if isinstance(self, PackOp) else None
        if sizes.count(DYNAMIC_INDEX) != len(self.operands) - 2 - (padding is not None):
            raise VerifyException("each dynamic tile size needs one operand")
        if not len(positions) == len(sizes) == len(set(positions) & set(range(len(plain)))):
            raise VerifyException(
                f"inner_dims_pos must list a different dimension of {self.plain.type} for each tile"
            )
        if sorted(self.outer_order) != list(range(len(plain))):
            raise VerifyException(
                f"outer_dims_perm must be a permutation of the dimensions of {self.plain.type}"
            )
        if len(packed) != len(plain) + len(sizes):
            raise VerifyException(f"{self.packed.type} must have rank {len(plain) + len(sizes)}")
        if any(element_of(value) != element_of(self.plain) for value in (self.packed, padding or self.plain)):
            raise VerifyException("the source, the destination and the padding must have one element type")
        if list(self.result_types) != syntax.tensor_types(self.operands[1:2]):
            raise VerifyException("the result must have the type of the destination")
        tiles = {dimension: tile for dimension, tile in self.tiles.items() if isinstance(tile, int)}
        for (dimension, tile), size in zip(self.tiles.items(), packed[len(plain) :]):
            if dimension in tiles and (tiles[dimension] <= 0 or size not in (None, tile)):
                raise VerifyException(f"a tile size of {tile} does not fit {self.packed.type}")
        for dimension, count in zip(self.outer_order, packed):
            size, step = plain[dimension], tiles.get(dimension, None if dimension in positions else 1)
            if size is None or step is None:
                continue
            if isinstance(self, PackOp) and padding is None and size % step:
                raise VerifyException(f"tiles of {step} do not divide {size}, and there is no padding_value")
            if count is not None and (count * step < size or (dimension not in tiles and count != size)):
                raise VerifyException(f"mismatched shapes: {self.plain.type} and {self.packed.type}")


@irdl_op_definition
class PackOp(TilingOp):
    name = "linalg.pack"

    source = operand_def(TensorType | MemRefType)
    dest = operand_def(TensorType | MemRefType)
    padding_value = opt_operand_def()
    inner_tiles = var_operand_def(IndexType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    SYNTAX: ClassVar = _syntax("| padding_value(%padding_value : type(padding_value))|")


@irdl_op_definition
class UnpackOp(TilingOp):
    name = "linalg.unpack"

    source = operand_def(TensorType | MemRefType)
    dest = operand_def(TensorType | MemRefType)
    inner_tiles = var_operand_def(IndexType)
    SYNTAX: ClassVar = _syntax("")
