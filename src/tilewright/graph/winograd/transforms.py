"""The transforms of F(4x4, 3x3), each a generic that goes down a square's columns and then along its rows.

Rows and filters are read as polynomials and evaluated at 0, +-A, +-B and infinity. A body selects by the
point's index; those loops get unrolled, which leaves only the arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.index import Index
from tilewright.ir.nest import Access, generic, loop_indices, loop_value
from tilewright.ir.shaped import empty

# Closer to 1 than the usual 1 and 2, which makes the rounding error several times smaller.
_A, _B = math.sqrt(0.5), math.sqrt(2)
TILE, TAPS, POINTS = 4, 3, 6


def square(size: int, access: Callable[[Index, Index], Access]) -> list[Access]:
    return [access(Index(i), Index(j)) for i in range(size) for j in range(size)]


Rule = Callable[[Callable[..., SSAValue], Sequence[SSAValue]], list[SSAValue]]
"""A transform in one dimension. It is given `mix(a, x, b, y, ...)`, which makes `a * x + b * y + ...`."""


def transform(
    builder: Builder, grid: list[Access], sizes: list[Index], chosen: tuple[int, int], rule: Rule
) -> GenericOp:
    """Applies `rule` down a square's columns and then along its row; `chosen` loop over the results."""
    side = math.isqrt(len(grid))

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        def mix(*parts: Any) -> SSAValue:
            terms = [
                x if k == 1 else inner.pure("arith.mulf", x, inner.constant(k, f32))
                for k, x in zip(parts[::2], parts[1::2])
            ]
            return reduce(lambda total, term: inner.pure("arith.addf", total, term), terms)

        def choose(loop: int, options: list[SSAValue]) -> SSAValue:
            counter, value = loop_value(inner, Index.loop(loop)), options[0]
            for number, option in enumerate(options[1:], start=1):
                value = inner.select(inner.compare("eq", counter, inner.constant(number)), option, value)
            return value

        row = [choose(chosen[0], rule(mix, elements[column:-1:side])) for column in range(side)]
        return [choose(chosen[1], rule(mix, row))]

    return generic(
        builder,
        grid,
        [Access(empty(builder, sizes, f32), loop_indices(len(sizes)))],
        [False] * len(sizes),
        body,
    )


def evaluate_row(mix: Callable[..., SSAValue], d: Sequence[SSAValue]) -> list[SSAValue]:
    """The coefficients of each result are those of the polynomial whose roots are all the other points."""
    ends = [mix(1, d[first], -(_A**2 + _B**2), d[first + 2], 1, d[first + 4]) for first in (0, 1)]
    middle = []
    for point, other in ((_A, _B), (_B, _A)):
        even, odd = mix(1, d[4], -(other**2), d[2]), mix(1, d[3], -(other**2), d[1])
        middle += [mix(1, even, point, odd), mix(1, even, -point, odd)]
    return [ends[0], *middle, ends[1]]


def evaluate_filter(mix: Callable[..., SSAValue], g: Sequence[SSAValue]) -> list[SSAValue]:
    middle = []
    for point, other in ((_A, _B), (_B, _A)):
        scale = 1 / (2 * point**2 * (point**2 - other**2))
        even = mix(scale, g[0], scale * point**2, g[2])
        middle += [mix(1, even, scale * point, g[1]), mix(1, even, -scale * point, g[1])]
    return [g[0], *middle, g[2]]


def interpolate(mix: Callable[..., SSAValue], m: Sequence[SSAValue]) -> list[SSAValue]:
    sums, differences = ([mix(1, m[first], sign, m[first + 1]) for first in (1, 3)] for sign in (1, -1))
    return [
        mix(1, m[0], 1, sums[0], 1, sums[1]),
        mix(_A, differences[0], _B, differences[1]),
        mix(_A**2, sums[0], _B**2, sums[1]),
        mix(1, m[5], _A**3, differences[0], _B**3, differences[1]),
    ]


def spread_results(mix: Callable[..., SSAValue], y: Sequence[SSAValue]) -> list[SSAValue]:
    """The transpose of `interpolate`."""
    middle = []
    for point in (_A, _B):
        even, odd = mix(1, y[0], point**2, y[2]), mix(point, y[1], point**3, y[3])
        middle += [mix(1, even, 1, odd), mix(1, even, -1, odd)]
    return [y[0], *middle, y[3]]


def collect_filter(mix: Callable[..., SSAValue], m: Sequence[SSAValue]) -> list[SSAValue]:
    """The transpose of `evaluate_filter`."""
    sums, differences = ([mix(1, m[first], sign, m[first + 1]) for first in (1, 3)] for sign in (1, -1))
    a, b = (1 / (2 * point**2 * (point**2 - other**2)) for point, other in ((_A, _B), (_B, _A)))
    return [
        mix(1, m[0], a, sums[0], b, sums[1]),
        mix(a * _A, differences[0], b * _B, differences[1]),
        mix(1, m[5], a * _A**2, sums[0], b * _B**2, sums[1]),
    ]
