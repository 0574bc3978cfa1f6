"""Fourier transforms and mel filters. A last axis of 2 holds the real and imaginary parts."""

from __future__ import annotations

import math

from tilewright.importers.onnx.files import dtype_of
from tilewright.importers.onnx.nodes import Node, Scalar, rule
from tilewright.importers.onnx.rules.reductions import along_any
from tilewright.importers.onnx.values import Sizes
from tilewright.tensors import fourier, products, shapes, sizes, types
from tilewright.tensors.complex import Complex
from tilewright.tensors.core import Tensor, cast, compute, scalar
from tilewright.tensors.elementwise import cos, exp, floor, log, where
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import FLOAT64

_LONGEST_PRODUCT = 512
"""Up to this length one matrix product is faster than the passes of an FFT."""


def _transformed(x: Tensor, axis: int, length: Size, inverse: bool, onesided: bool) -> Tensor:
    """Of `x` cut or padded to `length`. The one-sided inverse takes half a spectrum, and is real."""
    wide, last, half = types.working(x.dtype), x.rank - 1, sizes.quotient(length, 2) + 1
    given, wanted = (half if onesided and is_half else length for is_half in (inverse, not inverse))
    signal = shapes.narrow(cast(x, wide), axis, 0, sizes.least(given, x.shape[axis]))
    parts = 1 if inverse and onesided else 2
    if isinstance(length, int) and length > _LONGEST_PRODUCT:
        padding = [(0, given - signal.shape[axis]), *[(0, 0)] * (last - axis - 1), (0, 2 - x.shape[-1])]
        whole = Complex(*(shapes.select(shapes.pad(signal, padding), last, part) for part in range(2)))
        if parts == 1:
            return cast(shapes.unsqueeze(fourier.to_real(whole, axis, length), last), x.dtype)
        spectrum = fourier.transform(whole, axis, inverse)
        return cast(
            shapes.narrow(shapes.stack([spectrum.real, spectrum.imaginary], last), axis, 0, wanted), x.dtype
        )

    def factor(j: Size, source: Size, k: Size, part: Size) -> Tensor:
        # An imaginary source leads by a quarter turn, and an imaginary result lags by one.
        quarters = (scalar(j) * k % length) * (4 if inverse else -4) + (scalar(source) - part) * length
        result = cos(cast(quarters, FLOAT64) / length * (math.pi / 2))
        if parts == 1:  # Each bin but the first and the middle one stands for its mirror image too.
            result = where((scalar(j) * 2 % length).equals(0), result, result * 2)
        return cast(result / length if inverse else result, wide)

    factors = compute([*signal.shape[axis :: last - axis], wanted, parts], factor)
    labels = [*range(axis), "k", *range(axis + 1, last), "part"]
    return cast(products.contract(signal, range(x.rank), factors, [axis, last, "k", "part"], labels), x.dtype)


@rule("DFT")
def transform(
    node: Node,
    x: Tensor,
    length: Size | None = None,
    axis: Sizes | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    def along(axes: list[int]) -> Tensor:
        extent = x.shape[axes[0]]
        default = 2 * (extent - 1) if inverse and onesided else extent
        return _transformed(x, axes[0], default if length is None else length, bool(inverse), bool(onesided))

    [place] = axis or [1 if node.opset < 20 else -2]
    return along_any([sizes.if_less(place, 0, place + x.rank, place)], x.rank - 1, along)


@rule("STFT")
def short_time_transform(
    x: Tensor, step: Size, window: Tensor | None = None, length: Size | None = None, *, onesided: int = 1
) -> Tensor:
    x = shapes.unsqueeze(x, 2) if x.rank == 2 else x  # as PyTorch exports it
    if window is not None:
        sizes.require_equal(
            window.shape[0] if length is None else length,
            window.shape[0],
            "the window must be one frame long",
        )
    length = window.shape[0] if window is not None else x.shape[1] if length is None else length
    shape = [x.shape[0], sizes.quotient(x.shape[1] - length, step) + 1, length, x.shape[2]]
    frames = compute(shape, lambda batch, frame, i, part: x[batch, frame * step + i, part])
    return _transformed(
        frames if window is None else frames * shapes.unsqueeze(window, 1), 2, length, False, bool(onesided)
    )


@rule("MelWeightMatrix")
def mel_filters(
    count: Size, length: Size, rate: Size, lowest: Scalar, highest: Scalar, *, output_datatype: int = 1
) -> Tensor:
    low, high = (log(1 + cast(hertz, FLOAT64) / 700) for hertz in (lowest, highest))

    def corner(number: Size) -> Tensor:
        hertz = 700 * (exp(low + (high - low) / (count + 2) * number) - 1)
        return floor(hertz * (length + 1) / rate)

    corners = compute([count + 2], corner)

    def weight(row: Size, column: Size) -> Tensor:
        place, (start, peak, end) = scalar(row, FLOAT64), (corners[column + n] for n in range(3))
        slope = where(place < peak, (place - start) / (peak - start), (end - place) / (end - peak))
        result = where(place.equals(peak), 1, where((place > start) & (place < end), slope, 0))
        return cast(result, dtype_of(output_datatype))

    return compute([sizes.quotient(length, 2) + 1, count], weight)
