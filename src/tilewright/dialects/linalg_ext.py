"""The ops of IREE's `iree_linalg_ext` that its importers make. Several mean what those of `tm_tensor` do."""

import math
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IndexType,
    IntegerAttr,
    UnitAttr,
    i1,
    i8,
)
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.irdl import irdl_op_definition, opt_operand_def, opt_prop_def, prop_def, region_def, var_operand_def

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


@irdl_op_definition
class TopkV2Op(DestinationOp):
    """As `topk`, but the indices are optional among the outputs too."""

    name = "iree_linalg_ext.topk_v2"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension", "is_sorted")

    dimension = prop_def(IntegerAttr)
    is_sorted = opt_prop_def(UnitAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        self._verify_operands([1, 2] if self.outputs[1:] else [1], 2 if self.outputs[1:] else 1)
        require_shapes(*map(self._others, self.operands))
        self._verify_choice()


@irdl_op_definition
class ArgCompareOp(DestinationOp):
    """Keeps the value that comes first along a dimension, and its index, starting from the outputs.

    The indices are the second input, or count from `index_base`.
    """

    name = "iree_linalg_ext.arg_compare"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension",)
    LAST_GROUP: ClassVar[str | None] = "index_base"

    inputs = var_operand_def()
    outputs = var_operand_def()
    index_base = opt_operand_def(IndexType)
    dimension = prop_def(IntegerAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        has_base = self.index_base is not None
        self._verify_operands([1] if has_base else [1, 2], 2, scalar=3 if has_base else None)
        require_shapes(self._others(self.inputs[0]), shape_of(self.outputs[0]))
        self._verify_choice()


class YieldOp(tm_tensor.YieldOp):
    name = "iree_linalg_ext.yield"


class SlicingOp(DestinationOp):
    """Moves slices of a whole. Each row of indices picks one, by the leading dimensions of the whole.

    Where a row has one index, the indices may lack their last dimension. A third input masks the rows.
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
        for mask in self.inputs[2:]:
            require_shapes(batch, shape_of(mask))
            require(element_of(mask) in (i1, i8), "the mask must be of i1 or i8")
        require(element_of(whole) == element_of(slices), "mismatched element types")


@irdl_op_definition
class GatherOp(SlicingOp):
    name = "iree_linalg_ext.gather"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension_map",)
    HAS_BODY: ClassVar[bool] = False

    def verify_(self) -> None:
        self._verify_operands([2, 3], 1)
        self._verify_slices(self.operands[0], self.operands[-1])


@irdl_op_definition
class ScatterOp(SlicingOp):
    """The body gets an update and the element that it replaces."""

    name = "iree_linalg_ext.scatter"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension_map", "unique_indices")

    unique_indices = opt_prop_def(IntegerAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        self._verify_operands([2, 3], 1)
        self._verify_slices(self.operands[-1], self.operands[0])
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
    OUTPUTS: ClassVar[int] = 1

    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    decomposition_config = opt_prop_def()
    body = region_def("single_block")

    def loops(self) -> list[Sequence[int]]:
        """Returns, for each operand, the loop that indexes each of its dimensions."""
        return [
            [index.position for index in map.data.results if isinstance(index, AffineDimExpr)]
            for map in self.indexing_maps
        ]

    def verify_(self) -> None:
        self._verify_operands([4, 5], self.OUTPUTS, scalar=3)
        loops, extents = self.loops(), dict[int, int]()
        require(len(loops) == len(self.operands), "expected one indexing map for each operand")
        for operand, map, own in zip(self.operands, self.indexing_maps, loops):
            sizes = shape_of(operand)
            is_plain = len(set(own)) == len(map.data.results) == len(sizes)
            require(is_plain, f"{map} must give each dimension of {operand.type} a loop of its own")
            for loop, size in zip(own, sizes):
                require(size is None or extents.setdefault(loop, size) == size, "mismatched shapes")
        query, key, value, _, *masks = [set(own) for own in loops[: len(self.inputs)]]
        output, *totals = [set(own) for own in loops[len(self.inputs) :]]
        summed = key - query - output
        require(
            query - output <= key - value
            and value - output == summed
            and output <= query | key | value
            and all(mask <= (query | key) & (output | summed) for mask in masks)
            and all(total == output & (query | key) for total in totals),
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


class OnlineAttentionOp(AttentionOp):
    """One step of an attention over some of the keys.

    The outputs are the weighted values, not yet divided; the largest score; and the sum of the weights. Each
    starts from what earlier steps left. Scores are in units of log 2 unless `use_exp2` is false.
    """

    name = "iree_linalg_ext.online_attention"
    OUTPUTS: ClassVar[int] = 3

    @property
    def base(self) -> float:
        """The base to which the scores are raised: 2, or e."""
        config = self.decomposition_config
        stated = config.data.get("use_exp2") if isinstance(config, DictionaryAttr) else None
        return math.e if isinstance(stated, IntegerAttr) and not stated.value.data else 2.0


OPS = [
    *(ArgCompareOp, AttentionOp, FftOp, GatherOp, OnlineAttentionOp, ScanOp),
    *(ScatterOp, SortOp, TopkOp, TopkV2Op, YieldOp),
]
