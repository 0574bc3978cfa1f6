"""`compile` and `load`. The compiler is imported only when there is something to compile."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tilewright.errors import Error
from tilewright.importers import sources
from tilewright.options import Options
from tilewright.runtime import artifact
from tilewright.runtime.cpu import host
from tilewright.runtime.module import Executable, Module
from tilewright.runtime.native.pool import MAX_THREADS
from tilewright.runtime.progress import progress

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from tilewright.ir.passes import Observer, Pass
    from tilewright.runtime.cache import Entry

TARGETS = ("cpu", "vmvx", "aie", "reference")


def compile(
    source: object,
    target: str = "cpu",
    cpu: str = "host",
    threads: int | None = None,
    cache: bool = True,
    *,
    triple: str | None = None,
    coalesce: bool = Options.coalesce,
    outline: Literal["none", "all", "balanced"] = Options.outline,
    winograd: bool = Options.winograd,
    microkernels: bool | Mapping[str, object] = Options.microkernels,
    aie_array: tuple[int, int] = Options.aie_array,
) -> Module:
    """Compiles MLIR text, a file given as a `Path`, or a framework's exported model. See docs/python.md."""
    if not isinstance(source, str | os.PathLike) and not sources.is_model(source):
        raise Error(f"source must be MLIR text, a Path or an exported model, not {type(source).__name__}")
    kernels = dict(microkernels) if isinstance(microkernels, Mapping) else {}
    options = Options(
        target=target,
        cpu=cpu,
        triple=triple,
        threads=threads.item() if isinstance(threads, np.integer) else threads,
        coalesce=coalesce,
        outline=outline,
        winograd=winograd,
        microkernels=True if isinstance(microkernels, Mapping) else microkernels,
        external_kernels=tuple(kernels),
        aie_array=aie_array,
    )
    if isinstance(source, os.PathLike):
        return compile_with(artifact.as_path(source), options, cache, kernels=kernels)
    return compile_with(
        source if isinstance(source, str) else sources.read(source), options, cache, kernels=kernels
    )


def load(path: str | os.PathLike[str]) -> Module:
    """Opens an artifact that `Module.save` wrote. It holds native code: load only what you trust."""
    return Module(artifact.read(artifact.as_path(path)))


def compile_with(
    source: str | Path | ModuleOp,
    options: Options,
    cache: bool = True,
    observer: Observer | None = None,
    name: str | None = None,
    kernels: Mapping[str, object] = {},
) -> Module:
    """Where every importer ends. A `ModuleOp` is taken to be valid, and is used up.

    `name` is what errors call the source. An observer sees every pass, so it turns the cache off.
    """
    check_options(options)
    if kernels and options.target != "cpu":
        raise Error("only the cpu target calls micro-kernels that you supply")
    functions = {symbol: (_address(symbol, kernel), kernel) for symbol, kernel in kernels.items()}
    is_cached = cache and observer is None and not kernels and options.target != "reference"
    entry = _cache_entry(source, options, name) if is_cached and isinstance(source, str | Path) else None
    if entry is not None and (module := entry.load()) is not None:
        return module
    try:
        executable = _build(source, options, observer, name)
    except RecursionError:
        raise Error("the program is nested too deeply to compile") from None
    except MemoryError:
        raise Error("there is not enough memory to compile the program") from None
    if functions:
        executable.bind(functions)  # type: ignore[attr-defined]
    module = Module(executable)
    if entry is not None:
        entry.store(module)
    return module


def check_options(options: Options) -> None:
    def require(holds: bool, field: str, expected: str) -> None:
        if not holds:
            raise Error(f"{field} must be {expected}, not {getattr(options, field)!r}")

    def is_count(value: object, most: int) -> bool:
        return type(value) is int and 1 <= value <= most

    require(options.target in TARGETS, "target", f"one of {', '.join(TARGETS)}")
    require(isinstance(options.cpu, str), "cpu", "a name")
    require(isinstance(options.triple, str | None), "triple", "a string")
    require(
        options.threads is None or is_count(options.threads, MAX_THREADS), "threads", f"1 to {MAX_THREADS}"
    )
    require(options.outline in ("none", "all", "balanced"), "outline", "none, all or balanced")
    for field in ("coalesce", "winograd", "microkernels"):
        require(isinstance(getattr(options, field), bool), field, "True or False")
    array = options.aie_array
    is_pair = isinstance(array, tuple) and len(array) == 2 and all(is_count(side, 1 << 16) for side in array)
    require(is_pair, "aie_array", "a tuple of rows and columns")


def _address(symbol: str, kernel: Any) -> int:
    if not hasattr(kernel, "restype") or not (address := ctypes.cast(kernel, ctypes.c_void_p).value):
        raise Error(f"the micro-kernel {symbol} must be a ctypes function, not {type(kernel).__name__}")
    return address


def _cache_entry(source: str | Path, options: Options, name: str | None) -> Entry | None:
    """None for a pipe, which can be read only once, or a file whose fault the parser will report."""
    from tilewright.runtime.cache import Entry
    from tilewright.targets.cpu.description import cpu_of

    processor = None
    if options.target != "vmvx":
        cpu = cpu_of(options)
        processor = cpu.name, {**vars(cpu.processor), "features": sorted(cpu.processor.features)}
    file = str(source) if isinstance(source, Path) else None
    with suppress(OSError):
        if isinstance(source, str) or source.is_file():
            return Entry(source, (options, processor, host.thread_count(), name, file))
    return None


def _build(
    source: str | Path | ModuleOp, options: Options, observer: Observer | None, name: str | None
) -> Executable:
    with progress(name or (source.name if isinstance(source, Path) else "the program")) as finished:
        from tilewright.frontend.parse import with_source_line

        def observe(step: Pass, module: ModuleOp, seconds: float) -> None:
            finished(step.name)
            if observer is not None:
                observer(step, module, seconds)

        try:
            module = sources.read(source, name) if isinstance(source, str | Path) else source
            finished("parse")
            if options.target == "reference":
                from tilewright.targets.reference import ReferenceExecutable

                return ReferenceExecutable(module)
            from tilewright import pipeline

            return pipeline.build(module, options, observe)
        except Error as error:
            if not isinstance(source, str | Path) or sources.is_model(source):
                raise
            raise with_source_line(error, source) from None
