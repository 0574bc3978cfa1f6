import functools
import subprocess
import sys

import pytest
import torch
from torch import nn

from tilewright import cache, driver
from tilewright.torch_backend import dynamo


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch) -> list[str]:
    """Gets a word for each graph that is traced, and for each that is compiled."""
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    seen = []

    def counted(word, real):
        return lambda *given, **named: seen.append(word) or real(*given, **named)

    monkeypatch.setattr(dynamo, "_trace", counted("trace", dynamo._trace))
    monkeypatch.setattr(driver, "_build", counted("build", driver._build))
    return seen


def afresh(function, *inputs, dynamic=False, **options):
    """As a new process would run it: TorchDynamo has forgotten everything."""
    torch.compiler.reset()
    compiled = torch.compile(function, backend="tilewright", dynamic=dynamic, options=options)
    with torch.no_grad():
        for x in inputs:
            torch.testing.assert_close(compiled(x), function(x))


def test_other_weights_reuse_the_trace_and_the_same_weights_the_code_too(work):
    first, second = (nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(2))
    for model in (first, first, second, second):
        afresh(model, torch.randn(3, 8))
    assert work == ["trace", "build", "build"]


def test_whatever_differs_in_a_graph_or_its_inputs_is_traced_again(work):
    x = torch.randn(4, 4)
    cases = [(1.0, x), (2.0, x), (1.0, x.T), (1.0, x.double()), (1.0, x[:2])]
    for factor, input in cases * 2:
        afresh(lambda x, factor=factor: (x * factor).T, input)
    assert work.count("trace") == work.count("build") == len(cases)


def test_guards_that_tracing_adds_hold_on_a_hit(work):
    def function(x):
        # Tracing asks whether the slice reaches the end.
        return torch.nn.functional.pad(x, (0, -4)).roll(5, 0).chunk(3)[0] + 1

    inputs = [torch.arange(float(size)) for size in (20, 7, 9, 6, 21)]
    afresh(function, *inputs, dynamic=True)
    work.clear()
    afresh(function, *inputs, dynamic=True)
    assert not work
    afresh(function, *reversed(inputs), dynamic=True)


def test_a_graph_that_writes_to_its_input_still_does_on_a_hit():
    for _ in range(2):
        torch.compiler.reset()
        x = torch.ones(4)
        assert torch.compile(lambda x: x.mul_(3).sum(), backend="tilewright")(x) == 12 and x[0] == 3


def test_a_function_that_is_opaque_to_dynamo_is_not_taken_for_its_namesake():
    for factor in (2, 3):
        scale = torch.compiler.allow_in_graph(lambda x, factor=factor: x * factor)
        afresh(lambda x, scale=scale: scale(x) + 1, torch.ones(4))


def test_without_the_cache_nothing_is_written(tmp_path):
    afresh(nn.Linear(4, 4), torch.ones(2, 4), cache=False)
    assert not (tmp_path / "cache").exists()


def test_a_second_process_imports_no_compiler():
    script = """
import sys, torch
torch.manual_seed(0)
model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)), torch.ones(3, 8)
with torch.no_grad():
    torch.testing.assert_close(torch.compile(model, backend="tilewright", dynamic=True)(x), model(x))
print("xdsl" in sys.modules)"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs == ["True\n", "False\n"]


def by_closure(factor):
    return lambda x: x * factor


@pytest.mark.parametrize(
    "decorate",
    [torch.no_grad(), torch.autocast("cpu", enabled=False), functools.wraps(torch.nn.functional.relu)],
    ids=["no_grad", "autocast", "named as PyTorch's"],
)
def test_a_decorator_does_not_pass_the_users_function_off_as_pytorchs(decorate):
    for factor in (2, 3):
        globals()["scale"] = decorate(by_closure(factor))
        scale.__name__, scale.__module__ = "scale", __name__  # noqa: F821
        torch.compiler.allow_in_graph(scale)  # noqa: F821
        afresh(lambda x: scale(x) + 1, torch.ones(4))  # noqa: F821


@pytest.mark.parametrize("owner", [torch, torch.Tensor], ids=["function", "method"])
def test_an_op_that_the_user_has_replaced(owner, monkeypatch):
    function = torch.nn.functional.relu if owner is torch else torch.nn.functional.sigmoid
    afresh(lambda x: function(x) + 1, torch.ones(4))
    for factor in (2, 3):
        monkeypatch.setattr(owner, function.__name__, by_closure(factor))
        afresh(lambda x: function(x) + 1, torch.ones(4))


def test_the_default_type_of_autocast():
    def square(x):
        with torch.autocast("cpu"):
            return x @ x

    for dtype in (torch.float16, torch.bfloat16):  # The last is PyTorch's default.
        torch.set_autocast_dtype("cpu", dtype)
        afresh(square, torch.ones(4, 4))


def test_the_usual_layers_are_traced_once(work):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(4, 2)
            self.image = nn.Sequential(nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
            self.text = nn.Sequential(nn.Embedding(3, 4), nn.LayerNorm(4), nn.GELU(), nn.Dropout(), nn.SiLU())

        def forward(self, x):
            y = nn.functional.interpolate(nn.functional.pad(self.image(x), (1, 1)), scale_factor=2.0)
            z = self.text(torch.arange(3)).split(2)[0] ** 2
            z = self.attention(z, z, z)[0]
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                return nn.functional.softmax(y, 1), torch.einsum("ab,cb->ac", z, 1 - z).norm()

    model = Layers().eval()
    for _ in range(2):
        afresh(model, torch.randn(1, 2, 4, 4), target="vmvx")
    assert work == ["trace", "build"]
