"""Strassen's method against NumPy, on the rows and weights that mixing them would harm."""

import numpy as np
import pytest
from programs import named, normal

from tilewright import driver, pipeline
from tilewright.importers.program import Program
from tilewright.options import Options
from tilewright.tensors import products
from tilewright.tensors.core import constant

SETTINGS = {"cpu": "generic", "threads": 2, "strassen": True}


def module_of(x, weights):
    with Program() as program:
        left = program.input("x", x.shape, x.dtype)
        return program.finish([products.contract(left, "mk", constant(weights), "kn", "mn")])


def uses_seven_products(x, weights, /, **options):
    pipeline.lower(module := module_of(x, weights), Options(**SETTINGS | options), "graph")
    return any(op.results[0].type.get_shape()[0] == 7 for op in named(module, "linalg.generic"))


def product(x, weights):
    assert uses_seven_products(x, weights)
    return driver.compile_with(module_of(x, weights), Options(**SETTINGS), cache=False).main(x)


@pytest.mark.parametrize(
    ("rows", "weights"),
    [(96, normal(1024, 1536)), (96, normal(1536, 1024).T), (199, normal(1537, 2051))],
    ids=["plain", "transposed", "odd"],
)
def test_each_row_keeps_its_own_accuracy(rows, weights):
    sizes = 10.0 ** np.random.default_rng(0).integers(-30, 30, (rows, 1))
    x = (normal(rows, len(weights)) * sizes).astype(np.float32)
    expected = x.astype(np.float64) @ weights
    assert (np.abs(product(x, weights) - expected).max(1) < 1e-5 * np.abs(expected).max(1)).all()


def test_a_row_of_zeros_or_with_a_nan_leaves_its_neighbour_alone():
    x, weights = normal(96, 1024), normal(1024, 1536)
    x[0, 5], x[3, 1000], x[4] = np.nan, -np.inf, 0
    result = product(x, weights)
    assert np.isnan(result[[0, 3]]).all() and not result[4].any()
    others = [1, 2, *range(5, 96)]
    np.testing.assert_allclose(result[others], x[others].astype(np.float64) @ weights, atol=1e-3)


def test_products_share_the_sums_of_an_operand():
    x, weights, other = normal(96, 1536), normal(1536, 1536), normal(1536, 1024)
    with Program() as program:
        left, shared = program.input("x", x.shape, x.dtype), constant(weights)
        once = products.contract(left, "mk", shared, "kn", "mn")
        pairs = [(once, shared), (left, constant(other))]
        module = program.finish([products.contract(a, "mk", b, "kn", "mn") for a, b in pairs])
    pipeline.lower(graph := module.clone(), Options(**SETTINGS), "graph")
    assert sum(op.results[0].type.name == "tensor" for op in named(graph, "arith.constant")) == 2
    assert len(named(graph, "arith.maxsi")) == 4  # Two for each left operand.
    results = driver.compile_with(module, Options(**SETTINGS), cache=False).main(x)
    wide = x.astype(np.float64)
    for result, expected in zip(results, (wide @ weights @ weights, wide @ other)):
        assert np.abs(result - expected).max() < 1e-5 * np.abs(expected).max()


def _with(change):
    change(weights := normal(1024, 1536))
    return weights


@pytest.mark.parametrize(
    "weights",
    [
        np.eye(1024, 1536, dtype=np.float32),
        np.triu(normal(1024, 1536)),
        _with(lambda weights: weights[:, 7].fill(1e-6)),
        _with(lambda weights: weights[501, 3:4].fill(np.nan)),
        _with(lambda weights: weights[501, 3:4].fill(-1e9)),
    ],
    ids=["identity", "triangle", "tiny column", "nan", "huge"],
)
def test_uneven_weights_are_multiplied_as_written(weights):
    assert not uses_seven_products(normal(96, 1024), weights)


@pytest.mark.parametrize("options", [{"strassen": False}, {"threads": 128}, {"weights": "bf16"}])
def test_it_can_be_turned_off_and_leaves_memory_bound_products(options):
    assert not uses_seven_products(normal(96, 1024), normal(1024, 1536), **options)
