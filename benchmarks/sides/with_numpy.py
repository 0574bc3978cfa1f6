"""NumPy, which brings OpenBLAS."""

from collections.abc import Iterator

import numpy as np
from harness.cases import DTYPES, LAYERNORM_EPSILON, Case
from numpy.lib.stride_tricks import sliding_window_view

from sides import Way


def _dense(x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    y = x @ weights
    y += bias
    return np.tanh(y, out=y)


def _softmax(x: np.ndarray) -> np.ndarray:
    y = x - x.max(-1, keepdims=True)
    np.exp(y, out=y)
    y *= 1 / y.sum(-1, keepdims=True)
    return y


def _layernorm(x: np.ndarray) -> np.ndarray:
    y = x - x.mean(-1, keepdims=True)
    y *= 1 / np.sqrt(np.vecdot(y, y)[:, None] / x.shape[-1] + LAYERNORM_EPSILON)
    return y


def _conv(x: np.ndarray, weights: np.ndarray, stride: int) -> np.ndarray:
    """One matrix product over a copy of the windows."""
    windows = sliding_window_view(x, weights.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    batch, _, height, width = windows.shape[:4]
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(batch, -1, height * width)
    return (weights.reshape(len(weights), -1) @ columns).reshape(batch, -1, height, width)


def _matmul_in(a: np.ndarray, b: np.ndarray, working: type, result: np.dtype) -> np.ndarray:
    return (a.astype(working) @ b.astype(working)).astype(result, copy=False)


FUNCTIONS = {
    "matmul": np.matmul,
    "chain": lambda a, b: a @ (a @ (a @ b)),
    "dense": _dense,
    "softmax": _softmax,
    "layernorm": _layernorm,
    "transpose": lambda x: x.T.copy(),
    "add": np.add,
}


def ways(case: Case, inputs: list[np.ndarray]) -> Iterator[Way]:
    if case.element in ("bf16", "i8"):
        # OpenBLAS has neither type. An f32 sum of up to 1024 products of i8 values is exact.
        working = np.float64 if case.element == "i8" and case.shapes[0][-1] > 1024 else np.float32
        yield Way(f"through {working.__name__}", _matmul_in, (*inputs, working, DTYPES[case.result_element]))
    elif case.operation == "conv":
        yield Way("im2col", _conv, (*inputs, case.stride))
    elif case.operation in FUNCTIONS:
        yield Way("direct", FUNCTIONS[case.operation], tuple(inputs))
