"""ONNX stretches any size that is 1 when the model runs, where the library stretches only a static 1.

Sizes that meet are nearly always the same expression. Of the rest, most cannot be 1 unless the other is too,
as with `min(n, 512)` and `n`, and are just required to be equal. Failing that, a tensor is stretched once, in
a branch of its own, so that the ops that use it need no other code.
"""

import math
from collections.abc import Callable
from functools import reduce

from tilewright.ir.indexing.index import Index, Leaf
from tilewright.tensors import control, shapes, sizes
from tilewright.tensors.core import Tensor, compute, conform, scalar
from tilewright.tensors.scope import facts, prover
from tilewright.tensors.sizes import Shape, Size

_MISMATCH = "two sizes are neither equal nor 1, so they cannot be broadcast"
_LARGEST_SEARCHED = 1 << 12


def _may_stretch(own: Size, other: Size) -> bool:
    """Whether `own` could be 1 while `other` is not. It halves the range of one size until that is plain."""
    first, second = Index.of(sizes.resolved(own)), Index.of(sizes.resolved(other))

    def could(leaf: Leaf, low: float, high: float) -> bool:
        least, most = prover().bounds(first, {leaf: (low, high)})
        if not least <= 1 <= most or prover().bounds(second, {leaf: (low, high)}) == (1, 1):
            return False
        if not -math.inf < low < min(high, _LARGEST_SEARCHED):
            return True
        middle = (low + high) // 2 if math.isfinite(high) else 2 * abs(low)
        return could(leaf, low, middle) or could(leaf, middle + 1, high)

    if first == second or first.static is not None:
        return first == 1 and second != 1
    return all(
        could(leaf, *prover().bounds(Index.atom(leaf))) for leaf in {*first.leaves(), *second.leaves()}
    )


def _joined(left: Size, right: Size) -> Size:
    if left == right or right == 1 or left == 1:
        return right if left == 1 else left
    pair = frozenset(map(sizes.resolved, (left, right)))
    if ("joined", pair) in facts():
        result: Size = sizes.resolved(facts()["joined", pair])
        return next((own for own in (left, right) if sizes.resolved(own) == result), result)
    match _may_stretch(left, right), _may_stretch(right, left):
        case True, True:
            result = sizes.if_equal(left, 1, right, left)
            for own in (left, right):
                facts()["joined", frozenset(map(sizes.resolved, (own, result)))] = result
            facts()["joined", pair] = result
            return result
        case False, False:
            sizes.require_equal(left, right, _MISMATCH)
            return right if sizes.resolved(left) == right else left
        case is_left_stretched, _:
            return right if is_left_stretched else left


def common_shape(*operands: Shape) -> list[Size]:
    rank = max(map(len, operands))
    padded: list[Shape] = [[*[1] * (rank - len(shape)), *shape] for shape in operands]
    return [reduce(_joined, extents) for extents in zip(*padded)]


def stretched(x: Tensor, shape: Shape) -> Tensor:
    """`x`, such that the library can broadcast it to `shape`: each of its sizes is that or a static 1."""
    wanted = [
        1 if own == 1 else extent for own, extent in zip(x.shape, shape[len(shape) - x.rank :], strict=True)
    ]
    axes = [
        axis for axis, own in enumerate(x.shape) if own != wanted[axis] and _may_stretch(own, wanted[axis])
    ]
    if not axes:
        return conform(x, wanted)
    x = conform(x, [x.shape[axis] if axis in axes else extent for axis, extent in enumerate(wanted)])
    if (key := ("stretched", x.value, x.dtype, *wanted)) not in facts():
        equal = [scalar(x.shape[axis]).equals(scalar(wanted[axis])) for axis in axes]
        for axis, is_equal in zip(axes, equal):
            control.require(is_equal | scalar(x.shape[axis]).equals(1), _MISMATCH)

        def element(*at: Size) -> Tensor:
            return x[[sizes.least(i, x.shape[axis] - 1) if axis in axes else i for axis, i in enumerate(at)]]

        [facts()[key]] = control.branch(
            reduce(Tensor.__and__, equal),
            lambda: [shapes.reshape(x, wanted)],
            lambda: [compute(wanted, element)],
        )
    result: Tensor = facts()[key]
    return result


def aligned(*operands: Tensor) -> list[Tensor]:
    shape = common_shape(*(x.shape for x in operands))
    return [stretched(x, shape) for x in operands]


def broadcasting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: function(*aligned(*operands))


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    return shapes.broadcast_to(stretched(x, shape), shape)
