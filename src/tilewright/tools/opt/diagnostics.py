"""Errors and remarks, and the `// expected-error {{...}}` comments that `--verify-diagnostics` checks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.errors import Error, Location

_EXPECTATION = re.compile(
    r"expected-(error|note|remark|warning)(-re)? *(?:@([+-][0-9]+|above|below|unknown))? *\{\{(.*)\}\}\s*$"
)


@dataclass(frozen=True)
class Diagnostic:
    severity: str
    message: str
    location: Location | None
    is_shown: bool = True
    """A remark that nobody asked to see can meet an expectation, but is never unexpected."""

    def render(self, lines: Sequence[str]) -> str:
        if self.location is None:
            return f"{self.severity}: {self.message}"
        heading = f"{self.location}: {self.severity}: {self.message}"
        if not 0 < self.location.line <= len(lines):
            return heading
        return f"{heading}\n{lines[self.location.line - 1]}\n{' ' * (self.location.column - 1)}^"


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    comment: Location

    def admits(self, diagnostic: Diagnostic) -> bool:
        line = diagnostic.location.line if diagnostic.location else None
        is_placed = (self.severity, self.line) == (diagnostic.severity, line)
        return is_placed and self.pattern.search(diagnostic.message) is not None


def mismatches(
    diagnostics: Sequence[Diagnostic], source: str, name: str, only_expected: bool
) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and for each comment that none meets."""
    expectations = list(_expectations(source.split("\n"), name))
    unexpected = [
        Diagnostic("error", f"unexpected {diagnostic.severity}: {diagnostic.message}", diagnostic.location)
        for diagnostic in diagnostics
        if diagnostic.is_shown and not only_expected
        if not any(expectation.admits(diagnostic) for expectation in expectations)
    ]
    return unexpected + [
        Diagnostic(
            "error", f'expected {expected.severity} "{expected.text}" was not produced', expected.comment
        )
        for expected in expectations
        if not any(map(expected.admits, diagnostics))
    ]


def _expectations(lines: Sequence[str], name: str) -> Iterator[_Expectation]:
    found = {number: match for number, line in enumerate(lines, 1) if (match := _EXPECTATION.search(line))}
    for number, match in found.items():
        severity, is_regex, place, text = match.groups()
        line = number
        if place in ("above", "below"):
            while line in found:  # The nearest line that is not an expectation itself.
                line += 1 if place == "below" else -1
        elif place not in (None, "unknown"):
            line += int(place)
        comment = Location(name, number, match.start() + 1)
        pattern = _pattern(text, comment) if is_regex else re.compile(re.escape(text))
        yield _Expectation(severity, text, pattern, None if place == "unknown" else line, comment)


def _pattern(text: str, comment: Location) -> re.Pattern[str]:
    """Only what is inside further `{{ }}` is a regular expression."""
    parts = re.split(r"\{\{(.*?)\}\}", text)
    try:
        return re.compile(
            "".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
        )
    except re.error as error:
        raise Error(f"invalid regular expression: {error}", comment) from None
