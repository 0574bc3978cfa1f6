"""The training steps that are raced: forward, loss, backward, and an update by SGD with momentum.

Only the model is compiled. `python -m suites.training NAME FILE` saves eager PyTorch's first gradients.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from harness.cache import writing
from torch import nn
from torch.nn import functional

from suites.models import FirstOutput

Problem = tuple[nn.Module, torch.Tensor, int]
"""A classifier, a batch of inputs, and the number of classes."""


class Block(nn.Module):
    def __init__(self, before: int, channels: int, stride: int):
        super().__init__()
        self.path = nn.Sequential(
            *_convolution(before, channels, 3, stride), nn.ReLU(), *_convolution(channels, channels, 3, 1)
        )
        self.shortcut = nn.Sequential(*(_convolution(before, channels, 1, stride) if stride > 1 else ()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.path(x) + self.shortcut(x))


def _convolution(before: int, channels: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(before, channels, size, stride, size // 2, bias=False), nn.BatchNorm2d(channels)]


def _mlp() -> Problem:
    layers = [nn.Linear(784, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)]
    return nn.Sequential(*layers), torch.randn(256, 784), 10


def _resnet20() -> Problem:
    """The network for CIFAR-10 of He et al. (2016), with projections as shortcuts."""
    layers = [*_convolution(3, 16, 3, 1), nn.ReLU()]
    for before, channels in ((16, 16), (16, 32), (32, 64)):
        layers += [Block(before, channels, channels // before), *(Block(channels, channels, 1) for _ in "ab")]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(*layers, *head), torch.randn(32, 3, 32, 32), 10


def _resnet18() -> Problem:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=100
    )
    return FirstOutput(ResNetForImageClassification(config)), torch.randn(16, 3, 112, 112), 100


def _minilm(dropout: float) -> Problem:
    """Both sides draw dropout from PyTorch's generator. Without it, eager mode has fused attention."""
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2",
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )
    return FirstOutput(model), torch.randint(model.config.vocab_size, (8, 128)), 2


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "mlp": _mlp,
    "resnet20": _resnet20,
    "resnet18": _resnet18,
    "minilm": lambda: _minilm(0.0),
    "minilm_dropout": lambda: _minilm(0.1),
}


def step_of(name: str, backend: str | None = None) -> Callable[[], nn.Module]:
    """A function that takes one step, and returns the model with its gradients."""
    torch.manual_seed(0)
    model, x, classes = PROBLEMS[name]()
    labels = torch.randint(classes, x.shape[:1])
    optimizer = torch.optim.SGD(model.train().parameters(), 1e-5, momentum=0.9, fused=True)
    forward = model if backend is None else torch.compile(model, backend=backend)

    @torch.enable_grad()
    def step() -> nn.Module:
        optimizer.zero_grad()
        functional.cross_entropy(forward(x), labels).backward()
        optimizer.step()
        return model

    torch.manual_seed(1)
    return step


def gradients(model: nn.Module) -> np.ndarray:
    return torch.cat([weight.grad.flatten() for weight in model.parameters()]).numpy()


if __name__ == "__main__":
    with writing(Path(sys.argv[2])) as partial:
        np.savez(partial, output_0=gradients(step_of(sys.argv[1])()))
