"""The strings and dictionaries of classical models. `importers/onnx/strings.py` says what stands for them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.digests import word_hash
from tilewright.elements import DTYPES, Array
from tilewright.errors import Error


@lru_cache(1 << 14, typed=True)
def _hash(word: str | bytes) -> int:
    return word_hash(word if isinstance(word, bytes) else word.encode(errors="surrogatepass"))


def hashes(entry: Mapping[str, Any], feed: Any) -> Array:
    """As in ONNX Runtime, any other object in an array, such as a missing value, counts as its `str`."""
    if isinstance(feed, np.ndarray) and feed.dtype.kind not in "OSUT":
        raise Error(f"the input '{entry['name']}' must be a tensor(string), not an array of {feed.dtype}")
    words = np.asarray(feed, object)
    texts = (word if isinstance(word, bytes) else str(word) for word in words.flat)
    return np.fromiter(map(_hash, texts), np.int64, words.size).reshape(words.shape)


def row(entry: Mapping[str, Any], feed: Any) -> Array:
    """A key that is missing counts as 0, and one that the model does not know is ignored."""
    try:
        return np.array([[feed.get(label, 0) for label in entry["labels"]]], DTYPES[entry["element"]])
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise Error(f"the input '{entry['name']}' must be one dictionary, a {entry['type']}") from None


def strings(entry: Mapping[str, Any], arrays: Iterator[Array]) -> Array:
    positions = next(arrays)
    return np.array(entry["labels"], object)[positions.ravel()].reshape(positions.shape)


def dictionaries(entry: Mapping[str, Any], arrays: Iterator[Array]) -> list[dict[Any, float]]:
    """One for each row. Filling them by columns takes half the time of `dict(zip(...))`."""
    scores = np.atleast_2d(next(arrays))
    if scores.shape[1] != len(entry["labels"]):
        raise Error(
            f"the output '{entry['name']}' has {scores.shape[1]} scores for {len(entry['labels'])} labels"
        )
    rows: list[dict[Any, float]] = [{} for _ in range(len(scores))]
    for label, column in zip(entry["labels"], scores.T.tolist()):
        for each, score in zip(rows, column):
            each[label] = score
    return rows
