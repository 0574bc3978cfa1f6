"""Folds of integer arithmetic, chiefly the size computations around dynamic shapes."""

import operator
from collections.abc import Callable

from xdsl.dialects.builtin import IndexType, IntegerAttr, IntegerType, i1, i64
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.ir.builder import INTEGER_PREDICATES, Builder
from tilewright.ir.constants import constant_integer
from tilewright.ir.indexing.index import Index, applied_map, exact_quotient
from tilewright.ir.types import INDEX, bit_width

_BINARY: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
}
_DIVISIONS = ("arith.divsi", "arith.divui", "arith.floordivsi")
_RIGHT_IDENTITY = {
    "arith.addi": 0,
    "arith.subi": 0,
    "arith.muli": 1,
    "arith.ori": 0,
    "arith.xori": 0,
    "arith.andi": -1,
}
_ABSORBING = {"arith.muli": 0, "arith.andi": 0, "arith.ori": -1}
_SIGNED_CASTS = ("arith.index_cast", "arith.extsi", "arith.trunci")


def fold_scalar(op: Operation) -> SSAValue | None:
    """A simpler value that equals the op's result; any new ops go before it."""
    if op.name == "arith.select":
        return _fold_select(op)
    if op.name in ("affine.apply", "affine.min", "affine.max"):
        return _fold_affine(op.results[0])
    if not op.operands or not isinstance(op.operands[0].type, IndexType | IntegerType):
        return None
    if op.name in _SIGNED_CASTS:
        return _fold_cast(op)
    if op.name == "arith.cmpi":
        return _fold_comparison(op) or _as_index_arithmetic(op)
    if op.name in _BINARY or op.name in _DIVISIONS:
        return _fold_binary(op) or _as_index_arithmetic(op)
    return None


def _fold_select(op: Operation) -> SSAValue | None:
    condition, if_true, if_false = op.operands
    if (known := constant_integer(condition)) is not None:
        return if_true if known else if_false
    return if_true if if_true is if_false else None


def _fold_affine(result: OpResult) -> SSAValue | None:
    forms = applied_map(result)
    if result.op.name != "affine.apply":
        sign = 1 if result.op.name == "affine.min" else -1
        forms = [f for f in forms if all(((other - f) * sign).bounds()[0] >= 0 for other in forms)][:1]
    if forms and (forms[0].static is not None or isinstance(forms[0].only_atom, SSAValue)):
        return Builder.before(result.op).index(forms[0])
    return None


def _fold_cast(op: Operation) -> SSAValue | None:
    [source], [result] = op.operands, op.results
    if (number := constant_integer(source)) is not None:
        return Builder.before(op).constant(number, result.type)
    if isinstance(source, OpResult) and source.op.name == op.name == "arith.index_cast":
        original = source.op.operands[0]
        if original.type == result.type and bit_width(source.type) == 64:
            return original
    return None


def _fold_binary(op: Operation) -> SSAValue | None:
    left, right = op.operands
    first, second = constant_integer(left), constant_integer(right)
    builder = Builder.before(op)
    if op.name in _DIVISIONS:
        if first is not None and second is not None and first >= 0 and second > 0:
            return builder.constant(first // second, left.type)
        if left.type != INDEX or second is None or second <= 0 or Index.of(left).bounds()[0] < 0:
            return None
        quotient = exact_quotient(Index.of(left), Index(second))
        return None if quotient is None else builder.index(quotient)
    if first is not None and second is not None:
        return builder.constant(_BINARY[op.name](first, second), left.type)
    for value, constant, number in [(left, right, second), (right, left, first)][
        : 1 if op.name == "arith.subi" else 2
    ]:
        if number is not None and number == _RIGHT_IDENTITY.get(op.name):
            return value
        if number is not None and number == _ABSORBING.get(op.name):
            return constant
    if op.name in ("arith.minsi", "arith.maxsi") and left.type == INDEX:
        low, high = _difference_bounds(left, right)
        if low >= 0 or high <= 0:
            return left if (low >= 0) == (op.name == "arith.maxsi") else right
    return None


def _difference_bounds(left: SSAValue, right: SSAValue) -> tuple[float, float]:
    """The range of `left - right`; unknown where arithmetic that makes either might have wrapped."""
    first, second = Index.of(left), Index.of(right)
    if first != second and not (_cannot_wrap(first) and _cannot_wrap(second)):
        return -float("inf"), float("inf")
    return (first - second).bounds()


def _cannot_wrap(index: Index) -> bool:
    """Sizes and loop counts are far from 2^63, and so is a modest expression of them."""
    if index.static is not None or index.only_atom is not None:
        return True
    modest = all(abs(number) < 1 << 31 for number in (index.constant, *index.terms.values()))
    return modest and all(Index.atom(leaf).bounds()[0] >= 0 for leaf in index.leaves())


def _fold_comparison(op: Operation) -> SSAValue | None:
    left, right = op.operands
    attribute = op.properties["predicate"]
    assert isinstance(attribute, IntegerAttr)
    predicate = INTEGER_PREDICATES[attribute.value.data]
    if predicate.startswith("u") and min(Index.of(left).bounds()[0], Index.of(right).bounds()[0]) < 0:
        return None
    low, high = _difference_bounds(left, right)
    always, never = {
        "eq": (low == high == 0, low > 0 or high < 0),
        "ne": (low > 0 or high < 0, low == high == 0),
        "lt": (high < 0, low >= 0),
        "le": (high <= 0, low > 0),
        "gt": (low > 0, high <= 0),
        "ge": (low >= 0, high < 0),
    }[predicate[-2:]]
    return Builder.before(op).constant(always, i1) if always or never else None


def _as_index_arithmetic(op: Operation) -> SSAValue | None:
    """Front ends compute sizes in i64. On `index` the same arithmetic is visible to `Index`."""
    sources = [
        value.op.operands[0] if isinstance(value, OpResult) and value.op.name == "arith.index_cast" else None
        for value in op.operands
    ]
    if op.operands[0].type != i64 or not any(sources):
        return None
    numbers = [constant_integer(value) for value in op.operands]
    if any(source is None and number is None for source, number in zip(sources, numbers)):
        return None
    builder = Builder.before(op)
    operands = [source or builder.constant(number or 0) for source, number in zip(sources, numbers)]
    if op.name == "arith.cmpi":
        return builder.pure(op.name, *operands, type=i1, properties=op.properties)
    return builder.pure("arith.index_cast", builder.pure(op.name, *operands), type=i64)
