"""Races whole compiler processes, for time and memory. Run alone, it prints how long a user waits.

python benchmarks/compile_time.py [ROW...]
"""

import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.cases import HERE, Case, kernels, models

LONG_SECONDS = 5.0
"""A compile that takes longer than this runs once."""


def anonymous_bytes(process: int) -> int:
    """The memory that a process holds, mapped files aside."""
    _, resident, mapped, *_ = Path(f"/proc/{process}/statm").read_text().split()
    return (int(resident) - int(mapped)) * os.sysconf("SC_PAGE_SIZE")


def _run(arguments: list[str], cache: str) -> tuple[float, int]:
    """The seconds that a command takes, and its peak memory sampled every 10 ms."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(arguments, stderr=errors, env=os.environ | {"TILEWRIGHT_CACHE_DIR": cache})
        ended = os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 0.01)[0]:
            peak = max(peak, anonymous_bytes(process.pid))
        seconds = time.perf_counter() - start
        os.close(ended)
        if process.wait() != 0:
            errors.seek(0)
            raise ChildProcessError(errors.read().strip()[-300:])
    return seconds, peak


def _command(side: str, program: Path, output: Path) -> list[str]:
    if side == "Tilewright":
        return [str(Path(sys.executable).with_name("tilewright")), "compile", str(program), "-o", str(output)]
    from sides.with_iree import command

    return command(program, "O3" if side == "IREE O3" else "default", output)


def race_compilers(case: Case, sides: list[str], rounds: int) -> dict[str, dict[str, Any]]:
    if not case.program.exists():
        case.prepare()
    results: dict[str, dict[str, Any]] = {
        side: {"is_peer": side != "Tilewright", "faults": [], "rounds": []} for side in sides
    }
    for _ in range(rounds):
        for side, result in results.items():
            if result["faults"] or result.get("seconds", 0) > LONG_SECONDS:
                continue
            # An empty directory for the cache, so that every round compiles.
            with tempfile.TemporaryDirectory() as directory:
                try:
                    seconds, peak = _run(_command(side, case.program, Path(directory, "out.twm")), directory)
                except ChildProcessError as error:
                    result["faults"].append(str(error))
                    continue
            result["rounds"].append(seconds)
            result.update(seconds=statistics.median(result["rounds"]), peak_bytes=peak)
    return results


Figures = Iterator[tuple[str, str]]


def _beside_iree(what: str, cases: list[Case]) -> Figures:
    ratios = {}
    for case in cases:
        ours, iree = (each["seconds"] for each in race_compilers(case, ["Tilewright", "IREE"], 3).values())
        print(f"{case.name}: {ours:.2f} s, iree-compile {iree:.2f} s", file=sys.stderr)
        ratios[case.name] = iree / ours
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    yield f"`iree-compile`'s time over ours: {what}", f"{mean:.2f}; lowest {ratios[worst]:.2f}, {worst}"


def _first_results(caches: str, *arguments: str) -> list[dict[str, Any]]:
    # Inductor keeps its precompiled headers with the temporary files.
    variables = dict.fromkeys(("TILEWRIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), caches)
    command = [sys.executable, "-m", "harness.first_result", *arguments]
    lines = subprocess.check_output(command, cwd=HERE, env=os.environ | variables, text=True).splitlines()
    return [json.loads(line) for line in lines]


def _beside_inductor() -> Figures:
    with tempfile.TemporaryDirectory() as caches:
        for state in ("empty caches", "in a second process"):
            ours, theirs = (
                _first_results(caches, backend, "minilm", "32")[0]["seconds"]
                for backend in ("tilewright", "inductor")
            )
            figure = f"{theirs / ours:.2f} ({theirs:.1f} s and {ours:.1f} s)"
            yield f"Inductor's time over ours to MiniLM's first result, {state}", figure


def _large_graph() -> Figures:
    with tempfile.TemporaryDirectory() as caches:
        [run] = _first_results(caches, "tilewright-parts", "smollm2", "32")
    figure = f"{run['seconds_after_tracing']:.1f} s, of {run['seconds']:.1f} s with PyTorch's tracing"
    yield "SmolLM2-135M, from the traced graph to its first result", figure


def _second_graph() -> Figures:
    with tempfile.TemporaryDirectory() as caches:
        _, run = _first_results(caches, "tilewright", "distilgpt2", "64", "1")
    added, weights = run["added_bytes"] / 1e6, run["weight_bytes"] / 1e6
    yield "Memory for a second graph of DistilGPT-2", f"{added:.0f} MB, beside {weights:.0f} MB of weights"


ROWS = {
    "kernels": lambda: _beside_iree("the 16 kernels", kernels()),
    "models": lambda: _beside_iree("four models", models(("resnet50", "dinov2", "distilgpt2", "minilm"))),
    "inductor": _beside_inductor,
    "large": _large_graph,
    "memory": _second_graph,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(ROWS):
        sys.exit(f"unknown row {', '.join(sorted(unknown))}; choose from {', '.join(ROWS)}")
    print("| Work | Figure |\n|---|---|")
    for row in sys.argv[1:] or ROWS:
        for work, figure in ROWS[row]():
            print(f"| {work} | {figure} |", flush=True)
