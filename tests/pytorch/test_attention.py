"""The ways that PyTorch programs write attention all run in one pass."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import tilewright


def repeated(x):
    return x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)


def seen(query, key):
    return torch.arange(key.shape[2]) <= torch.arange(query.shape[2])[:, None]


def by_hand(query, key, value):
    scores = query @ repeated(key).transpose(-1, -2) / 4
    return scores.masked_fill(~seen(query, key), -math.inf).softmax(-1) @ repeated(value)


def causal(*operands):
    return scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)


def with_a_mask(query, key, value):
    return scaled_dot_product_attention(query, repeated(key), repeated(value), seen(query, key))


@pytest.mark.parametrize(("form", "dynamic"), [(by_hand, False), (causal, False), (with_a_mask, True)])
def test_hidden_values_are_not_read(form, dynamic):
    model = type("Model", (torch.nn.Module,), {"forward": lambda _, q, k, v: form(q, k, v)})()
    operands = torch.randn(1, 6, 20, 16), torch.randn(1, 2, 400, 16), torch.randn(1, 2, 400, 16)
    wanted, shapes = form(*operands), [{2: torch.export.Dim.DYNAMIC}] * 3 if dynamic else None
    module = tilewright.compile(torch.export.export(model, operands, dynamic_shapes=shapes))
    operands[2][:, :, 200:] = math.nan
    np.testing.assert_allclose(module.main(*(x.numpy() for x in operands)), wanted, atol=1e-5)
