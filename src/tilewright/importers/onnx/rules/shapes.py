"""Constants, shapes, and the ops that move elements by their position alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.importers.onnx.broadcasting import broadcast_to, common_shape
from tilewright.importers.onnx.decisions import decided
from tilewright.importers.onnx.files import dtype_of
from tilewright.importers.onnx.folding import NO_END
from tilewright.importers.onnx.nodes import Node, chosen, rule
from tilewright.importers.onnx.values import (
    Known,
    Sizes,
    Value,
    axes_of,
    axis_of,
    scalar_of,
    sizes_of,
    tensor_of,
)
from tilewright.ir.indexing.index import Index, alternatives, exact_quotient
from tilewright.tensors import control, shapes, sizes, types, wrapping
from tilewright.tensors.core import Tensor, as_size, cast, compute, full, scalar
from tilewright.tensors.elementwise import absolute, ceil, where
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.sizes import Shape, Size
from tilewright.tensors.types import FLOAT32, FLOAT64, INT64

_TO_THE_END = 10**9
"""Exporters write this or any larger number for the end of an axis."""
_LONGEST_AXIS = 1 << 40


@rule("Constant")
def constant_value(**attributes: Any) -> Known:
    [(name, value)] = attributes.items()
    if name.startswith("value_string"):
        raise Unsupported("string tensors are not supported")
    return Known.of(value, FLOAT32 if "float" in name else INT64 if "int" in name else None)


@rule("Identity")
def identity(x: Any = None) -> Any:
    return x


@rule("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Known:
    for extent in x.shape:
        wrapping.note_size(extent)
    return Known.of(np.array(x.shape[start:end], object))


@rule("Size")
def size_of(x: Value) -> Known:
    return Known.of(np.array(sizes.count(x.shape), object))


def _valid(shape: Shape) -> Shape:
    shape = [*map(wrapping.as_extent, shape)]
    for extent in shape:
        sizes.require_at_most(0, extent, "a size is negative")
    return shape


@rule("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Array | None = None) -> Tensor:
    element = scalar_of(Known.of(np.zeros((), FLOAT32) if value is None else value))
    return full(_valid(shape), element, element.dtype)


@rule("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Tensor:
    return compute(x.shape, lambda i, j: cast(scalar(j - i).equals(k), dtype_of(dtype) if dtype else x.dtype))


@rule("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Tensor:
    if not types.is_float(start.dtype):
        [first], [end], [step] = map(sizes_of, (start, limit, delta))
        control.require(scalar(step).differs(0), "the step of a range is 0")
        if isinstance(step, int) and abs(step) < _LONGEST_AXIS:
            return compute([_count(first, end, step)], lambda i: scalar(first + i * step, start.dtype))
        return _wide_range(scalar(first), scalar(end), scalar(step), start.dtype)
    wide = types.working(start.dtype)
    low, stride = (cast(scalar_of(x), wide) for x in (start, delta))
    if all(isinstance(x, Known) for x in (start, limit, delta)):
        a, b, c = (x.array.astype(wide).reshape(()) for x in (start, limit, delta))  # type: ignore[union-attr]
        count: Size = int(np.ceil(float(b - a) / float(c)))
    else:
        count = as_size(ceil(cast(cast(scalar_of(limit), wide) - low, FLOAT64) / cast(stride, FLOAT64)))
    return compute([sizes.greatest(count, 0)], lambda i: cast(low + scalar(i, wide) * stride, start.dtype))


def _wide_range(first: Tensor, end: Tensor, step: Tensor, dtype: types.DType) -> Tensor:
    """The distance between its ends may need all 64 bits."""
    low, high = where(step > 0, first, end), where(step > 0, end, first)
    distance, stride = (cast(x, np.dtype(np.uint64)) for x in (high - low, absolute(step)))
    count = as_size(where(low < high, (distance - 1) / stride + 1, 0))
    return compute([sizes.greatest(count, 0)], lambda i: cast(first + scalar(i) * step, dtype))


def _count(start: Size, end: Size, step: Size) -> Size:
    is_forward = isinstance(step, int) and 0 < step < _LONGEST_AXIS
    steps = sizes.ceiling_quotient(end - start, step) if is_forward else -sizes.quotient(start - end, step)
    return sizes.greatest(steps, 0)


def _is_zero_with(extent: Size, other: Size) -> bool:
    """Whether `other` is certain to be 0 if `extent` is."""
    dividend, divisor = (Index.of(sizes.resolved(each)) for each in (other, extent))
    common = math.gcd(divisor.constant, *divisor.terms.values()) or 1
    return dividend == divisor or exact_quotient(dividend * common, divisor) is not None


def _zeros_copied(shape: Sizes, source: Shape, is_read: bool) -> Sizes:
    """A 0 in the shape stands for the input's size on that axis.

    A choice at run time would hide from later ops which sizes are equal. So where a 0 can only come from an
    empty input, as in `[batch * length, 64]` to `[batch, length, 64]`, the size stays and a check stands in.
    """
    copied, kept = list(shape), list(shape)
    for axis, (extent, own) in enumerate(zip(shape, source)):
        if isinstance(extent, int) or not _is_zero_with(extent, own):
            copied[axis] = sizes.if_equal(extent, 0, own, extent)
            empties = any(_is_zero_with(extent, each) for each in (*source, sizes.count(source)))
            if isinstance(extent, int) or not (is_read and empties):
                kept[axis] = copied[axis]
    for wanted, given in zip(copied, kept):
        if wanted != given:
            # With no size of 0 or -1 the copied shape is not empty, and ONNX gives the reshape no meaning.
            is_invalid = scalar(reduce(sizes.least, copied)) > 0
            message = "a 0 in the shape of an empty tensor would copy another size: set allowzero"
            control.require(scalar(wanted).equals(given) | is_invalid, message)
    return kept


@rule("Reshape")
def reshape(node: Node, x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    shape = [*map(wrapping.as_extent, shape)]
    shape = shape if allowzero else _zeros_copied(shape, x.shape, node.is_read)
    if -1 in shape:  # Then no other is negative.
        _valid([extent for extent in shape if extent != -1])
    if not all(sizes.is_at_most(0, extent) for extent in shape):
        others = sizes.count(sizes.resolved(sizes.if_less(extent, 0, 1, extent)) for extent in shape)
        rest = sizes.quotient(sizes.count(map(sizes.resolved, x.shape)), others)
        shape = [sizes.if_less(extent, 0, rest, extent) for extent in shape]
    return shapes.reshape(x, shape)


@rule("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return shapes.reshape(x, [sizes.count(x.shape[:axis]), sizes.count(x.shape[axis:])])


def per_axis(axes: Sizes | None, entries: Sequence[Size], defaults: Shape) -> Sizes:
    """An entry for every axis, from those for some. Which those are may be known only at run time."""
    rank, result = len(defaults), list(defaults)
    for axis, entry in zip(range(len(entries)) if axes is None else axes, entries, strict=True):
        for low, high in ((-rank, axis), (axis, rank - 1)):
            sizes.require_at_most(low, high, f"an axis is out of range for rank {rank}")
        place = sizes.remainder(axis, rank)
        result = [sizes.if_equal(place, number, entry, other) for number, other in enumerate(result)]
    return result


def _picked(entries: Shape, place: Size) -> Size:
    result: Size = 1
    for number, entry in enumerate(entries):
        result = sizes.if_equal(place, number, entry, result)
    return result


@rule("Squeeze")
def squeeze(x: Tensor, axes: Sizes | None = None) -> Tensor:
    if not axes:
        is_one = [
            decided(sizes.if_equal(n, 1, 1, 0), f"whether size {axis} is 1") for axis, n in enumerate(x.shape)
        ]
        return shapes.reshape(x, [n for n, is_dropped in zip(x.shape, is_one) if not is_dropped])
    dropped = per_axis(axes, [1] * len(axes), [0] * x.rank)
    shape: Sizes = [1] * (x.rank - (len(axes) if None in sizes.static(dropped) else dropped.count(1)))
    for axis, extent in enumerate(x.shape):
        sizes.require_equal(sizes.if_equal(dropped[axis], 1, extent, 1), 1, "a squeezed size must be 1")
        place = sizes.if_equal(dropped[axis], 1, -1, axis - sum(dropped[:axis]))
        shape = [sizes.if_equal(place, number, extent, other) for number, other in enumerate(shape)]
    return shapes.reshape(x, shape)


@rule("Unsqueeze")
def unsqueeze(x: Tensor, axes: Sizes) -> Tensor:
    added = per_axis(axes, [1] * len(axes), [0] * (x.rank + len(axes)))
    sizes.require_equal(sum(added), len(axes), "an axis is repeated")
    kept = [_picked(x.shape, axis - sum(added[:axis])) for axis in range(len(added))]
    return shapes.reshape(x, [sizes.if_equal(is_new, 1, 1, extent) for is_new, extent in zip(added, kept)])


@rule("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    order = list(range(x.rank))[::-1] if perm is None else axes_of(perm, x.rank)
    if sorted(order) != list(range(x.rank)):
        raise Error(f"{perm} is no permutation of {x.rank} axes")
    return shapes.transpose(x, order)


@rule("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return broadcast_to(x, common_shape(x.shape, _valid(shape)))


@rule("Tile")
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return shapes.tile(x, _valid(repeats))


@rule("Concat")
def concatenate(*parts: Tensor, axis: int) -> Tensor:
    return shapes.concatenate(parts, axis_of(axis, parts[0].rank))


@rule("Split")
def split(
    node: Node, x: Value, split: Sizes | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    axis, count = axis_of(axis, x.rank), num_outputs or len(node.outputs)
    extent = x.shape[axis]
    if not split:
        most = sizes.ceiling_quotient(extent, count)
        split = [*[most] * (count - 1), extent - most * (count - 1) if num_outputs else most]
    sizes.require_equal(sum(_valid(split)), extent, "the parts must add up to the size that is split")
    if isinstance(x, Known) and None not in sizes.static(split):
        return [
            Known.of(part, x.dtype) for part in np.split(x.array, np.array(split[:-1], INT64).cumsum(), axis)
        ]
    return list(shapes.split(tensor_of(x), axis, split))


def _place(index: Size, extent: Size, low: Size, high: Size) -> Size:
    """Counted from the end if it is negative, and then clamped."""
    if isinstance(index, int) and abs(index) >= _TO_THE_END:
        if abs(index) < 1 << 48:
            sizes.require_at_most(extent, abs(index) - 1, "an axis is too long to be sliced to its end")
        return high if index > 0 else sizes.least(low, high)
    return sizes.clamp(sizes.if_less(index, 0, index + extent, index), low, high)


@rule("Slice")
def slice_(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    starts, ends = per_axis(axes, starts, [0] * x.rank), per_axis(axes, ends, x.shape)
    steps = per_axis(axes, steps, [1] * x.rank) if steps else [1] * x.rank
    shape = []
    for axis, (extent, step) in enumerate(zip(x.shape, steps)):
        sizes.assume_at_most(0, extent)
        if not sizes.is_at_most(1, step):
            control.require(scalar(step).differs(0), "the step of a slice is 0")
        back = sizes.if_less(step, 0, 1, 0)
        wanted, starts[axis] = starts[axis], _place(starts[axis], extent, 0, extent - back)
        end = _place(ends[axis], extent, -back, extent - back)
        for limit in NO_END if back != 0 else ():
            end = sizes.if_equal(ends[axis], limit, sizes.if_equal(back, 1, -1, end), end)
        if isinstance(step, int) and abs(step) >= _LONGEST_AXIS:  # Arithmetic with it could overflow.
            steps[axis] = 1 if step > 0 else -1
            shape.append(sizes.clamp((end - starts[axis]) * steps[axis], 0, 1))
        elif back == 0 and sizes.is_at_most(0, wanted) and any(map(alternatives, Index.of(extent).terms)):
            # In a slice of a slice, the start as it was clamped would add one more term to every later size.
            shape.append(_count(wanted, end, step))
        else:
            shape.append(_count(starts[axis], end, step))
    if all(isinstance(step, int) and step > 0 for step in steps):
        return shapes.extract(x, starts, shape, steps)
    return compute(shape, lambda *at: x[[start + i * step for start, i, step in zip(starts, at, steps)]])


@rule("Pad")
def pad(
    x: Tensor, pads: Sizes, value: Value | None = None, axes: Sizes | None = None, *, mode: str = "constant"
) -> Tensor:
    if axes is None and len(pads) != 2 * x.rank:
        raise Error(f"a tensor of rank {x.rank} needs {2 * x.rank} pads, not {len(pads)}")
    halves = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    padding = list(zip(*(per_axis(axes, half, [0] * x.rank) for half in halves)))
    _valid([extent + before + after for extent, (before, after) in zip(x.shape, padding)])
    if mode == "constant":
        return shapes.pad(x, padding, 0 if value is None or 0 in value.shape else scalar_of(value))
    borders: dict[str, shapes.Border] = {"edge": "edge", "reflect": "reflect", "wrap": "wrap"}
    cropped = shapes.pad(x, [(sizes.least(a, 0), sizes.least(b, 0)) for a, b in padding])
    grown = [(sizes.greatest(a, 0), sizes.greatest(b, 0)) for a, b in padding]
    return shapes.pad_with_own(cropped, grown, chosen("mode", mode, borders))


@rule("Trilu", "com.microsoft.Trilu")
def triangle(x: Tensor, k: Size = 0, *, upper: int = 1) -> Tensor:
    def element(*at: Size) -> Tensor:
        diagonal = scalar(at[-1] - at[-2])
        return where(diagonal >= k if upper else diagonal <= k, x[at], 0)

    return compute(x.shape, element)


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    depth, block = sizes.quotient(channels, blocksize**2), [blocksize] * 2
    parts, order = chosen(
        "mode",
        mode,
        {"DCR": ([*block, depth], [0, 3, 4, 1, 5, 2]), "CRD": ([depth, *block], [0, 1, 4, 2, 5, 3])},
    )
    moved = shapes.transpose(shapes.reshape(x, [batch, *parts, height, width]), order)
    return shapes.reshape(moved, [batch, depth, height * blocksize, width * blocksize])


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, *image = x.shape
    height, width = (sizes.quotient(extent, blocksize) for extent in image)
    order = chosen("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    moved = shapes.transpose(shapes.reshape(x, [batch, channels, height, blocksize, width, blocksize]), order)
    return shapes.reshape(moved, [batch, channels * blocksize**2, height, width])
