"""Estimates how much of a model's time goes to dispatches that cannot keep many threads busy.

python benchmarks/many_cores.py [--threads N] [--cpu NAME] [--list] [MODEL...]

Nothing is run. A dispatch's work is its arithmetic at the peak rate or its bytes at L2's, whichever takes
longer. Its tasks are read off its parallel loop, and given to the threads as they come free.
"""

import argparse
import heapq
import math
from dataclasses import dataclass
from itertools import product

from harness.cases import MODELS, Case, models
from xdsl.dialects.func import FuncOp

from tilewright import pipeline
from tilewright.codegen.schedule import ATTRIBUTE, Level, Schedule, decode
from tilewright.dialects.attention import AttentionOp
from tilewright.dialects.linalg import GenericOp
from tilewright.importers import sources
from tilewright.ir.indexing.index import Index
from tilewright.ir.passes import ops_of, run_passes
from tilewright.options import Options
from tilewright.targets.cpu import description
from tilewright.tools.launches import functions_of, launches_of

LEAST_USE = 0.75
"""A dispatch has too few or unbalanced tasks if its threads are busy for less of its time than this."""
BYTES_PER_CYCLE = 16


@dataclass(frozen=True)
class Estimate:
    name: str
    summary: str
    tasks: int
    cycles: float
    ideal: float
    """If its work were spread evenly over all threads, or left to one where that is quicker."""


def _cuts(function: FuncOp) -> list[tuple[int, int]]:
    """The extent and the tile size of each loop over tasks."""
    ops = ops_of(function, GenericOp)
    for op in ops_of(function, AttentionOp):
        task, *_ = decode(op.attributes[ATTRIBUTE])[-1]
        return [(Index.of(op.extents[loop]).static, task.tiles[0][loop]) for loop in op.loops("o")]
    by_axis = {
        axis: (extent, size)
        for schedule in filter(None, map(Schedule.of, ops))
        for axis, extent, size in zip(schedule.axes, schedule.extents, schedule.tile(Level.THREADS))
        if size
    }
    return list(by_axis.values())


def _shares(cuts: list[tuple[int, int]]) -> list[float]:
    pieces = (
        [min(size, extent - start) / extent for start in range(0, extent, size)] for extent, size in cuts
    )
    return list(map(math.prod, product(*pieces)))


def _longest(shares: list[float], threads: int) -> float:
    busy = [0.0] * threads
    for share in shares:
        heapq.heapreplace(busy, busy[0] + share)
    return max(busy)


def estimates(case: Case, options: Options) -> list[Estimate]:
    case.prepare()
    module, machine = sources.read(case.program.with_suffix(".pt2")), description.machine(options)
    pipeline.lower(module, options, "dispatch")
    launches = launches_of(module, "main", case.arrays("input"))
    passes = pipeline.codegen_passes(options)
    run_passes(passes[: [each.name for each in passes].index("select-strategy") + 1], module)
    functions, found = functions_of(module), []
    for launch in launches:
        shares = _shares(_cuts(functions[launch.name]) if launch.is_dispatch else [])
        work = max(launch.operations / machine.vector_bytes, launch.bytes / BYTES_PER_CYCLE)
        cycles = work * _longest(shares, machine.threads) + (machine.timings.launch if shares[1:] else 0)
        ideal = min(work, work / machine.threads + machine.timings.launch)
        found.append(Estimate(launch.name, launch.summary, len(shares), cycles, ideal))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=[*MODELS, "minilm"])
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--cpu", default="host")
    parser.add_argument("--list", action="store_true", help="name the dispatches that fall short")
    arguments = parser.parse_args()
    print("| Model | Dispatches | Time in those with too few or unbalanced tasks | Time lost to imbalance |")
    print("|---|--:|--:|--:|")
    for case in models(tuple(arguments.names)):
        found = estimates(case, Options(threads=arguments.threads, cpu=arguments.cpu))
        total = sum(each.cycles for each in found)
        short = [each for each in found if each.ideal < LEAST_USE * each.cycles]
        shares = sum(each.cycles for each in short) / total, 1 - sum(each.ideal for each in found) / total
        print(f"| {case.name} | {len(found)} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)
        for each in dict.fromkeys(short) if arguments.list else ():
            share, use = short.count(each) * each.cycles / total, each.ideal / each.cycles
            print(
                f"    {each.name}, {each.summary}: {each.tasks} tasks, {use:.0%} use, {share:.1%} of the time"
            )


if __name__ == "__main__":
    main()
