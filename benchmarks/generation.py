"""Races token generation against llama.cpp, and measures what narrower weights cost in accuracy.

    python benchmarks/generation.py speed --llama-bench PATH    # a prompt of 256 tokens, then 64 steps
    python benchmarks/generation.py accuracy                    # KL divergence from float32
    python benchmarks/generation.py generate                    # `model.generate()` through `torch.compile`

The model is compiled as `examples/chat.py` compiles it. The exit status is 1 if accuracy is past its limit.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from harness.cache import CACHE, writing
from harness.race import undisturbed

sys.path.append(str(Path(__file__).parent.parent / "examples"))

PROMPT, STEPS, REPEATS = 256, 64, 3
FORMATS = {"int8": "Q8_0", "int4": "Q4_0"}
THREADS = len(os.sched_getaffinity(0))
Seconds = tuple[float, float]
"""For the prompt, and for all the steps."""


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls it in a new process, which takes its memory and its spinning threads with it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def file_for(name: str, suffix: str) -> Path:
    return CACHE / "generation" / f"{Path(name).name}-{suffix}"


def build(name: str, weights: str, path: Path) -> None:
    import chat

    path.parent.mkdir(parents=True, exist_ok=True)
    chat.build(name, weights, path)


def pretrained(name: str) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval().requires_grad_(False)


def write_gguf(name: str, format: str, path: Path) -> None:
    """Every matrix in one format, which is llama.cpp's fastest. It is only timed, so it has no tokenizer."""
    import gguf

    model, kind = pretrained(name), gguf.GGMLQuantizationType[format]
    config, architectures = model.config, {text: key for key, text in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(architectures[config.model_type], config.num_hidden_layers)
    depth = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    with writing(path) as partial:
        writer = gguf.GGUFWriter(partial, config.model_type)
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(config.vocab_size)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(depth)
        writer.add_value_length(depth)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        for key, weight in model.named_parameters():
            own, array = names.get_name(key, (".weight", ".bias")), weight.numpy()
            if array.ndim == 2:
                writer.add_tensor(own, gguf.quantize(array, kind), raw_dtype=kind)
            else:
                writer.add_tensor(own, array)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def time_ours(path: Path) -> Seconds:
    import tilewright

    main, samples = tilewright.load(path).main, []
    tokens, positions = (
        np.random.default_rng(0).integers(1000, size=(1, PROMPT + STEPS)),
        np.arange(PROMPT + STEPS),
    )
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        main(tokens[:, :PROMPT], positions[:PROMPT])
        middle = time.perf_counter()
        for place in range(PROMPT, PROMPT + STEPS):
            main(tokens[:, place : place + 1], positions[place : place + 1])
        samples.append((middle - start, time.perf_counter() - middle))
    prompt, steps = np.median(samples[1:], 0)
    return prompt, steps


def time_llama(program: Path, path: Path) -> Seconds:
    """With and without flash attention, whichever is faster."""

    def best(*work: object) -> float:
        command = [program, "-m", path, "-t", THREADS, "-r", REPEATS, "-fa", "0,1", "-o", "json", *work]
        rows = json.loads(subprocess.run([*map(str, command)], check=True, capture_output=True).stdout)
        return min(float(np.median(row["samples_ns"])) / 1e9 for row in rows)

    return best("-p", PROMPT, "-n", 0), best("-p", 0, "-n", STEPS, "-d", PROMPT)


def speed(name: str, artifacts: dict[str, Path], program: Path, rounds: int) -> None:
    print("| Weights | Work | Tilewright, tokens/s | llama.cpp, tokens/s | Ratio |\n|---|---|--:|--:|--:|")
    for weights, artifact in artifacts.items():
        if not (peer := file_for(name, f"{FORMATS[weights]}.gguf")).exists():
            apart(write_gguf, name, FORMATS[weights], peer)
        times = np.array([(apart(time_ours, artifact), time_llama(program, peer)) for _ in range(rounds)])
        for column, (work, count) in enumerate([("Prompt", PROMPT), ("Steps", STEPS)]):
            ours, theirs = (count / undisturbed(times[:, side, column]) for side in (0, 1))
            label = f"{weights}, {FORMATS[weights]}"
            print(f"| {label} | {work} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} |", flush=True)


def sample_text(name: str, count: int) -> np.ndarray:
    """English that every Python has: a page of its own reference."""
    from transformers import AutoTokenizer

    return np.array([AutoTokenizer.from_pretrained(name)(topics["execmodel"]).input_ids[:count]])


def divergence(exact: np.ndarray, logits: np.ndarray) -> float:
    wanted, got = (
        each - np.logaddexp.reduce(each.astype(np.float64), -1, keepdims=True) for each in (exact, logits)
    )
    return float((np.exp(wanted) * (wanted - got)).sum(-1).mean())


def accuracy(name: str, artifacts: dict[str, Path]) -> bool:
    """The first half of the text is a prompt, and the rest comes a token at a time."""
    import gguf
    import torch

    import tilewright

    tokens, is_within = sample_text(name, 2 * PROMPT), True
    exact = pretrained(name)(torch.from_numpy(tokens)).logits[0, PROMPT - 1 :].numpy()
    print("| Weights | Artifact, MB | Mean KL | Of the format's rounding | Limit |\n|---|--:|--:|--:|--:|")
    for weights, artifact in artifacts.items():
        model, kind = pretrained(name), gguf.GGMLQuantizationType[FORMATS[weights]]
        for matrix in (weight for weight in model.parameters() if weight.ndim == 2):
            matrix.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(matrix.numpy(), kind), kind)))
        theirs = divergence(exact, model(torch.from_numpy(tokens)).logits[0, PROMPT - 1 :].numpy())
        main, ends = tilewright.load(artifact).main, range(PROMPT, tokens.shape[1] + 1)
        logits = [
            main(tokens[:, start:end], np.arange(start, end))[0] for start, end in zip([0, *ends], ends)
        ]
        ours, limit = divergence(exact, np.array(logits)), 1.2 * theirs + 0.004
        is_within &= ours <= limit
        size = artifact.stat().st_size / 1e6
        print(f"| {weights}, {FORMATS[weights]} | {size:.1f} | {ours:.4f} | {theirs:.4f} | {limit:.4f} |")
    return is_within


