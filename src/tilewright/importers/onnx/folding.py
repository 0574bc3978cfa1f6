"""Ops on small `Known` tensors, done while importing.

    Shape(x), Gather(1), Unsqueeze, Concat([-1], ., [64])    is    [-1, n, 64], for x[?, n, ...]

So the chains with which exporters compute shapes leave no op behind, and the sizes that they give are known
to equal those that they came from. A function here gives None to leave a node to its rule.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from xdsl.ir import OpResult, SSAValue

from tilewright import reference
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.importers.onnx.files import dtype_of
from tilewright.importers.onnx.values import Known, sizes_of
from tilewright.ir.effects import captures
from tilewright.tensors import known, sizes, wrapping
from tilewright.tensors.core import Tensor
from tilewright.tensors.types import BOOL, INT32, INT64

_MOST_ELEMENTS = 256
_MOST_READ_BACK = 8

NO_END = (2**31 - 1, 2**63 - 1)
"""ONNX Runtime takes a slice with such an end as far as it can go, even backwards."""

Fold = Callable[..., Known | None]


def fold(op: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Known | None:
    if op not in _FOLDS:
        return None
    # A size that depends on data joins a shape here, and must not hide the sizes beside it.
    if op == "Concat" and any(isinstance(x, Known) for x in inputs):
        inputs = [_read_back(x, 1) for x in inputs]
    elif op == "Unsqueeze":
        inputs = [_read_back(inputs[0], 0), *inputs[1:]]
    if not all(x is None or _is_small(x) for x in inputs):
        return None
    return _FOLDS[op](*inputs, **attributes)


def evaluated(result: Any, inputs: Sequence[Any]) -> Any:
    """A rule's result, as a constant if it is small and so are the inputs: a shape may depend on it."""
    if not isinstance(result, Tensor):
        return result
    count = sizes.count(result.shape)
    if not isinstance(count, int) or count > _MOST_ELEMENTS:
        return result
    if not all(x is None or (_is_small(x) and x.is_constant) for x in inputs):
        return result

    @cache
    def array_of(value: SSAValue) -> Array:
        assert isinstance(value, OpResult)
        captured = {each: array_of(each) for each in captures(value.op)}
        return reference.evaluate(value.op, [*map(array_of, value.op.operands)], captured)[value.index]

    try:
        return Known.of(array_of(result.value).view(result.dtype))
    except Error:  # It is reported if the model gets there.
        return result


def _is_small(x: Any) -> bool:
    return isinstance(x, Known) and x.array.size <= _MOST_ELEMENTS


def _read_back(x: Any, rank: int) -> Any:
    if not isinstance(x, Tensor) or x.dtype != INT64 or x.rank != rank:
        return x
    count = sizes.count(x.shape)
    return (
        Known.of(np.array(sizes_of(x), object).reshape([-1] * rank))
        if isinstance(count, int) and 0 < count <= _MOST_READ_BACK
        else x
    )


def _arranged(function: Callable[..., Any]) -> Fold:
    """For an op that only moves the elements of its first operand, as the others, all constant, say."""

    def on_known(x: Known, *others: Known | None, **attributes: Any) -> Known | None:
        if not all(each is None or each.is_constant for each in others):
            return None
        result = function(x.array, *(each and each.array for each in others), **attributes)
        return None if result is None else Known.of(result, x.dtype)

    return on_known


def _each(name: str, is_test: bool = False) -> Fold:
    """For a function of each element, from the library's table."""

    def on_known(*operands: Known, fmod: int = 0, **attributes: Any) -> Known | None:
        count, dtype = math.prod(np.broadcast_shapes(*(x.shape for x in operands))), operands[-1].dtype
        if attributes or count > _MOST_ELEMENTS or dtype not in (INT32, INT64):
            return None
        if (result := known.fold(name, dtype, *(x.array for x in operands))) is None:
            return None
        return Known.of(result.astype(BOOL)) if is_test else Known.of(result, dtype)

    return on_known


def _cast(x: Known, *, to: int, **_: Any) -> Known | None:
    dtype = dtype_of(to)
    if x.dtype not in (INT32, INT64):
        return None
    if x.is_constant and dtype in (INT32, INT64):
        return Known.of(x.array, dtype)
    if dtype in (x.dtype, INT64):
        return Known(x.array, dtype)
    return _each("convert")(Known(x.array, dtype)) if dtype == INT32 else None


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    box = [slice(None)] * x.ndim
    for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis, step = number if axes is None else axes[number], 1 if steps is None else steps[number]
        end = None if end in NO_END else end
        # Backwards from before the start, Python takes nothing and ONNX the first element.
        box[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(box)]


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    return x.reshape([n or (0 if allowzero else x.shape[axis]) for axis, n in enumerate(shape)])


def _expand(x: Array, shape: Array) -> Array | None:
    result = np.broadcast_shapes(x.shape, tuple(shape))
    return np.broadcast_to(x, result) if math.prod(result) <= _MOST_ELEMENTS else None


def _filled(shape: Known, *, value: Array | None = None) -> Known | None:
    if value is None or value.dtype.kind != "i" or not shape.is_constant:
        return None
    return _arranged(_expand)(Known.of(value.reshape(())), shape)


def _range(*operands: Known, **_: Any) -> Known | None:
    if not all(x.is_constant and x.dtype.kind == "i" for x in operands):
        return None
    numbers = range(*(x.array.item() for x in operands))
    return Known.of(numbers, operands[0].dtype) if len(numbers) <= _MOST_ELEMENTS else None


def _product(
    x: Known, axes: Known | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Known | None:
    if x.rank != 1 or x.is_constant or noop_with_empty_axes:
        return None
    result = wrapping.fitted(sizes.count(x.array), x.dtype)
    return None if result is None else Known.of(np.full([1] * keepdims, result, object), x.dtype)


def _variadic(binary: Fold) -> Fold:
    return lambda *operands: reduce(lambda left, right: left and binary(left, right), operands)


_FOLDS: dict[str, Fold] = {
    "Add": _each("add"),
    "Sub": _each("subtract"),
    "Mul": _each("multiply"),
    "Neg": _each("negate"),
    "Div": _each("divide"),
    "Mod": _each("remainder"),
    "Abs": _each("abs"),
    "Min": _variadic(_each("minimum")),
    "Max": _variadic(_each("maximum")),
    "Equal": _each("eq", is_test=True),
    "Less": _each("lt", is_test=True),
    "Greater": _each("gt", is_test=True),
    "LessOrEqual": _each("le", is_test=True),
    "GreaterOrEqual": _each("ge", is_test=True),
    "Where": _each("select"),
    "Cast": _cast,
    "Concat": lambda *parts, axis: Known.of(np.concatenate([x.array for x in parts], axis), parts[0].dtype),
    "Gather": _arranged(lambda x, indices, axis=0: np.take(x, indices, axis)),
    "Slice": _arranged(_slice),
    "Reshape": _arranged(_reshape),
    "Squeeze": _arranged(lambda x, axes=None: np.squeeze(x, tuple(() if axes is None else axes) or None)),
    "Unsqueeze": _arranged(lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes)))),
    "Transpose": _arranged(lambda x, perm=None: np.transpose(x, perm)),
    "Expand": _arranged(_expand),
    "ReduceProd": _product,
    "ConstantOfShape": _filled,
    "Range": _range,
}
