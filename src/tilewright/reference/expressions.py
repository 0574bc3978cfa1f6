"""The value of an affine expression, at one point or at an array of points."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

_OPERATORS: dict[AffineBinaryOpKind, Callable[[Any, Any], Any]] = {
    AffineBinaryOpKind.Add: np.add,
    AffineBinaryOpKind.Mul: np.multiply,
    AffineBinaryOpKind.Mod: np.mod,
    AffineBinaryOpKind.FloorDiv: np.floor_divide,
    AffineBinaryOpKind.CeilDiv: lambda a, b: -np.floor_divide(-a, b),
}


def evaluate(expression: AffineExpr, dimensions: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
    if isinstance(expression, AffineBinaryOpExpr):
        left, right = (evaluate(side, dimensions, symbols) for side in (expression.lhs, expression.rhs))
        return _OPERATORS[expression.kind](left, right)
    if isinstance(expression, AffineDimExpr):
        return dimensions[expression.position]
    if isinstance(expression, AffineSymExpr):
        return symbols[expression.position]
    assert isinstance(expression, AffineConstantExpr)
    return np.int64(expression.value)


def apply(map: AffineMap, dimensions: Sequence[Any], symbols: Sequence[Any] = ()) -> list[Any]:
    return [evaluate(expression, dimensions, symbols) for expression in map.results]


def is_linear(expression: AffineExpr) -> bool:
    return all(
        part.kind in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul)
        for part in expression.dfs()
        if isinstance(part, AffineBinaryOpExpr)
    )


def linear_form(expression: AffineExpr, rank: int, symbols: Sequence[Any] = ()) -> tuple[list[int], int]:
    """The factor of each dimension in a linear expression, and its constant."""
    probes = np.eye(rank, rank + 1, dtype=np.int64)
    *units, origin = np.broadcast_to(evaluate(expression, list(probes), symbols), rank + 1).tolist()
    return [unit - origin for unit in units], origin
