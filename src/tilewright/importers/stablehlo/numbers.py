"""Remembers which small integer tensors have known elements, and folds the ops on them.

A dynamic shape is such a tensor, made by `get_dimension_size`, arithmetic and `concatenate`. The counter of a
loop is one too.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tilewright.elements import Array
from tilewright.importers.stablehlo.rules import Op
from tilewright.importers.stablehlo.syntax import TensorType
from tilewright.tensors import known, sizes, types
from tilewright.tensors.core import Tensor, as_size, constant, scalar
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import BOOL, INT32, INT64, DType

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
            x = known.tabulated(numbers, dtype)
        self._known[x.value, dtype] = numbers
        return x

    def of(self, x: object, or_computed: bool = False) -> Array | None:
        """`or_computed` lets any signed scalar stand for itself."""
        if not isinstance(x, Tensor) or not _is_small(sizes.static(x.shape), x.dtype):
            return None
        if (numbers := self._known.get((x.value, x.dtype))) is not None:
            return numbers
        if (array := x.array) is not None:
            return array.astype(object)
        return (
            np.array(as_size(x), object) if or_computed and not x.rank and x.dtype in (INT32, INT64) else None
        )

    def sizes(self, x: Tensor) -> list[Size]:
        """In row-major order."""
        if (numbers := self.of(x)) is not None:
            return [*numbers.flat]
        return [as_position(x[at]) for at in np.ndindex(*x.shape)]  # type: ignore[arg-type]

    def fold(self, op: Op, operands: Sequence[object]) -> Tensor | None:
        name = op.node.name.removeprefix("stablehlo.")
        name = op["comparison_direction"].lower() if name == "compare" else name
        if name not in _MOVES and name not in known.FUNCTIONS:
            return None
        [type] = op.types
        if not isinstance(type, TensorType) or not _is_small(type.shape, type.dtype):
            return None
        arrays: list[Any] = [self.of(x, name in _MOVES and bool(type.shape)) for x in operands]
        if any(array is None for array in arrays):
            return None
        if name in _MOVES:
            result = _MOVES[name](op, *arrays)
        elif type.dtype in (INT32, INT64, BOOL) or all(
            isinstance(x, int) for array in arrays for x in array.flat
        ):
            # Constants of other types are computed in i64, and then cut down.
            result = known.fold(name, INT32 if type.dtype == INT32 else INT64, *arrays)
        else:
            return None
        fitted = [_fitted(number, type.dtype) for number in np.array(result, object).flat]
        if any(number is None for number in fitted) or np.shape(result) != type.shape:
            return None
        return self.make(np.array(fitted, object).reshape(np.shape(result)), type.dtype)


def as_position(x: Tensor) -> Size:
    """An integer scalar as an index. One too large for that is out of range all the same."""
    return as_size(x.minimum(2**62) if x.dtype == np.uint64 else x)


def _is_small(shape: Sequence[int | None], dtype: DType) -> bool:
    return dtype.kind in "iub" and None not in shape and math.prod(shape) <= _MOST_ELEMENTS  # type: ignore[arg-type]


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