def generate_rate(name: str, cache: str, options: dict[str, str] | None) -> float:
    """Tokens a second after the prompt. Without `options`, in eager PyTorch."""
    import torch

    model, prompt = pretrained(name), torch.from_numpy(sample_text(name, PROMPT))
    if options is not None:
        model.forward = torch.compile(model.forward, backend="tilewright", options=options)

    def seconds(count: int) -> float:
        start = time.perf_counter()
        model.generate(
            prompt, do_sample=False, min_new_tokens=count, max_new_tokens=count, cache_implementation=cache
        )
        return time.perf_counter() - start

    # The longer first, since a static cache is kept if it is large enough. The first rounds compile.
    whole, start = np.min([(seconds(1 + STEPS), seconds(1)) for _ in range(2 + REPEATS)], 0)
    return float(STEPS / (whole - start))


def generate(name: str, formats: list[str]) -> None:
    print("| `model.generate()`, tokens/s | Dynamic cache | Static cache |\n|---|--:|--:|")
    sides = {"Eager": None, "Compiled": {}} | {f"Compiled, {each}": {"weights": each} for each in formats}
    for label, options in sides.items():
        rates = [apart(generate_rate, name, cache, options) for cache in ("dynamic", "static")]
        print(f"| {label} | {rates[0]:.0f} | {rates[1]:.0f} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=["speed", "accuracy", "generate"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", nargs="+", choices=list(FORMATS), default=list(FORMATS))
    parser.add_argument("--llama-bench", type=Path, metavar="PATH", help="see README.md for how to build it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--reuse", action="store_true", help="keep the artifacts of an earlier run")
    arguments = parser.parse_args()
    if "speed" in arguments.parts and arguments.llama_bench is None:
        parser.error("speed needs --llama-bench")
    name, is_within = arguments.model, True
    artifacts = {weights: file_for(name, f"{weights}.twm") for weights in arguments.weights}
    for weights, path in artifacts.items() if set(arguments.parts) != {"generate"} else ():
        if not (arguments.reuse and path.exists()):
            apart(build, name, weights, path)
    if "speed" in arguments.parts:
        speed(name, artifacts, arguments.llama_bench, arguments.rounds)
    if "accuracy" in arguments.parts:
        is_within = apart(accuracy, name, artifacts)
    if "generate" in arguments.parts:
        generate(name, arguments.weights)
    return int(not is_within)


if __name__ == "__main__":
    sys.exit(main())
