"""What is raced: a program, its inputs, and the result every side must reach."""

import hashlib
import math
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harness.cache import CACHE, writing

HERE = Path(__file__).parents[1]
MODELS = ("mlp", "resnet50", "dinov2", "distilgpt2")
LAYERNORM_EPSILON = 1e-5
JAX_SHAPES = {
    "attention": ((4, 256, 256), *[(256, 256)] * 4),
    "convolutions": ((8, 32, 32, 3), (3, 3, 3, 32), (3, 3, 32, 64), (3, 3, 64, 64), (3, 3, 64, 128)),
    "gradient": ((128, 784), (128, 10), (784, 512), (512, 512), (512, 10)),
    "recurrence": ((200, 16, 128), (128, 384), (128, 384)),
    "all_pairs": ((2048, 3), (2048,)),
}
"""The arguments of each function in jax_functions.py."""

DTYPES = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "i32": np.dtype(np.int32),
    "i8": np.dtype(np.int8),
}
TOLERANCES = {"f64": 1e-12, "f32": 1e-4, "bf16": 8e-3, "i32": 0.0}
"""The largest error allowed, over the largest magnitude in the result."""


def run_module(name: str, *arguments: str | Path) -> None:
    """Runs it in a process of its own, so that this one never imports a framework."""
    subprocess.run([sys.executable, "-m", name, *arguments], cwd=HERE, check=True, stdout=sys.stderr)


