"""Reductions that pass over NaN, and the softmax that stands on one."""

import numpy as np
import pytest
from programs import Program, normal


@pytest.mark.parametrize("start", [0.5, -3.0])
@pytest.mark.parametrize("loops", ["mn->m", "mn->n"])
@pytest.mark.parametrize(("name", "function"), [("maxnumf", np.fmax), ("minnumf", np.fmin)])
def test_a_nan_is_passed_over(name, function, loops, start):
    x = normal(37, 203)
    x[x > 1], x[5], x[:, 7] = np.nan, np.nan, np.nan
    program = Program()
    result = program.generic(loops, [program.argument(x)], f"%r = arith.{name} %a, %out : f32", start=start)
    expected = function.reduce(x, axis=int(loops == "mn->m"), initial=start)
    np.testing.assert_array_equal(program.run(result), expected)


def test_softmax_reaches_the_subnormal_numbers_and_zero():
    x = np.linspace(-120, 0, 4000, dtype=np.float32).reshape(1, -1)
    x = np.concatenate([np.zeros_like(x), x]).T.copy()
    x[0, 1] = -np.inf
    program = Program()
    result = program.run(program.softmax(program.argument(x)))
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(result, powers / powers.sum(1, keepdims=True), rtol=1e-6, atol=2e-45)
    assert result[0, 1] == 0
