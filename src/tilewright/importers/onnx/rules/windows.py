"""Convolutions and pooling."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright.importers.onnx.nodes import Node, chosen, rule
from tilewright.importers.onnx.values import Sizes
from tilewright.tensors import indexing, reductions, shapes, sizes, types, windows
from tilewright.tensors.core import Position, Tensor, cast, compute, full, scalar
from tilewright.tensors.elementwise import absolute, power
from tilewright.tensors.sizes import Shape, Size
from tilewright.tensors.types import DType
from tilewright.tensors.windows import Window

_EXTRA_GOES_LAST = {"SAME_UPPER": True, "SAME_LOWER": False}


def _halves(total: Size, extra_goes_last: bool) -> tuple[Size, Size]:
    half = sizes.quotient(total, 2)
    return (half, total - half) if extra_goes_last else (total - half, half)


def stated_window(
    kernel_shape: Shape, strides: Sequence[int] = (), dilations: Sequence[int] = (), pads: Sequence[int] = ()
) -> Window:
    rank = len(kernel_shape)
    pads = pads or [0] * 2 * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    return Window(kernel_shape, strides or [1] * rank, dilations or [1] * rank, padding)


def sliding(
    x: Tensor, *, auto_pad: str = "NOTSET", ceil_mode: int = 0, **stated: Any
) -> tuple[Window, Sizes]:
    """The window that a node's attributes describe, and how many places it has along each axis."""
    window, image = stated_window(**stated), x.shape[2:]
    axes = list(zip(image, window.spans(), window.strides, strict=True))
    if auto_pad not in ("NOTSET", "VALID", ""):
        last = chosen("auto_pad", auto_pad, _EXTRA_GOES_LAST)
        counts = [sizes.ceiling_quotient(extent, stride) for extent, _, stride in axes]
        totals = [(count - 1) * stride + span - extent for count, (extent, span, stride) in zip(counts, axes)]
        return replace(window, padding=[_halves(sizes.greatest(total, 0), last) for total in totals]), counts
    if auto_pad == "VALID":
        window = replace(window, padding=[(0, 0)] * window.rank)
    if not ceil_mode:
        return window, window.counts(image)
    # A last window that would start in the padding is left out.
    return window, [
        sizes.quotient(extent + before + sizes.least(after - span + stride - 1, -1), stride) + 1
        for (extent, span, stride), (before, after) in zip(axes, window.padding)
    ]


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + shapes.along(cast(bias, x.dtype), 1, x.rank)


def convolved(x: Tensor, weights: Tensor, dtype: DType, *, group: int = 1, **options: Any) -> Tensor:
    options["kernel_shape"] = weights.shape[2:]
    window, counts = sliding(x, **options)
    return windows.convolve(x, weights, window, group, dtype=dtype, counts=counts)


@rule("Conv")
def convolve(x: Tensor, weights: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
    return cast(with_bias(convolved(x, weights, types.working(x.dtype), **options), bias), x.dtype)


@rule("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[Size] = (),
    **stated: Any,
) -> Tensor:
    stated["kernel_shape"] = weights.shape[2:]
    window = stated_window(**stated)
    parts = zip(x.shape[2:], window.strides, window.spans(), output_padding or [0] * window.rank, strict=True)
    whole = [(extent - 1) * stride + span + extra for extent, stride, span, extra in parts]
    if auto_pad in _EXTRA_GOES_LAST and not output_shape:
        output_shape = [
            sizes.least(n * stride, most) for n, stride, most in zip(x.shape[2:], window.strides, whole)
        ]
    if output_shape:
        shape = list(output_shape[-window.rank :])
        totals = [sizes.greatest(most - extent, 0) for most, extent in zip(whole, shape)]
        window = replace(window, padding=[_halves(total, auto_pad == "SAME_UPPER") for total in totals])
    else:
        shape = [most - before - after for most, (before, after) in zip(whole, window.padding)]
    result = windows.convolve_transposed(x, weights, window, shape, group, types.working(x.dtype))
    return cast(with_bias(result, bias), x.dtype)


@rule("MaxPool")
def max_pool(node: Node, x: Tensor, *, storage_order: int = 0, **options: Any) -> list[Tensor]:
    window, counts = sliding(x, **options)
    best = windows.max_pool(x, window, counts)
    if not node.wants(1):
        return [best]
    image, places = x.shape[2:], windows.place_in_window(x, window, best)
    if storage_order:
        parts = zip(indexing.unravel(places, image), sizes.strides_of(image[::-1])[::-1])
        places = sum((index * stride for index, stride in parts), scalar(0))
    return [
        best,
        compute(best.shape, lambda *at: places[at] + (at[0] * x.shape[1] + at[1]) * sizes.count(image)),
    ]


@rule("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **options: Any) -> Tensor:
    window, counts = sliding(x, **options)
    return windows.average_pool(x, window, bool(count_include_pad), counts)


@rule("LpPool")
def norm_pool(x: Tensor, *, p: float = 2, **options: Any) -> Tensor:
    window, counts = sliding(x, **options)
    powers = power(absolute(cast(x, types.working(x.dtype))), p)
    return cast(power(windows.pool(powers, window, 0, operator.add, counts), 1 / p), x.dtype)


@rule("GlobalAveragePool")
def global_average(x: Tensor) -> Tensor:
    return reductions.mean(x, range(2, x.rank), keep=True)


@rule("GlobalMaxPool")
def global_maximum(x: Tensor) -> Tensor:
    return reductions.largest(x, range(2, x.rank), keep=True)


@rule("GlobalLpPool")
def global_norm(x: Tensor, *, p: float = 2) -> Tensor:
    powers = power(absolute(cast(x, types.working(x.dtype))), p)
    return cast(power(reductions.total(powers, range(2, x.rank), keep=True), 1 / p), x.dtype)


@rule("MaxUnpool")
def unpool(x: Tensor, places: Tensor, shape: Sizes | None = None, **stated: Any) -> Tensor:
    window = stated_window(**stated)
    parts = zip(x.shape[2:], window.strides, window.shape, window.padding, strict=True)
    shape = shape or [*x.shape[:2], *((n - 1) * stride + span - sum(pair) for n, stride, span, pair in parts)]
    zeros = full([sizes.count(shape)], 0, x.dtype)
    return shapes.reshape(indexing.put_along(zeros, 0, shapes.flatten(places), shapes.flatten(x)), shape)


@rule("Col2Im")
def fold_columns(x: Tensor, image: Sizes, block: Sizes, **stated: Any) -> Tensor:
    window = stated_window(block, **stated)
    channels, rank = sizes.quotient(x.shape[1], sizes.count(block)), window.rank
    columns = shapes.reshape(x, [x.shape[0], channels, *block, *window.counts(image)])
    padded = [extent + sum(pair) for extent, pair in zip(image, window.padding)]

    def place(at: Position) -> Sizes:
        return window.place([*at[:2], *at[2 + rank :]], at[2 : 2 + rank])

    sums = indexing.scatter(
        full([x.shape[0], channels, *padded], 0, x.dtype), columns, 2 + rank, place, operator.add
    )
    return shapes.pad(sums, [(-before, -after) for before, after in window.padding])
