"""Runs a PyTorch model through Tilewright. Needs the `torch` extra."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(784, 256), nn.GELU(), nn.Linear(256, 10), nn.Softmax(-1)).eval()
compiled = torch.compile(model, backend="tilewright")

x = torch.randn(64, 784)
with torch.no_grad():
    result, expected = compiled(x), model(x)
torch.testing.assert_close(result, expected)
print(f"{tuple(result.shape)}, within {(result - expected).abs().max():.0e} of PyTorch's result")
