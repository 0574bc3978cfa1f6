"""Runs a program on the reference interpreter as it is written and after the input stage."""

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright import reference
from tilewright.frontend import stage
from tilewright.frontend.parse import parse
from tilewright.frontend.signatures import signatures_of
from tilewright.frontend.verify import verify
from tilewright.ir.passes import run_passes, walk
from tilewright.runtime.module import Module


def lowered(source: str) -> ModuleOp:
    module = parse(source, compilable=False)
    run_passes(stage.passes(), module)
    verify(module)
    return module


def interpreted(module: ModuleOp) -> Module:
    return Module(reference.executable(module, signatures_of(module)))


def after(source: str) -> Callable[..., Any]:
    """The function @main of the lowered program."""
    return interpreted(lowered(source)).main


def both(source: str) -> Callable[..., Any]:
    """As `after`, but each call must also agree with the program as it is written."""
    original, rewritten = interpreted(parse(source)).main, after(source)

    def call(*arguments: Any) -> Any:
        copies = [
            np.copy(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments
        ]
        expected, actual = original(*copies), rewritten(*arguments)
        assert_close(actual, expected)
        assert_close(arguments, tuple(copies))
        return actual

    return call


def assert_close(actual: Any, expected: Any) -> None:
    if isinstance(expected, tuple) or expected is None:
        for pair in zip(actual or (), expected or (), strict=True):
            assert_close(*pair)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=1e-5, atol=1e-5)


def names(module: ModuleOp) -> list[str]:
    return [op.name for op in walk(module)]


def floats(*shape: int) -> Any:
    return np.random.default_rng([*shape]).standard_normal(shape).astype(np.float32)
