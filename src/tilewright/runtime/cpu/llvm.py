"""The only file that drives LLVM: from IR text to machine code, and from machine code to addresses."""

import ctypes
import mmap
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Literal

from llvmlite import binding

from tilewright.errors import Error

BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}

_mprotect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, use_errno=True)(
    ("mprotect", ctypes.CDLL(None))
)

# A child forked while another thread is inside LLVM would inherit its locks, held for ever.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def _target_machine(triple: str, features: Iterable[str], level: int) -> Any:
    _initialize()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=BASELINES[triple.partition("-")[0]],
        features=",".join(f"+{feature}" for feature in sorted(features)),
        opt=level,
        reloc="pic",
        codemodel="small",
    )


@cache
def _pass_manager(passes: tuple[str, ...]) -> Any:
    """Made once, because llvmlite never frees one."""
    manager = binding.create_new_module_pass_manager()
    for name in passes:
        getattr(manager, f"add_{name}_pass")()
    return manager


@contextmanager
def _optimized(text: str, machine: Any, passes: Sequence[str]) -> Iterator[Any]:
    # A context keeps every type and constant it has seen, so each module gets its own.
    with ExitStack() as stack:
        context = stack.enter_context(binding.create_context())
        module = stack.enter_context(binding.parse_assembly(text, context))
        module.triple = machine.triple
        with machine.target_data as layout:
            module.data_layout = str(layout)
        module.verify()
        tuning = stack.enter_context(binding.create_pipeline_tuning_options())
        _pass_manager(tuple(passes)).run(
            module, stack.enter_context(binding.create_pass_builder(machine, tuning))
        )
        yield module


def translate(
    text: str,
    triple: str,
    features: Iterable[str],
    passes: Sequence[str],
    level: int = 2,
    kind: Literal["object", "asm", "llvm"] = "object",
) -> bytes:
    """Runs some of llvmlite's passes, and then the code generator at an optimisation level."""
    with (
        lock,
        _target_machine(triple, features, level) as machine,
        _optimized(text, machine, passes) as module,
    ):
        if kind == "object":
            return bytes(machine.emit_object(module))
        return str(machine.emit_assembly(module) if kind == "asm" else module).encode()


def _require_executable_memory() -> None:
    """Takes the step that LLVM's loader is about to, because the loader aborts if the system refuses it."""
    with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        if _mprotect(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
            raise Error(
                "cannot run compiled code: this process may not make memory executable "
                f"({os.strerror(ctypes.get_errno())}), as under systemd's MemoryDenyWriteExecute or "
                "SELinux's deny_execmem. Lift that rule, build a shared library, or use the vmvx target"
            )


class Library:
    """An object file loaded into this process, until the last reference to it goes."""

    def __init__(self, code: bytes, imports: Mapping[str, int], exports: Sequence[str]):
        _require_executable_memory()
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with lock:
            _initialize()
            # A JIT never forgets a library's name, so each library gets its own JIT.
            self._jit = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            tracker = builder.link(self._jit, "library")
            self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
            self._tracker = tracker

    def keep_for_ever(self) -> None:
        self._tracker.detach()
        self._jit.detach()

    def close(self) -> None:
        with lock:
            self._tracker.close()
            self._jit.close()
