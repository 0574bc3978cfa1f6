"""Runs functions on the reference and on something else, and says what went wrong."""

import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import tilewright
from differential.program import Function, Value
from tilewright import driver
from tilewright.elements import Array
from tilewright.options import Options
from tilewright.tools.compare import Tolerance, difference

Compiler = Callable[[str], Callable[[Function], Sequence[Array]]]
"""Takes the text of a module, and gives a way to run each of its functions."""


@dataclass(frozen=True)
class Failure:
    kind: str
    """The same for failures that probably have the same cause."""
    details: str = ""


def _caller(module: tilewright.Module) -> Callable[[Function], Sequence[Array]]:
    def call(function: Function) -> Sequence[Array]:
        """With state, the results of two calls, each followed by the arguments that it may have changed."""
        inputs, found = [array.copy() for array in function.inputs], []
        is_written = [value in function.written for value, _ in function.arguments]
        for _ in range(function.calls):
            results = module[function.name](*inputs)
            found += results if isinstance(results, tuple) else [results]
            found += [array.copy() for array, may in zip(inputs, is_written) if may]
        assert all(
            may or a.tobytes() == b.tobytes() for a, b, may in zip(inputs, function.inputs, is_written)
        ), "an input was written to"
        return found

    return call


def target(options: Options) -> Compiler:
    return lambda text: _caller(driver.compile_with(text, options, cache=False))


def after_stage(stage: str, options: Options) -> Compiler:
    """The interpreter, on the IR that a stage leaves."""

    def compile(text: str) -> Callable[[Function], Sequence[Array]]:
        from tilewright import pipeline
        from tilewright.frontend.parse import parse
        from tilewright.frontend.verify import verify
        from tilewright.targets.reference import ReferenceExecutable

        module = parse(text)
        pipeline.lower(module, options, until=stage)
        verify(module)
        return _caller(tilewright.Module(ReferenceExecutable(module)))

    return compile


REFERENCE = target(Options(target="reference"))


def _tolerance(value: Value) -> Tolerance | None:
    return None if value.facts.knows_zero_sign and not value.facts.error else Tolerance(value.facts.error)


def _raised(error: Exception, side: str) -> Failure:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "/tilewright/" in frame.filename), frames[-1])
    if isinstance(error, tilewright.Error):
        kind = re.sub(r"\d+|<.*>", "", error.message.partition("\n")[0])[:80]
    else:
        kind = f"{type(error).__name__} in {frame.name} of {frame.filename.rpartition('/tilewright/')[2]}"
    return Failure(side + kind, "".join(traceback.format_exception(error, limit=-6)))


def failure_of(functions: Sequence[Function], compiler: Compiler) -> Failure | None:
    """The first failure of some functions that are compiled as one module."""
    text = "\n".join(function.text for function in functions)
    try:
        expected = list(map(REFERENCE(text), functions))
    except Exception as error:
        return _raised(error, "reference: ")
    try:
        actual = list(map(compiler(text), functions))
    except Exception as error:
        return _raised(error, "")
    for function, results, wanted in zip(functions, actual, expected):
        for position, value in enumerate(function.observed * function.calls):
            if found := difference(results[position], wanted[position], _tolerance(value)):
                return Failure("wrong result", f"result {position} of @{function.name}: {found}")
    return None


def values_of(function: Function, values: Sequence[Value]) -> Sequence[Array]:
    """What the reference computes for some values of a function."""
    exposed = replace(function, results=tuple(values)).pruned()
    return REFERENCE(exposed.text)(exposed)[: len(values)]
