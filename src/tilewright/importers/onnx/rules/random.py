"""Random draws. Each is a hash of the element's position and a number that is new each time the node runs."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable

import numpy as np

from tilewright.importers.onnx.files import dtype_of
from tilewright.importers.onnx.nodes import Node, rule
from tilewright.importers.onnx.values import Value
from tilewright.importers.program import entropy
from tilewright.tensors import layers, reductions, sizes, types
from tilewright.tensors.core import Tensor, cast, compute, scalar
from tilewright.tensors.elementwise import cos, log, sqrt
from tilewright.tensors.sizes import Shape, Size
from tilewright.tensors.types import FLOAT32, DType

OPS = ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli", "Multinomial")

_WORD: DType = np.dtype(np.uint64)
_INCREMENT = 0x9E3779B97F4A7C15


def _mixed(x: Tensor) -> Tensor:
    """The output function of Steele, Lea and Flood's SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def _count(node: Node, seed: float) -> Tensor:
    """A number that starts from the seed, and grows each time that the node runs."""
    start = np.array(zlib.crc32(repr(seed).encode()) << 32, _WORD)
    old = node.program.state(f"draws.{next(node.serial_numbers)}", start)
    node.program.update(old, old + 1)
    return old


def _drawn(
    node: Node, seed: float | None, shape: Shape, dtype: DType, formula: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`formula` gets two independent numbers that are uniform in [0, 1), in the working type."""
    wide = types.working(dtype)
    stream, digits = _mixed(entropy() if seed is None else _count(node, seed)), 24 if wide == FLOAT32 else 53

    def element(*at: Size) -> Tensor:
        place = scalar(sum(index * stride for index, stride in zip(at, sizes.strides_of(shape))), _WORD)
        words = (_mixed(stream[()] + (place * 2 + half) * _INCREMENT) for half in range(2))
        return cast(formula(*(cast(word >> (64 - digits), wide) * 2.0**-digits for word in words)), dtype)

    return compute(shape, element)


@rule("RandomUniform", "RandomUniformLike")
def uniform(
    node: Node,
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    seed: float | None = None,
    low: float = 0,
    high: float = 1,
) -> Tensor:
    return _drawn(node, seed, *_layout(like, shape, dtype), lambda x, _: x * (high - low) + low)


@rule("RandomNormal", "RandomNormalLike")
def normal(
    node: Node,
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    seed: float | None = None,
    mean: float = 0,
    scale: float = 1,
) -> Tensor:
    def by_box_and_muller(x: Tensor, turn: Tensor) -> Tensor:
        return sqrt(-2 * log(1 - x)) * cos(turn * (2 * math.pi)) * scale + mean

    return _drawn(node, seed, *_layout(like, shape, dtype), by_box_and_muller)


def _layout(like: Value | None, shape: Shape, dtype: int) -> tuple[Shape, DType]:
    shape, default = (shape, FLOAT32) if like is None else (like.shape, like.dtype)
    return shape, dtype_of(dtype) if dtype else default


@rule("Bernoulli")
def bernoulli(node: Node, chance: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    wide = types.working(chance.dtype)
    return cast(
        _drawn(node, seed, chance.shape, wide, lambda x, _: x) < cast(chance, wide),
        _layout(chance, (), dtype)[1],
    )


@rule("Multinomial")
def multinomial(
    node: Node, logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    wide, (batch, classes) = types.working(logits.dtype), logits.shape
    ends = reductions.running_total(layers.softmax(cast(logits, wide), 1), 1)
    draws = _drawn(node, seed, [batch, sample_size], wide, lambda x, _: x)
    passed = compute(
        [batch, sample_size, classes], lambda b, s, c: ends[b, c] <= draws[b, s] * ends[b, classes - 1]
    )
    return reductions.total(cast(passed, dtype_of(dtype)), [2])
