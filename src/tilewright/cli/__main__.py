"""The command's process."""

import atexit
import gc

from tilewright.cli import main


def start() -> None:
    # Looking for garbage during imports and again at exit would take a quarter of a short compile.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main(prog_name="tilewright")


if __name__ == "__main__":
    start()
