"""Rules of `affine`."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import affine
from xdsl.ir import SSAValue

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.frontend.verifier.common import (
    combines,
    mixed,
    need,
    one_index_each,
    one_of,
    rule,
    same_types,
    types_of,
)
from tilewright.frontend.verifier.control import body, positive_steps
from tilewright.ir.types import INDEX


def _inputs(attribute: Any) -> int:
    return int(attribute.data.num_dims + attribute.data.num_symbols)


def _applies(attribute: Any, values: Sequence[SSAValue]) -> None:
    need(len(values) == _inputs(attribute), "needs {} operands for {}", _inputs(attribute), attribute)


@rule("apply min max", "affine")
def _apply(op: Any) -> None:
    _applies(op.map, op.operands)
    count = len(op.map.data.results)
    most = 1 if isinstance(op, affine.ApplyOp) else count
    need(0 < count <= most, "cannot use a map with {} results", count)


@rule("load store vector_load vector_store prefetch", "affine")
def _access(op: Any) -> None:
    _applies(op.map, op.indices)
    one_index_each(op.map.data.results, op.memref.type)


@rule("affine.if")
def _if(op: Any) -> None:
    _applies(op.condition, op.operands)


@rule("affine.for")
def _for(op: Any) -> None:
    _applies(op.lowerBoundMap, op.lowerBoundOperands)
    _applies(op.upperBoundMap, op.upperBoundOperands)
    need(op.lowerBoundMap.data.results and op.upperBoundMap.data.results, "needs a lower and an upper bound")
    positive_steps([op.step.value.data])
    same_types(types_of(op.inits), op.result_types, "initial values")
    body(op.body, [INDEX, *op.result_types], "affine.yield", op.result_types)


@rule("affine.parallel")
def _parallel(op: Any) -> None:
    split, rank = _inputs(op.lowerBoundsMap), len(op.steps)
    _applies(op.lowerBoundsMap, op.operands[:split])
    _applies(op.upperBoundsMap, op.operands[split:])
    for map, groups in ((op.lowerBoundsMap, op.lowerBoundsGroups), (op.upperBoundsMap, op.upperBoundsGroups)):
        sizes = groups.elements.data.array
        fits = sizes.shape == (rank,) and (sizes > 0).all() and sizes.sum() == len(map.data.results)
        need(fits, "needs two bounds and a step for each loop")
    positive_steps([step.value.data for step in op.steps])
    need(len(op.reductions) == len(op.results), "needs one reduction for each result")
    for kind, type in zip(op.reductions, op.result_types):
        combines(one_of(kind, ATOMIC_KINDS), type)
    body(op.body, [INDEX] * rank, "affine.yield", op.result_types)


@rule("delinearize_index linearize_index", "affine")
def _basis(op: Any) -> None:
    basis, count = mixed(op.static_basis, op.dynamic_basis), len(op.multi_index)
    need(count and count - len(basis) in (0, 1), "cannot use the basis {} for {} indices", basis, count)
    need(all(size is None or size > 0 for size in basis), "needs a positive basis")
