"""The ops of IREE's `iree_linalg_ext` that its importers make. Several mean what those of `tm_tensor` do."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseArrayBase, IndexType, IntegerAttr, i1
from xdsl.ir import Dialect, SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, region_def

from tilewright.dialects import tm_tensor
from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.scalars import is_float
from tilewright.dialects.linalg.structured import element_of, shape_of
from tilewright.dialects.syntax.define import amended
from tilewright.dialects.tm_tensor import DestinationOp, is_integer, require, require_shapes


class ScanOp(tm_tensor.ScanOp):
    name = "iree_linalg_ext.scan"


@amended(optional=["is_stable"])
class SortOp(tm_tensor.SortOp):
    name = "iree_linalg_ext.sort"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension", "is_stable")


class TopkOp(tm_tensor.TopkOp):
    name = "iree_linalg_ext.topk"


class YieldOp(tm_tensor.YieldOp):
    name = "iree_linalg_ext.yield"


class SlicingOp(DestinationOp):
    """Moves slices of a whole. Each row of indices picks one, by the leading dimensions of the whole.

    Where a row has one index, the indices may lack their last dimension.
    """

    dimension_map = prop_def(DenseArrayBase)

    def _verify_slices(self, whole: SSAValue, slices: SSAValue) -> None:
        dimensions, indices = syntax.integers(self.dimension_map), shape_of(self.operands[1])
        depth, sizes = len(dimensions), shape_of(slices)
        require(is_integer(self.operands[1]), "the indices must be integers")
        require(
            0 < depth <= len(shape_of(whole)) and sorted(dimensions) == list(range(depth)),
            "dimension_map must be a permutation of the leading dimensions",
        )
        inner = shape_of(whole)[depth:]
        batch = sizes[: max(len(sizes) - len(inner), 0)]
        require_shapes([*batch, *inner], sizes)
        require_shapes(batch if depth == 1 and len(indices) == len(batch) else [*batch, depth], indices)
        require(element_of(whole) == element_of(slices), "mismatched element types")


@irdl_op_definition
class GatherOp(SlicingOp):
    name = "iree_linalg_ext.gather"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension_map",)
    HAS_BODY: ClassVar[bool] = False

    def verify_(self) -> None:
        self._verify_operands([2], 1)
        self._verify_slices(self.operands[0], self.operands[2])


@irdl_op_definition
class ScatterOp(SlicingOp):
    """The body gets an update and the element that it replaces."""

    name = "iree_linalg_ext.scatter"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension_map", "unique_indices")

    unique_indices = opt_prop_def(IntegerAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        self._verify_operands([2], 1)
        self._verify_slices(self.operands[2], self.operands[0])
        self._verify_body([element_of(self.operands[0])] * 2, element_of(self.operands[0]))


@irdl_op_definition
class FftOp(DestinationOp):
    """One stage of a radix-2 transform along the last dimension of its outputs, a real and an imaginary part.

    The inputs are the stage, from 1, and perhaps the two parts of its 2^(stage - 1) roots of unity.
    """

    name = "iree_linalg_ext.fft"
    HAS_BODY: ClassVar[bool] = False
    ARROW: ClassVar[str] = ":"

    def verify_(self) -> None:
        self._verify_operands([1, 3], 2, scalar=0)
        stage, *parts = self.operands
        require(isinstance(stage.type, IndexType), "the stage must be an index")
        elements = set(map(element_of, parts))
        require(len(elements) == 1 and is_float(*elements), "the parts must have one floating-point type")
        require(bool(shape_of(parts[-1])), "the outputs need a dimension to transform")
        require_shapes(*map(shape_of, self.outputs))
        require_shapes([None], *map(shape_of, parts[:-2]))


@irdl_op_definition
class AttentionOp(DestinationOp):
    """The inputs are a query, a key, a value, a scale and perhaps a mask. The body may change each score."""

    name = "iree_linalg_ext.attention"

    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    decomposition_config = opt_prop_def()
    body = region_def("single_block")

    def loops(self) -> list[Sequence[int]]:
        """For each operand, the loop that indexes each of its dimensions."""
        return [
            [index.position for index in map.data.results if isinstance(index, AffineDimExpr)]
            for map in self.indexing_maps
        ]

    def verify_(self) -> None:
        self._verify_operands([4, 5], 1, scalar=3)
        loops, extents = self.loops(), dict[int, int]()
        require(len(loops) == len(self.operands), "expected one indexing map for each operand")
        for operand, map, own in zip(self.operands, self.indexing_maps, loops):
            sizes = shape_of(operand)
            is_plain = len(set(own)) == len(map.data.results) == len(sizes)
            require(is_plain, f"{map} must give each dimension of {operand.type} a loop of its own")
            for loop, size in zip(own, sizes):
                require(size is None or extents.setdefault(loop, size) == size, "mismatched shapes")
        query, key, value, _, *masks, output = [set(own) for own in loops]
        summed = key - query - output
        require(
            query - output <= key - value
            and value - output == summed
            and output <= query | key | value
            and all(mask <= (query | key) & (output | summed) for mask in masks),
            "the indexing maps are not those of an attention",
        )
        score = self.body.block.arg_types[:1] or [i1]
        elements = [*score, *(element_of(operand) for operand in self.operands)]
        require(
            all(
                is_float(type) or (position == 5 and type == i1 and masks)
                for position, type in enumerate(elements)
            ),
            "the operands and the score must be floats; a mask may be i1",
        )
        self._verify_body(score, score[0])


LinalgExt = Dialect(
    "iree_linalg_ext", [AttentionOp, FftOp, GatherOp, ScanOp, ScatterOp, SortOp, TopkOp, YieldOp]
)
