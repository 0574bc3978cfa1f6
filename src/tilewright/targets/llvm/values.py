"""What MLIR's types and values become in LLVM."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType, VectorType
from xdsl.ir import Attribute

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.ir.types import bit_width, element_name, is_float, shape_of, static_layout

_FLOATS = {"f32": "float", "f64": "double"}


@dataclass(frozen=True)
class Type:
    """A scalar, or a vector if it has lanes. A float narrower than f32 is an integer of its width."""

    element: str
    bits: int
    lanes: int = 0

    @cached_property
    def text(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    def __str__(self) -> str:
        return self.text

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def with_lanes(self, lanes: int) -> Type:
        return _type(self.element, self.bits, lanes)

    def integer(self, bits: int | None = None) -> Type:
        """Integers of the same shape, and of the same width unless told."""
        return _type(f"i{bits or self.bits}", bits or self.bits, self.lanes)

    @cached_property
    def stored(self) -> Type:
        """In memory, an element is zero-extended to a power of two of bytes."""
        bits = max(8, 1 << (self.bits - 1).bit_length())
        return self if bits == self.bits else self.integer(bits)

    @property
    def stored_bytes(self) -> int:
        return self.stored.bits // 8 * (self.lanes or 1)

    def constant(self, number: float) -> Value:
        """`number`, in every lane."""
        if self.is_float:
            literal = f"0x{struct.pack('>d', number).hex()}"
        else:
            literal = str(_signed(int(number), self.bits))
        return Value(self, f"splat ({self.element} {literal})" if self.lanes else literal)

    def elements(self, array: Array) -> Value:
        """A constant with exactly the bits of an array's elements."""
        patterns = np.ascontiguousarray(array).view(f"u{array.itemsize}").ravel().tolist()
        literals = [self._literal(pattern) for pattern in patterns]
        if not self.lanes:
            return Value(self, literals[0])
        if len(set(literals)) == 1:
            return Value(self, f"splat ({self.element} {literals[0]})")
        return Value(self, f"<{', '.join(f'{self.element} {literal}' for literal in literals)}>")

    def _literal(self, pattern: int) -> str:
        if not self.is_float:
            return str(_signed(pattern, self.bits))
        if self.bits == 32:  # LLVM writes a float as the double with its value
            if pattern >> 23 & 0xFF != 0xFF:
                return self.with_lanes(0).constant(struct.unpack("f", struct.pack("I", pattern))[0]).name
            pattern = pattern >> 31 << 63 | 0x7FF << 52 | (pattern & 0x7FFFFF) << 29
        return f"0x{pattern:016x}"


_type = cache(Type)

I1, I32, I64, POINTER = _type("i1", 1, 0), _type("i32", 32, 0), _type("i64", 64, 0), _type("ptr", 64, 0)


def _signed(number: int, bits: int) -> int:
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def convert_type(type: Attribute) -> Type:
    shape = shape_of(type)
    element = type.element_type if isinstance(type, VectorType) else type
    if (
        len(shape) > 1
        or shape == (0,)
        or not (isinstance(element, IntegerType | IndexType) or _is_real(element))
    ):
        raise Error(f"the cpu target cannot hold a value of type {type}")
    bits = bit_width(element)
    lanes = (shape[0] or 1 if shape else 1) if isinstance(type, VectorType) else 0
    return _type(_FLOATS.get(element_name(element), f"i{bits}"), bits, lanes)


def _is_real(element: Attribute) -> bool:
    return not hasattr(element, "element_type") and is_float(element)


class Value(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")


def word(number: int) -> Value:
    return Value(I64, str(number))


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


@dataclass(frozen=True)
class Buffer:
    """A memref: a pointer and separate integers, never a struct. The offset and strides count elements."""

    pointer: Value
    element: Type
    offset: Value
    sizes: tuple[Value, ...]
    strides: tuple[Value, ...]

    @property
    def numbers(self) -> tuple[Value, ...]:
        return (self.offset, *self.sizes, *self.strides)


def static_numbers(type: MemRefType[Attribute]) -> list[int | None]:
    """What a type says of `Buffer.numbers`."""
    if (layout := static_layout(type)) is None:
        raise Error(f"the cpu target cannot address {type}, whose layout is not strided")
    strides, offset = layout
    return [offset, *shape_of(type), *strides]
