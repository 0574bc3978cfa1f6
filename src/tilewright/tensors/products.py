"""Sums of products, in the form that the compiler recognises as a contraction."""

import operator
from collections.abc import Hashable, Sequence

from tilewright.tensors import shapes, sizes, types
from tilewright.tensors.core import Position, Tensor, accumulate, cast, conform, scalar
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import DType

Labels = Sequence[Hashable]


def contract(
    left: Tensor,
    left_labels: Labels,
    right: Tensor,
    right_labels: Labels,
    labels: Labels,
    dtype: DType | None = None,
) -> Tensor:
    """Einstein's summation: `contract(a, "mk", b, "kn", "mn")`. A static size of 1 broadcasts.

    The factors are converted to `dtype`, which is by default that of `left`, and summed in it. Narrow floats
    are summed in f32.
    """
    dtype = left.dtype if dtype is None else dtype
    wide = types.working(dtype)
    extents: dict[Hashable, Size] = {}
    for label, extent in (
        *zip(left_labels, left.shape, strict=True),
        *zip(right_labels, right.shape, strict=True),
    ):
        [extents[label]] = sizes.broadcast_shapes([extents.get(label, 1)], [extent])
    factors = [
        (conform(x, [1 if extent == 1 else extents[label] for label, extent in zip(own, x.shape)]), own)
        for x, own in ((left, left_labels), (right, right_labels))
    ]
    summed = [label for label in extents if label not in labels]

    def term(position: Position, inner: Position) -> Tensor:
        at = dict(zip([*labels, *summed], [*position, *inner]))
        first, second = (
            x[[at[label] if extent == extents[label] else 0 for label, extent in zip(own, x.shape)]]
            for x, own in factors
        )
        return cast(first, wide) * cast(second, wide)

    shape, depth = ([extents[label] for label in group] for group in (labels, summed))
    return cast(accumulate(shape, depth, scalar(0, wide), operator.add, term), dtype)


def matmul(left: Tensor, right: Tensor, dtype: DType | None = None) -> Tensor:
    """NumPy's rule: a vector gains a dimension and loses it again, and the leading dimensions broadcast."""
    sizes.require_equal(
        left.shape[-1], right.shape[-min(right.rank, 2)], "the inner sizes of a product differ"
    )
    batch = range(max(left.rank, right.rank, 2) - 2)
    rows, columns = ["m"] * (left.rank > 1), ["n"] * (right.rank > 1)
    left_labels, right_labels = [*batch, *rows, "k"][-left.rank :], [*batch, "k", *columns][-right.rank :]
    return contract(left, left_labels, right, right_labels, [*batch, *rows, *columns], dtype)


def swap_last(x: Tensor) -> Tensor:
    """Each matrix transposed."""
    return shapes.move_axis(x, x.rank - 1, x.rank - 2)
