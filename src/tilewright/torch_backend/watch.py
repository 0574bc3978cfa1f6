"""Tells whether some memory may have been written, without reading it.

PyTorch's version counters miss writes through `.data`, NumPy, DLPack and raw addresses, so we ask the kernel.
From version 6.7, Linux can mark pages so that the first write to each removes its mark, and can list the
marked pages (`userfaultfd` in asynchronous mode, and `PAGEMAP_SCAN`). A page that a tensor shares with other
data is compared with a copy instead.
"""

import ctypes
import fcntl
import itertools
import os
import re
import resource
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from mmap import PAGESIZE
from pathlib import Path

import numpy as np

from tilewright.runtime.cpu import host

# These numbers are from linux/userfaultfd.h, linux/fs.h and linux/mman.h.
_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_USER_MODE_ONLY, _API_VERSION, _FEATURE_ASYNCHRONOUS, _FEATURE_UNPOPULATED = 1, 0xAA, 1 << 15, 1 << 13
_API, _REGISTER, _WRITE_PROTECT, _PAGEMAP_SCAN = 0xC018AA3F, 0xC020AA00, 0xC018AA06, 0xC0606610
_REGISTER_FOR_WRITES, _PROTECT = 2, 1
_WATCHED, _WRITTEN, _PRESENT, _SWAPPED = 1, 2, 8, 16
_POPULATE_WRITE = 23

_MOST_RUNS = 1 << 16
_MAPPING = re.compile(r"^(\w+)-(\w+) ...([sp]) \w+ \S+ [1-9]", re.MULTILINE)
"""A line of /proc/self/maps for a file or for shared memory."""

_libc = ctypes.CDLL(None)
_lock = threading.Lock()
_rounds = itertools.count()
_round = next(_rounds)
"""A new round starts when pages are marked again, which hides their writes from the earlier watches."""


class Watch:
    """Make the watch first and then read the memory, so that no write falls between the two."""

    def __init__(self, spans: Sequence[range]):
        pages = [range(each.start + -each.start % PAGESIZE, each.stop & -PAGESIZE) for each in spans]
        edges = [
            edge
            for span, whole in zip(spans, pages)
            for edge in ([range(span.start, whole.start), range(whole.stop, span.stop)] if whole else [span])
        ]
        self._edges = [memoryview((ctypes.c_char * len(each)).from_address(each.start)) for each in edges]
        self._copy = b"".join(self._edges)
        self._pages = np.array([(each.start, each.stop) for each in pages if each], np.uint64).reshape(-1, 2)
        with _lock:
            self._faults = _page_faults()
            self.is_marked = _are_marked(self._pages) or _mark(self._pages)
            self._round = _round

    def is_untouched(self) -> bool:
        """The memory must still be allocated. False means only that it has to be read to know."""
        if not self.is_marked or b"".join(self._edges) != self._copy:
            return False
        # Removing a mark takes a page fault, so while there are none the marks need no listing.
        if len(self._pages) and ((faults := _page_faults()) != self._faults or self._round != _round):
            if not _are_marked(self._pages) or self._round != _round:
                return False
            self._faults = faults
        return True


def claim(spans: Sequence[range]) -> list[bool]:
    """Says of each span whether it is this process's alone, so that no write can come from outside."""
    maps = Path("/proc/self/maps")
    found = _MAPPING.findall(maps.read_text(errors="replace")) if maps.exists() else []
    kinds = [(range(int(start, 16), int(end, 16)), kind) for start, end, kind in found]

    def is_own(span: range) -> bool:
        kind = next((kind for mapping, kind in kinds if span.start in mapping), None)
        if kind != "p" or _kernel() is None:
            return kind != "s"
        # A private mapping, as of a checkpoint, shows changes to its file until its pages are copied.
        start = span.start & -PAGESIZE
        return not _libc.madvise(ctypes.c_size_t(start), ctypes.c_size_t(span.stop - start), _POPULATE_WRITE)

    return [is_own(span) for span in spans]


@cache
def _kernel() -> tuple[int, int] | None:
    """The descriptors that mark pages and list them. A kernel may be too old, or a sandbox may refuse."""
    if (number := _USERFAULTFD.get(host.architecture())) is not None:
        with suppress(OSError, ValueError):
            marker = _libc.syscall(number, os.O_CLOEXEC | _USER_MODE_ONLY)
            features = _FEATURE_ASYNCHRONOUS | _FEATURE_UNPOPULATED
            fcntl.ioctl(marker, _API, struct.pack("3Q", _API_VERSION, features, 0))
            return marker, os.open("/proc/self/pagemap", os.O_RDONLY)
    return None


def can_watch() -> bool:
    """A device writes to pinned pages with no fault, and the kernel does not say which pages those are."""
    if _kernel() is None:
        return False
    return not re.search(rb"VmPin:\s+[1-9]", Path("/proc/self/status").read_bytes())


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def _mark(pages: np.ndarray) -> bool:
    global _round
    if (kernel := _kernel()) is None or not can_watch():
        return False
    with suppress(OSError):
        _round = next(_rounds)
        for start, stop in pages.tolist():
            fcntl.ioctl(kernel[0], _REGISTER, struct.pack("4Q", start, stop - start, _REGISTER_FOR_WRITES, 0))
            fcntl.ioctl(kernel[0], _WRITE_PROTECT, struct.pack("3Q", start, stop - start, _PROTECT))
        return True
    return False


def _are_marked(pages: np.ndarray) -> bool:
    """Whether each range lies in a run of pages that the kernel lists as marked."""
    if not len(pages) or (kernel := _kernel()) is None:
        return not len(pages)
    runs = np.empty((_MOST_RUNS, 3), np.uint64)
    # After its own size and flags, the request has a range, where to put the runs, and which pages to list.
    where = int(pages.min()), int(pages.max()), 0, runs.ctypes.data, len(runs), 0
    which = _WRITTEN, _WATCHED | _WRITTEN, _PRESENT | _SWAPPED, _WATCHED
    with suppress(OSError):
        runs = runs[
            : fcntl.ioctl(kernel[1], _PAGEMAP_SCAN, bytearray(struct.pack("12Q", 96, 0, *where, *which)))
        ]
        around = np.searchsorted(runs[:, 0], pages[:, 0], side="right") - 1
        return bool(around.min() >= 0 and (pages[:, 1] <= runs[around, 1]).all())
    return False


def _after_fork() -> None:
    """A child has no marks, and the descriptors are about its parent."""
    global _lock, _round
    _lock, _round = threading.Lock(), next(_rounds)
    _kernel.cache_clear()


os.register_at_fork(after_in_child=_after_fork)
