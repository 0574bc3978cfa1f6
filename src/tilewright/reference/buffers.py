"""A memref at run time: an offset, sizes and strides into an allocation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.dialects.builtin import AffineMapAttr, MemRefType, StridedLayoutAttr
from xdsl.ir import Attribute

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.ir.types import element_type, is_float, static_shape
from tilewright.reference import expressions
from tilewright.reference.numbers import storage, wrap


def row_major(sizes: Sequence[int]) -> list[int]:
    return [prod(sizes[dimension + 1 :]) for dimension in range(len(sizes))]


def check_sizes(sizes: Sequence[int]) -> None:
    if any(size < 0 for size in sizes):
        raise Error(f"a size of {min(sizes)} is negative")
    if prod(size or 1 for size in sizes) >= 1 << 59:
        raise Error(f"out of memory for {'x'.join(map(str, sizes))} elements")


def _layout(type: Attribute, sizes: Sequence[int], symbols: Sequence[Any]) -> tuple[list[int], int]:
    """The strides and offset of a new memref. Any other layout cannot be observed, so it is row-major."""
    layout = type.layout if isinstance(type, MemRefType) else None
    if isinstance(layout, AffineMapAttr):
        results = layout.data.results
        if (
            len(results) == 1
            and expressions.is_linear(results[0])
            and len(symbols) == layout.data.num_symbols
        ):
            return expressions.linear_form(results[0], len(sizes), symbols)
    if not isinstance(layout, StridedLayoutAttr):
        return row_major(sizes), 0
    given = iter(symbols)
    offset = int(next(given, 0)) if (stated := layout.get_offset()) is None else stated
    strides = [int(next(given, 0)) or None if stride is None else stride for stride in layout.get_strides()]
    span = 1 + sum(abs(stride or 0) * max(size - 1, 0) for stride, size in zip(strides, sizes))
    chosen = []
    for stride, size in zip(reversed(strides), reversed(sizes)):
        chosen.append(span if stride is None else stride)
        span *= max(size, 1) if stride is None else 1
    return chosen[::-1], offset


@dataclass
class Allocation:
    is_freed: bool = False


@dataclass(frozen=True, eq=False)
class Buffer:
    base: Array
    """Contiguous. Its first axis counts elements; any others are those of an element that is a vector."""
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]
    allocation: Allocation = field(default_factory=Allocation)

    @staticmethod
    def allocate(type: Attribute, sizes: Sequence[int], symbols: Sequence[Any] = ()) -> Buffer:
        """New memory, full of NaN or -1, so that reading it too early shows."""
        check_sizes(sizes)
        strides, offset = _layout(type, sizes, symbols)
        count = offset + 1 + sum(max(stride, 0) * (size - 1) for size, stride in zip(sizes, strides))
        element = element_type(type)
        junk = (
            np.float32(np.nan).astype(storage(element))
            if is_float(element)
            else wrap(np.asarray(-1), element)
        )
        base = np.full((0 if 0 in sizes else count, *(static_shape(element) or ())), junk)
        return Buffer(base, offset, sizes, strides)

    @staticmethod
    def holding(array: Array, type: Attribute, writable: bool = True) -> Buffer:
        """A memref with a copy of an array's elements."""
        buffer = Buffer.allocate(type, array.shape)
        buffer.array[...] = array
        buffer.base.flags.writeable = writable
        return buffer

    def viewed(self, offset: int, sizes: Sequence[int], strides: Sequence[int]) -> Buffer:
        check_sizes(sizes)
        return Buffer(self.base, offset, sizes, strides, self.allocation)

    def retyped(self, type: Attribute, start: int = 0) -> Buffer:
        """This contiguous memref from `start` bytes on, as a flat one of another element type."""
        stored = self.base[self.offset : self.offset + prod(self.sizes)].reshape(-1).view(np.uint8)
        if not 0 <= start <= stored.size:
            raise Error(f"byte {start} is out of bounds for a buffer of {stored.size} bytes")
        element = element_type(type)
        lanes = static_shape(element) or ()
        size = storage(element).itemsize * prod(lanes)
        count = (stored.size - start) // size
        base = stored[start : start + count * size].view(storage(element)).reshape(count, *lanes)
        return Buffer(base, 0, [count], [1], self.allocation)

    @cached_property
    def _elements(self) -> Array:
        reach = [stride * (size - 1) for size, stride in zip(self.sizes, self.strides)]
        first = self.offset + sum(min(distance, 0) for distance in reach)
        last = self.offset + sum(max(distance, 0) for distance in reach)
        if 0 not in self.sizes and (first < 0 or last >= len(self.base)):
            raise Error(
                f"a view of elements {first} to {last} is out of bounds for a buffer of {len(self.base)}"
            )
        strides = [stride * self.base.strides[0] for stride in self.strides]
        return strided(
            self.base[self.offset :], [*self.sizes, *self.base.shape[1:]], [*strides, *self.base.strides[1:]]
        )

    @property
    def array(self) -> Array:
        """The elements, in place."""
        if self.allocation.is_freed:
            raise Error("a memref is used after its dealloc")
        return self._elements

    @property
    def writable(self) -> Array:
        if not self.base.flags.writeable:
            raise Error("a read-only memref is written to")
        return self.array


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """`as_strided`, which by itself loses the types of ml_dtypes."""
    return as_strided(array.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)


def window(array: Array, ranges: Iterable[slice]) -> Array:
    """A view of an array, even one of rank 0."""
    index: Any = (*ranges, ...)
    view: Array = array[index]
    return view


def elements(value: Array | Buffer) -> Array:
    return value.array if isinstance(value, Buffer) else np.asarray(value)
