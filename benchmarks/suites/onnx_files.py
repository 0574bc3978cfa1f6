"""Fetches a published ONNX file, or exports one of models.py, and writes inputs with the expected result.

python -m suites.onnx_files NAME
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness.cache import CACHE, writing

FOLDER = CACHE / "onnx"
EXPORTERS = ("dynamo", "script")

Inputs = Callable[[np.random.Generator], list[np.ndarray]]


def _sentence(random: np.random.Generator) -> list[np.ndarray]:
    return [random.integers(1000, 20000, (1, 128)), np.ones((1, 128), np.int64), np.zeros((1, 128), np.int64)]


def _phonemes_without_noise(random: np.random.Generator) -> list[np.ndarray]:
    return [random.integers(1, 120, (1, 100)), np.array([100]), np.array([0, 1, 0], np.float32)]


def _phonemes_and_style(random: np.random.Generator) -> list[np.ndarray]:
    style = random.normal(0, 0.15, (1, 256)).astype(np.float32)
    return [random.integers(1, 170, (1, 20)), style, np.ones(1, np.float32)]


PUBLISHED: dict[str, tuple[str, str, Inputs]] = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", _sentence),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", _sentence),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        _phonemes_without_noise,
    ),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", _phonemes_and_style),
}


def _mute_phases(path: Path) -> None:
    """Multiplies by 0 the phases that Kokoro takes of a spectrum, which are still computed.

    Where a bin is real or empty, its phase is decided by rounding errors and flips between pi and -pi. ONNX
    Runtime then gives another waveform at each optimization level, so there is no result to check against.
    """
    import onnx

    model = onnx.load(path)
    nodes = model.graph.node
    [angles] = (node.output[0] for node in nodes if node.op_type == "Atan")
    [place] = (place for place, node in enumerate(nodes) if node.op_type == "Where" and angles in node.input)
    name, nodes[place].output[0] = nodes[place].output[0], "phases"
    nodes.insert(place + 1, onnx.helper.make_node("Mul", ["phases", "mute"], [name]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0), "mute"))
    onnx.save(model, path)


def _fetch(name: str, path: Path) -> list[np.ndarray]:
    """The inputs, and then ONNX Runtime's result."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    repository, file, make_inputs = PUBLISHED[name]
    shutil.copyfile(hf_hub_download(repository, file), path)
    if name == "kokoro":
        _mute_phases(path)
    session, inputs = onnxruntime.InferenceSession(path), make_inputs(np.random.default_rng(0))
    return [*inputs, session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs)})[0]]


def _difference(graph: Any, x: Any, _: Any, __: Any, before: Any, ___: Any) -> Any:
    """`torch.diff` as transformers calls it, which the older exporter lacks."""
    import torch

    def part(start: int, end: int) -> Any:
        return graph.op(
            "Slice", whole, *(graph.op("Constant", value_t=torch.tensor([n])) for n in (start, end, -1))
        )

    whole = graph.op("Concat", before, x, axis_i=-1)
    return graph.op("Sub", part(1, sys.maxsize), part(0, -1))


def _export(name: str, path: Path) -> list[np.ndarray]:
    """The input, and then PyTorch's result."""
    import torch

    from suites import models

    name, _, exporter = name.rpartition("_")
    model, x = models.load(name)
    torch.onnx.register_custom_op_symbolic("aten::diff", _difference, 13)
    torch.onnx.export(model, (x,), path, dynamo=exporter == "dynamo", external_data=False, verbose=False)
    return [x.numpy(), model(x).numpy()]


if __name__ == "__main__":
    [name] = sys.argv[1:]
    with writing(FOLDER / f"{name}.onnx") as partial:
        *inputs, output = (_fetch if name in PUBLISHED else _export)(name, partial)
    with writing(FOLDER / f"{name}.npz") as partial:
        np.savez(partial, **{f"input_{position}": x for position, x in enumerate(inputs)}, output_0=output)
