"""Only the part of a result that is used gets computed."""

import numpy as np
import pytest
from programs import named, normal

import tilewright
from tilewright import driver, pipeline
from tilewright.importers.program import Program
from tilewright.ir.linalg.contraction import Contraction
from tilewright.options import Options
from tilewright.tensors import indexing, layers, products, shapes


def last_logits(batch, returns_all=False):
    """A residual block, a norm and an output layer, with products on flattened rows as PyTorch has them."""
    with Program() as program:
        x = program.input("x", [batch, "tokens", 16], np.float32)
        inner, outer = (program.input(name, [16, size], np.float32) for name, size in (("a", 16), ("b", 40)))
        tokens = x.shape[1]

        def linear(rows, weights):
            flat = products.matmul(shapes.reshape(rows, [batch * tokens, 16]), weights)
            return shapes.reshape(flat, [batch, tokens, weights.shape[1]])

        logits = linear(layers.rms_norm(x + linear(x, inner), [2], None, 1e-6)[0], outer)
        return program.finish([shapes.select(logits, 1, tokens - 1), *[logits] * returns_all])


def product_extents(module):
    pipeline.lower(module, Options(), "graph")
    found = filter(None, map(Contraction.of, named(module, "linalg.generic")))
    return [sorted(product.nest.static_extents(), key=str) for product in found]


@pytest.mark.parametrize("batch", [1, 3])
def test_only_the_last_position_goes_through_the_last_layers(batch):
    rows = [batch] * (batch > 1)
    assert product_extents(last_logits(batch)) == [[16, 16, *rows], [16, *rows, 40]]
    main, a, b = (
        driver.compile_with(last_logits(batch), Options(), cache=False).main,
        normal(16, 16),
        normal(16, 40),
    )
    for tokens in (1, 7):
        x = normal(batch, tokens, 16)
        h = x + x @ a
        expected = (h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-6) @ b)[:, -1]
        np.testing.assert_allclose(main(x, a, b), expected, atol=1e-4)
    with pytest.raises(tilewright.Error, match="out of bounds"):
        main(normal(batch, 0, 16), a, b)


def test_a_result_that_is_also_used_whole_is_computed_once():
    assert [None in extents for extents in product_extents(last_logits(1, returns_all=True))] == [True, True]


def test_an_index_is_checked_even_where_its_row_is_not_used():
    with Program() as program:
        table, ids = program.input("table", [5, 4], np.float32), program.input("ids", [8], np.int64)
        module = program.finish([shapes.select(indexing.take(table, 0, ids), 0, 7)])
    with pytest.raises(tilewright.Error, match="out of bounds"):
        driver.compile_with(module, Options(), cache=False).main(
            normal(5, 4), np.int64([9, 0, 0, 0, 0, 0, 0, 0])
        )
