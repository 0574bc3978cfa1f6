"""Turns feeds into arrays, and arrays into results, as the stored entry of each input and output says.

`importers/onnx/interface.py` writes the entries. One without a `form` stands for a single tensor. To add a
form, give it a function in `FEEDS` or `RESULTS`.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from tilewright.elements import DTYPES, Array
from tilewright.errors import Error
from tilewright.session import labels

Entry = Mapping[str, Any]

_SPELLINGS = {"float32": "float", "float64": "double"}


def type_of(dtype: np.dtype[Any]) -> str:
    """As ONNX spells it, such as `tensor(float)`."""
    return f"tensor({_SPELLINGS.get(dtype.name, dtype.name.replace('_', ''))})"


def _tensor(entry: Entry, feed: Any) -> Any:
    """A list or a number takes the input's element type. An array must have it already."""
    dtype = DTYPES[entry["element"]]
    if isinstance(feed, list | tuple) or type(feed) in (bool, int, float):
        try:
            return np.array(feed, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"the input '{entry['name']}' cannot be made a {entry['type']}: {error}") from None
    if hasattr(feed, "is_tensor"):  # It is an `OrtValue`.
        feed = feed.numpy()
    # The function would take an unsigned array for a signed one.
    if isinstance(feed, np.ndarray | np.generic) and feed.dtype.kind != dtype.kind:
        raise Error(f"the input '{entry['name']}' must be a {entry['type']}, not a {type_of(feed.dtype)}")
    return feed


def _sequence(entry: Entry, feed: Any) -> list[Any]:
    if not isinstance(feed, list | tuple):
        raise Error(f"the input '{entry['name']}' must be a list of arrays, not a {type(feed).__name__}")
    return [_tensor(entry, each) for each in feed]


def _parts(entry: Entry, arrays: Iterator[Array]) -> list[Array]:
    joined, bounds = next(arrays), next(arrays)
    return [*map(np.ascontiguousarray, np.split(joined, bounds, entry["axis"])[1:-1])]


FEEDS: dict[str, Callable[[Entry, Any], Any]] = {
    "tensor": _tensor,
    "sequence": _sequence,
    "strings": labels.hashes,
    "dictionary": labels.row,
}
"""Each gives the function's argument for a feed."""

RESULTS: dict[str, Callable[[Entry, Iterator[Array]], Any]] = {
    "tensor": lambda entry, arrays: next(arrays),
    "absent": lambda entry, arrays: None,
    "sequence": lambda entry, arrays: list(islice(arrays, entry["count"])),
    "rows": lambda entry, arrays: [*map(np.asarray, next(arrays))],
    "parts": _parts,
    "strings": labels.strings,
    "dictionaries": labels.dictionaries,
}
"""Each takes as many of the function's results as stand for its output."""


def argument_for(entry: Entry, feed: Any) -> Any:
    return FEEDS[entry.get("form", "tensor")](entry, feed)


def output_from(entry: Entry, arrays: Iterator[Array]) -> Any:
    return RESULTS[entry.get("form", "tensor")](entry, arrays)
