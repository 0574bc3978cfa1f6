"""`compile` and `load`. The compiler is imported only when there is something to compile."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tilewright.errors import Error
from tilewright.importers import sources
from tilewright.options import Options
from tilewright.runtime import artifact
from tilewright.runtime.collection import without_collection
from tilewright.runtime.cpu import host
from tilewright.runtime.digests import digest, unchanging
from tilewright.runtime.module import Module
from tilewright.runtime.native.pool import MAX_THREADS
from tilewright.runtime.progress import progress
from tilewright.targets import TARGETS, target_of

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from tilewright.ir.passes import Observer
    from tilewright.runtime.cache import Entry


def compile(
    source: object,
    target: str = "cpu",
    cpu: str = "host",
    threads: int | None = None,
    cache: bool = True,
    *,
    weights: Literal["bf16", "int8", "int4"] | None = None,
    tune: bool | float = False,
    triple: str | None = None,
    coalesce: bool = Options.coalesce,
    outline: Literal["none", "all", "balanced"] = Options.outline,
    winograd: bool = Options.winograd,
    strassen: bool = Options.strassen,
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
        weights=weights,
        tune=tune,
        triple=triple,
        threads=threads.item() if isinstance(threads, np.integer) else threads,
        coalesce=coalesce,
        outline=outline,
        winograd=winograd,
        strassen=strassen,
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

    `name` is what errors call the source. An observer wants to see passes run, so it turns the cache off.
    """
    check_options(options)
    target = target_of(options)
    if kernels and not target.is_native:
        raise Error("only the cpu target calls micro-kernels that you supply")
    functions = {symbol: (_address(symbol, kernel), kernel) for symbol, kernel in kernels.items()}
    cache = cache and observer is None and not kernels and not target.is_interpreted
    with _compiling():
        module = _through_cache(source, options, name) if cache else _build(source, options, name, observer)
    if functions:
        module._executable.bind(functions)  # type: ignore[attr-defined]
    return module


def compile_known(key: object, make: Callable[[], ModuleOp], options: Options, name: str) -> Module:
    """For a program that is slow to make. The `repr` of `key` must stand for it and for its weights."""
    if target_of(options).is_interpreted:
        return compile_with(make(), options, name=name)
    entry = _cache_entry(key, options)
    if (module := entry.load()) is None:
        with _compiling():
            module = _build(make(), options, name, cache=True)
        entry.store(module)
    return module


def check_options(options: Options) -> None:
    def require(holds: bool, field: str, expected: str) -> None:
        if not holds:
            raise Error(f"{field} must be {expected}, not {getattr(options, field)!r}")

    def is_count(value: object, most: int) -> bool:
        return type(value) is int and 1 <= value <= most

    require(options.target in list(TARGETS), "target", f"one of {', '.join(TARGETS)}")
    require(isinstance(options.cpu, str), "cpu", "a name")
    require(isinstance(options.triple, str | None), "triple", "a string")
    require(
        options.threads is None or is_count(options.threads, MAX_THREADS), "threads", f"1 to {MAX_THREADS}"
    )
    require(options.outline in ("none", "all", "balanced"), "outline", "none, all or balanced")
    require(options.weights in (None, "bf16", "int8", "int4"), "weights", "None, bf16, int8 or int4")
    if options.weights and options.target == "reference":
        raise Error("the reference target runs a program as it is written, so it cannot round its weights")
    for field in ("coalesce", "winograd", "strassen", "microkernels"):
        require(isinstance(getattr(options, field), bool), field, "True or False")
    is_budget = isinstance(options.tune, int | float) and 0 <= options.tune < math.inf
    require(is_budget, "tune", "True, False or a number of seconds")
    if options.tune and (options.external_kernels or not target_of(options).is_native):
        raise Error("only the cpu target can be tuned, and not with micro-kernels that you supply")
    array = options.aie_array
    is_pair = isinstance(array, tuple) and len(array) == 2 and all(is_count(side, 1 << 16) for side in array)
    require(is_pair, "aie_array", "a tuple of rows and columns")


def _address(symbol: str, kernel: Any) -> int:
    if not hasattr(kernel, "restype") or not (address := ctypes.cast(kernel, ctypes.c_void_p).value):
        raise Error(f"the micro-kernel {symbol} must be a ctypes function, not {type(kernel).__name__}")
    return address


@contextmanager
def _compiling() -> Iterator[None]:
    try:
        with unchanging():
            yield
    except RecursionError:
        raise Error("the program is nested too deeply to compile") from None
    except MemoryError:
        raise Error("there is not enough memory to compile the program") from None


def _cache_entry(program: object, options: Options) -> Entry:
    """`program` is anything whose `repr` stands for a program and its weights."""
    from tilewright.runtime.cache import Entry
    from tilewright.targets.cpu.description import identity

    processor = None if target_of(options).is_portable else identity(options)
    return Entry((program, options, processor, host.thread_count()))


def _through_cache(source: str | Path | ModuleOp, options: Options, name: str | None) -> Module:
    from tilewright.runtime import cache

    entry, before = None, None
    if isinstance(source, str):
        entry = _cache_entry((digest(source), name), options)
    elif isinstance(source, Path):
        with suppress(OSError):  # the reader will report it
            if source.is_file():  # a pipe can be read only once
                before, framework = cache.stamp(source), cache.installed(*sources.frameworks(source))
                entry = _cache_entry((cache.file_digest(source), name, str(source), framework), options)
    else:
        from tilewright.ir.forms.snapshot import Snapshot

        entry = _cache_entry(Snapshot.of_program(source).digest, options)
    if entry is not None and (module := entry.load()) is not None:
        return module
    if isinstance(source, Path) and sources.refers_to_files(source):
        return _through_cache(sources.read(source, name), options, name or source.name)
    module = _build(source, options, name, cache=True)
    with suppress(OSError):
        # If a file has changed meanwhile, what was compiled may not be what was hashed.
        if entry is not None and (not isinstance(source, Path) or cache.stamp(source) == before):
            entry.store(module)
    return module


@without_collection()
def _build(
    source: str | Path | ModuleOp,
    options: Options,
    name: str | None,
    observer: Observer | None = None,
    cache: bool = False,
) -> Module:
    """With `cache`, units are looked up and stored."""
    with progress(name or (source.name if isinstance(source, Path) else "the program")) as report:
        from tilewright.frontend.parse import with_source_line

        try:
            module = sources.read(source, name) if isinstance(source, str | Path) else source
            report("parse", None)
            if target_of(options).is_interpreted:
                from tilewright.targets.reference import ReferenceExecutable

                return Module(ReferenceExecutable(module))
            from tilewright import pipeline

            return Module(pipeline.build(module, options, observer, cache, report))
        except Error as error:
            if not isinstance(source, str | Path) or sources.is_model(source):
                raise
            raise with_source_line(error, source, name) from None
