"""Runs a program before and after passes: in the reference interpreter, compiled, and through `mlir-opt`."""

import shutil
import subprocess
from collections.abc import Sequence

import numpy as np
import pytest

import tilewright
from tilewright import reference
from tilewright.frontend.parse import parse
from tilewright.frontend.signatures import signatures_of
from tilewright.ir.forms.printer import to_text
from tilewright.ir.passes import Pass, run_passes

MLIR_OPT = shutil.which("mlir-opt-22")


def after(source: str, *passes: Pass) -> str:
    module = parse(source)
    run_passes(passes, module)
    return to_text(module)


def interpreted(source: str, arguments: Sequence) -> list:
    """The results of `@main`, and then its arguments, which it may have written to."""
    module, arrays = parse(source), [np.array(argument) for argument in arguments]
    return [*reference.executable(module, signatures_of(module)).invoke("main", arrays), *arrays]


def compiled(source: str, arguments: Sequence) -> list:
    arrays = [np.array(argument) for argument in arguments]
    results = tilewright.compile(source, cache=False, threads=1).main(*arrays)
    return [*(results if isinstance(results, tuple) else [] if results is None else [results]), *arrays]


def assert_same(actual: Sequence, expected: Sequence, source: str) -> None:
    assert len(actual) == len(expected), source
    for got, wanted in zip(actual, expected):
        np.testing.assert_array_equal(got, wanted, err_msg=source)


def assert_preserved(source: str, passes: Sequence[Pass], *cases: Sequence, compile: bool = False) -> str:
    """Returns the program after the passes, which must do the same as before for each case of arguments."""
    rewritten = after(source, *passes)
    for arguments in cases:
        expected = interpreted(source, arguments)
        assert_same(interpreted(rewritten, arguments), expected, source + rewritten)
    for text in (source, rewritten) if compile else ():
        assert_same(compiled(text, cases[-1]), expected, text)
    return rewritten


def assert_valid_upstream(programs: Sequence[str]) -> None:
    if MLIR_OPT is None:
        pytest.skip("mlir-opt-22 is not installed")
    text = "\n// -----\n".join(programs)
    command = [MLIR_OPT, "--split-input-file", "--allow-unregistered-dialect"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def spelled(shape: Sequence, element: str) -> str:
    """As in `2x?xf32`, where None is dynamic."""
    return "".join(f"{'?' if size is None else size}x" for size in shape) + element


def listed(items: Sequence) -> str:
    return ", ".join(map(str, items))


def small_integers(seed: int, shape: Sequence[int], dtype) -> np.ndarray:
    """Their sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)