@dataclass(frozen=True)
class Case:
    name: str
    operation: str
    """What a library must compute to do the same work: matmul, chain, dense, conv, softmax and so on."""
    program: Path
    shapes: tuple[tuple[int, ...], ...] = ()
    element: str = "f32"
    result_element: str = "f32"
    stride: int = 1
    tolerance: float | None = None
    """For a model that magnifies rounding errors."""
    horizon: int | None = None
    """Of attention: query i sees the keys up to i + horizon."""

    @property
    def operations(self) -> int | None:
        """The multiplications and additions in a plain matrix product."""
        if self.operation != "matmul":
            return None
        left, right = self.shapes
        return 2 * math.prod(left) * (right[-1] if len(right) > 1 else 1)

    @property
    def data(self) -> Path:
        if self.operation == "model":
            return self.program.with_suffix(".npz")
        return CACHE / "data" / f"{digest(repr(self))}.npz"

    def arrays(self, kind: str) -> list[np.ndarray]:
        """The arrays called `input` or `output`, each starting on a cache line."""
        with np.load(self.data) as file:
            arrays = [_aligned(file[key]) for key in file.files if key.startswith(kind)]
        return [array.view(DTYPES["bf16"]) if array.dtype.kind == "V" else array for array in arrays]

    def prepare(self) -> None:
        """Writes the inputs and the expected result, unless an earlier run did."""
        if self.program.suffix == ".onnx":
            if not self.data.exists():
                run_module("suites.onnx_files", self.name)
        elif self.operation == "model":
            if not all(
                self.program.with_suffix(suffix).exists() for suffix in (".pt2", ".mlir", ".onnx", ".npz")
            ):
                run_module("suites.models", self.name)
        elif self.operation == "training":
            if not self.data.exists():
                run_module("suites.training", self.name, self.data)
        elif self.shapes and not self.data.exists():
            random = np.random.default_rng(0)
            inputs = [_random(random, shape, DTYPES[self.element]) for shape in self.shapes]
            output = _expected(self, *(array.astype(np.float64) for array in inputs))
            arrays = {f"input_{position}": array for position, array in enumerate(inputs)}
            with writing(self.data) as partial:
                np.savez(partial, **arrays, output_0=output.astype(DTYPES[self.result_element]))

    def fault(self, result: np.ndarray) -> str | None:
        """What is wrong with a result, if anything."""
        [expected] = self.arrays("output")
        if (result.dtype, result.shape) != (expected.dtype, expected.shape):
            return f"the result is {result.dtype}{result.shape}, not {expected.dtype}{expected.shape}"
        result, expected = result.astype(np.float64), expected.astype(np.float64)
        error = np.abs(result - expected).max() / np.abs(expected).max()
        tolerance = 1e-3 if self.operation in ("model", "training") else TOLERANCES[self.result_element]
        tolerance = self.tolerance or tolerance
        return None if error <= tolerance else f"wrong result: the relative error is {error:.2g}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _aligned(array: np.ndarray) -> np.ndarray:
    storage = np.empty(array.nbytes + 64, np.uint8)
    start = -storage.ctypes.data % 64
    copy = storage[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _random(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "i":
        return random.integers(-128, 128, shape).astype(dtype)
    # Small enough that a tanh after a long sum does not saturate.
    return (random.standard_normal(shape) / 4).astype(dtype)


def _expected(case: Case, x: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    match case.operation:
        case "matmul":
            return x @ rest[0]
        case "chain":
            return x @ (x @ (x @ rest[0]))
        case "dense":
            return np.tanh(x @ rest[0] + rest[1])
        case "conv":
            windows = sliding_window_view(x, rest[0].shape[2:], (2, 3))[:, :, :: case.stride, :: case.stride]
            return np.einsum("nchwij,fcij->nfhw", windows, rest[0], optimize=True)
        case "softmax":
            return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
        case "layernorm":
            return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + LAYERNORM_EPSILON)
        case "transpose":
            return x.T
        case "attention":
            return _attention(x, *rest, case.horizon)
        case "jax":
            import jax
            from suites.jax_functions import FUNCTIONS

            with jax.enable_x64():
                results = jax.tree.leaves(FUNCTIONS[case.name](*map(jax.numpy.asarray, (x, *rest))))
            return np.concatenate([np.ravel(result) for result in results])
        case "add":
            return x + rest[0]
    raise ValueError(f"unknown operation {case.operation}")


def _attention(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, horizon: int | None) -> np.ndarray:
    result, positions = np.empty_like(queries), np.arange(keys.shape[1])
    for first in range(0, queries.shape[2], 256):
        rows = np.arange(first, min(first + 256, queries.shape[2]))
        scores = queries[:, :, rows] @ keys[:, None].swapaxes(2, 3) / math.sqrt(keys.shape[2])
        weights = np.exp(scores) * (True if horizon is None else positions <= rows[:, None] + horizon)
        result[:, :, rows] = weights / weights.sum(-1, keepdims=True) @ values[:, None]
    return result


def kernels() -> list[Case]:
    """The files in workloads/. Each lists its inputs on its first line and is named after its operation."""
    cases = []
    for path in sorted((HERE / "workloads").glob("*.mlir")):
        heading, signature, *_ = path.read_text().splitlines()
        inputs = [spelling.split("x") for spelling in heading.removeprefix("// inputs:").split()]
        operation = path.stem.split("_")[0]
        cases.append(
            Case(
                path.stem,
                "matmul" if operation in ("batch", "matvec") else operation,
                path,
                tuple(tuple(map(int, parts[:-1])) for parts in inputs),
                element=inputs[0][-1],
                result_element=signature.rpartition("x")[2].partition(">")[0],
            )
        )
    return cases


def training_steps() -> list[Case]:
    names = ("mlp", "resnet20", "resnet18", "minilm", "minilm_dropout")
    # A ReLU near 0 may open either way: eager's own gradients of ResNet-18 are 0.7% from those in f64.
    return [
        Case(name, "training", HERE / "suites/training.py", tolerance=2e-2 if "resnet" in name else None)
        for name in names
    ]


def jax_functions() -> list[Case]:
    return [
        Case(name, "jax", HERE / "suites/jax_functions.py", shapes) for name, shapes in JAX_SHAPES.items()
    ]


def models(names: tuple[str, ...] = MODELS) -> list[Case]:
    return [Case(name, "model", CACHE / "models" / f"{name}.mlir") for name in names]


def onnx_models(names: Iterable[str]) -> list[Case]:
    # One code that rounds the other way moves all later ones. Kokoro takes sines of angles in the thousands.
    tolerances = {"minilm_int8": 5e-2, "kokoro": 2e-2}
    return [
        Case(name, "model", CACHE / "onnx" / f"{name}.onnx", tolerance=tolerances.get(name)) for name in names
    ]
