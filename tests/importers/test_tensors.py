"""The tensor library against NumPy, with static sizes and with dynamic ones."""

import math
import operator

import mpmath
import numpy as np
import pytest

import tilewright
from tilewright import driver
from tilewright.frontend.parse import parse
from tilewright.importers.program import Program
from tilewright.ir.forms.printer import to_text
from tilewright.options import Options
from tilewright.tensors import (
    control,
    elementwise,
    indexing,
    layers,
    products,
    reductions,
    shapes,
    sorting,
    special,
    windows,
)
from tilewright.tensors.core import as_size, cast, compute, constant, scalar
from tilewright.tensors.types import FLOAT32

X = np.random.default_rng(0).standard_normal((5, 6)).astype(np.float32)
ROWS = np.array([4, -1, 0, 2])


def build(function, *arrays, dynamic=False):
    with Program() as program:
        inputs = [
            program.input(
                f"x{n}", [f"n{size}" if dynamic and size > 1 else size for size in x.shape], x.dtype
            )
            for n, x in enumerate(arrays)
        ]
        results = function(*inputs)
        module = program.finish(results if isinstance(results, list | tuple) else [results])
    parse(to_text(module))
    return driver.compile_with(module, Options(), cache=False).main


def added_at(x, rows):
    result = x.copy()
    np.add.at(result, rows, x[:4])
    return result


def attention(x):
    scores = np.where(np.tri(5, dtype=bool), x @ x.T / math.sqrt(6), -np.inf)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return (weights / weights.sum(1, keepdims=True) @ x)[None, None]


def as_heads(x):
    return shapes.unsqueeze(x, 0, 1)


SQUARE = windows.Window([2, 2], [2, 1], [1, 1], [(1, 0), (0, 0)])
PATCHES = np.lib.stride_tricks.sliding_window_view

