"""The ops that a reduction may apply in any order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from tilewright.elements import Array
from tilewright.ir.types import bit_width
from tilewright.reference.arith import ON_FLOATS
from tilewright.reference.numbers import round_to, signed, storage, unsigned, widen, wrap

KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxsi", "maxui"),
    *("minimumf", "minnumf", "minsi", "minui", "mulf", "muli", "ori", "xori"),
)
"""MLIR's `AtomicRMWKind`, in the order of its numbers, under the names of the `arith` ops."""

_ON_INTEGERS = {
    "addi": np.add,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "maxui": np.maximum,
    "minsi": np.minimum,
    "minui": np.minimum,
}


def neutral(kind: str, type: Attribute) -> Array:
    if kind.endswith("f"):
        number = {"addf": 0.0, "mulf": 1.0, "maximumf": -np.inf, "minimumf": np.inf}.get(kind, np.nan)
        return round_to(np.asarray(number), storage(type))
    sign = 1 << bit_width(type) - 1
    bits = {"muli": 1, "andi": 2 * sign - 1, "minui": 2 * sign - 1, "maxsi": sign, "minsi": sign - 1}
    return wrap(np.asarray(bits.get(kind, 0), np.uint64), type)


def opened(kind: str, type: Attribute, value: Array) -> Array:
    """A value as a partial result. Floats are added and multiplied in f64."""
    if kind.endswith("f"):
        return value.astype(np.float64) if kind in ("addf", "mulf") else widen(value)
    return (signed if kind.endswith("si") else unsigned)(value, bit_width(type))


def closed(kind: str, type: Attribute, partial: Array) -> Array:
    return round_to(partial, storage(type)) if kind.endswith("f") else wrap(partial, type)


def join(kind: str, first: Array, second: Array) -> Any:
    """Two partial results as one."""
    return (
        ON_FLOATS[f"arith.{kind}"](first, second) if kind.endswith("f") else _ON_INTEGERS[kind](first, second)
    )


def combine(kind: str, type: Attribute, first: Array, second: Array) -> Array:
    if kind == "assign":
        return second
    return closed(kind, type, join(kind, opened(kind, type, first), opened(kind, type, second)))


def fold(kind: str, partials: Array, axes: Sequence[int]) -> Any:
    """Joins partial results along some axes, none of them empty, and leaves those with size 1."""
    if kind in _ON_INTEGERS:
        return _ON_INTEGERS[kind].reduce(partials, tuple(axes), partials.dtype, keepdims=True)
    if kind == "addf":
        return np.add.reduce(partials, tuple(axes), keepdims=True, initial=-0.0)
    for axis in axes:
        while (size := partials.shape[axis]) > 1:
            first, second, odd = np.split(partials, [size // 2, size // 2 * 2], axis)
            partials = np.concatenate([join(kind, first, second), odd], axis)
    return partials
