"""The gradients of convolutions and pooling take other routes than the plain formula: all must give eager's."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional


@torch.enable_grad()
def assert_same_gradients(model, *inputs, dynamic=False, tolerance=1e-5, **options):
    compiled = copy.deepcopy(model)
    forward = torch.compile(
        compiled, backend="tilewright", options={"fallback": False, **options}, dynamic=dynamic
    )
    for x in inputs:
        found = []
        for function, owner in ((model, model), (forward, compiled)):
            leaf = x.clone().requires_grad_()
            results = function(leaf)
            generator = torch.Generator().manual_seed(0)
            loss = sum((each * torch.randn(each.shape, generator=generator)).sum() for each in results)
            found.append(
                [*results, *torch.autograd.grad(loss, [leaf, *owner.parameters()]), *owner.buffers()]
            )
        for expected, actual in zip(*found):
            torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max().item())


class SideBySide(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_dilations_and_groups(dynamic):
    torch.manual_seed(0)
    layers = [
        nn.Conv1d(4, 6, 3, stride=2, padding=1),
        nn.Conv1d(4, 6, 1, stride=3),
        nn.Conv1d(4, 6, 4, stride=4, padding=5, dilation=2, groups=2),
        nn.Conv1d(4, 4, 5, stride=3, dilation=2, groups=4),
        nn.ConvTranspose1d(4, 6, 3, stride=2, padding=2, output_padding=1, dilation=3, groups=2),
    ]
    inputs = [torch.randn(2, 4, length) for length in ((23, 11) if dynamic else (23,))]
    assert_same_gradients(SideBySide(layers[:2] if dynamic else layers), *inputs, dynamic=dynamic)


def test_a_network_that_saves_its_channels_last():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(3, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, 1, 1, bias=False)
            self.norm, self.third = nn.BatchNorm2d(32), nn.Conv2d(32, 8, 1, 2)

        def forward(self, x):
            x = functional.max_pool2d(self.first(x), 3, 2, 1)
            x = self.norm(self.second(x)).tanh() + x
            return x, self.third(x).view(len(x), -1).sin()

    torch.manual_seed(0)
    # 3 x 15 x 14 pixels, which is enough for Winograd's method in all three directions.
    assert_same_gradients(Network(), torch.randn(3, 3, 59, 55), tolerance=1e-4, winograd=True)
