"""Buffers, and the one place where the VM turns an offset, sizes and strides into memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error


@dataclass(frozen=True, slots=True)
class Memref:
    """What a `ref` register holds: bytes, and where the elements are in them. A bare buffer has rank 0."""

    buffer: Array
    offset: int = 0
    sizes: Sequence[int] = ()
    strides: Sequence[int] = ()

    @staticmethod
    def row_major(buffer: Array, sizes: Sequence[int]) -> "Memref":
        return Memref(buffer, 0, sizes, [math.prod(sizes[start + 1 :]) for start in range(len(sizes))])

    @staticmethod
    def of(array: Array) -> "Memref":
        """Shares the memory of a contiguous array."""
        return Memref.row_major(array.reshape(-1).view(np.uint8), array.shape)

    def array(self, dtype: np.dtype[Any]) -> Array:
        """The elements, in place."""
        if min(self.sizes, default=1) < 0:
            raise Error(f"a buffer is accessed with the negative size {min(self.sizes)}")
        if 0 in self.sizes:
            return np.empty(self.sizes, dtype)
        reaches = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides)]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        last = self.offset + sum(reach for reach in reaches if reach > 0)
        check_bounds(first, last, len(self.buffer) // dtype.itemsize)
        steps = [stride * dtype.itemsize if size > 1 else 0 for size, stride in zip(self.sizes, self.strides)]
        return np.ndarray(self.sizes, dtype, self.buffer, self.offset * dtype.itemsize, steps)

    def elements(self, dtype: np.dtype[Any]) -> Array:
        """The whole buffer, in place."""
        return np.ndarray(len(self.buffer) // dtype.itemsize, dtype, self.buffer)


def check_bounds(first: int, last: int, length: int) -> None:
    if first < 0 or last >= length:
        raise Error(
            f"element {first if first < 0 else last} is out of bounds of a buffer of {length} elements"
        )


def allocate(sizes: Sequence[int], element_bytes: int) -> Memref:
    """Zeroed, so that even unwritten elements are valid values of their type."""
    if min(sizes, default=0) < 0:
        raise Error(f"cannot allocate a buffer with the negative size {min(sizes)}")
    length = math.prod(sizes) * element_bytes
    try:
        return Memref.row_major(np.zeros(length, np.uint8), sizes)
    except (MemoryError, ValueError):
        raise Error(f"out of memory: cannot allocate {length} bytes") from None
