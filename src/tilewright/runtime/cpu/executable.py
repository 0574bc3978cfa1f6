"""Native code with its weights. It is loaded on first use, so code for another machine can still be saved."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error, Location
from tilewright.runtime import weights
from tilewright.runtime.arguments import call_checked, describe_arguments
from tilewright.runtime.contents import Contents
from tilewright.runtime.cpu import host, llvm, support
from tilewright.runtime.cpu.function import builtin_function
from tilewright.runtime.cpu.program import Assertion, Global, Program
from tilewright.runtime.native import abi
from tilewright.runtime.native.pool import MAX_THREADS
from tilewright.runtime.native.subset import LINE
from tilewright.runtime.signature import Signature


class CpuExecutable:
    def __init__(self, program: Program, code: bytes, data: list[Array], signatures: Mapping[str, Signature]):
        self.program = program
        self.code = code
        self.data = data
        """The initial bytes of each global."""
        self.signatures = signatures
        self.keeps_data_in_place = False
        """Whether constants are used where they are, as in a loaded artifact, or copied to huge pages."""
        self.uses_openmp_threads = False
        """For a caller whose own ops run on them."""
        self.functions: Mapping[str, tuple[int, object]] = {}
        """The address of each function that the user supplied, and the object that keeps it alive."""
        self._image: _Image | None = None
        self._invokers: dict[str, Callable[..., Any]] = {}

    def bind(self, functions: Mapping[str, tuple[int, object]]) -> None:
        self.functions = functions

    def contents(self) -> Contents:
        if self.program.externals:
            name = next(iter(self.program.externals))
            raise Error(f"the module cannot be saved, because it calls @{name}, which is outside it")
        members = {f"globals/{index}": data for index, data in enumerate(self.data)}
        return Contents("cpu", asdict(self.program), {"code.o": self.code, **members})

    def function(self, name: str, module: object = None, profile: int = 0) -> Callable[..., Any]:
        """A builtin function that checks and converts its arguments, and pickles through `module`."""
        with llvm.lock:
            image = self._image = self._image or _Image(self)
        fields = {
            "entry": image.library.addresses[self.program.entries[name]],
            "plan_globals": image.table.ctypes.data,
            "plan_threads": self.program.threads or host.thread_count(),
            "plan_lock": image.lock.ctypes.data if any(each.mutable for each in self.program.globals) else 0,
            "plan_profile": profile,
            "plan_invites": self.uses_openmp_threads and support.has_openmp(),
            "plan_has_shared": True,
        }
        signature = self.signatures[name]
        make = partial(
            builtin_function, signature, fields, partial(_fail, self.program, signature), image, module
        )
        return make(convert=partial(call_checked, signature, partial(_invoke, make(convert=None))))

    def invoke(self, name: str, arguments: Sequence[Array]) -> list[Array]:
        if name not in self._invokers:
            self._invokers[name] = self.function(name)
        return _invoke(self._invokers[name], arguments)

    def profile(self, name: str, arguments: Sequence[Array]) -> list[tuple[str, int, float]]:
        """Calls a function once. Gives the name, count and total seconds of each dispatch that ran."""
        totals = np.zeros((len(self.program.dispatches), 2), np.int64)
        self.function(name, profile=totals.ctypes.data)(*arguments)
        by_name = dict.fromkeys(self.program.dispatches, np.zeros(2, np.int64))
        for dispatch, own in zip(self.program.dispatches, totals):  # A dispatch's variants have one name.
            by_name[dispatch] = by_name[dispatch] + own
        return [
            (name, int(count), int(nanoseconds) * 1e-9)
            for name, (nanoseconds, count) in by_name.items()
            if count
        ]


class _Image:
    """The code and the globals in memory."""

    def __init__(self, executable: CpuExecutable):
        program = executable.program
        require_runnable(program)
        imports = {name: support.addresses()[name] for name in abi.SERVICES}
        for name, symbol in program.externals.items():
            if name not in executable.functions:
                raise Error(f"@{name} is declared but not defined: supply it in microkernels=")
            imports[symbol], _ = executable.functions[name]
        self.functions = executable.functions
        try:
            self.library = llvm.Library(executable.code, imports, list(program.entries.values()))
        except RuntimeError as error:
            raise Error(f"cannot load the compiled code: {error}") from error
        self.lock = np.zeros(1, np.int64)
        # Weak references into a garbage cycle die before its `__del__` methods run, which may still call
        # the code. An array is never part of a cycle, so it outlives them.
        weakref.finalize(self.lock, _unload, self.library).atexit = False
        self.globals = _place_globals(executable)
        self.table = np.array([memory.ctypes.data for memory in self.globals], np.int64)


def _unload(library: llvm.Library) -> None:
    library.close()
    support.trim()


def _place_globals(executable: CpuExecutable) -> list[Array]:
    globals, data = executable.program.globals, executable.data
    moving = [
        index
        for index, each in enumerate(globals)
        if each.mutable
        or data[index].size != each.size
        or not (executable.keeps_data_in_place or weights.digest_of(data[index]))
    ]
    mapping, start = weights.zeroed(sum(globals[index].size + LINE for index in moving))
    free = np.frombuffer(mapping, np.uint8)[start:]
    placed = list(data)
    for index in moving:
        size = globals[index].size
        placed[index], free = free[:size], free[size + -size % LINE :]
        if size and (data[index].size == size or data[index].any()):
            placed[index].reshape(-1, data[index].size)[:] = data[index]
        if not globals[index].mutable and data[index].size == size:
            data[index] = placed[index]  # frees the original before the next is copied
    return placed


def require_runnable(program: Program) -> None:
    if program.architecture != host.architecture():
        raise Error(
            f"this code is for Linux on {program.architecture}, and this machine is {host.architecture()}"
        )
    if missing := sorted(set(program.features) - host.features()):
        raise Error(
            f"this code is for the CPU {program.cpu} and needs instructions that this machine lacks: "
            f"{', '.join(missing)}"
        )


def _invoke(function: Callable[..., Any], arguments: Sequence[Array]) -> list[Array]:
    results = function(*arguments)
    return list(results) if isinstance(results, tuple) else [results]


def _fail(program: Program, signature: Signature, status: int, *arguments: Array) -> NoReturn:
    if status in abi.FAILURES:
        raise Error(f"@{signature.name}: {abi.FAILURES[status]}")
    assertion = program.assertions[status - abi.FIRST_ASSERTION]
    raise Error(assertion.message + describe_arguments(signature, arguments), assertion.location)


def restore(contents: Contents, signatures: Mapping[str, Signature]) -> CpuExecutable:
    fields = dict(contents.metadata)
    fields["globals"] = [Global(**each) for each in fields["globals"]]
    fields["assertions"] = [
        Assertion(each["message"], each["location"] and Location(**each["location"]))
        for each in fields["assertions"]
    ]
    program = Program(**fields)
    members = contents.members
    data = [np.frombuffer(members[f"globals/{index}"], np.uint8) for index in range(len(program.globals))]
    if (
        set(program.entries) != set(signatures)
        or not (
            program.threads is None or (type(program.threads) is int and 1 <= program.threads <= MAX_THREADS)
        )
        or any(
            each.size != held.size and (not held.size or each.size % held.size)
            for each, held in zip(program.globals, data)
        )
    ):
        raise ValueError("its manifest contradicts itself")
    executable = CpuExecutable(program, bytes(members["code.o"]), data, signatures)
    if contents.is_loaded:
        require_runnable(program)
        executable.keeps_data_in_place = True
    return executable
