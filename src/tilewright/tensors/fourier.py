"""Discrete Fourier transforms of any static length, as matrix products.

A short transform is a product with its matrix. A length p * q takes q transforms of length p, a twiddle and p
transforms of length q (Cooley and Tukey). A long prime one is a convolution (Bluestein).
"""

from typing import Any

import numpy as np

from tilewright.elements import Array
from tilewright.tensors import complex, products, shapes, sizes
from tilewright.tensors.complex import Complex, Numeric, bilinear, each
from tilewright.tensors.core import scalar
from tilewright.tensors.elementwise import where
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.sizes import Shape, Size

_RADIX = 32
"""Up to here a product costs less than a further pass over memory."""
_LONGEST_MATRIX = 256


def transform(x: Numeric, axis: int, inverse: bool = False) -> Complex:
    """Of f32 or f64 parts. Only the inverse is divided by the length."""
    length = _static(x.shape[axis])
    order = [*sizes.replaced(range(x.rank), axis), axis]
    rows = complex.transpose(x, order)  # type: ignore[arg-type]
    flat = _reshape(rows, [sizes.count(rows.shape[:-1]), length])
    result = _reshape(_rows(flat, length, 1 if inverse else -1), rows.shape)
    moved: Complex = complex.transpose(result, [order.index(axis) for axis in range(x.rank)])
    return moved / length if inverse else moved


def of_real(x: Numeric, axis: int) -> Complex:
    """The half of a real signal's transform that the other half mirrors."""
    length = _static(x.shape[axis])
    half: Complex = each(
        lambda part: shapes.narrow(part, axis, 0, length and length // 2 + 1), transform(x, axis)
    )
    return half


def to_real(x: Complex, axis: int, length: Size) -> Any:
    """The inverse of `of_real`."""

    def mirrored(*at: Size) -> Complex:
        number = x[sizes.replaced(at, axis, sizes.least(at[axis], length - at[axis]))]
        return Complex(number.real, where(scalar(2 * at[axis]) > length, -number.imaginary, number.imaginary))

    return transform(
        complex.compute(sizes.replaced(x.shape, axis, length), mirrored), axis, inverse=True
    ).real


def _static(length: Size) -> int:
    if not isinstance(length, int):
        raise Unsupported("the length of a Fourier transform must be static")
    return length


def _reshape(x: Numeric, shape: Shape) -> Any:
    return each(lambda part: shapes.reshape(part, shape), x)


def _table(numbers: Array, like: Numeric) -> Any:
    return complex.constant(numbers.astype(np.result_type(like.dtype, np.complex64)))


def _roots(exponents: Array, order: int, sign: int) -> Array:
    """Powers of a root of unity. Those on an axis are exact."""
    exponents = exponents % order
    roots = np.exp(sign * 2j * np.pi * exponents / order)
    return np.where(4 * exponents % order == 0, roots.round(), roots)


def _rows(x: Numeric, length: int, sign: int) -> Any:
    """The transform of each row of a matrix."""
    factors = [factor for factor in range(2, min(length, _LONGEST_MATRIX + 1)) if length % factor == 0]
    if length <= _RADIX or (not factors and length <= _LONGEST_MATRIX):
        steps = np.arange(length)
        return bilinear(products.matmul, x, _table(_roots(np.outer(steps, steps), length or 1, sign), x))
    if not factors:
        return _by_convolution(x, length, sign)
    first = max((f for f in factors if f <= _RADIX and f * f <= 2 * length), default=factors[0])
    count, second, steps = x.shape[0], length // first, np.arange(first)
    matrix = _table(_roots(np.outer(steps, steps), first, sign), x)
    columns = bilinear(
        lambda left, right: products.contract(left, "kp", right, "bpq", "bkq"),
        matrix,
        _reshape(x, [count, first, second]),
    )
    twiddled = columns * _table(_roots(np.outer(steps, np.arange(second)), length, sign), x)
    result = _rows(_reshape(twiddled, [count * first, second]), second, sign)
    return _reshape(complex.transpose(_reshape(result, [count, first, second]), [0, 2, 1]), [count, length])


def _by_convolution(x: Numeric, length: int, sign: int) -> Any:
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    signal = each(lambda part: shapes.pad(part, [(0, padded - length)]), _table(chirp, x) * x)
    result = _rows(_rows(signal, padded, -1) * _table(np.fft.fft(kernel) / padded, x), padded, 1)
    return each(lambda part: shapes.narrow(part, 1, 0, length), result) * _table(chirp, x)
