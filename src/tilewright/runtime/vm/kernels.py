"""The micro-kernels. Each works in place on arrays that `Memref.array` has checked against their buffers."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tilewright.elements import Array
from tilewright.runtime.vm.arithmetic import Operation
from tilewright.runtime.vm.numbers import Value

LANES = 1 << 16
"""How many iterations a body runs at once: enough to hide the interpreter, few enough to stay in cache."""
SHORT_REDUCTION = 1024
"""Up to this many terms go into a single total in their own order, which is then the quickest way too."""

Body: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]
"""A body takes an element of every operand and the index of every loop, and returns one of every output."""


def sizes_agree(kernel: str, shapes: Sequence[tuple[int, ...]]) -> bool:
    match kernel, shapes:
        case "matmul", [(m, k), (_, n), _]:
            return shapes == [(m, k), (k, n), (m, n)]
        case "mmt4d", [(m1, k1, m0, k0), (n1, _, n0, _), _]:
            return shapes == [(m1, k1, m0, k0), (n1, k1, n0, k0), (m1, n1, m0, n0)]
        case "pack", [source, tiles]:
            return list(source) == _untiled(tiles)
        case "unpack", [tiles, output]:
            return all(size <= whole for size, whole in zip(output, _untiled(tiles)))
    return len(set(shapes)) == 1


def _untiled(tiles: Sequence[int]) -> list[int]:
    return [count * size for count, size in zip(tiles[::2], tiles[1::2])]


def matmul(lhs: Array, rhs: Array, output: Array) -> None:
    """`output[m, n] += lhs[m, k] * rhs[k, n]`"""
    output += _product(lhs, rhs, output)


def mmt4d(lhs: Array, rhs: Array, output: Array) -> None:
    """`output[m1, n1, m0, n0] += lhs[m1, k1, m0, k0] * rhs[n1, k1, n0, k0]`"""
    (m1, n1, m0, n0), depth = output.shape, lhs.shape[1] * lhs.shape[3]
    rows = lhs.transpose(0, 2, 1, 3).reshape(m1 * m0, depth)
    columns = rhs.transpose(1, 3, 0, 2).reshape(depth, n1 * n0)
    output += _product(rows, columns, output).reshape(m1, m0, n1, n0).transpose(0, 2, 1, 3)


def _product(lhs: Array, rhs: Array, output: Array) -> Array:
    working = output.dtype
    # NumPy multiplies integers slowly, and f64 holds every partial sum exactly while they are this small.
    if working.kind == "i" and _magnitude(lhs) * _magnitude(rhs) * len(rhs) < 2**53:
        return (lhs.astype(np.float64) @ rhs.astype(np.float64)).astype(np.int64).astype(working)
    product: Array = lhs.astype(working, copy=False) @ rhs.astype(working, copy=False)
    return product


def _magnitude(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def fill(output: Array, value: Value) -> None:
    output[...] = value


def copy(source: Array, output: Array) -> None:
    output[...] = source


def pack(source: Array, tiles: Array) -> None:
    """`tiles[i1, i0, j1, j0, ...] = source[i1 * t + i0, j1 * u + j0, ...]`"""
    tiles[...] = source.reshape(tiles.shape)


def unpack(tiles: Array, output: Array) -> None:
    """The inverse of `pack`. The last tile of each dimension may reach past the output."""
    output[...] = tiles.reshape(_untiled(tiles.shape))[tuple(map(slice, output.shape))]


def elementwise(operands: Sequence[Array], outputs: int, ordered: int, body: Body) -> None:
    """Runs `body` at every point of the operands' common shape, and stores into the last `outputs` of them.

    The first `ordered` loops take one step at a time, in order. The iterations of the others are lanes.
    """
    for block, values in _evaluate(operands, outputs, ordered, body):
        for output, value in zip(operands[len(operands) - outputs :], values):
            output[block] = value


def reduce(operands: Sequence[Array], combiners: Sequence[Operation | None], body: Body) -> None:
    """Works like `elementwise`, but an output with a combiner folds the values along its axes of stride 0."""
    for block, values in _evaluate(operands, len(combiners), 0, body):
        for output, combine, value in zip(operands[len(operands) - len(combiners) :], combiners, values):
            if combine is None:
                output[block] = value
                continue
            target = output[(*block, ...)]
            _accumulate(combine, target, np.broadcast_to(value, target.shape))


def _accumulate(combine: Operation, target: Array, terms: Array) -> None:
    totals = _distinct(target)
    if totals.size == 1 and terms.size <= SHORT_REDUCTION and isinstance(combine, np.ufunc):
        totals[...] = combine.accumulate(np.append(totals, terms), dtype=totals.dtype)[-1]
        return
    for axis, stride in enumerate(target.strides):
        if stride == 0:
            terms = _fold(combine, terms, axis)
    totals[...] = combine(totals, terms)


def _fold(combine: Operation, values: Array, axis: int) -> Array:
    """Combines an axis down to one element, half against half."""
    values = values.swapaxes(0, axis)
    while len(values) > 1:
        half, odd = divmod(len(values), 2)
        folded = combine(values[:half], values[half : 2 * half])
        if odd:
            folded[:1] = combine(folded[:1], values[-1:])
        values = folded
    return values.swapaxes(0, axis)


def _distinct(array: Array) -> Array:
    """Drops the repeats along the axes of stride 0."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _blocks(shape: Sequence[int], ordered: int) -> Iterator[tuple[int | slice, ...]]:
    """Covers a shape in row-major order, with at most `LANES` iterations in a block."""
    if ordered == len(shape):
        return itertools.product(*map(range, shape))
    split = next(axis for axis in range(ordered, len(shape)) if math.prod(shape[axis + 1 :]) <= LANES)
    step = LANES // math.prod(shape[split + 1 :])
    parts = [slice(start, start + step) for start in range(0, shape[split], step)]
    steps: list[Sequence[int | slice]] = [*map(range, shape[:split]), parts]
    return itertools.product(*steps, *[[slice(None)]] * (len(shape) - split - 1))


def _evaluate(
    operands: Sequence[Array], outputs: int, ordered: int, body: Body
) -> Iterator[tuple[tuple[int | slice, ...], Sequence[Value]]]:
    shape = operands[0].shape
    if 0 in shape:
        return
    for block in _blocks(shape, ordered):
        arguments = [operand[block] for operand in operands]
        indices: list[Value] = []
        for axis, part in enumerate(block):
            if isinstance(part, slice):
                lanes = np.arange(*part.indices(shape[axis]), dtype=np.int64)
                indices.append(lanes.reshape(-1, *[1] * (len(shape) - axis - 1)))
            else:
                indices.append(np.int64(part))
        values = body([*(_distinct(x) if x.ndim else x for x in arguments), *indices])
        # A value may be a view of an output that is stored before it.
        yield block, values if outputs == 1 else [value.copy() for value in values]
