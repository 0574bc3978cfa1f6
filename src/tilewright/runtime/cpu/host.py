"""The machine that this process runs on."""

import os
import platform
import sys
from functools import cache
from pathlib import Path

from tilewright.runtime.native.pool import MAX_THREADS

_CACHES = Path("/sys/devices/system/cpu")


def architecture() -> str:
    return platform.machine() if sys.platform == "linux" else f"{platform.machine()} {platform.system()}"


def thread_count() -> int:
    """The processors that this process may use."""
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, MAX_THREADS)


@cache
def name() -> str:
    from llvmlite import binding

    return str(binding.get_host_cpu_name())


@cache
def features() -> frozenset[str]:
    """As LLVM spells them."""
    from llvmlite import binding

    found = {feature for feature, present in binding.get_host_cpu_features().items() if present}
    if architecture() == "aarch64" and "asimddp" in Path("/proc/cpuinfo").read_text().split():
        found.add("dotprod")
    return frozenset(found)


@cache
def data_cache(level: int) -> tuple[int, int] | None:
    """The bytes and ways of one core's cache, where the system says."""
    for directory in sorted(_CACHES.glob("cpu0/cache/index*")):
        try:
            found, kind, size, ways = (
                (directory / file).read_text().strip()
                for file in ("level", "type", "size", "ways_of_associativity")
            )
        except OSError:
            continue  # virtual machines often leave these out
        if found == str(level) and kind != "Instruction" and int(ways):
            return int(size.removesuffix("K")) << 10, int(ways)
    return None