CASES = {
    "formula": (
        lambda x, _: compute(x.shape[::-1], lambda i, j: x[j, x.shape[1] - 1 - i] * 2 + scalar(j, FLOAT32)),
        lambda x, _: x[:, ::-1].T * 2 + np.arange(5),
    ),
    "pad and crop": (
        lambda x, _: shapes.pad(x, [(1, -3), (-1, 2)], 7, [2, 1]),
        lambda x, _: np.pad(np.insert(x, [1, 2, 3, 4], 7, 0)[:-3, 1:], [(1, 0), (0, 2)], constant_values=7),
    ),
    "reflection": (
        lambda x, _: shapes.pad_with_own(x, [(7, 3)], "reflect"),
        lambda x, _: np.pad(x, [(0, 0), (7, 3)], "reflect"),
    ),
    "gather": (lambda x, i: indexing.take(x, 1, indexing.from_end(i, x.shape[1])), lambda x, i: x[:, i]),
    "scatter": (
        lambda x, i: indexing.put(
            x, {0: indexing.from_end(i, x.shape[0])}, shapes.narrow(x, 0, 0, 4), operator.add
        ),
        added_at,
    ),
    "nonzero": (lambda x, _: indexing.nonzero(x > 0), lambda x, _: np.argwhere(x > 0)),
    "place": (lambda x, _: reductions.place_of(x, 0, reductions.largest(x, [0])), lambda x, _: x.argmax(0)),
    "scan": (lambda x, _: reductions.running_total(x, 1), lambda x, _: x.cumsum(1)),
    "sort": (lambda x, _: sorting.sort(x, 0, descending=True)[1], lambda x, _: (-x).argsort(0)),
    "product": (lambda x, _: products.matmul(x, products.swap_last(x)), lambda x, _: x @ x.T),
    "convolution": (
        lambda x, _: windows.convolve(as_heads(x), constant(X[None, None, :2, :2]), SQUARE),
        lambda x, _: (PATCHES(np.pad(x, [(1, 0), (0, 0)]), (2, 2))[::2] * X[:2, :2]).sum((2, 3))[None, None],
    ),
    "average": (
        lambda x, _: windows.average_pool(x, SQUARE, with_padding=False),
        lambda x, _: np.nanmean(
            PATCHES(np.pad(x, [(1, 0), (0, 0)], constant_values=np.nan), (2, 2))[::2], (2, 3)
        ),
    ),
    "attention": (
        lambda x, _: layers.attention(*[as_heads(x)] * 3, layers.Scoring(horizon=0)),
        lambda x, _: attention(x),
    ),
    "branch": (
        lambda x, i: control.branch(i[0] > 3, lambda: [shapes.narrow(x, 0, 1, 2)], lambda: [x]),
        lambda x, _: x[1:3],
    ),
    "growing loop": (
        lambda x, i: control.repeat(as_size(i[3]), [x], lambda _, xs: [shapes.concatenate(xs * 2, 1)], [0]),
        lambda x, _: np.tile(x, 4),
    ),
    "while": (
        lambda x, _: control.repeat_while(
            lambda xs: reductions.smallest(xs[0], [0, 1]) < 1, [x], lambda xs: [xs[0] + 1]
        ),
        lambda x, _: x + np.ceil(1 - x.min()),
    ),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_against_numpy(function, expected, dynamic):
    np.testing.assert_allclose(
        build(function, X, ROWS, dynamic=dynamic)(X, ROWS), expected(X, ROWS), 1e-5, 1e-5
    )


def test_integers_keep_their_sign():
    x = np.array([1, 130, 255], np.uint8)
    results = build(lambda x: [x / 2, x > 127, cast(x, FLOAT32), elementwise.floor_divide(x, 7), x >> 1], x)(
        x
    )
    for result, expected in zip(results, [x // 2, x > 127, x.astype(np.float32), x // 7, x >> 1]):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_sizes_of_one_name_must_agree():
    with pytest.raises(tilewright.Error, match="argument 'x1' must equal the other sizes named n4"):
        build(operator.add, ROWS, ROWS, dynamic=True)(ROWS, ROWS[:3])


def test_state_lasts_between_calls():
    with Program() as program:
        x, total = program.input("x", [2], np.uint8), program.state("total", np.array([200, 1], np.uint8))
        program.update(total, total + x)
        main = driver.compile_with(program.finish([total]), Options(), cache=False).main
    assert [main(np.uint8([30, 2])).tolist() for _ in range(3)] == [[200, 1], [230, 3], [4, 5]]


ANYWHERE, INSIDE = [-7.5, -0.3, 1e-9, 0.7, 1.5, 9.9, 21.5, 22.5, 26, 300], [1e-300, 1e-9, 0.3, 0.6, 1 - 1e-12]
SPECIAL = {
    "log_gamma": (special.log_gamma, lambda x: mpmath.log(abs(mpmath.gamma(x))), ANYWHERE),
    "digamma": (special.digamma, mpmath.digamma, ANYWHERE),
    "polygamma": (lambda x: special.polygamma(2, x), lambda x: mpmath.polygamma(2, x), ANYWHERE),
    "erfcx": (special.erfcx, lambda x: mpmath.exp(x * x) * mpmath.erfc(x), ANYWHERE),
    "i0": (special.scaled_bessel_i0, lambda x: mpmath.besseli(0, x) / mpmath.exp(abs(x)), ANYWHERE),
    "i1": (special.scaled_bessel_i1, lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)), ANYWHERE),
    "inverse_erf": (special.inverse_erf, mpmath.erfinv, INSIDE),
    "quantile": (special.inverse_normal, lambda p: mpmath.erfinv(2 * p - 1) * mpmath.sqrt(2), INSIDE[1:]),
}


@pytest.mark.parametrize(("function", "exact", "points"), SPECIAL.values(), ids=SPECIAL)
def test_special_functions(function, exact, points):
    x = np.array(points, np.float64)
    with mpmath.workdps(40):
        expected = [float(exact(mpmath.mpf(point))) for point in points]
    np.testing.assert_allclose(build(function, x)(x), expected, 1e-11)
