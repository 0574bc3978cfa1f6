"""The one exception that users see."""

from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True)
class Location:
    file: str
    line: int = 0
    """0 in a model that is no text. `file` then goes on to name the place, after a colon."""
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file

    @property
    def brief(self) -> str:
        """For a table: no folder and no column, or in a model just the node."""
        return f"{PurePath(self.file).name}:{self.line}" if self.line else self.file.split(": ", 1)[-1]


class Error(Exception):
    """A fault in a program, an argument, an option or a file."""

    def __init__(self, message: str, location: Location | None = None, source_line: str | None = None):
        super().__init__(message)
        self.message = message
        self.location = location
        self.source_line = source_line

    def __str__(self) -> str:
        if self.location is None:
            return self.message
        heading = f"{self.location}: error: {self.message}"
        if self.source_line is None:
            return heading
        return f"{heading}\n{self.source_line}\n{' ' * (self.location.column - 1)}^"
