import importlib.util

import pytest

if importlib.util.find_spec("torch") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def compilations(caplog):
    """Gives the (constants, weights) of each compilation so far."""
    caplog.set_level("INFO", "tilewright")
    return lambda: [each.args for each in caplog.records if each.name == "tilewright" and each.args]
