"""IREE, with its input buffers made ahead and its results left on the device."""

import subprocess
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
from harness.cache import CACHE, writing
from harness.cases import Case, digest
from harness.machine import processor
from iree import runtime
from iree.compiler.tools.binaries import find_tool

from sides import THREADS, Way

# Left alone, IREE computes an f64 program in f32.
_LOCAL = ["--iree-hal-target-device=local", "--iree-input-demote-f64-to-f32=false"]
_NATIVE = [*_LOCAL, "--iree-hal-local-target-device-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"]
FLAGS = {
    "default": _NATIVE,
    "O3": [*_NATIVE, "--iree-opt-level=O3", "--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all"],
    "vmvx": [
        *_LOCAL,
        "--iree-hal-local-target-device-backends=vmvx",
        "--iree-vmvx-enable-microkernels",
        "--iree-opt-data-tiling",
    ],
}
ELEMENTS = {
    "float64": "FLOAT_64",
    "float32": "FLOAT_32",
    "bfloat16": "BFLOAT_16",
    "int64": "INT_64",
    "int32": "INT_32",
    "int8": "INT_8",
}

runtime.flags.parse_flags(f"--task_topology_group_count={THREADS}")


def command(program: Path, flags: str, output: Path) -> list[str]:
    return [find_tool("iree-compile"), str(program), *FLAGS[flags], "-o", str(output)]


def _compiled(program: Path, flags: str) -> Path:
    """The compiled file. A failure is remembered too, since it can take as long as a success."""
    status = program.stat()
    key = program, status.st_size, status.st_mtime, FLAGS[flags], version("iree-base-compiler"), processor()
    path = CACHE / "iree" / f"{program.stem}_{digest(repr(key))}.vmfb"
    failure = path.with_suffix(".error")
    if not path.exists() and not failure.exists():
        try:
            with writing(path) as partial:
                subprocess.run(command(program, flags, partial), check=True, capture_output=True, text=True)
        except subprocess.CalledProcessError as error:
            if error.returncode < 0:
                raise
            failure.write_text(error.stderr)
    if failure.exists():
        raise RuntimeError(f"iree-compile failed: {failure.read_text().partition('error: ')[2][:120]}")
    return path


def _way(case: Case, inputs: list[np.ndarray], path: Path, name: str, driver: str) -> Way:
    config = runtime.Config(driver)
    module = runtime.VmModule.mmap(config.vm_instance, str(path))
    context = runtime.VmContext(config.vm_instance, [*config.default_vm_modules, module])
    function = module.lookup_function("main")
    arguments = runtime.VmVariantList(len(inputs))
    for array in inputs:
        view = config.device.allocator.allocate_buffer_copy(
            memory_type=runtime.MemoryType.DEVICE_LOCAL,
            allowed_usage=runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
            device=config.device,
            buffer=array.view(f"u{array.itemsize}"),
            element_type=getattr(runtime.HalElementType, ELEMENTS[array.dtype.name]),
        )
        arguments.push_ref(view)

    def call() -> runtime.VmVariantList:
        results = runtime.VmVariantList(1)
        context.invoke(function, arguments, results)
        return results

    def read(results: runtime.VmVariantList) -> np.ndarray:
        view = results.get_as_object(0, runtime.HalBufferView)
        dtype = case.arrays("output")[0].dtype
        return view.map().asarray(view.shape, np.dtype(f"u{dtype.itemsize}")).view(dtype).copy()

    return Way(name, call, (), read)


def ways(case: Case, inputs: list[np.ndarray], flags: str) -> Iterator[Way]:
    path = _compiled(case.program, flags)
    yield _way(case, inputs, path, "threads", "local-task")
    # Waking the workers costs more than a small kernel does.
    if case.operation != "model" and sum(array.nbytes for array in inputs) <= 2**20:
        yield _way(case, inputs, path, "one thread", "local-sync")
