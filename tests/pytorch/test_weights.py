"""However a weight changes, the next result uses its new value."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

X = torch.arange(8.0).reshape(2, 4)


def compiled(model):
    # Which weights are constants does not depend on the target, and this one compiles quickest.
    return torch.compile(model, backend="tilewright", options={"target": "vmvx"})


def step_optimizer(model):
    model.weight.grad = torch.ones(3, 4)
    torch.optim.SGD([model.weight], lr=1).step()


CHANGES = {
    "in place": lambda model: model.weight.mul_(2),
    "through data": lambda model: model.weight.data[1, 2].add_(1),
    "through numpy": lambda model: model.weight.detach().numpy().fill(3),
    "through dlpack": lambda model: torch.from_dlpack(model.weight.detach()).fill_(3),
    "through the storage": lambda model: model.weight.untyped_storage().fill_(0),
    "data swapped": lambda model: setattr(model.weight, "data", torch.randn(3, 4)),
    "parameter replaced": lambda model: setattr(model, "weight", nn.Parameter(torch.randn(3, 4))),
    "state loaded": lambda model: model.load_state_dict({**model.state_dict(), "weight": torch.randn(3, 4)}),
    "optimizer": step_optimizer,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_change_is_seen(change, compilations):
    model = nn.Linear(4, 3)
    function = compiled(model)
    results = [function(X)]
    for _ in range(2):
        change(model)
        results.append(function(X))
        assert_close(results[-1], model(X))
    assert not torch.equal(results[0], results[1])
    assert compilations() == [(2, 2), (1, 2)]


@pytest.mark.parametrize("view", [lambda weight: weight.numpy(), torch.from_dlpack], ids=["numpy", "dlpack"])
def test_view_made_before_compiling(view, compilations):
    model = nn.Linear(4, 3)
    alias = view(model.weight.detach())
    function = compiled(model)
    function(X)
    alias[:] = 1
    assert_close(function(X), X.sum(1, keepdim=True) + model.bias)
    assert compilations() == [(1, 2)]


@pytest.mark.parametrize("view", [np.from_dlpack, torch.from_dlpack], ids=["numpy", "torch"])
@pytest.mark.parametrize("before", [True, False], ids=["before", "after"])
def test_view_of_the_parameter_itself(view, before):
    model = nn.Linear(4, 3).requires_grad_(False)
    function = compiled(model)
    if not before:
        function(X)
    alias = view(model.bias)
    for value in (7, 8):
        function(X)
        alias[:] = value
        assert_close(function(X * 0), torch.full([2, 3], float(value)))


def test_weight_in_memory_that_numpy_owns():
    model, array = nn.Linear(4, 3, bias=False), np.zeros((3, 4), np.float32)
    model.weight.data = torch.from_numpy(array)
    function = compiled(model)
    function(X)
    array += 1
    assert_close(function(X), X.sum(1, keepdim=True).expand(2, 3))


def test_reading_a_weight_does_not_recompile(compilations):
    model = nn.Linear(4, 3)
    function, expected = compiled(model), model(X)
    reads = [
        model,
        lambda _: torch.save(model, io.BytesIO()),
        lambda _: copy.deepcopy(model),
        lambda _: model.weight.detach().numpy().sum(),
    ]
    for read in reads:
        function(X)
        read(X)
        assert_close(function(X), expected)
    assert compilations() == [(2, 2)]


def test_recompiling_ends(compilations):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3))
    function = compiled(model)
    for weight in [*model.parameters()] * 2:
        weight.add_(1)
        assert_close(function(X), model(X))
    assert compilations() == [(4, 4), (3, 4), (0, 4)]


def test_instances_that_share_a_graph():
    models = [nn.Linear(4, 3) for _ in range(3)]
    function = compiled(lambda model, x: model(x))
    for model in models * 2:
        assert_close(function(model, X), model(X))


def test_graphs_that_share_a_weight():
    model = nn.Linear(4, 3)
    first, second = compiled(lambda x: model(x) + 1), compiled(lambda x: model(x) + 2)
    first(X)
    model.weight.data.add_(1)
    assert_close(second(X), model(X) + 2)
    assert_close(first(X), model(X) + 1)


def test_inference_mode(compilations):
    with torch.inference_mode():
        model = nn.Linear(4, 3)
        function = compiled(model)
        function(X)
        model.weight.add_(1)
        assert_close(function(X), model(X))
    assert compilations() == [(2, 2), (1, 2)]


def test_weights_in_a_mapped_checkpoint_are_constants(tmp_path, compilations):
    safetensors = pytest.importorskip("safetensors.torch")
    model, path = nn.Linear(4, 3), tmp_path / "model.safetensors"
    safetensors.save_file(model.state_dict(), path)
    model.load_state_dict(safetensors.load_file(path), assign=True)
    function = compiled(model)
    function(X)
    model.weight.data.add_(1)
    assert_close(function(X), model(X))
    assert compilations() == [(2, 2), (1, 2)]
