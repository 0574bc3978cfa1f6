"""Shows on a terminal what a long compile is doing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.5
_BAR_WIDTH = 20

Report = Callable[[str, float | None], None]
"""Takes the step that has just ended, and the share of its kind of work that is done, if that is known."""


@contextmanager
def progress(subject: str) -> Iterator[Report]:
    """A quick compile shows nothing."""
    latest: list[tuple[str, float | None]] = [("reading", None)]

    def report(step: str, share: float | None) -> None:
        latest[0] = (f"after {step}" if share is None else step), share

    if sys.stderr is None or not sys.stderr.isatty():
        yield report
        return
    finished = threading.Event()
    display = threading.Thread(target=_display, args=(subject, latest, finished), daemon=True)
    display.start()
    try:
        yield report
    finally:
        finished.set()
        display.join()


def _display(subject: str, latest: list[tuple[str, float | None]], finished: threading.Event) -> None:
    start = time.monotonic()
    if finished.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner
    from rich.table import Table
    from rich.text import Text

    spinner = Spinner("dots")
    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:
        while not finished.is_set():
            state, share = latest[0]
            spinner.update(text=Text(f"Compiling {subject}: {state} ({time.monotonic() - start:.0f} s)"))
            line = Table.grid(padding=(0, 1))
            line.add_row(spinner, "" if share is None else ProgressBar(1, share, _BAR_WIDTH))
            live.update(line, refresh=True)
            finished.wait(0.2)
