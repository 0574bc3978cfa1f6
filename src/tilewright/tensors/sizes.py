"""Sizes: an `int`, or an `Index` over values known at run time. `==` compares the expressions."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from xdsl.dialects import arith, tensor
from xdsl.ir import OpResult, SSAValue

from tilewright.errors import Error
from tilewright.ir.indexing.index import Atom, Index, IndexLike, alternatives, exact_quotient
from tilewright.ir.linalg.nest import loop_value
from tilewright.tensors.scope import builder, facts, prover

Size: TypeAlias = int | Index
Shape: TypeAlias = Sequence[Size]


def size(value: IndexLike) -> Size:
    """As an `int` if it is static."""
    if isinstance(value, int):
        return value
    index = Index.of(value)
    return index if index.terms else index.constant


def indices(shape: Shape) -> list[Index]:
    return [Index.of(extent) for extent in shape]


def static(shape: Shape) -> tuple[int | None, ...]:
    return tuple(Index.of(extent).static for extent in shape)


def count(shape: Iterable[Size]) -> Size:
    return size(math.prod(shape, start=Index(1)))


def value_of(extent: Size) -> SSAValue:
    """Inside a formula, it may depend on the loops."""
    return loop_value(builder(), Index.of(extent))


def _opaque(name: str, left: Size, right: Size) -> Size:
    return size(builder().pure(name, value_of(left), value_of(right)))


def is_at_most(left: Size, right: Size) -> bool:
    """Whether that is certain."""
    low, high = (margin := Index.of(right - left)).bounds()
    return low >= 0 or (high >= 0 and prover().proves(prover().values.read(margin)))


def assume_at_most(left: Size, right: Size) -> None:
    prover().assume(prover().values.read(Index.of(right - left)))


def is_dimension(leaf: Atom) -> bool:
    return isinstance(leaf, OpResult) and isinstance(leaf.op, tensor.DimOp)


def least(left: Size, right: Size) -> Size:
    if is_at_most(left, right) or is_at_most(right, left):
        return size(left if is_at_most(left, right) else right)
    return _opaque("arith.minsi", left, right)


def greatest(left: Size, right: Size) -> Size:
    if is_at_most(left, right) or is_at_most(right, left):
        return size(right if is_at_most(left, right) else left)
    # `max(max(n - 1, 0) - 1, 0)` is `max(n - 2, 0)`, which keeps the sizes of a chain of slices simple.
    offset = Index.of(left).constant
    if isinstance(inner := Index.of(left - offset).only_atom, OpResult) and isinstance(
        inner.op, arith.MaxSIOp
    ):
        first, second = (side + offset for side in alternatives(inner))
        if is_at_most(second, right):
            return greatest(first, right)
    return _opaque("arith.maxsi", left, right)


def if_less(left: Size, right: Size, then: Size, otherwise: Size) -> Size:
    if then == otherwise or is_at_most(left + 1, right) or is_at_most(right, left):
        return size(otherwise if is_at_most(right, left) else then)
    holds = builder().compare("slt", value_of(left), value_of(right))
    return size(builder().select(holds, value_of(then), value_of(otherwise)))


def if_equal(left: Size, right: Size, then: Size, otherwise: Size) -> Size:
    if then == otherwise or left == right or is_at_most(left + 1, right) or is_at_most(right + 1, left):
        return size(then if left == right else otherwise)
    holds = builder().compare("eq", value_of(left), value_of(right))
    return size(builder().select(holds, value_of(then), value_of(otherwise)))


def clamp(value: Size, low: Size, high: Size) -> Size:
    return least(greatest(value, low), high)


def quotient(dividend: Size, divisor: Size) -> Size:
    """Rounded down."""
    divisor = size(divisor)
    if isinstance(divisor, int) and divisor > 0:
        return size(dividend // divisor)
    if isinstance(divisor, int) and divisor < 0:
        return size(-dividend // -divisor)
    exact = exact_quotient(Index.of(dividend), Index.of(divisor))
    return _opaque("arith.floordivsi", dividend, divisor) if exact is None else size(exact)


def ceiling_quotient(dividend: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return quotient(dividend + divisor - 1, divisor)


def remainder(dividend: Size, divisor: Size) -> Size:
    """With the sign of the divisor."""
    divisor = size(divisor)
    if isinstance(divisor, int) and divisor > 0:
        return size(dividend % divisor)
    return size(dividend - quotient(dividend, divisor) * divisor)


def resolved(extent: Size) -> Size:
    """In one spelling for all the sizes that have been required to be equal."""
    index = Index.of(extent)
    while equal := {leaf: facts()["equal", leaf] for leaf in index.leaves() if ("equal", leaf) in facts()}:
        index = index.substitute(equal)
    return size(index)


def _spell_alike(left: Index, right: Index) -> None:
    """Where one side is a single value, the other stands for it from now on, if it says more."""
    for own, other in ((left, right), (right, left)):
        leaves = list(other.leaves())
        if not isinstance(value := own.only_atom, OpResult) or value in leaves:
            continue
        if not is_dimension(value) or all(map(is_dimension, leaves)):
            facts()["equal", value] = other
            return


def require_equal(left: Size, right: Size, message: str) -> None:
    if left != right and resolved(left) != resolved(right):
        _require("eq", left, right, message)
        _spell_alike(*indices([resolved(left), resolved(right)]))


def require_at_most(left: Size, right: Size, message: str) -> None:
    if not is_at_most(left, right):
        _require("sle", left, right, message)
        assume_at_most(left, right)


def _require(predicate: str, left: Size, right: Size, message: str) -> None:
    if None not in (numbers := static([left, right])):
        raise Error(f"{message} ({numbers[0]} against {numbers[1]})")
    builder().require(builder().compare(predicate, value_of(left), value_of(right)), message)


def strides_of(shape: Shape) -> list[Size]:
    """In row-major order."""
    return [count(shape[axis + 1 :]) for axis in range(len(shape))]


def replaced(shape: Shape, axis: int, *extents: Size) -> list[Size]:
    """A shape or a position, with any number of entries in place of one."""
    return [*shape[:axis], *extents, *shape[axis + 1 :]]


def broadcast_shapes(*shapes: Shape) -> list[Size]:
    """NumPy's rule, where only a static 1 stretches. `conform` checks that the other sizes agree."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1 or (extent != 1 and isinstance(extent, int)):
                result[axis] = extent
    return result
