"""Names things by their content, with BLAKE3: as hard to forge as SHA-256, and far quicker."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import TypeVar

import numpy as np
from blake3 import blake3

from tilewright.elements import Array
from tilewright.runtime.cpu import host

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")

_WORTH_THREADS = 4 << 20
_MOST_THREADS = 8
_SHARE, _PIECE = 4 << 20, 256 << 10
"""A thread hashes one share of a file at a time, in pieces that stay in its cache."""

_Hashed = dict[tuple[int, int], tuple[weakref.ref[Array], bytes]]
_hashed: ContextVar[_Hashed | None] = ContextVar("hashed", default=None)


@contextmanager
def unchanging() -> Iterator[None]:
    """Promises that no array is written once it has been hashed, so that its views need no second reading."""
    token = _hashed.set({} if (known := _hashed.get()) is None else known)
    try:
        yield
    finally:
        _hashed.reset(token)


def word_hash(word: bytes) -> int:
    """An int64 that stands for a string in a model."""
    return int.from_bytes(blake3(word).digest(8), "little", signed=True)


def digest(*parts: object) -> str:
    return blake3(repr(parts).encode(errors="surrogatepass")).hexdigest()


def bytes_digest(data: bytes) -> str:
    return blake3(data).hexdigest()


def file_digest(path: Path) -> str | None:
    """None if it cannot be read, or is no regular file: a pipe can be read only once."""

    def share(start: int) -> bytes:
        hasher = blake3()
        for offset in range(start, min(start + _SHARE, size), _PIECE):
            hasher.update(os.pread(file.fileno(), _PIECE, offset))
        return hasher.digest()

    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                return digest(side_by_side(share, range(0, size, _SHARE), size))
    return None


def joint_digest(paths: Iterable[str | Path]) -> str:
    """The digest of many small files together. One that cannot be read is left out."""
    hasher = blake3()
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            hasher.update(file.read() + b"\0")
    return hasher.hexdigest()


def array_digests(arrays: Iterable[Array]) -> list[str]:
    """Arrays with one digest have the same type, shape and elements."""
    arrays = list(arrays)
    stored = [_as_stored(array) for array in arrays]
    contents = _hash([memory for memory, _ in stored])
    return [
        digest(array.dtype.name, array.dtype.byteorder, array.shape, memory.shape, order, content)
        for array, (memory, order), content in zip(arrays, stored, contents)
    ]


def _as_stored(array: Array) -> tuple[Array, list[int]]:
    """Undoes broadcasting and transposing, which gives the order of dimensions too."""
    array = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    order = sorted(range(array.ndim), key=lambda dimension: -array.strides[dimension])
    return array.transpose(order), order


def _hash(arrays: list[Array]) -> list[bytes]:
    known = _hashed.get()
    known = {} if known is None else known

    def content(array: Array) -> bytes:
        place = (array.ctypes.data, array.nbytes) if array.flags.c_contiguous else None
        if place in known and known[place][0]() is not None:
            return known[place][1]
        result = blake3(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
        if place is not None:
            while isinstance(array.base, np.ndarray):
                array = array.base
            known[place] = weakref.ref(array), result  # While it lives, nothing else has that address.
        return result

    return side_by_side(content, arrays, sum(array.nbytes for array in arrays))


def side_by_side(work: Callable[[_ItemT], _ResultT], items: Sequence[_ItemT], size: int) -> list[_ResultT]:
    """Maps a function that leaves the GIL free. It gets threads if it will handle enough bytes."""
    if len(items) < 2 or size <= _WORTH_THREADS:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(host.thread_count(), _MOST_THREADS)) as pool:
        context = copy_context()
        return list(pool.map(lambda item: context.copy().run(work, item), items))
