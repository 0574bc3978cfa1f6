"""However a weight changes, the next result uses its new value."""

import copy
import ctypes
import io
import mmap
import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tilewright.torch_backend import part, watch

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
    assert compilations() == [(2, 2), (1, 2)]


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


WIDE = torch.ones(1, 1000)


def write_at(address, value):
    ctypes.c_float.from_address(address).value = value


@pytest.fixture(params=["watched", "passed"])
def either_way(request, monkeypatch):
    """Also as on a system that cannot report writes."""
    if request.param == "passed":
        monkeypatch.setattr(watch, "_kernel", lambda: None)


@pytest.mark.parametrize("element", [0, 3000, 7999], ids=["first page", "whole page", "last page"])
def test_write_through_an_address_taken_before_compiling(element, either_way):
    model = nn.Linear(1000, 8)
    address, function = model.weight.data_ptr(), compiled(model)
    for value in (50, 90):
        function(WIDE)
        write_at(address + 4 * element, value)
        assert_close(function(WIDE), model(WIDE))
    assert model.weight.data_ptr() == address and model.weight.flatten()[element] == 90


def test_write_by_the_kernel(tmp_path):
    model = nn.Linear(1000, 8)
    function, memory = compiled(model), model.weight.detach().numpy().reshape(-1)[2000:5000]
    function(WIDE)
    np.ones(3000, np.float32).tofile(tmp_path / "ones")
    with open(tmp_path / "ones", "rb", buffering=0) as file:
        file.readinto(memory)
    assert_close(function(WIDE), model(WIDE))


def test_a_second_graph_does_not_hide_a_write_from_the_first():
    model = nn.Linear(1000, 8)
    first, second = compiled(lambda x: model(x) + 1), compiled(lambda x: model(x) + 2)
    first(WIDE)
    model.weight[4, 0] = 70
    assert_close(second(WIDE), model(WIDE) + 2)
    assert_close(first(WIDE), model(WIDE) + 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_writes_on_both_sides_of_a_fork():
    model = nn.Linear(1000, 8, bias=False)
    model.weight.zero_()
    function, address = compiled(model), model.weight.data_ptr() + 16000
    function(WIDE)
    if not (child := os.fork()):
        try:
            write_at(address, 5)
            os._exit(function(WIDE)[0, 4].item() != 5)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    write_at(address, 7)
    assert function(WIDE)[0, 4] == 7


@pytest.mark.parametrize("access", [mmap.ACCESS_WRITE, mmap.ACCESS_COPY], ids=["shared", "private"])
def test_weight_in_a_file_that_changes(access, tmp_path, either_way):
    model, path = nn.Linear(1000, 8), tmp_path / "weight"
    path.write_bytes(bytes(32000))
    with path.open("r+b", buffering=0) as file:
        mapping = mmap.mmap(file.fileno(), 0, access=access)
        model.weight.data = torch.frombuffer(mapping, dtype=torch.float32).view(8, 1000)
        function = compiled(model)
        function(WIDE)
        os.pwrite(file.fileno(), np.float32(9).tobytes(), 16000)
        assert_close(function(WIDE), model(WIDE))


@pytest.mark.parametrize("watches", [True, False], ids=["watched", "trusted"])
def test_weights_that_nothing_writes_are_read_once(watches, monkeypatch):
    if watches and not watch.can_watch():
        pytest.skip("this system cannot report writes to memory")
    if not watches:
        monkeypatch.setattr(watch, "_kernel", lambda: None)
    model = nn.Linear(1000, 8)
    function = torch.compile(
        model, backend="tilewright", options={"target": "vmvx", "watch_weights": watches}
    )
    function(WIDE)
    monkeypatch.setattr(part, "array_digests", lambda _: pytest.fail("the weights were read again"))
    torch.ones(1 << 22)  # Its page faults make the next call list the pages.
    assert_close(function(WIDE), model(WIDE))


@pytest.mark.parametrize("broken", ["_kernel", "_mark"], ids=["no userfaultfd", "pages refused"])
def test_weights_that_cannot_be_watched_are_arguments(broken, monkeypatch, compilations):
    monkeypatch.setattr(watch, broken, lambda *_: None)
    monkeypatch.setattr(watch, "_are_marked", lambda pages: not len(pages))
    monkeypatch.setattr(part, "array_digests", lambda arrays: [pytest.fail("it was hashed") for _ in arrays])
    model = nn.Linear(1000, 8)
    function = compiled(model)
    for _ in range(2):
        assert_close(function(WIDE), model(WIDE))
        model.weight.data.add_(1)
    assert compilations() == [(0, 2)]


@pytest.mark.parametrize("rows", [2, 2000], ids=["smaller", "larger"])
def test_a_resized_buffer(rows):
    model = nn.Module()
    model.register_buffer("bank", torch.randn(1000, 4))
    function = compiled(lambda x: (x @ model.bank.T).amax(1))
    function(X)
    model.bank.resize_(rows, 4)[1:] = 1
    assert_close(function(X), (X @ model.bank.T).amax(1))
