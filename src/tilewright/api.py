"""The public functions, `compile` and `load`."""

import os
from collections.abc import Mapping
from typing import Literal

import numpy as np

from tilewright.driver import check_options, compile_with
from tilewright.errors import Error
from tilewright.importers import sources
from tilewright.options import Options
from tilewright.runtime import artifact
from tilewright.runtime.files import as_path
from tilewright.runtime.module import Module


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
    source = bytes(source) if isinstance(source, bytearray | memoryview) else source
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
    source = as_path(source) if isinstance(source, os.PathLike) else source
    return compile_with(source, options, cache, kernels=kernels)


def load(path: str | os.PathLike[str] | bytes, *, mapped: bool = False, threads: int | None = None) -> Module:
    """Opens an artifact that `Module.save` wrote. It holds native code: load only what you trust.

    With `mapped`, processes share the weights in the file, and nothing may write into it meanwhile.
    """
    check_options(Options(threads=threads))
    if isinstance(path, bytes | bytearray | memoryview):
        return Module(artifact.from_bytes(bytes(path), threads))
    return Module(artifact.read(as_path(path), mapped, threads=threads))
