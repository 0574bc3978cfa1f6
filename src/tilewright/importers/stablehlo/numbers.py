"""Small integer tensors whose elements are known, as numbers or as expressions over sizes.

A dynamic shape is such a tensor, made by `get_dimension_size`, arithmetic and `concatenate`. Computing it
here tells the library which sizes are equal, and leaves no op to run. The counter of a loop is one too.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tilewright.elements import Array
from tilewright.importers.stablehlo.rules import Op
from tilewright.importers.stablehlo.syntax import TensorType
from tilewright.importers.tensors import sizes, types, wrapping
from tilewright.importers.tensors.core import Tensor, as_size, compute, constant, scalar
from tilewright.importers.tensors.elementwise import where
from tilewright.importers.tensors.sizes import Size
from tilewright.importers.tensors.types import BOOL, INT32, INT64, DType
from tilewright.ir.indexing.index import Index

_MOST_ELEMENTS = 32


class KnownNumbers:
    def __init__(self) -> None:
        self._known: dict[tuple[SSAValue, DType], Array] = {}

    def make(self, numbers: Any, dtype: DType) -> Tensor:
        """The tensor of a size, or of an array of them."""
        numbers = np.array(numbers, object)
        if not numbers.ndim:
            x = scalar(numbers[()], dtype)
        elif all(isinstance(number, int) for number in numbers.flat):
            x = constant(numbers.astype(dtype))
        else:
            x = compute(numbers.shape, lambda *at: _element(numbers, at, dtype))
        self._known[x.value, dtype] = numbers
        return x

    def of(self, x: object, or_computed: bool = False) -> Array | None:
        """`or_computed` lets any signed scalar stand for itself."""
        if not isinstance(x, Tensor) or not _is_small(sizes.static(x.shape), x.dtype):
            return None
        if (known := self._known.get((x.value, x.dtype))) is not None:
            return known
        if (array := x.array) is not None:
            return array.astype(object)
        return (
            np.array(as_size(x), object) if or_computed and not x.rank and x.dtype in (INT32, INT64) else None
        )

    def sizes(self, x: Tensor) -> list[Size]:
        """In row-major order."""
        if (known := self.of(x)) is not None:
            return [*known.flat]
        return [as_position(x[at]) for at in np.ndindex(*x.shape)]  # type: ignore[arg-type]

    def fold(self, op: Op, operands: Sequence[object]) -> Tensor | None:
        name = op.node.name.removeprefix("stablehlo.")
        if name not in _MOVES and name not in _WRAPPING and name not in _ARITHMETIC:
            return None
        [type] = op.types
        if not isinstance(type, TensorType) or not _is_small(type.shape, type.dtype):
            return None
        arrays: list[Any] = [self.of(x, name in _MOVES and bool(type.shape)) for x in operands]
        if any(array is None for array in arrays):
            return None
        if name in _MOVES:
            result = _MOVES[name](op, *arrays)
        elif name in _WRAPPING:
            result = np.frompyfunc(partial(_wrapped, _WRAPPING[name], type.dtype), len(arrays), 1)(*arrays)
        else:
            result = np.frompyfunc(partial(_ARITHMETIC[name], op), len(arrays), 1)(*arrays)
        fitted = [_fitted(number, type.dtype) for number in np.array(result, object).flat]
        if any(number is None for number in fitted) or np.shape(result) != type.shape:
            return None
        return self.make(np.array(fitted, object).reshape(np.shape(result)), type.dtype)


def as_position(x: Tensor) -> Size:
    """An integer scalar as an index. One too large for that is out of range all the same."""
    return as_size(x.minimum(2**62) if x.dtype == np.uint64 else x)


def _is_small(shape: Sequence[int | None], dtype: DType) -> bool:
    return dtype.kind in "iub" and None not in shape and math.prod(shape) <= _MOST_ELEMENTS  # type: ignore[arg-type]


def _element(numbers: Array, at: Sequence[Index], dtype: DType) -> Tensor:
    place = scalar(sum(index * stride for index, stride in zip(at, sizes.strides_of(numbers.shape))))
    result = scalar(numbers.flat[0], dtype)
    for position in range(1, numbers.size):
        result = where(place.equals(position), scalar(numbers.flat[position], dtype), result)
    return result


def _wrapped(function: Callable[..., Any], dtype: DType, *numbers: Size) -> Size | None:
    if dtype in (INT32, INT64):
        return wrapping.computed(function, numbers, dtype)
    return function(*numbers) if all(isinstance(number, int) for number in numbers) else None


def _fitted(number: Size | None, dtype: DType) -> Size | None:
    """None where the expression might not be what the type holds."""
    if number is None:
        return None
    number, least = sizes.size(number), types.extremes(dtype)[0]
    if isinstance(number, int):
        return (
            bool(number) if dtype == BOOL else (number - int(least)) % (1 << types.bits(dtype)) + int(least)
        )
    return number if dtype in (INT32, INT64) else None


def _compare(op: Op, left: Size, right: Size) -> bool | None:
    signs = {
        *([] if sizes.is_at_most(right, left) else [-1]),
        *([] if sizes.is_at_most(left + 1, right) or sizes.is_at_most(right + 1, left) else [0]),
        *([] if sizes.is_at_most(left, right) else [1]),
    }
    answers = {getattr(operator, op["comparison_direction"].lower())(sign, 0) for sign in signs}
    return answers.pop() if len(answers) == 1 else None


def _sign(op: Op, x: Size) -> int | None:
    return 1 if sizes.is_at_most(1, x) else -1 if sizes.is_at_most(x, -1) else 0 if x == 0 else None


def _dividing(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    """Where rounding towards zero is rounding down."""
    return lambda _, x, y: function(x, y) if isinstance(y, int) and y > 0 and sizes.is_at_most(0, x) else None


def _static(function: Callable[..., int]) -> Callable[..., Size | None]:
    return lambda _, *numbers: function(*numbers) if all(isinstance(each, int) for each in numbers) else None


def _broadcast(op: Op, numbers: Array) -> Array | None:
    return np.broadcast_to(numbers.reshape(()), op.shape) if numbers.size == 1 else None


def _slice(op: Op, numbers: Array) -> Array:
    return numbers[tuple(map(slice, *map(op.numbers, ("start_indices", "limit_indices", "strides"))))]


_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, *parts: np.concatenate(parts, op["dimension"]),
    "reshape": lambda op, numbers: numbers.reshape(op.shape),
    "slice": _slice,
}
_WRAPPING: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "convert": lambda x: x,
    "multiply": operator.mul,
    "negate": operator.neg,
    "subtract": operator.sub,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "and": _static(operator.and_),
    "compare": _compare,
    "divide": _dividing(sizes.quotient),
    "maximum": lambda _, x, y: sizes.greatest(x, y),
    "minimum": lambda _, x, y: sizes.least(x, y),
    "or": _static(operator.or_),
    "remainder": _dividing(sizes.remainder),
    "select": lambda _, condition, x, y: x if condition else y,
    "sign": _sign,
}
