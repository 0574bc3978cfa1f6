"""Matrix products, Einstein's summation and determinants."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tilewright.errors import Error
from tilewright.importers.onnx.broadcasting import common_shape, stretched
from tilewright.importers.onnx.nodes import rule
from tilewright.tensors import linear, products, reductions, types
from tilewright.tensors.core import Tensor, cast, compute
from tilewright.tensors.elementwise import where
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import DType


def multiply(left: Tensor, right: Tensor, dtype: DType | None = None) -> Tensor:
    if left.rank > 2 and right.rank > 2:
        batch = common_shape(left.shape[:-2], right.shape[:-2])
        left, right = (stretched(x, [*batch, *x.shape[-2:]]) for x in (left, right))
    return products.matmul(left, right, dtype)


@rule("MatMul")
def matmul(left: Tensor, right: Tensor) -> Tensor:
    return multiply(left, right)


@rule("Gemm")
def gemm(
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    is_exact = left.is_float or (alpha % 1, beta % 1) == (0, 0)
    wide = types.working(left.dtype) if is_exact else types.FLOAT64
    left = products.swap_last(left) if transA and left.rank > 1 else left
    result = products.matmul(left, products.swap_last(right) if transB else right, wide)
    result = result if alpha == 1 else result * alpha
    if addend is not None and beta:
        addend = cast(stretched(addend, result.shape), wide)
        result = result + (addend if beta == 1 else addend * beta)
    return cast(result, left.dtype)


def _labels(term: str, rank: int) -> list[Hashable]:
    """The axes that an ellipsis stands for are numbered from its end, so that they broadcast."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis):
        raise Error(f"the term '{term}' does not fit a tensor of rank {rank}")
    return [*before, *range(-hidden, 0), *after]


@rule("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = [_labels(term, x.rank) for term, x in zip(inputs.split(","), operands, strict=True)]
    extents: dict[Hashable, Size] = {}
    for term, x in zip(terms, operands):
        for label, extent in zip(term, x.shape):
            [extents[label]] = common_shape([extents.get(label, 1)], [extent])
    if not arrow:
        output = "..." + "".join(
            sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        )
    hidden = sum(isinstance(label, int) for label in extents) if "..." in output else 0
    wanted = _labels(output, len(output.replace("...", "")) + hidden)
    factors = [(stretched(x, [extents[label] for label in term]), term) for x, term in zip(operands, terms)]
    (result, labels), *others = factors
    if not others:
        return _rearranged(result, labels, wanted)
    wide = types.working(result.dtype)
    while others:
        (x, term), *others = others
        later = {*wanted, *(label for _, own in others for label in own)}
        kept = [label for label in dict.fromkeys([*labels, *term]) if label in later] if others else wanted
        result, labels = products.contract(result, labels, x, term, kept, wide), kept
    return cast(result, operands[0].dtype)


def _rearranged(x: Tensor, labels: Sequence[Hashable], wanted: Sequence[Hashable]) -> Tensor:
    order = list(dict.fromkeys([*wanted, *labels]))
    shape = [x.shape[labels.index(label)] for label in order]
    moved = compute(shape, lambda *at: x[[at[order.index(label)] for label in labels]])
    return reductions.total(moved, range(len(wanted), len(order)))


@rule("Det")
def determinant(x: Tensor) -> Tensor:
    factors, swaps = linear.factor_lu(cast(x, types.working(x.dtype)))

    def pivot(*at: Size) -> Tensor:
        element: Tensor = factors[[*at, at[-1]]]
        return where(cast(swaps[at], types.INT64).equals(at[-1]), element, -element)

    return cast(reductions.product(compute(x.shape[:-1], pivot), [x.rank - 2]), x.dtype)
