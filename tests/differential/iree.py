"""IREE as the other side, so that the reference and the targets cannot share a misreading of MLIR."""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from differential.compare import Compiler
from differential.program import Function, Value
from tilewright import Error
from tilewright.elements import DTYPES, Array
from tilewright.tools.values import spell_type

_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-vm-target-extension-f64=true",
    "--iree-opt-const-eval=false",
    "--mlir-disable-threading",
)


def _run(command: Sequence[str | Path]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise Error(f"{Path(command[0]).name} fails\n{done.stderr[:2000]}")


def _input(value: Value, array: Array, path: Path) -> str:
    if value.shape is None:
        return repr(float(array)) if value.is_float else str(int(array))
    path.write_bytes(array.tobytes())
    return f"{spell_type(array.shape, value.element)}=@{path}"


def compiler(tools: Path) -> Compiler:
    """`tools` holds iree-compile and iree-run-module."""

    def compile(text: str) -> Callable[[Function], Sequence[Array]]:
        scratch = tempfile.TemporaryDirectory()
        folder = Path(scratch.name)
        (folder / "program.mlir").write_text(text)
        _run([tools / "iree-compile", *_FLAGS, folder / "program.mlir", "-o", folder / "program.vmfb"])

        def call(function: Function) -> Sequence[Array]:
            outputs = [Path(scratch.name) / f"{position}.out" for position in range(len(function.results))]
            flags = [
                f"--module={folder / 'program.vmfb'}",
                f"--function={function.name}",
                "--device=local-sync",
            ]
            flags += [
                f"--input={_input(*pair, folder / f'{i}.in')}" for i, pair in enumerate(function.arguments)
            ]
            _run([tools / "iree-run-module", *flags, *(f"--output=@{path}" for path in outputs)])
            return [
                np.fromfile(path, DTYPES[v.element]).reshape(v.shape)
                for path, v in zip(outputs, function.results)
            ]

        return call

    return compile
