"""Exports the benchmark's models as .pt2, MLIR and ONNX, and the inputs with PyTorch's outputs.

python -m suites.models [--directory DIR] [NAME...]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from harness.cache import CACHE, writing
from torch import nn

Example = tuple[nn.Module, torch.Tensor]


class FirstOutput(nn.Module):
    """A Hugging Face model as a function from one tensor to one tensor."""

    def __init__(self, model: nn.Module):
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


def _pretrained(kind: str, name: str, **options: object) -> nn.Module:
    import transformers

    model = getattr(transformers, kind).from_pretrained(name, attn_implementation="eager", **options)
    # torch-mlir takes weights from the state dict, which leaves non-persistent buffers out.
    for module in model.modules():
        for key, buffer in list(module.named_buffers(recurse=False)):
            module.register_buffer(key, buffer, persistent=True)
    return FirstOutput(model)


def _mlp() -> Example:
    layers = [nn.Linear(784, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)]
    return nn.Sequential(*layers, nn.Softmax(-1)), torch.randn(64, 784)


def _stack(depth: int) -> Example:
    """Transformer layers with small weights, so that compile time shows the depth and nothing else."""
    layers = [nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True) for _ in range(depth)]
    return nn.Sequential(*layers), torch.randn(1, 32, 64)


MODELS: dict[str, Callable[[], Example]] = {
    "mlp": _mlp,
    "resnet50": lambda: (
        _pretrained("AutoModelForImageClassification", "microsoft/resnet-50"),
        torch.randn(1, 3, 224, 224),
    ),
    "dinov2": lambda: (_pretrained("AutoModel", "facebook/dinov2-small"), torch.randn(1, 3, 224, 224)),
    "distilgpt2": lambda: (
        _pretrained("AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False),
        torch.randint(50257, (1, 64)),
    ),
    "minilm": lambda: (
        _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        torch.randint(30000, (1, 128)),
    ),
    "layers_4": lambda: _stack(4),
    "layers_40": lambda: _stack(40),
}


def load(name: str) -> Example:
    """The same model and input on every call."""
    torch.manual_seed(0)
    model, x = MODELS[name]()
    return model.eval().requires_grad_(False), x


def export(name: str, directory: Path) -> None:
    """Writes whichever of NAME.npz, NAME.pt2, NAME.mlir and NAME.onnx are missing."""
    from torch_mlir import fx

    model, x = load(name)
    if not (path := directory / f"{name}.npz").exists():
        with writing(path) as partial:
            np.savez(partial, input_0=x.numpy(), output_0=model(x).numpy())
    if not (path := directory / f"{name}.pt2").exists():
        with writing(path) as partial:
            torch.export.save(torch.export.export(model, (x,)), partial)
    if not (path := directory / f"{name}.mlir").exists():
        with writing(path) as partial, partial.open("w") as file:
            fx.export_and_import(model, x, output_type="linalg-on-tensors").operation.print(file=file)
    if not (path := directory / f"{name}.onnx").exists():
        with writing(path) as partial:
            torch.onnx.export(model, (x,), partial, external_data=False, verbose=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default=CACHE / "models")
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="NAME")
    arguments = parser.parse_args()
    for name in arguments.names:
        export(name, arguments.directory)
