"""Affine expressions, and the `affine` dialect."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import AffineExpr, AffineMap

from tilewright.elements import Array
from tilewright.reference import control, expressions, vector_memory
from tilewright.reference.buffers import Buffer
from tilewright.reference.combiners import KINDS, combine, neutral
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements, integers, mixed
from tilewright.reference.tensors import extract


def _apply(op: Operation, name: str, operands: Sequence[Value]) -> list[Value]:
    stated = attribute(op, name)
    if stated is None:
        return list(operands)
    map: AffineMap = stated.data
    return expressions.apply(map, operands[: map.num_dims], operands[map.num_dims :])


@implements("affine.apply", "affine.min", "affine.max")
def _arithmetic(frame: Frame, op: Operation, *operands: Value) -> Value:
    return reduce(np.maximum if op.name == "affine.max" else np.minimum, _apply(op, "map", operands))


@implements("affine.load")
def _load(frame: Frame, op: Operation, buffer: Buffer, *operands: Value) -> Value:
    return extract(frame, op, buffer.array, *_apply(op, "map", operands))


@implements("affine.store")
def _store(frame: Frame, op: Operation, value: Array, buffer: Buffer, *operands: Value) -> None:
    buffer.writable[frame.position(_apply(op, "map", operands), buffer.sizes)] = value


@implements("affine.vector_load")
def _load_vector(frame: Frame, op: Operation, buffer: Buffer, *operands: Value) -> Value:
    return vector_memory.load(frame, op, buffer, *_apply(op, "map", operands))


@implements("affine.vector_store")
def _store_vector(frame: Frame, op: Operation, value: Array, buffer: Buffer, *operands: Value) -> None:
    vector_memory.store(frame, op, value, buffer, *_apply(op, "map", operands))


@implements("affine.for")
def _for(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    lower, upper, carried = groups(op, operands)
    start, end = max(_apply(op, "lowerBoundMap", lower)), min(_apply(op, "upperBoundMap", upper))
    for index in np.arange(start, end, attribute(op, "step").value.data):
        carried = frame.run(op.regions[0], [index, *carried])
    return carried


@implements("affine.parallel")
def _parallel(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    def bounds(side: str, values: Sequence[Value], pick: Callable[..., Any]) -> list[Value]:
        results = iter(_apply(op, f"{side}BoundsMap", values))
        return [pick(islice(results, count)) for count in integers(attribute(op, f"{side}BoundsGroups"))]

    lower = attribute(op, "lowerBoundsMap").data
    count = lower.num_dims + lower.num_symbols
    kinds = [KINDS[kind] for kind in integers(attribute(op, "reductions"))]
    totals = [neutral(kind, result.type) for kind, result in zip(kinds, op.results)]
    starts, ends = bounds("lower", operands[:count], max), bounds("upper", operands[count:], min)
    for point in control.points(frame, starts, ends, integers(attribute(op, "steps"))):
        terms = frame.run(op.regions[0], point)
        totals = [combine(k, r.type, a, b) for k, r, a, b in zip(kinds, op.results, totals, terms)]
    return totals


@implements("affine.if")
def _if(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    condition = attribute(op, "condition").data

    def value(expression: AffineExpr) -> Value:
        return expressions.evaluate(
            expression, operands[: condition.num_dims], operands[condition.num_dims :]
        )

    holds: Any = np.True_
    for constraint in condition.constraints:
        compare = {">=": np.greater_equal, "<=": np.less_equal, "==": np.equal}[constraint.kind.value]
        holds = holds & compare(value(constraint.lhs), value(constraint.rhs))
    return control.choose(frame, holds, *op.regions)


@implements("affine.delinearize_index")
def _delinearize(frame: Frame, op: Operation, index: Value, *dynamic: Value) -> list[Value]:
    digits = []
    for size in mixed(op, "static_basis", dynamic)[::-1][: len(op.results) - 1]:
        index, digit = np.divmod(index, size)
        digits.append(digit)
    return [index, *reversed(digits)]


@implements("affine.linearize_index")
def _linearize(frame: Frame, op: Operation, *operands: Value) -> Value:
    (index, *digits), dynamic = groups(op, operands)
    basis = mixed(op, "static_basis", dynamic)
    for digit, size in zip(digits, basis[len(basis) - len(digits) :]):
        index = index * size + digit
    return index
