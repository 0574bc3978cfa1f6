"""The command's process."""

from tilewright.cli import main
from tilewright.startup import hasten


def start() -> None:
    hasten()
    main(prog_name="tilewright")


if __name__ == "__main__":
    start()
