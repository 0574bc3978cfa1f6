"""Tensors at the edge of a dispatch, and reshapes between dispatches."""

from xdsl.dialects.builtin import DenseArrayBase, IndexType, StringAttr, TensorType
from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure


@irdl_attr_definition
class DispatchTensorType(ParametrizedAttribute, TypeAttribute):
    name = "flow.dispatch.tensor"

    access: StringAttr
    """readonly, writeonly or readwrite."""
    tensor: TensorType


@irdl_op_definition
class LoadOp(IRDLOperation):
    name = "flow.dispatch.tensor.load"

    source = operand_def(DispatchTensorType)
    source_dims = var_operand_def(IndexType)
    offsets = var_operand_def(IndexType)
    sizes = var_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    static_offsets = prop_def(DenseArrayBase)
    static_sizes = prop_def(DenseArrayBase)
    static_strides = prop_def(DenseArrayBase)
    result = result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)


@irdl_op_definition
class StoreOp(IRDLOperation):
    name = "flow.dispatch.tensor.store"

    value = operand_def(TensorType)
    target = operand_def(DispatchTensorType)
    target_dims = var_operand_def(IndexType)
    offsets = var_operand_def(IndexType)
    sizes = var_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    static_offsets = prop_def(DenseArrayBase)
    static_sizes = prop_def(DenseArrayBase)
    static_strides = prop_def(DenseArrayBase)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)


@irdl_op_definition
class ReshapeOp(IRDLOperation):
    """The same elements in the same row-major order, under any other shape."""

    name = "flow.tensor.reshape"

    source = operand_def(TensorType)
    source_dims = var_operand_def(IndexType)
    result_dims = var_operand_def(IndexType)
    result = result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Pure())


Flow = Dialect("flow", [LoadOp, StoreOp, ReshapeOp], [DispatchTensorType])
