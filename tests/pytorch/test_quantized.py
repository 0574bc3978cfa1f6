"""Quantized PyTorch models against eager PyTorch. Nothing may fall back, and codes must stay small."""

import pytest
import torch
from torch import nn

import tilewright


class Packed(nn.Module):
    def __init__(self, bits, columns, depth, dtype):
        super().__init__()
        self.bits = bits
        if bits == 8:
            codes, numbers = torch.randint(-128, 128, (columns, depth), dtype=torch.int8), torch.rand(columns)
        else:
            codes = torch.randint(0, 16, (columns, depth), dtype=torch.int32)
            codes = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
            numbers = torch.rand(depth // 64, columns, 2)
        self.register_buffer("codes", codes)
        self.register_buffer("numbers", numbers.to(dtype))

    def forward(self, x):
        if self.bits == 8:
            return torch.ops.aten._weight_int8pack_mm(x, self.codes, self.numbers)
        return torch.ops.aten._weight_int4pack_mm_for_cpu(x, self.codes, 64, self.numbers)


def error(actual, expected):
    return float((actual.float() - expected.float()).norm() / expected.float().norm())


def compiled(model, **options):
    return torch.compile(model, backend="tilewright", options={"fallback": False, **options})


def artifact_bytes(model, x, path, **options):
    tilewright.compile(torch.export.export(model, (x,)), **options).save(path / "model.twm")
    return (path / "model.twm").stat().st_size


@pytest.mark.parametrize(("bits", "dtype"), [(8, torch.float32), (4, torch.float32), (4, torch.bfloat16)])
def test_packed_products(bits, dtype, tmp_path):
    model, x = Packed(bits, 400, 1024, dtype), torch.randn(5, 1024).to(dtype)
    assert error(compiled(model)(x), model(x)) < (1e-5 if dtype == torch.float32 else 5e-3)
    assert artifact_bytes(model, x, tmp_path) < 1.5 * model.codes.nbytes


def test_weights_on_request():
    model, tokens = nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 100)).eval(), torch.arange(9)
    model[1].weight = model[0].weight
    assert 1e-3 < error(compiled(model, weights="int8")(tokens), model(tokens)) < 1e-2


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_torchao_weight_only(scheme, tmp_path):
    ao = pytest.importorskip("torchao.quantization")
    model, x = (
        nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 256)).eval(),
        torch.randn(3, 512),
    )
    weights = sum(weight.numel() for weight in model.parameters())
    config = (
        ao.Int8WeightOnlyConfig()
        if scheme == "int8"
        else ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
    )
    ao.quantize_(model, config)
    assert error(compiled(model)(x), model(x)) < 1e-5
    assert artifact_bytes(model, x, tmp_path) < (1.15 if scheme == "int8" else 0.75) * weights
