"""Arithmetic on small integer tensors whose elements are known, as numbers or as expressions of sizes.

Exporters compute dynamic shapes with ordinary ops on such tensors. Doing those while importing leaves no op
to run, and shows which sizes are equal. The tensors are NumPy arrays of objects, each a `Size`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilewright.elements import Array
from tilewright.tensors import sizes, wrapping
from tilewright.tensors.core import Tensor, compute, scalar
from tilewright.tensors.elementwise import where
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import DType


def fold(name: str, dtype: DType, *operands: Array) -> Array | None:
    """A function of `FUNCTIONS` on each element, giving a `dtype`. It is None where that cannot be told."""
    function = partial(FUNCTIONS[name], dtype)
    result = np.asarray(
        np.frompyfunc(function, len(operands), 1)(*(x.astype(object) for x in operands)), object
    )
    return None if any(each is None for each in result.flat) else result


def tabulated(numbers: Array, dtype: DType) -> Tensor:
    """The tensor of such elements, for an op that needs it when the program runs."""

    def element(*at: Size) -> Tensor:
        place = scalar(sum(index * stride for index, stride in zip(at, sizes.strides_of(numbers.shape))))
        *earlier, result = (scalar(each, dtype) for each in numbers.flat)
        for position, each in enumerate(earlier):
            result = where(place.equals(position), each, result)
        return result

    return compute(numbers.shape, element)


def _wrapping(function: Callable[..., Any]) -> Callable[..., Size]:
    return lambda dtype, *numbers: wrapping.computed(function, numbers, dtype)


def _of_naturals(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    """Without a negative number, every way of rounding a quotient is the same."""
    return lambda _, a, b: (
        function(a, b) if b != 0 and sizes.is_at_most(0, a) and sizes.is_at_most(0, b) else None
    )


def _of_numbers(function: Callable[..., int]) -> Callable[..., Size | None]:
    return lambda _, *numbers: function(*numbers) if all(isinstance(each, int) for each in numbers) else None


def _is_less(left: Size, right: Size) -> bool | None:
    return True if sizes.is_at_most(left + 1, right) else False if sizes.is_at_most(right, left) else None


def _is_equal(left: Size, right: Size) -> bool | None:
    if sizes.resolved(left) == sizes.resolved(right):
        return True
    below, above = _is_less(left, right), _is_less(right, left)
    return False if below or above else True if below is above is False else None


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": _wrapping(operator.add),
    "subtract": _wrapping(operator.sub),
    "multiply": _wrapping(operator.mul),
    "negate": _wrapping(operator.neg),
    "convert": _wrapping(lambda x: x),
    "abs": lambda dtype, x: sizes.greatest(x, wrapping.computed(operator.neg, [x], dtype)),
    "sign": lambda _, x: 1 if _is_less(0, x) else -1 if _is_less(x, 0) else 0 if x == 0 else None,
    "divide": _of_naturals(sizes.quotient),
    "remainder": _of_naturals(sizes.remainder),
    "minimum": lambda _, x, y: sizes.least(x, y),
    "maximum": lambda _, x, y: sizes.greatest(x, y),
    "and": _of_numbers(operator.and_),
    "or": _of_numbers(operator.or_),
    "select": lambda _, condition, x, y: x if condition else y,
    "eq": lambda _, x, y: _is_equal(x, y),
    "ne": lambda _, x, y: None if (is_equal := _is_equal(x, y)) is None else not is_equal,
    "lt": lambda _, x, y: _is_less(x, y),
    "le": lambda _, x, y: _is_less(x, y + 1),
    "gt": lambda _, x, y: _is_less(y, x),
    "ge": lambda _, x, y: _is_less(y, x + 1),
}
