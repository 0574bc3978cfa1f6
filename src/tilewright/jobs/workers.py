"""Processes that compile units beside this one.

A worker is a fresh interpreter that runs `serve`. It is neither a fork nor an import of the user's script,
so threads, notebooks and scripts without a `__main__` guard need no care. Workers are only ever a shortcut:
this process compiles too, never waits for one to start, and does again itself whatever one fails at.
"""

from __future__ import annotations

import atexit
import gc
import os
import pickle
import select
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from tilewright import cache
from tilewright.errors import Error
from tilewright.runtime.cpu import host, support
from tilewright.targets import TARGETS

if TYPE_CHECKING:  # A worker can then be started before this process has imported the compiler.
    from tilewright.jobs.job import Job

VARIABLE = "TILEWRIGHT_JOBS"

_UNITS_FOR_A_WORKER = 6
"""Starting one takes about as long as compiling this many units."""
_IDLE_SECONDS = 20
"""A worker waits so long for more, since a model often comes as several graphs."""
_SWITCH_SECONDS = 2e-4
_START = """
import sys; sys.path[:] = sys.argv[1:]
from tilewright.startup import hasten; hasten()
from tilewright.jobs.workers import serve; serve()"""


def serve() -> None:
    """A worker's life: it says which compiler it has, and then answers each job with its code."""
    jobs, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    TARGETS["cpu"].backend  # noqa: B018
    import_module("tilewright.jobs.job")
    gc.freeze()
    # Its parent is still in the first stages, and will need the thread pool's code.
    answer: object = cache.compiler_state(), support.own_object()
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        if not select.select([jobs], [], [], _IDLE_SECONDS)[0]:
            return
        answer = pickle.load(jobs).run()


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                _START,
                *(os.path.abspath(each) for each in sys.path if isinstance(each, str)),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C goes to this process alone, which then stops its workers.
        )
        self.is_ready = False

    def wait_until_ready(self) -> None:
        """Files that changed on the disk since this process started would give other code."""
        if not self.is_ready:
            state, support_code = self._answer()
            if state != cache.compiler_state():
                raise ChildProcessError
            support.own_object(support_code)
        self.is_ready = True

    def run(self, job: Job) -> object:
        assert self.process.stdin is not None
        self.process.stdin.write(pickle.dumps(job))
        self.process.stdin.flush()
        return self._answer()

    def _answer(self) -> Any:
        assert self.process.stdout is not None
        return pickle.load(self.process.stdout)

    def close(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


_idle: deque[_Worker] = deque()
_alive: set[_Worker] = set()


def _forget_workers() -> None:
    _idle.clear()
    _alive.clear()


def _kill_workers() -> None:
    for worker in list(_alive):
        worker.process.kill()
        worker.process.wait()


os.register_at_fork(after_in_child=_forget_workers)
atexit.register(_kill_workers)


def _most_workers() -> int:
    count = os.environ.get(VARIABLE) or str(host.thread_count())
    if not count.isdecimal() or not int(count):
        raise Error(f"{VARIABLE} must be a positive whole number, not '{count}'")
    # Where Python is frozen into an application or embedded in a server, the executable is that program.
    return int(count) - 1 if os.path.basename(sys.executable or "").startswith("python") else 0


def _retire(worker: _Worker) -> None:
    _alive.discard(worker)
    worker.close()


def expect(units: int = _UNITS_FOR_A_WORKER) -> None:
    """Starts as many workers as so many units repay. They get ready while this process does other work."""
    for worker in list(_idle):
        if worker.process.poll() is not None:
            with suppress(ValueError):  # another thread has taken it
                _idle.remove(worker)
                _retire(worker)
    with suppress(OSError):
        for _ in range(min(_most_workers(), units // _UNITS_FOR_A_WORKER) - len(_alive)):
            _alive.add(worker := _Worker())
            _idle.append(worker)


class _Round:
    """Some jobs, and a thread for each worker that hands it one after another."""

    def __init__(self, jobs: Sequence[Job]):
        # The largest first, so that nobody is left with a long one at the end.
        self.waiting = deque(sorted(jobs, key=lambda job: -job.unit.size))
        self.answers: SimpleQueue[tuple[Job, object | None]] = SimpleQueue()
        self.busy: set[_Worker] = set()

    def take(self) -> Job | None:
        with suppress(IndexError):
            return self.waiting.popleft()
        return None

    def feed(self, worker: _Worker) -> None:
        job = None
        try:
            worker.wait_until_ready()
            self.busy.add(worker)
            while (job := self.take()) is not None:
                self.answers.put((job, worker.run(job)))
            self.busy.discard(worker)
            _idle.append(worker)
        except Exception:
            if job is not None:
                self.answers.put((job, None))
            _retire(worker)


def run_all(jobs: Sequence[Job], keep: Callable[[Job, object], None]) -> None:
    """Calls `keep`, in this thread, with the code of each job. One that fails gets its `error` set."""
    expect(len(jobs))
    round, interval = _Round(jobs), sys.getswitchinterval()
    try:
        # A worker idles until its thread here gets the GIL, which by default takes as long as a small job.
        sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
        with suppress(IndexError, RuntimeError):  # no more workers, or no more threads
            for _ in range(min(len(jobs) // 3, _most_workers())):
                threading.Thread(target=round.feed, args=(_idle.pop(),), daemon=True).start()
        for _ in jobs:
            own = round.take() if round.answers.empty() else None
            job, code = round.answers.get() if own is None else (own, None)
            try:
                code = job.run() if code is None else code
            except Error as error:
                job.error = error
            else:
                keep(job, code)
    except BaseException:
        round.waiting.clear()
        for worker in list(round.busy):
            worker.process.kill()
        raise
    finally:
        sys.setswitchinterval(interval)
