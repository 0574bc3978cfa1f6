"""Affine maps that may also divide by a symbol, which `Index` alone cannot express."""

from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineExpr, AffineMap
from xdsl.ir.affine import AffineBinaryOpKind as Kind

from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, NotAffine, evaluate_map


def evaluate(builder: Builder, map: AffineMap, operands: Sequence[SSAValue]) -> list[Index]:
    """The results of `map`. A division by a run-time value is computed by `arith` ops, and is an atom."""
    indices = [Index.of(operand) for operand in operands]

    def value_of(expression: AffineExpr) -> Index:
        try:
            return evaluate_map(AffineMap(map.num_dims, map.num_symbols, (expression,)), indices)[0]
        except NotAffine:
            assert isinstance(expression, AffineBinaryOpExpr)
        left, right = value_of(expression.lhs), value_of(expression.rhs)
        if expression.kind in (Kind.Add, Kind.Mul):
            return left + right if expression.kind == Kind.Add else left * right
        if expression.kind == Kind.CeilDiv:
            return -_quotient(builder, -left, right)
        return (
            divide(builder, left, right)[1]
            if expression.kind == Kind.Mod
            else _quotient(builder, left, right)
        )

    return [value_of(result) for result in map.results]


def _quotient(builder: Builder, dividend: Index, divisor: Index) -> Index:
    if divisor.static is not None and divisor.static > 0:
        return dividend // divisor.static
    return Index.of(
        builder.pure("arith.floordivsi", builder.arithmetic(dividend), builder.arithmetic(divisor))
    )


def divide(builder: Builder, dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """The floor quotient and the remainder. Both are 0 for a divisor of 0."""
    if divisor.static is not None and divisor.static > 0:
        return dividend.divide(divisor.static)
    value, zero = builder.arithmetic(divisor), builder.constant(0)
    quotient = _quotient(builder, dividend, divisor)
    remainder = builder.arithmetic(dividend - quotient * divisor)
    return quotient, Index.of(builder.select(builder.compare("eq", value, zero), zero, remainder))
