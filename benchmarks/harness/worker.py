"""The process of one side. It answers pickled requests from race.py until its input closes."""

import gc
import math
import os
import pickle
import statistics
import sys
import time
from importlib import import_module

from sides import Way

from harness.cases import Case

SHORTEST_SAMPLE = 1e-4
"""Quicker calls are timed in batches, so that reading the clock does not count."""


class Worker:
    def __init__(self, module: str):
        self.side = import_module(f"sides.{module}")
        self.ways: dict[str, Way] = {}

    def prepare(self, case: Case, options: dict[str, object]) -> tuple[list[str], bool, list[str]]:
        """The ways to time, whether they give the right result, and what went wrong.

        A wrong way is timed only if none is right.
        """
        self.ways, wrong, faults = {}, {}, []
        self.inputs = case.arrays("input")
        try:
            for way in self.side.ways(case, self.inputs, **options):
                if fault := case.fault(way.to_numpy(way.function(*way.arguments))):
                    faults.append(f"{way.name}: {fault}")
                    wrong[way.name] = way
                else:
                    self.ways[way.name] = way
        except Exception as error:  # One side's failure is a result of the race, which goes on.
            faults.append(f"{type(error).__name__}: {str(error).strip()[:300]}")
        is_right, self.ways = bool(self.ways), self.ways or wrong
        return list(self.ways), is_right, faults

    def time(self, name: str, seconds: float) -> float:
        """The median time of a call, after a warm-up. A call longer than ten rounds is its own warm-up."""
        way = self.ways[name]
        gc.disable()
        try:
            warm_up = _samples(way, 1, seconds / 3)
            if warm_up[0] > 10 * seconds:
                return warm_up[0]
            return statistics.median(_samples(way, int(SHORTEST_SAMPLE / min(warm_up)) + 1, seconds))
        finally:
            gc.enable()


class LimitWorker:
    """Answers with the time that the case's arithmetic would take at the rate of a loop that stays in L1."""

    def prepare(self, case: Case, options: dict[str, object]) -> tuple[list[str], bool, list[str]]:
        from tilewright.machine import Dot
        from tilewright.options import Options
        from tilewright.targets.cpu.description import machine
        from tilewright.tools.roofline import peak_operations

        # Without these, bytes of any value can be multiplied exactly only as 16-bit numbers.
        widens = case.element == "i8" and not machine(Options(**options)).dots & {Dot.I8, Dot.U8_I8}
        element, self.best = "i16" if widens else case.element, math.inf
        self.measure = lambda: case.operations / peak_operations(Options(**options), element)
        return ["peak loop"], True, []

    def time(self, name: str, seconds: float) -> float:
        """The best so far: a limit that a busy moment has lowered is no limit."""
        self.best = min(self.best, *(self.measure() for _ in range(3)))
        return self.best


def _samples(way: Way, batch: int, seconds: float) -> list[float]:
    function, arguments, samples = way.function, way.arguments, []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not samples:
        for _ in range(batch):
            function(*arguments)
        samples.append((time.perf_counter() - start) / batch)
    return samples


def main() -> None:
    # Libraries print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = LimitWorker() if sys.argv[1] == "limit" else Worker(sys.argv[1])
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(worker, method)(*arguments), answers)


if __name__ == "__main__":
    main()
