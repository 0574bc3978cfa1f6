"""ONNX files as services run them: MiniLM with dynamic sizes, and files quantized by ONNX Runtime's tools.

python -m suites.deployed NAME writes a case's file, its inputs and the result that they should give.
"""

import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness.cache import CACHE, writing
from harness.cases import Case, run_module

MINILM_SHAPES = ((1, 9), (1, 32), (1, 128), (2, 384))
MINILM_FILES = {"minilm_dynamic": "onnx/model.onnx", "minilm_int8": "onnx/model_quantized.onnx"}
TOLERANCE, INT8_TOLERANCE = 1e-4, 0.3
"""Of the error's norm over the result's. One code that rounds the other way changes many after it."""


@dataclass(frozen=True)
class DeployedCase(Case):
    @property
    def data(self) -> Path:
        return self.program.with_name(f"{self.name}.npz")

    def prepare(self) -> None:
        if not (self.program.exists() and self.data.exists()):
            run_module("suites.deployed", self.name)

    def fault(self, result: np.ndarray) -> str | None:
        [expected] = self.arrays("output")
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        return None if error <= self.tolerance else f"wrong result: the relative error is {error:.2g}"


def _minilm(name: str, tolerance: float) -> list[Case]:
    path = CACHE / "models" / f"{name}.onnx"
    return [
        DeployedCase(f"{name}_{rows}x{length}", "model", path, ((rows, length),), tolerance=tolerance)
        for rows, length in MINILM_SHAPES
    ]


def dynamic() -> list[Case]:
    return _minilm("minilm_dynamic", TOLERANCE)


def quantized() -> list[Case]:
    path = CACHE / "models" / "resnet50_int8.onnx"
    resnet = DeployedCase(path.stem, "model", path, ((1, 3, 224, 224),), tolerance=INT8_TOLERANCE)
    return [*_minilm("minilm_int8", INT8_TOLERANCE), resnet]


def _write_resnet(path: Path) -> None:
    import torch
    from onnxruntime import quantization

    from suites import models

    model, x = models.load("resnet50")
    batches = iter([{"x": torch.randn_like(x).numpy()} for _ in range(4)])

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(batches, None)

    with tempfile.TemporaryDirectory() as directory:
        exported = Path(directory, "float.onnx")
        torch.onnx.export(model, (x,), exported, input_names=["x"], external_data=False, verbose=False)
        quantization.quantize_static(exported, path, Calibration(), per_channel=True)


def _write(case: Case) -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    is_text, [shape], random = case.name.startswith("minilm"), case.shapes, np.random.default_rng(0)
    if not case.program.exists():
        with writing(case.program) as partial:
            if is_text:
                file = MINILM_FILES[case.program.stem]
                shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), partial)
            else:
                _write_resnet(partial)
    if is_text:
        inputs = [random.integers(1000, 20000, shape), np.ones(shape, np.int64), np.zeros(shape, np.int64)]
    else:
        inputs = [random.standard_normal(shape, np.float32)]
    # Op by op, as the standard defines them.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(case.program, options)
    [output] = session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs)})
    with writing(case.data) as partial:
        np.savez(partial, **{f"input_{n}": x for n, x in enumerate(inputs)}, output_0=output)


if __name__ == "__main__":
    for each in (*dynamic(), *quantized()):
        if each.name in sys.argv[1:]:
            _write(each)
