"""The ways that PyTorch programs write attention all run in one pass, and give what PyTorch gives."""

import itertools
import math

import numpy as np
import pytest
import torch
from programs import named
from torch.nn.functional import scaled_dot_product_attention

import tilewright
from tilewright import pipeline
from tilewright.importers.pytorch import read
from tilewright.ir.linalg.attention import Attention
from tilewright.options import Options


def repeated(x):
    return x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)


def seen(query, key):
    return torch.arange(key.shape[2]) <= torch.arange(query.shape[2])[:, None]


def by_hand(query, key, value):
    scores = query @ repeated(key).transpose(-1, -2) / 4
    return scores.masked_fill(~seen(query, key), -math.inf).softmax(-1) @ repeated(value)


def scaled_first(query, key, value):
    """As PyTorch's exporter to ONNX writes it."""
    scores = (query * 0.5) @ (repeated(key).mT * 0.5)
    weights = (scores + torch.where(seen(query, key), 0, -math.inf)).softmax(-1)
    return torch.where(weights.isnan(), 0, weights) @ repeated(value)


def causal(*operands):
    return scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)


def with_a_mask(query, key, value):
    return scaled_dot_product_attention(query, repeated(key), repeated(value), seen(query, key))


def exported(form, operands, dynamic=False):
    model = type("Model", (torch.nn.Module,), {"forward": lambda _, q, k, v: form(q, k, v)})()
    shapes = [{2: torch.export.Dim.DYNAMIC}] * 3 if dynamic else None
    return torch.export.export(model, tuple(operands), dynamic_shapes=shapes)


def compiled(form, operands, dynamic=False):
    """A function of PyTorch's tensors, which is known to run in one pass."""
    module = tilewright.compile(program := exported(form, operands, dynamic))
    assert len(attentions(program)) == 1
    return lambda *tensors: torch.from_numpy(module.main(*(x.numpy() for x in tensors)))


def attentions(program):
    pipeline.lower(module := read(program), Options(), "graph")
    return [Attention.of(op) for op in named(module, "tw.attention")]


@pytest.mark.parametrize(
    ("form", "dynamic"), [(by_hand, False), (scaled_first, False), (causal, False), (with_a_mask, True)]
)
def test_heads_share_their_keys_and_a_mask_is_a_formula(form, dynamic):
    operands = torch.randn(1, 6, 20, 16), torch.randn(1, 2, 400, 16), torch.randn(1, 2, 400, 16)
    program = exported(form, operands, dynamic)
    [attention] = attentions(program)
    assert len(attention.rows) == 2 and not attention.score.reads()
    actual = tilewright.compile(program).main(*(x.numpy() for x in operands))
    np.testing.assert_allclose(actual, form(*operands), atol=1e-5)


def plain(query, key, value):
    return (query @ key.mT).softmax(-1) @ value


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.float64, False)])
def test_huge_and_tiny_values(dtype, dynamic):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 300, 16, dtype=dtype)
    attend, limits = compiled(plain, [query[:, :, :20].clone(), key, value], dynamic), torch.finfo(dtype)
    value = value.abs() + 1
    value[0, 0, 5:8, 0] = limits.min
    value[0, 0, :, 1] = limits.max / 2
    value[..., 2] *= limits.tiny * 64
    for count in (20, 2) if dynamic else (20,):
        operands = query[:, :, :count] / 100, key, value
        torch.testing.assert_close(attend(*operands), plain(*operands), rtol=1000 * limits.eps, atol=0)

    # One key, in the first block or the last, leaves the others a subnormal weight, or none.
    ones, subnormal = torch.ones_like(query[:, :, :20]), math.log(limits.tiny) - 3
    for place, score in itertools.product((0, 299), (subnormal, 2 * subnormal)):
        key, value = torch.zeros_like(key), torch.zeros_like(value)
        key[..., 0], key[:, :, 150, 0], key[:, :, place, 0] = score, score / 4, 0
        value[:, :, 100, 0], value[:, :, 100, 1], value[0, 0, 100, 2] = limits.max, 1e20, math.inf
        wanted = plain(ones, key, value)
        torch.testing.assert_close(attend(ones, key, value), wanted, rtol=1e-4, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("low", "queries"), [(-math.inf, 20), (torch.finfo(torch.float32).min, 2), (-1e9, 20)]
)
def test_a_mask_that_is_added_hides_no_huge_or_nan_key(low, queries):
    def form(query, key, value):
        return (query @ key.mT + torch.where(seen(query, key), 0, low)).softmax(-1) @ value

    query, key, value = torch.rand(1, 4, queries, 16) + 1, *torch.randn(2, 1, 4, 400, 16)
    key[0, :3, 300, 0] = torch.tensor([math.nan, math.inf, 1e36])
    actual = compiled(form, [query, key, value])(query, key, value)
    torch.testing.assert_close(actual, form(query, key, value), rtol=0, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("narrow", [torch.float16, torch.float8_e4m3fn])
def test_weights_are_rounded_as_the_program_says(narrow):
    def form(query, key, value):
        scores = (query @ key.mT).masked_fill(~seen(query, key), -math.inf)
        return scores.softmax(-1).to(narrow).float() @ value

    # A query's keys all score the same, but for the first, whose weight the narrow type makes 0.
    query, key, value = torch.ones(1, 1, 250, 16), torch.zeros(1, 1, 250, 16), torch.rand(1, 1, 250, 16)
    key[:, :, 0, 0], value[:, :, 0] = -20, 1e9
    actual = compiled(form, [query, key, value])(query, key, value)
    torch.testing.assert_close(actual, form(query, key, value), rtol=1e-5, atol=0)


class Cached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 500, 16))
        self.register_buffer("values", torch.zeros(1, 2, 500, 16))

    def forward(self, query, key, value, position):
        self.keys.index_copy_(2, position, key)
        self.values.index_copy_(2, position, value)
        mask = torch.where(torch.arange(500) <= position[:, None], 0, -math.inf)
        return (query @ self.keys.mT + mask).softmax(-1) @ self.values


@pytest.mark.parametrize("spoiled", [1, 2])
def test_a_cache_is_bounded_as_it_is_written(spoiled):
    model = Cached()
    program = torch.export.export(Cached(), (*torch.randn(3, 1, 2, 1, 16).unbind(), torch.tensor([0])))
    [attention] = attentions(program)
    assert attention.bound.number is None
    module = tilewright.compile(program)
    for position in (0, 1, 400, 2, 400, 3):
        operands = [*torch.randn(3, 1, 2, 1, 16), torch.tensor([position])]
        if position == 400 and not model.keys[:, :, 400].any():
            operands[spoiled][0, 0, 0, 5] = math.nan
        actual = module.main(*(x.numpy() for x in operands))
        np.testing.assert_allclose(actual, wanted := model(*operands), atol=1e-5)
        assert wanted.isnan().any() or position != 2
