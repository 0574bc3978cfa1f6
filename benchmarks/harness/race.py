"""Times the sides of a race in alternating rounds, each in its own process.

A side is suspended whenever it is not being asked something, so its thread pool cannot spin on a core
that another side is timed on.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.cases import HERE, Case

HOPELESS = 3.0
"""A peer this many times slower than the fastest one leaves the race."""
CLOSE = 1.3
"""A way within this factor of its side's best stays in the race."""
TRIAL_ROUNDS = 3
"""One bad round must not put a peer out: before this many, the margins are `LENIENCE` times as wide."""
LENIENCE = 4.0


@dataclass(frozen=True)
class Side:
    name: str
    module: str
    options: Mapping[str, object] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    is_peer: bool = True


class Process:
    def __init__(self, side: Side):
        self.side = side
        self._start()

    def _start(self) -> None:
        # Where these two are set, they keep OpenBLAS from its best kernels.
        dropped = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        environment = {key: value for key, value in os.environ.items() if key not in dropped}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "harness.worker", self.side.module],
            cwd=HERE,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment | dict(self.side.environment),
            # In a group of its own, the system ends a suspended worker if this process dies.
            process_group=0,
        )

    def ask(self, method: str, *arguments: object) -> None:
        self.process.send_signal(signal.SIGCONT)
        pickle.dump((method, arguments), self.process.stdin)
        self.process.stdin.flush()

    def answer(self) -> Any:
        try:
            answer = pickle.load(self.process.stdout)
        except EOFError:
            status = self.process.wait()
            self._start()
            raise ChildProcessError(f"the process ended with status {status}") from None
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def race(case: Case, processes: Sequence[Process], rounds: int, seconds: float) -> dict[str, dict[str, Any]]:
    """For each side, the time of its best way, and whatever went wrong."""
    case.prepare()
    results: dict[str, dict[str, Any]] = {}
    times: dict[tuple[Process, str], list[float]] = {}
    for process in processes:
        process.ask("prepare", case, process.side.options)
    for process in processes:
        try:
            ways, is_right, faults = process.answer()
        except ChildProcessError as error:
            ways, is_right, faults = [], False, [str(error)]
        results[process.side.name] = {"is_peer": process.side.is_peer, "is_right": is_right, "faults": faults}
        times.update({(process, way): [] for way in ways})

    running = list(times)
    for _ in range(rounds):
        for process, way in running:
            process.ask("time", way, seconds)
            times[process, way].append(process.answer())
        right = {
            entry: samples for entry, samples in times.items() if results[entry[0].side.name]["is_right"]
        }
        running = [entry for entry in running if entry not in right or _has_a_chance(entry, right)]

    for process in processes:
        own = {way: samples for (owner, way), samples in times.items() if owner is process}
        if own:
            way = min(own, key=lambda way: (-len(own[way]), undisturbed(own[way])))
            results[process.side.name].update(seconds=undisturbed(own[way]), way=way, rounds=own[way])
    return results


def undisturbed(rounds: Sequence[float]) -> float:
    """The lower quartile. On a shared host, neighbours slow whole rounds down and never speed one up."""
    return sorted(rounds)[len(rounds) // 4]


def _has_a_chance(entry: tuple[Process, str], times: Mapping[tuple[Process, str], list[float]]) -> bool:
    process, best = entry[0], min(times[entry])
    if not process.side.is_peer:
        return True
    own = min(min(samples) for (owner, _), samples in times.items() if owner is process)
    fastest = min(min(samples) for (owner, _), samples in times.items() if owner.side.is_peer)
    slack = LENIENCE if len(times[entry]) < TRIAL_ROUNDS else 1
    return best <= slack * CLOSE * own and best <= slack * HOPELESS * fastest
