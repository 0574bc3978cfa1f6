"""Shows on a terminal what a long compile is doing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.5


@contextmanager
def progress(subject: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that takes the name of each finished step. A quick compile shows nothing."""
    steps: list[str] = []
    if sys.stderr is None or not sys.stderr.isatty():
        yield steps.append
        return
    finished = threading.Event()
    display = threading.Thread(target=_display, args=(subject, steps, finished), daemon=True)
    display.start()
    try:
        yield steps.append
    finally:
        finished.set()
        display.join()


def _display(subject: str, steps: list[str], finished: threading.Event) -> None:
    start = time.monotonic()
    if finished.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    with Live(
        spinner, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:
        while not finished.is_set():
            state = f"step {len(steps) + 1}, after {steps[-1]}" if steps else "reading"
            spinner.update(text=Text(f"Compiling {subject}: {state} ({time.monotonic() - start:.0f} s)"))
            live.refresh()
            finished.wait(0.2)
