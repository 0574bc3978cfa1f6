"""Rules for products, convolutions, Fourier transforms and linear algebra."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tilewright.errors import Error
from tilewright.importers.stablehlo.reductions import window_of
from tilewright.importers.stablehlo.rules import Op, rule
from tilewright.tensors import (
    complex,
    fourier,
    linear,
    products,
    reductions,
    shapes,
    sizes,
    types,
    windows,
)
from tilewright.tensors.complex import Numeric, each
from tilewright.tensors.core import Tensor, as_tensor, cast, compute, conform, scalar
from tilewright.tensors.elementwise import where
from tilewright.tensors.linear import swap_last
from tilewright.tensors.types import INT32, DType


def _multiplied(
    op: Op, left: Numeric, right: Numeric, multiply: Callable[[Tensor, Tensor, DType], Tensor]
) -> Any:
    """In the result's type, unless that would round the factors."""
    dtypes = [complex.part_type(dtype) for dtype in (op.dtype, left.dtype, right.dtype)]
    dtype = max(dtypes, key=lambda each: (types.is_float(each), types.is_float(each) and types.bits(each)))
    return complex.cast(complex.bilinear(lambda x, y: multiply(x, y, dtype), left, right), op.dtype)


def _contract(op: Op, left: Numeric, right: Numeric, *labels: Sequence[Hashable]) -> Any:
    left_labels, right_labels, result = labels
    extents = dict(zip(left_labels, left.shape, strict=True))
    shape = [extents.get(label, own) for label, own in zip(right_labels, right.shape, strict=True)]

    def multiply(x: Tensor, y: Tensor, dtype: DType) -> Tensor:
        return products.contract(
            as_tensor(x), left_labels, conform(as_tensor(y), shape), right_labels, result, dtype
        )

    return _multiplied(op, left, right, multiply)


@rule("dot_general")
def _dot_general(op: Op, left: Numeric, right: Numeric) -> Any:
    """Precisions and algorithms only permit less exact results, so they are ignored."""
    sides, free = [], []
    for side, x in (("lhs", left), ("rhs", right)):
        labels: list[Hashable] = [(side, axis) for axis in range(x.rank)]
        for kind in ("batching", "contracting"):
            for number, axis in enumerate(op.axes(f"{side}_{kind}_dimensions", x.rank)):
                labels[axis] = kind, number
        sides.append(labels)
        free += [(side, axis) for axis in range(x.rank) if (side, axis) in labels]
    if {*sides[0]} - {*free} != {*sides[1]} - {*free}:
        raise Error("the two sides must have as many batching and contracting dimensions")
    batch = [("batching", number) for number in range(len(op.numbers("lhs_batching_dimensions")))]
    return _contract(op, left, right, *sides, [*batch, *free])


@rule("dot")
def _dot(op: Op, left: Numeric, right: Numeric) -> Any:
    return _contract(
        op, left, right, "mk"[-left.rank :], "kn"[: right.rank], "m"[: left.rank - 1] + "n"[: right.rank - 1]
    )


@rule("einsum unary_einsum")
def _einsum(op: Op, *operands: Numeric) -> Any:
    terms, result = op["einsum_config"].replace(" ", "").split("->")
    left, right, *_ = *operands, complex.cast(scalar(1), op.dtype)
    return _contract(op, left, right, *terms.partition(",")[::2], result)


@rule("convolution dynamic_conv")
def _convolution(op: Op, image: Numeric, kernel: Numeric, padding: Tensor | None = None) -> Any:
    spatial = range(image.rank - 2)
    image_order, kernel_order, result_order = (
        [layout.index(label) for label in (*first, *spatial)]
        for layout, first in zip(op["layouts"], ("bf", "oi", "bf"))
    )
    batch_groups, groups = op.get("batch_group_count", 1), op.get("feature_group_count", 1)
    window = window_of(op, [kernel.shape[axis] for axis in kernel_order[2:]], "rhs_dilation")
    if padding is not None:
        amounts = op.sizes(padding)
        window = replace(window, padding=[*zip(amounts[::2], amounts[1::2])])
    flipped = [axis for axis, is_flipped in enumerate(op.numbers("window_reversal"), 2) if is_flipped]

    def convolve(x: Tensor, weights: Tensor, dtype: DType) -> Tensor:
        x, weights = (
            shapes.transpose(x, image_order),
            shapes.flip(shapes.transpose(weights, kernel_order), flipped),
        )
        if batch_groups > 1:  # each part of the batch becomes a group of channels
            batch, channels, *rest = sizes.quotient(x.shape[0], batch_groups), *x.shape[1:]
            x = shapes.move_axis(shapes.reshape(x, [batch_groups, batch, channels, *rest]), 0, 1)
            x = shapes.reshape(x, [batch, batch_groups * channels, *rest])
        result = windows.convolve(
            x, weights, window, groups * batch_groups, op.numbers("lhs_dilation"), dtype
        )
        return shapes.transpose(result, [result_order.index(axis) for axis in range(x.rank)])

    return _multiplied(op, image, kernel, convolve)


