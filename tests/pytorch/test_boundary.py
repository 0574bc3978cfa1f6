"""Where tensors lie in memory, and what else eager mode shows beyond their values."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tilewright
from tilewright.torch_backend import results

pytestmark = pytest.mark.filterwarnings("ignore:tilewright leaves")


def compiled(function, **settings):
    return torch.compile(function, backend="tilewright", **settings)


def mix(a, b, c):
    a.copy_(b * 2)
    c.add_(a.flip(0))
    return b + 1


LAYOUTS = {
    "apart": lambda x: (x[:20].clone(), x[20:40].clone(), x[40:60].clone()),
    "side by side": lambda x: (x[:20], x[20:40], x[40:60]),
    "shifted": lambda x: (x[4:24], x[:20], x[30:50]),
    "shifted further": lambda x: (x[9:29], x[:20], x[30:50]),
    "all three": lambda x: (x[4:24], x[:20], x[10:30]),
    "detached": lambda x: (x[:20].detach(), x[40:60].detach(), x[2:22].detach()),
    "through NumPy": lambda x: (torch.from_numpy(x.numpy()[3:23]), x[:20], x[40:60]),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("first", ["apart", "shifted", "detached", "through NumPy"])
def test_inputs_that_overlap_differently_on_each_call(first, dynamic):
    function = compiled(mix, dynamic=dynamic)
    for layout in (LAYOUTS[first], *LAYOUTS.values()):
        ours, theirs = torch.arange(70.0), torch.arange(70.0)
        with torch._dynamo.config.patch(recompile_limit=20):
            assert_close((function(*layout(ours)), ours), (mix(*layout(theirs)), theirs))


def test_an_input_that_overlaps_a_buffer():
    def step(x):
        model.total.copy_(x.flip(0) * 2)
        return x + 1

    model, function, seen = nn.Module(), compiled(step), []
    for each in (step, function):
        model.register_buffer("total", torch.arange(64.0))
        seen.append([each(torch.arange(64.0)), each(model.total.detach()), model.total])
    assert_close(*seen)


def test_overlap_of_another_type():
    def step(floats, bits):
        floats.add_(1)
        return bits + 0

    ours, theirs = torch.ones(4), torch.ones(4)
    assert_close(compiled(step)(ours, ours.view(torch.int32)), step(theirs, theirs.view(torch.int32)))


def test_overlap_in_training():
    def step(weight, target, source):
        target.add_(1)
        return (weight * source).sum()

    function = compiled(step)
    with torch.enable_grad():
        for start, expected in ((4, [0.0] * 4), (2, [1.0, 1, 0, 0])):
            weight, line = torch.ones(4, requires_grad=True), torch.zeros(8)
            target = line[:4] if start == 2 else torch.zeros(4)
            function(weight, target, line[start : start + 4]).backward()
            assert weight.grad.tolist() == expected


@pytest.mark.filterwarnings("error:tilewright leaves")
def test_inputs_that_only_interleave_stay_compiled():
    function, line = compiled(lambda a, b: a.copy_(b * 2)), torch.arange(8.0)
    function(torch.zeros(8)[::2], torch.zeros(8)[1::2])
    assert function(line[::2], line[1::2]).tolist() == [2, 6, 10, 14]


def read_window(x):
    return x[1:].as_strided((3,), (1,), 4) * 2


def write_window(x):
    x.as_strided((2,), (2,), 4).mul_(-1)
    return x + 1


def update_then_read(x):
    x[:2] = 0
    return x.as_strided((3,), (1,), 4) + 1


@pytest.mark.parametrize("step", [read_window, write_window, update_then_read])
@pytest.mark.parametrize("starts", [(0, 3), (3, 0, 1)], ids=["from the start", "from within"])
def test_as_strided_counts_from_the_start_of_the_storage(step, starts):
    for _ in range(2):  # The second time, the cache has what it may.
        torch.compiler.reset()
        function = compiled(step)
        for start in starts:
            ours, theirs = (torch.arange(8.0 + start) for _ in range(2))
            assert_close((function(ours[start:]), ours), (step(theirs[start:]), theirs))


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_a_result_keeps_its_gaps(dynamic):
    def padded(x):
        y = torch.empty_strided(x.shape, (x.size(1) + 3, 1))
        y[:] = x * 2
        y[1] += 5
        return y, y.T[1:], y + 1

    x = torch.randn(4, 3)
    assert_close(compiled(padded, dynamic=dynamic)(x), padded(x), check_stride=True)


@pytest.mark.parametrize("copies", [False, True], ids=["adopted", "copied"])
def test_a_result_is_an_ordinary_tensor(copies, monkeypatch):
    assert results._growth_fields() is not None
    if copies:
        monkeypatch.setattr(results, "_growth_fields", lambda: None)
    function = compiled(lambda x: (x + 1, (x.T * 2).bfloat16(), x.sum()))
    grown, narrow, total = function(torch.ones(2, 3))
    assert grown.resize_(5000)[:6].tolist() == [2] * 6 and narrow.resize_(9)[:6].tolist() == [2] * 6
    assert torch.ones(7, out=total.resize_(0)).sum() == 7
    shared, freed, _ = function(torch.ones(2, 3))
    assert shared.share_memory_().sum() == 12 and freed.untyped_storage().resize_(0).nbytes() == 0


@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
def test_every_draw_moves_the_generator(trains):
    def step(x):
        torch.rand(3)
        functional.dropout(x)
        torch.empty(5).uniform_().zero_()
        return x * torch.randn_like(x) * torch.randn_like(x) + torch.zeros_like(torch.rand(4))

    seen = []
    for function in (step, compiled(step)):
        torch.manual_seed(1)
        with torch.set_grad_enabled(trains):
            y = function(x := torch.ones(4, requires_grad=True))
            seen.append((y, trains and torch.autograd.grad(y.sum(), x), torch.rand(2)))
    assert_close(*seen)


class Resize(nn.Module):
    def forward(self, x):
        return [
            functional.interpolate(x, mode=mode, **how)
            for mode in ("bilinear", "bicubic")
            for how in ({"size": (7, 31), "align_corners": True}, {"scale_factor": (1.7, 0.6)})
        ]


def test_bytes_are_resized_in_fixed_point():
    x = torch.randint(256, (1, 3, 13, 17), dtype=torch.uint8)
    expected = Resize()(x)
    assert_close(compiled(Resize(), options={"fallback": False})(x), expected, rtol=0, atol=0)
    module = tilewright.compile(torch.export.export(Resize(), (x,)))
    assert_close([*map(torch.from_numpy, module.main(x))], expected, rtol=0, atol=0)


@pytest.mark.parametrize("training", [False, True])
def test_weights_that_a_graph_holds_are_not_taken_for_overlapping_inputs(training):
    from torch._inductor import config

    layers = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)
    layers[2].weight = layers[0].weight
    model, x = torch.nn.Sequential(*layers).train(training), torch.randn(5, 4)
    twin = copy.deepcopy(model)
    with config.patch(freezing=True), torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "tilewright leaves")
        torch.testing.assert_close(torch.compile(model, backend="tilewright")(x), twin(x))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
