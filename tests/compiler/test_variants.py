"""A product with dynamic rows is right on both sides of every border between its variants."""

import numpy as np
import pytest
from programs import whole_numbers

from tilewright import driver
from tilewright.importers.program import Program
from tilewright.options import Options
from tilewright.tensors import products
from tilewright.tensors.core import constant


@pytest.mark.parametrize("is_constant", [True, False])
def test_any_number_of_rows(is_constant):
    weights = whole_numbers(1100, 530) if is_constant else whole_numbers(70, 53)
    with Program() as program:
        x = program.input("x", ["batch", "length", len(weights)], np.float32)
        right = constant(weights) if is_constant else program.input("w", ["k", "n"], np.float32)
        module = driver.compile_with(program.finish([products.matmul(x, right) + 1]), Options())
    assert module._executable.program.dispatches.count("main_dispatch_0") == 3
    for batch, length in [
        (0, 3),
        (3, 1),
        (2, 5),
        (5, 2),
        (7, 7),
        *((1, n) for n in (*range(14), 47, 48, 49)),
    ]:
        arguments = [whole_numbers(batch, length, len(weights)), *([] if is_constant else [weights])]
        np.testing.assert_array_equal(module.main(*arguments), arguments[0] @ weights + 1)
    assert [row[:2] for row in module._profile("main", *arguments)] == [("main_dispatch_0", 1)]
