"""One process that takes a Hugging Face model through `torch.compile` to its first results.

python -m harness.first_result BACKEND MODEL LENGTH...

For each length, which is a graph of its own, it prints a line of JSON.
"""

import ctypes
import gc
import json
import os
import sys
import time
from typing import Any

import torch
import transformers
from compile_time import anonymous_bytes

MODELS = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
    "smollm2": ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def _held_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return anonymous_bytes(os.getpid())


def _note_tracing(moments: list[float]) -> None:
    """Notes when PyTorch has traced a graph, and hands it to the importer."""
    from tilewright.torch_backend import partition

    def compile_graph(*arguments: Any, real: Any = partition.compile_graph) -> Any:
        moments.append(time.perf_counter())
        return real(*arguments)

    partition.compile_graph = compile_graph


@torch.no_grad()
def main(backend: str, name: str, *lengths: str) -> None:
    kind, repository = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32).eval()
    model.config.use_cache = False
    traced: list[float] = []
    if backend == "tilewright-parts":
        _note_tracing(traced)
    compiled = None
    for length in map(int, lengths):
        tokens = torch.randint(1000, (1, length))
        expected, before, start = model(tokens)[0], _held_bytes(), time.perf_counter()
        if compiled is None:
            compiled = torch.compile(model, backend=backend.removesuffix("-parts"), dynamic=False)
        result = compiled(tokens)[0]
        end = time.perf_counter()
        torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-3)
        del result
        figures = {
            "seconds": end - start,
            "seconds_after_tracing": end - traced[-1] if traced else None,
            "added_bytes": _held_bytes() - before,
            "weight_bytes": sum(weight.nbytes for weight in model.parameters()),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
