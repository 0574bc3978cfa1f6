"""`linalg.generic`, the one structured op that passes work on, and the ops of its body."""

from collections.abc import Sequence
from enum import StrEnum, auto

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    StringAttr,
    TensorType,
    i32,
)
from xdsl.ir import Block, EnumAttribute, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, Pure


class IteratorType(StrEnum):
    PARALLEL = auto()
    REDUCTION = auto()


@irdl_attr_definition
class IteratorTypeAttr(EnumAttribute[IteratorType]):
    name = "linalg.iterator_type"


@irdl_op_definition
class GenericOp(IRDLOperation):
    name = "linalg.generic"

    inputs = var_operand_def()
    outputs = var_operand_def()
    res = var_result_def(TensorType)
    body = region_def("single_block")
    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    doc = opt_prop_def(StringAttr)
    library_call = opt_prop_def(StringAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def of(
        cls,
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        maps: Sequence[AffineMap],
        reductions: Sequence[bool],
        body: Block,
    ) -> "GenericOp":
        """`reductions` has one entry a loop. Each output that is a tensor gives a result."""
        kinds = [IteratorType.REDUCTION if reduces else IteratorType.PARALLEL for reduces in reductions]
        return cls.create(
            operands=[*inputs, *outputs],
            result_types=[output.type for output in outputs if isinstance(output.type, TensorType)],
            properties={
                "indexing_maps": ArrayAttr(map(AffineMapAttr, maps)),
                "iterator_types": ArrayAttr(map(IteratorTypeAttr, kinds)),
                "operandSegmentSizes": DenseArrayBase.from_list(i32, [len(inputs), len(outputs)]),
            },
            regions=[Region(body)],
        )

    @property
    def maps(self) -> list[AffineMap]:
        return [attribute.data for attribute in self.indexing_maps]

    @property
    def reductions(self) -> list[bool]:
        return [kind.data == IteratorType.REDUCTION for kind in self.iterator_types]


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "linalg.yield"

    arguments = var_operand_def()

    traits = traits_def(IsTerminator(), Pure())


@irdl_op_definition
class IndexOp(IRDLOperation):
    name = "linalg.index"

    dim = prop_def(IntegerAttr)
    result = result_def(IndexType)

    traits = traits_def(Pure())
