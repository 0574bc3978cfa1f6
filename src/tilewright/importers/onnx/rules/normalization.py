"""The ops that rescale a tensor by its own statistics or by stored ones."""

from __future__ import annotations

import operator

from tilewright.importers.onnx.broadcasting import stretched
from tilewright.importers.onnx.files import dtype_of
from tilewright.importers.onnx.nodes import chosen, rule
from tilewright.importers.onnx.values import axis_of
from tilewright.tensors import layers, reductions, shapes, sizes, types, windows
from tilewright.tensors.core import Tensor, cast
from tilewright.tensors.elementwise import absolute, power, rsqrt, sqrt, where


@rule("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    shift = None if shift is None else stretched(shift, x.shape)
    axes = range(axis_of(axis, x.rank), x.rank)
    result, *statistics = layers.layer_norm(x, axes, stretched(scale, x.shape), shift, epsilon)
    return [result, *(cast(each, dtype_of(stash_type)) for each in statistics)]


@rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    result, factor = layers.rms_norm(
        x, range(axis_of(axis, x.rank), x.rank), stretched(scale, x.shape), epsilon
    )
    return [cast(result, scale.dtype), cast(factor, dtype_of(stash_type))]


@rule("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    wide, running = types.working(x.dtype), []
    scale, shift, *statistics = (
        shapes.along(cast(each, wide), 1, x.rank) for each in (scale, shift, mean, variance)
    )
    if training_mode:
        statistics = list(layers.moments(x, sizes.replaced(range(x.rank), 1)))  # type: ignore[arg-type]
        running = [
            old * momentum + cast(shapes.reshape(new, old.shape), old.dtype) * (1 - momentum)
            for old, new in zip((mean, variance), statistics)
        ]
    return [layers.normalize(x, statistics[0], rsqrt(statistics[1] + epsilon) * scale, None, shift), *running]


@rule("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    scale, shift = (shapes.along(each, 1, x.rank) for each in (scale, shift))
    return layers.layer_norm(x, range(2, x.rank), scale, shift, epsilon)[0]


@rule("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Until opset 21 the scale and the shift had an element for each group, not for each channel."""
    groups = shapes.reshape(x, sizes.replaced(x.shape, 1, num_groups, sizes.quotient(x.shape[1], num_groups)))
    scale, shift = (
        shapes.along(
            shapes.reshape(each, [num_groups, sizes.quotient(each.shape[0], num_groups)]), 1, groups.rank
        )
        for each in (scale, shift)
    )
    return shapes.reshape(layers.layer_norm(groups, range(2, groups.rank), scale, shift, epsilon)[0], x.shape)


@rule("LpNormalization")
def unit_length(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide, axes = cast(x, types.working(x.dtype)), [axis_of(axis, x.rank)]
    if chosen("p", p, {1: False, 2: True}):
        length = sqrt(reductions.total(wide * wide, axes, keep=True))
    else:
        length = reductions.total(absolute(wide), axes, keep=True)
    return cast(where(length.equals(0), 0, wide / length), x.dtype)


@rule("LRN")
def local_response(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide, rest = cast(x, types.working(x.dtype)), x.rank - 2
    ones, padding = [1] * (rest + 1), [((size - 1) // 2, size // 2), *[(0, 0)] * rest]
    sums = windows.pool(
        wide * wide, windows.Window([size, *[1] * rest], ones, ones, padding), 0, operator.add
    )
    return cast(wide * power(bias + sums * (alpha / size), -beta), x.dtype)
