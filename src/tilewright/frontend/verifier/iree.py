"""Rules of IREE's dialects: `flow`, `hal`, `util` and `check`."""

from typing import Any

from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Operation

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.flow import DispatchTensorType
from tilewright.dialects.linalg.structured import compatible
from tilewright.frontend.verifier.common import (
    need,
    one_index_each,
    one_size_each,
    rule,
    same_element,
    same_types,
)
from tilewright.frontend.verifier.shaped import check_slice, same_count
from tilewright.ir.types import element_type, shape_of


@rule("flow.dispatch.tensor.load")
def _load(op: Any) -> None:
    source = op.source.type
    need(source.access.data != "writeonly", "reads from {}", source)
    one_size_each(op.source_dims, source.tensor)
    check_slice(op, source.tensor, op.result.type)


@rule("flow.dispatch.tensor.store")
def _store(op: Any) -> None:
    target = op.target.type
    need(target.access.data != "readonly", "writes to {}", target)
    one_size_each(op.target_dims, target.tensor)
    check_slice(op, target.tensor, op.value.type)


@rule("reshape bitcast clone tie_shape empty splat slice update load store", "flow.tensor")
def _named_sizes(op: Any) -> None:
    for name in ("source", "target", "update", "result"):
        if hasattr(op, f"{name}_dims"):
            type = getattr(op, name).type
            need(isinstance(type, TensorType), "needs a tensor, not {}", type)
            one_size_each(getattr(op, f"{name}_dims"), type)
    if op.operands and op.name not in ("flow.tensor.bitcast", "flow.tensor.empty"):
        same_element(op.operands[0].type, op.result.type)
    for name in ("indices", "start_indices", "lengths"):
        if hasattr(op, name):
            one_index_each(getattr(op, name), (op.target if hasattr(op, "target") else op.source).type)


@rule("flow.tensor.reshape flow.tensor.bitcast")
def _reshape(op: Any) -> None:
    same_count(op.source.type, op.result.type)


@rule("flow.tensor.slice flow.tensor.update")
def _part(op: Any) -> None:
    part = (op.update if op.name == "flow.tensor.update" else op.result).type
    same_element(part, op.operands[0].type)
    one_index_each(op.start_indices, part)


@rule("flow.tensor.constant flow.tensor.dynamic_constant")
def _constant(op: Any) -> None:
    need(isinstance(op.value, ArrayElementsAttr), "needs dense elements")
    stated, result = op.value.type, op.result.type
    fits = isinstance(result, TensorType) and element_type(stated) == element_type(result)
    need(fits and compatible(shape_of(stated), shape_of(result)), "cannot give {} from {}", result, stated)


@rule("hal.interface.binding.subspan")
def _subspan(op: Any) -> None:
    type = op.result.type
    need(
        isinstance(type, DispatchTensorType | MemRefType), "gives a dispatch tensor or a memref, not {}", type
    )
    one_size_each(op.dynamic_sizes, type.tensor if isinstance(type, DispatchTensorType) else type)
    need(op.binding.value.data >= 0, "has a negative binding")


@rule("hal.interface.constant.load")
def _constant_load(op: Any) -> None:
    need(
        op.ordinal.value.data >= 0 and element_type(op.result.type) == op.result.type,
        "loads a scalar by its position",
    )


@rule("util.optimization_barrier util.assume.int memref.distinct_objects")
def _identity(op: Operation) -> None:
    same_types(op.result_types, op.operand_types, "results")


@rule("expect_eq expect_eq_const expect_almost_eq expect_almost_eq_const", "check")
def _comparison(op: Any) -> None:
    found, expected = op.lhs.type, (op.value if op.name.endswith("const") else op.rhs).type
    fits = element_type(found) == element_type(expected) and compatible(shape_of(found), shape_of(expected))
    need(fits, "compares {} with {}", found, expected)
