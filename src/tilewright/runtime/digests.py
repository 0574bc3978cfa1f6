"""Names for things by their content."""

import hashlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

import numpy as np

from tilewright.elements import Array
from tilewright.runtime.cpu import host

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")

_WORTH_THREADS = 4 << 20
_MOST_THREADS = 8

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


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="surrogatepass")).hexdigest()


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
        result = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
        if place is not None:
            while isinstance(array.base, np.ndarray):
                array = array.base
            known[place] = weakref.ref(array), result  # while it lives, nothing else has that address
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
