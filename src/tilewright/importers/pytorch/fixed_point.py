"""Resizes `uint8` images in fixed point, as eager mode does. PyTorch would trace that in floats."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

aten = torch.ops.aten
_TAPS = {aten.upsample_bilinear2d: 2, aten.upsample_bicubic2d: 4}
_MOST_FRACTION_BITS = 22


@contextmanager
def exact_resizing() -> Iterator[None]:
    """PyTorch applies its own recipes before any table of decompositions, so ours stand in for them."""
    with ExitStack() as stack:
        for packet, taps in _TAPS.items():
            for op in (packet.default, packet.vec):
                ours = {key: partial(_resize, theirs, taps) for key, theirs in op.py_kernels.items()}
                forget = getattr(op, "_dispatch_cache", {}).clear
                stack.callback(forget)
                stack.enter_context(patch.dict(op.py_kernels, ours))
                forget()
        yield


def _resize(theirs: Callable[..., Tensor], taps: int, x: Tensor, *rest: Any, **named: Any) -> Tensor:
    """PyTorch's own result gives the shape and the layout."""
    result = theirs(x, *rest, **named)
    if x.dtype != torch.uint8:
        return result
    _, corners, *scales = rest
    scales = list(scales[0]) if scales and isinstance(scales[0], Sequence) else [*scales, None, None]
    for axis in (3, 2):
        if x.size(axis) != result.size(axis):
            x = _along(x.movedim(axis, -1), result.size(axis), taps, corners, scales[axis - 2]).movedim(
                -1, axis
            )
    return torch.empty_like(result).copy_(x)


def _along(x: Tensor, count: int, taps: int, corners: bool, scale: float | None) -> Tensor:
    """Resizes the last axis, with 16-bit weights that have as many bits of fraction as the largest allows."""
    at, extent = torch.arange(count, dtype=torch.float64), x.size(-1)
    before, after = (torch.full([], size, dtype=torch.float64) for size in (extent, count))
    if corners:
        place = at * ((before - 1) / (after - 1).clamp(min=1))
    else:
        place = (at + 0.5) * (1 / scale if scale else before / after) - 0.5
        place = place.clamp(min=0) if taps == 2 else place
    first = place.floor().clamp(max=extent - 1)
    samples, weights = [], []
    for tap in range(1 - taps // 2, 1 + taps // 2):
        samples.append((first + tap).clamp(0, extent - 1).long())
        weights.append(_kernel((tap - (place - first).clamp(0, 1)).abs(), taps))
    # Taps past an edge read one sample, and their weights are added before they are rounded.
    repeats = [samples[tap] == samples[tap + 1] for tap in range(taps - 1)]
    for tap, is_repeat in enumerate(repeats):
        weights[tap + 1] = weights[tap + 1] + weights[tap] * is_repeat
    shifts = torch.arange(1, _MOST_FRACTION_BITS + 1)
    bits = (torch.stack(weights).amax() * (1 << shifts) + 0.5 < 1 << 15).sum()
    total = (1 << bits - 1).int()
    for sample, weight, is_repeat in zip(samples, weights, [*repeats, at < 0]):
        whole = (weight * (1 << bits) + 0.5 * weight.sign()).int() * ~is_repeat
        total = total + x.index_select(-1, sample).int() * whole
    return (total >> bits).clamp(0, 255).to(torch.uint8)


def _kernel(distance: Tensor, taps: int) -> Tensor:
    if taps == 2:
        return 1 - distance
    near = (1.25 * distance - 2.25) * distance * distance + 1
    return torch.where(distance < 1, near, ((-0.75 * distance + 3.75) * distance - 6) * distance + 3)
