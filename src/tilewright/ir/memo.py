"""Memoises functions of one immutable attribute. xDSL hashes an attribute afresh, and deeply, each time."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

_ArgumentT = TypeVar("_ArgumentT")
_ResultT = TypeVar("_ResultT")

_MOST_ENTRIES = 1 << 13


def by_identity(function: Callable[[_ArgumentT], _ResultT]) -> Callable[[_ArgumentT], _ResultT]:
    # An entry holds its argument, so that the id cannot be reused.
    entries: dict[int, tuple[_ArgumentT, _ResultT]] = {}

    @wraps(function)
    def memoised(argument: _ArgumentT) -> _ResultT:
        entry = entries.get(id(argument))
        if entry is None:
            if len(entries) >= _MOST_ENTRIES:
                entries.clear()
            entry = entries[id(argument)] = argument, function(argument)
        return entry[1]

    return memoised
