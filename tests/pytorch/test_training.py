"""Gradients from compiled backward graphs, against eager mode."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def with_gradients(fresh_dynamo):
    with torch.enable_grad():
        yield


def compiled(function, **settings):
    return torch.compile(
        function, backend="tilewright", fullgraph=True, options={"fallback": False}, **settings
    )


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.projection = nn.Embedding(9, 8, 0), nn.LayerNorm(8), nn.Linear(8, 16)

    def forward(self, tokens):
        heads = self.projection(self.norm(self.embedding(tokens))).unflatten(-1, (4, 4)).transpose(1, 2)
        y = functional.scaled_dot_product_attention(
            *heads.split([2, 1, 1], 1), is_causal=True, enable_gqa=True
        )
        return y.mean(2).flatten(1)


def convolutions():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2, 1)),
        *(
            nn.ConvTranspose2d(4, 4, 2, 2, groups=2),
            nn.AvgPool2d(3, 2, 1),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
        ),
    )


MODELS = {
    "perceptron": (
        lambda: nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Linear(9, 4)),
        lambda: torch.randn(3, 6),
    ),
    "convolutions": (convolutions, lambda: torch.randn(3, 2, 8, 8)),
    "attention": (Attention, lambda: torch.randint(9, (3, 5))),
}


@pytest.mark.parametrize(("make", "batch"), MODELS.values(), ids=MODELS)
def test_training_follows_eager_and_compiles_once(make, batch, compilations):
    theirs = make()
    ours = copy.deepcopy(theirs)
    losses = [
        lambda x, model=model: functional.cross_entropy(model(x), torch.arange(3)) for model in (ours, theirs)
    ]
    losses[0] = compiled(losses[0])
    for _ in range(3):
        x = batch()
        for model, loss in zip((ours, theirs), losses):
            model.zero_grad()
            loss(x).backward()
            torch.optim.SGD(model.parameters(), lr=0.5).step()
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)
    assert len(compilations()) == 2


def function(x):
    return (x * x).cumsum(0).softmax(0)[[2, 0, 2]]


TRANSFORMS = {
    "grad": torch.func.grad(lambda x: function(x).log().sum()),
    "vjp": lambda x: torch.func.vjp(function, x)[1](x[:3]),
    "jacrev": torch.func.jacrev(function),
    "vmap of grad": lambda x: torch.func.vmap(torch.func.grad(lambda x: (x * x.sin()).sum()))(x.view(2, 2)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_function_transforms(transform):
    x = torch.tensor([0.1, -0.7, 0.3, 0.5])
    assert_close(compiled(lambda x: transform(x))(x), transform(x))


def test_dynamic_batches_and_modes_inside_the_model():
    class Model(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                scale = x.exp()
            return (super().forward(x * scale) / len(x)).sum(), scale

    model = Model(4, 3)
    function = compiled(model, dynamic=True)
    for rows in (2, 7):
        x = torch.randn(rows, 4, requires_grad=True)
        (ours, untracked), (theirs, _) = function(x), model(x)
        assert not untracked.requires_grad
        assert_close(*(torch.autograd.grad(loss, [x, model.weight]) for loss in (ours, theirs)))


def test_weights_are_constants_in_inference_after_training(compilations):
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    function = compiled(model)
    loss = function(x).sum()
    loss.backward()
    with torch.no_grad():
        assert_close(function(x), model(x))
    assert compilations() == [(0, 0), (0, 0), (2, 2)]
