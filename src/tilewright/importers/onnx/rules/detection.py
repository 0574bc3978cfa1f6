"""The ops of object detectors: choosing among boxes, and pooling inside them."""

from __future__ import annotations

import math
import operator

from tilewright.importers.onnx.nodes import Node, Scalar, chosen, rule
from tilewright.importers.onnx.rules.resizing import sampled
from tilewright.tensors import control, indexing, reductions, shapes, sizes, types
from tilewright.tensors.core import (
    Position,
    Tensor,
    accumulate,
    as_size,
    cast,
    compute,
    conform,
    full,
    scalar,
)
from tilewright.tensors.elementwise import at_least, ceil, clamp, where
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import INT64


@rule("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Size = 0,
    overlap: Scalar | None = None,
    threshold: Scalar | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each round takes the best box that is left of every class, and drops those that overlap it."""
    batch, classes, count = scores.shape
    boxes, most = conform(boxes, [batch, count, 4]), sizes.clamp(most, 0, count)

    def sides(image: Size, box: Size | Tensor) -> list[tuple[Tensor, Tensor]]:
        pairs = [(boxes[image, box, axis], boxes[image, box, axis + 2]) for axis in range(2)]
        if center_point_box:
            return [(center - length / 2, center + length / 2) for center, length in pairs]
        return [(first.minimum(second), first.maximum(second)) for first, second in pairs]

    def overlaps(image: Size, box: Size, best: Tensor) -> Tensor:
        own, other = sides(image, box), sides(image, best)
        height, width = (at_least(a[1].minimum(b[1]) - a[0].maximum(b[0]), 0) for a, b in zip(own, other))
        first, second = ((y[1] - y[0]) * (x[1] - x[0]) for y, x in (own, other))
        return height * width / (first + second - height * width) > (0 if overlap is None else overlap)

    def take_best(state: list[Tensor]) -> list[Tensor]:
        number, is_left, taken = state
        top = reductions.largest(where(is_left, scores, -math.inf), [2])
        candidates = compute(
            scores.shape,
            lambda *at: where(is_left[at] & scores[at].equals(top[at[:2]]), scalar(at[2]), count),
        )
        best = reductions.smallest(candidates, [2])

        def stays(image: Size, kind: Size, box: Size) -> Tensor:
            winner = best[image, kind].minimum(count - 1)
            return is_left[image, kind, box] & winner.differs(box) & ~overlaps(image, box, winner)

        row = shapes.insert(taken, shapes.unsqueeze(best, 2), [0, 0, as_size(number)])
        return [number + 1, compute(scores.shape, stays), row]

    _, _, taken = control.repeat_while(
        lambda state: (state[0] < most) & reductions.largest(state[1], [0, 1, 2])[()],
        [
            scalar(0),
            scores.equals(scores) if threshold is None else scores > threshold,
            full([batch, classes, most], count, INT64),
        ],
        take_best,
    )
    places = indexing.true_places(taken < count)
    images, kinds, _ = indexing.unravel(places, taken.shape)
    return shapes.stack([images, kinds, indexing.take(shapes.flatten(taken), 0, places)], 1)


@rule("RoiAlign")
def align_regions(
    node: Node,
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    mode: str = "avg",
    coordinate_transformation_mode: str = "",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Tensor:
    coordinates = coordinate_transformation_mode or (
        "half_pixel" if node.opset >= 16 else "output_half_pixel"
    )
    shift = chosen("coordinate_transformation_mode", coordinates, {"half_pixel": 0.5, "output_half_pixel": 0})
    combine = chosen("mode", mode, {"avg": operator.add, "max": Tensor.maximum})
    wide, bins = types.working(x.dtype), [output_height, output_width]
    starts, steps, samples = [], [], []
    for column, count in zip((1, 0), bins):
        start, end = (
            cast(shapes.select(regions, 1, n), wide) * spatial_scale - shift for n in (column, column + 2)
        )
        starts.append(start)
        steps.append((end - start if shift else at_least(end - start, 1)) / count)
        samples.append(full(start.shape, sampling_ratio, wide) if sampling_ratio > 0 else ceil(steps[-1]))
    most = [sampling_ratio or sizes.greatest(as_size(reductions.largest(each, [0])), 0) for each in samples]
    nothing = 0 if mode == "avg" else -math.inf

    def term(at: Position, sample: Position) -> Tensor:
        region, places, is_used, is_inside = at[0], [], [], []
        for axis, extent in enumerate(x.shape[2:]):
            step, count, own = steps[axis][region], samples[axis][region], scalar(sample[axis], wide)
            place = starts[axis][region] + step * at[2 + axis] + (own + 0.5) * step / count
            places.append(clamp(place, 0, extent - 1))
            is_used.append(own < count)
            is_inside.append((place >= -1) & (place <= extent))
        value = where(
            is_inside[0] & is_inside[1], sampled(x, [images[region], at[1]], places, combine=combine), 0
        )
        return where(is_used[0] & is_used[1], value, nothing)

    result = accumulate([regions.shape[0], x.shape[1], *bins], most, scalar(nothing, wide), combine, term)
    counts = shapes.along(at_least(samples[0], 0) * at_least(samples[1], 0), 0, 4)
    return cast(result / at_least(counts, 1) if mode == "avg" else where(counts > 0, result, 0), x.dtype)
