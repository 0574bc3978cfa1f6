"""Links a program, its weights, the support code and the C wrappers into one shared library."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.runtime.cpu import host, llvm
from tilewright.runtime.cpu.executable import CpuExecutable
from tilewright.runtime.cpu.support import support_object
from tilewright.runtime.files import replacing
from tilewright.runtime.native import allowance, from_c
from tilewright.runtime.native.subset import LINE
from tilewright.targets.cpu import elf
from tilewright.targets.cpu.library.interface import Interface
from tilewright.targets.cpu.library.wrappers import wrappers

_SECTIONS = {"weights": "rodata", "state": "data", "zeros": "bss"}
_X86_64_LARGE = 0x1000_0000


def write_library(executable: CpuExecutable, triple: str, path: Path) -> None:
    """The header goes beside the library: `libmodel.so` gets `model.h`."""
    program = executable.program
    if program.externals:
        raise Error(f"a library cannot call @{next(iter(program.externals))}, which has no body")
    driver = _linker_driver(program.architecture)
    interface = Interface.of(path.name, executable.signatures.values())
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            addresses, preamble = _write_globals(executable, folder)
            text = wrappers(interface, program, addresses, preamble)
            (folder / "wrappers.o").write_bytes(llvm.translate(text, triple, (), ()))
            (folder / "program.o").write_bytes(executable.code)
            (folder / "support.o").write_bytes(support_object(triple, allowance, from_c))
            (folder / "exports").write_text(f"{{ global: {'; '.join(interface.exported)}; local: *; }};")
            _link(driver, folder, path.name)
            with (
                replacing(path) as library,
                replacing(path.with_name(f"{interface.prefix}.h")) as header,
                (folder / "linked").open("rb") as linked,
            ):
                shutil.copyfileobj(linked, library)
                header.write(interface.header().encode())
    except OSError as error:
        raise Error(f"cannot build {path}: {error.strerror}") from error


def _linker_driver(architecture: str) -> list[str]:
    default = "cc" if architecture == host.architecture() else f"{architecture}-linux-gnu-gcc"
    command = shlex.split(os.environ.get("CC", "")) or [default]
    if (found := shutil.which(command[0])) is None:
        raise Error(f"linking a shared library needs '{command[0]}': install it, or name another in CC")
    return [os.path.abspath(found), *command[1:]]


def _write_globals(executable: CpuExecutable, folder: Path) -> tuple[list[str], str]:
    """Writes an object file of data, so that weights never pass through LLVM.

    Returns the address of each global in LLVM's syntax, and the declarations that they need.
    """
    globals, data = executable.program.globals, executable.data
    kinds = [
        "zeros" if held.size < each.size and not held.any() else "state" if each.mutable else "weights"
        for each, held in zip(globals, data)
    ]
    code, addresses = elf.read(executable.code), {}
    result = elf.Object(code.machine, {}, code.symbols[:1])

    def contents(chosen: list[int]) -> Iterator[bytes | memoryview]:
        for index in chosen:
            held, size = data[index], globals[index].size
            yield (held if held.size == size else np.tile(held, size // held.size)).data
            yield bytes(-size % LINE)

    for kind, name in _SECTIONS.items():
        chosen = [index for index, each in enumerate(kinds) if each == kind]
        *offsets, size = accumulate((globals[i].size + -globals[i].size % LINE for i in chosen), initial=0)
        flags = elf.ALLOC if kind == "weights" else elf.ALLOC | elf.WRITE
        if executable.program.architecture == "x86_64":
            # Large sections go where gigabytes do not push the rest out of the code's reach. GNU ld knows
            # them by name, and gold and lld by the flag.
            name, flags = f"l{name}", flags | _X86_64_LARGE
        result.sections[f".{name}"] = (
            elf.Section(flags, LINE, zeros=size)
            if kind == "zeros"
            else elf.Section(flags, LINE, rest=contents(chosen))
        )
        result.symbols.append(elf.Symbol(f"tw_{kind}", elf.GLOBAL_OBJECT, elf.HIDDEN, f".{name}", 0, size))
        for index, offset in zip(chosen, offsets):
            addresses[index] = f"getelementptr (i8, ptr @tw_{kind}, i64 {offset})"
    with (folder / "globals.o").open("wb") as file:
        elf.write(result, file)
    declarations = "\n".join(f"@tw_{kind} = external hidden global i8" for kind in _SECTIONS)
    return [addresses[index] for index in range(len(globals))], declarations


def _link(driver: list[str], folder: Path, name: str) -> None:
    objects = sorted(file.name for file in folder.glob("*.o"))
    # `nodelete`, because the workers outlive a `dlclose`.
    flags = [
        "-shared",
        "-pthread",
        "-ldl",
        "-static-libgcc",
        "-Wl,--version-script=exports,-z,nodelete,-z,defs",
    ]
    command = [*driver, *objects, *flags, "-Xlinker", f"-soname={name}", "-o", "linked"]
    result = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        raise Error(f"linking {name} failed:\n{result.stderr.strip()}")