@rule("fft")
def _fft(op: Op, x: Any) -> Any:
    kind, lengths, last = op["fft_type"], op.numbers("fft_length"), x.rank - 1
    if kind == "RFFT":
        x = fourier.of_real(x, last)
    for axis in range(x.rank - len(lengths), x.rank - kind.endswith("RFFT")):
        x = fourier.transform(x, axis, inverse=kind.startswith("I"))
    return fourier.to_real(x, last, lengths[-1]) if kind == "IRFFT" else x


def _widened(function: Callable[..., Any], *operands: Numeric) -> Any:
    results = function(*(each(lambda part: cast(part, types.working(part.dtype)), x) for x in operands))
    return complex.cast(results, operands[0].dtype)


def _factor(matrix: Numeric, lower: bool) -> Any:
    return linear.cholesky(matrix) if lower else swap_last(linear.cholesky(swap_last(matrix)))


@rule("cholesky")
def _cholesky(op: Op, matrix: Numeric) -> Any:
    return _widened(partial(_factor, lower=op.get("lower", False)), matrix)


def _solve(matrix: Any, right: Any, on_left: bool, lower: bool, unit_diagonal: bool, transpose: str) -> Any:
    """`transpose` starts with N for none, T for a transpose, and anything else for the adjoint."""
    matrix = matrix if transpose[0] in "NT" else complex.conjugate(matrix)
    if (transpose[0] != "N") == bool(on_left):
        matrix, lower = swap_last(matrix), not lower
    solve = partial(linear.solve_triangular, lower=lower, unit_diagonal=unit_diagonal)
    return _widened(solve, matrix, right) if on_left else swap_last(_widened(solve, matrix, swap_last(right)))


@rule("triangular_solve")
def _triangular_solve(op: Op, matrix: Numeric, right: Numeric) -> Any:
    return _solve(matrix, right, op["left_side"], op["lower"], op["unit_diagonal"], op["transpose_a"])


# For a CPU, JAX calls LAPACK in place of the two ops above. A letter is passed as its code.
def _lapack(name: str) -> Callable[[Callable[..., Any]], Any]:
    return rule(" ".join(f"@lapack_{type}{name}_ffi" for type in "sdcz"))


def _letter(op: Op, name: str) -> str:
    return chr(op["mhlo.backend_config"][name])


def _first_fault(matrix: Any, is_sound: Callable[[Any], Tensor]) -> Tensor:
    """LAPACK's `info`: the number, from 1, of the first element of the diagonal that is not sound, or 0."""
    *batch, height, width = matrix.shape
    shape, none = [*batch, sizes.least(height, width)], types.extremes(INT32)[1]
    numbers = compute(
        shape, lambda *at: where(is_sound(matrix[[*at, at[-1]]]), none, scalar(at[-1] + 1, INT32))
    )
    first = reductions.smallest(numbers, [len(batch)])
    return where(first.equals(none), 0, first)


@_lapack("potrf")
def _lapack_cholesky(op: Op, matrix: Numeric) -> list[Any]:
    """The other triangle stays as it was."""
    lower = _letter(op, "uplo") == "L"
    factor = _factor(matrix, lower)

    def element(*at: sizes.Size) -> Any:
        height = scalar(at[-2] - at[-1])
        return complex.where(height >= 0 if lower else height <= 0, factor[at], matrix[at])

    fault = _first_fault(complex.parts(factor)[0], lambda x: (x > 0) & (x < math.inf))
    return [complex.compute(matrix.shape, element), fault]


@_lapack("trsm")
def _lapack_solve(op: Op, matrix: Numeric, right: Numeric, scale: Numeric | None = None) -> Any:
    flags = (_letter(op, name) == letter for name, letter in (("side", "L"), ("uplo", "L"), ("diag", "U")))
    return _solve(matrix, right if scale is None else right * scale, *flags, _letter(op, "trans_x"))  # type: ignore[call-arg, arg-type]


@_lapack("getrf")
def _lapack_lu(op: Op, matrix: Numeric) -> list[Any]:
    factors, pivots = linear.factor_lu(matrix)
    return [factors, cast(pivots + 1, INT32), _first_fault(factors, partial(complex.cast, dtype=types.BOOL))]
