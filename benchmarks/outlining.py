"""Races the four ways to switch coalescing and outlining on and off against the default: time and code size.

python benchmarks/outlining.py [KERNEL]
"""

import argparse
from contextlib import ExitStack, closing

from harness.cases import kernels
from harness.race import Process, Side, race

from tilewright import driver
from tilewright.options import Options

SETTINGS = {
    "default": {},
    "coalesce, outline": {"coalesce": True, "outline": "all"},
    "coalesce only": {"coalesce": True, "outline": "none"},
    "outline only": {"coalesce": False, "outline": "all"},
    "neither": {"coalesce": False, "outline": "none"},
}


def main() -> None:
    cases = {case.name: case for case in kernels()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "kernel", nargs="?", default="matmul_bf16_512x512x4096", choices=cases, metavar="KERNEL"
    )
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    case = cases[arguments.kernel]

    with ExitStack() as stack:
        sides = [Side(name, "with_tilewright", options, is_peer=False) for name, options in SETTINGS.items()]
        processes = [stack.enter_context(closing(Process(side))) for side in sides]
        results = race(case, processes, arguments.rounds, seconds=0.2)
    for name, result in results.items():
        if not result["is_right"]:
            raise SystemExit(f"{name}: {'; '.join(result['faults'])}")

    best = min(result["seconds"] for result in results.values())
    print(f"| {case.name} | Median time | Over the best | Object code |\n|---|--:|--:|--:|")
    for name, result in results.items():
        code = driver.compile_with(case.program, Options(**SETTINGS[name]), cache=False)._executable.code
        seconds = result["seconds"]
        print(f"| {name} | {seconds * 1e3:.2f} ms | {seconds / best - 1:.1%} | {len(code):,} bytes |")


if __name__ == "__main__":
    main()
