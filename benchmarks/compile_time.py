"""Races whole compiler processes, for time and memory."""

import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from cases import Case
from sides.with_iree import command

LONG_SECONDS = 5.0
"""A compile that takes longer than this runs once."""


def _anonymous_bytes(process: int) -> int:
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
            peak = max(peak, _anonymous_bytes(process.pid))
        seconds = time.perf_counter() - start
        os.close(ended)
        if process.wait() != 0:
            errors.seek(0)
            raise ChildProcessError(errors.read().strip()[-300:])
    return seconds, peak


def _command(side: str, program: Path, output: Path) -> list[str]:
    if side == "Tilewright":
        return [str(Path(sys.executable).with_name("tilewright")), "compile", str(program), "-o", str(output)]
    return command(program, "O3" if side == "IREE O3" else "default", output)


def race_compilers(case: Case, sides: list[str], rounds: int) -> dict[str, dict[str, Any]]:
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
