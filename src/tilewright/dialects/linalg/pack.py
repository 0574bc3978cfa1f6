"""`pack` and `unpack`, which move between a plain layout and one of tiles."""

from typing import Self

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, MemRefType, TensorType, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.structured import element_of, shape_of


class TilingOp(IRDLOperation):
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

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parser.parse_unresolved_operand()
        padding = syntax.parse_group(parser, "padding_value") if issubclass(cls, PackOp) else []
        properties: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("outer_dims_perm"):
            parser.parse_punctuation("=")
            properties["outer_dims_perm"] = syntax.parse_integer_list(parser)
        properties["inner_dims_pos"] = syntax.parse_integers(parser, "inner_dims_pos")
        parser.parse_keyword("inner_tiles")
        parser.parse_punctuation("=")
        tiles = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE,
            lambda: parser.parse_optional_operand(IndexType()) or parser.parse_integer(),
        )
        dynamic = [tile for tile in tiles if isinstance(tile, SSAValue)]
        sizes = [tile if isinstance(tile, int) else DYNAMIC_INDEX for tile in tiles]
        properties["static_inner_tiles"] = DenseArrayBase.from_list(i64, sizes)
        parser.parse_keyword("into")
        destination = parser.parse_unresolved_operand()
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        operands = [parser.resolve_operand(source, parser.parse_type())]
        parser.parse_punctuation("->")
        operands.append(parser.resolve_operand(destination, parser.parse_type()))
        if issubclass(cls, PackOp):
            properties |= syntax.segments(operands[:1], operands[1:], padding, dynamic)
        return cls.create(
            operands=[*operands, *padding, *dynamic],
            result_types=syntax.tensor_types(operands[1:]),
            properties=properties,
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        source, destination = self.operands[:2]
        printer.print_string(" ")
        printer.print_ssa_value(source)
        if isinstance(self, PackOp) and self.padding_value is not None:
            syntax.print_group(printer, "padding_value", [self.padding_value])
        if self.outer_dims_perm is not None:
            syntax.print_integers(printer, "outer_dims_perm", self.outer_dims_perm)
        syntax.print_integers(printer, "inner_dims_pos", self.inner_dims_pos)
        printer.print_string(" inner_tiles = [")
        printer.print_list(
            self.tiles.values(),
            lambda tile: printer.print_int(tile) if isinstance(tile, int) else printer.print_ssa_value(tile),
        )
        printer.print_string("] into ")
        printer.print_ssa_value(destination)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_list([source.type, destination.type], printer.print_attribute, " -> ")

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


@irdl_op_definition
class UnpackOp(TilingOp):
    name = "linalg.unpack"

    source = operand_def(TensorType | MemRefType)
    dest = operand_def(TensorType | MemRefType)
    inner_tiles = var_operand_def(IndexType)
