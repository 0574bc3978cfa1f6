"""JAX functions, against JAX. Most need `--all-jax`, since both sides take seconds to compile them."""

import ml_dtypes
import numpy as np
import pytest

import tilewright

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax_cases import CASES  # noqa: E402

QUICK = ("gathers", "products")


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64():
        yield


def assert_same(results, expected, tolerance=32):
    results = results if isinstance(results, tuple) else (results,)
    leaves = jax.tree.leaves_with_path(expected)
    assert len(results) == len(leaves)
    for actual, (path, wanted) in zip(results, leaves):
        wanted, label = np.asarray(wanted), jax.tree_util.keystr(path)
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), label
        if not jnp.issubdtype(wanted.dtype, jnp.inexact):
            np.testing.assert_array_equal(actual, wanted, label)
            continue
        allowed = tolerance * float(ml_dtypes.finfo(wanted.dtype).eps) if wanted.itemsize >= 4 else 0
        np.testing.assert_allclose(
            actual.astype(complex), wanted.astype(complex), allowed, allowed, err_msg=label
        )


@pytest.mark.parametrize("name", CASES)
def test_a_function_agrees_with_jax(name, pytestconfig):
    if name not in QUICK and not pytestconfig.getoption("--all-jax"):
        pytest.skip("needs --all-jax")
    function, arguments, tolerance = CASES[name]
    lowered = jax.jit(function).lower(*arguments)
    assert_same(tilewright.compile(lowered).main(*arguments), lowered.compile()(*arguments), tolerance)
