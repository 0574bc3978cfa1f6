"""Runs small workloads, and any files with `check` ops, for other CPUs under qemu-user.

    python tests/cross/run.py [--cpu NAME]... [--shape M N K]... [--guard-pages] [FILE.mlir]...

With --guard-pages the workloads run on this machine instead, with every buffer between unreadable pages.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

from cross import emulator, guard_pages
from cross.workloads import Shapes, arguments_for, assert_agrees, workloads

import tilewright
from tilewright import pipeline
from tilewright.frontend.parse import parse
from tilewright.options import Options
from tilewright.tools.check import run_checks

THREADS = 3


def run_workload(cpu: str, text: str, shapes: Shapes, guarded: bool) -> None:
    oracle = tilewright.compile(text, "reference")
    arguments = arguments_for(oracle, shapes)
    expected = oracle.main(*arguments)
    executable = pipeline.build(parse(text), Options(cpu=cpu, threads=THREADS))

    def between_guards() -> None:
        for at_end in (True, False):
            assert_agrees(guard_pages.run_guarded(executable, "main", arguments, at_end)[0], expected)

    if guarded:
        code = guard_pages.in_child(between_guards)
        assert code == 0, f"exit code {code}"
        return
    with tempfile.TemporaryDirectory() as folder:
        assert_agrees(emulator.Emulated(executable, cpu, Path(folder)).invoke("main", arguments)[0], expected)


def run_file(cpu: str, path: Path) -> None:
    build = pipeline.build
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(
            pipeline, "build", lambda *given: emulator.Emulated(build(*given), cpu, Path(folder))
        ),
    ):
        failures = run_checks(parse(path), Options(cpu=cpu, threads=THREADS))
    assert not failures, failures[0]


def cases(cpu: str, given: argparse.Namespace) -> Iterator[tuple[str, Callable[[], None]]]:
    for shape in given.shape or ([] if given.files else [(37, 71, 29)]):
        for name, (text, shapes) in workloads(*shape):
            yield f"{name} {shape}", partial(run_workload, cpu, text, shapes, given.guard_pages)
    for path in given.files:
        yield path.name, partial(run_file, cpu, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", action="append", choices=["host", *emulator.MODELS])
    parser.add_argument("--shape", action="append", nargs=3, type=int)
    parser.add_argument("--guard-pages", action="store_true")
    parser.add_argument("files", nargs="*", type=Path)
    given = parser.parse_args()
    failed = 0
    for cpu in given.cpu or (["host"] if given.guard_pages else emulator.MODELS):
        outcomes = []
        for name, run in cases(cpu, given):
            try:
                run()
                outcomes.append(True)
            except Exception as error:
                print(f"{cpu}: {name}: {type(error).__name__}: {str(error).strip()[:300]}", flush=True)
                outcomes.append(False)
        print(f"{cpu}: {outcomes.count(True)} passed, {outcomes.count(False)} failed", flush=True)
        failed += outcomes.count(False)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
