"""Times a feed-forward block compiled for any number of rows, beside the same compiled for each number."""

import statistics
import time

import numpy as np
import torch
from harness.race import undisturbed
from torch import nn

import tilewright

ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 512, 2048)
WIDTH, LAYERS = 384, 6
ROUNDS, SECONDS = 9, 0.04


def compiled(model: nn.Module, rows: int | None) -> tuple[tilewright.Module, float]:
    """With the seconds that compiling took."""
    sizes = [{0: torch.export.Dim("rows")}] if rows is None else None
    program = torch.export.export(model, (torch.ones(rows or 8, WIDTH),), dynamic_shapes=sizes)
    start = time.perf_counter()
    return tilewright.compile(program, cache=False), time.perf_counter() - start


def median_call(module: tilewright.Module, x: np.ndarray) -> float:
    samples, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        module.main(x)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    blocks = ([nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)] for _ in range(LAYERS))
    model = nn.Sequential(*(layer for block in blocks for layer in block)).eval().requires_grad_(False)
    compiled(model, 3)  # So that no figure has the imports.
    dynamic, dynamic_seconds = compiled(model, None)
    print("| Rows | Dynamic time over static | The same for compiling |\n|--:|--:|--:|")
    for rows in ROWS:
        x, (static, seconds) = torch.randn(rows, WIDTH), compiled(model, rows)
        for module in (dynamic, static):
            np.testing.assert_allclose(module.main(x.numpy()), model(x).numpy(), atol=1e-4)
        rounds = [[median_call(module, x.numpy()) for module in (dynamic, static)] for _ in range(ROUNDS)]
        slower, faster = map(undisturbed, zip(*rounds))
        print(f"| {rows} | {slower / faster:.2f} | {dynamic_seconds / seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
