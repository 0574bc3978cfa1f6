"""A program's text, and places in it."""

import re
from bisect import bisect_right

from tilewright.errors import Error, Location

_SHOWN = 400
"""An error shows at most this many characters of a line."""


class Source:
    def __init__(self, text: str, name: str):
        self.text, self.name = text, name
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def line_and_column(self, place: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, place)
        return line, place - self._line_starts[line - 1] + 1

    def error(self, message: str, place: int) -> Error:
        """Makes an error at an offset. One at the end of the file points at the last line that has text."""
        place = place if place < len(self.text) else len(self.text.rstrip())
        return self.with_line(Error(message, Location(self.name, *self.line_and_column(place))))

    def with_line(self, error: Error) -> Error:
        location = error.location
        if location is None or not 0 < location.line <= len(self._line_starts) or location.column > _SHOWN:
            return error
        start = self._line_starts[location.line - 1]
        line = self.text[start : start + _SHOWN].partition("\n")[0].rstrip()
        # A tab would move the line from under the caret, and a control character would reach the terminal.
        error.source_line = "".join(character if character.isprintable() else " " for character in line)
        return error
