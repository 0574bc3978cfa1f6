"""The transforms of F(n x n, 3x3), each a generic that goes down a square's columns and then along its rows.

Rows and filters are read as polynomials, and evaluated at 0, at pairs of opposite points and at infinity.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.graph.algorithms.mixtures import mixed, selected
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access, generic, loop_indices
from tilewright.ir.shaped import empty

TAPS = 3

Mix = Callable[[Sequence[float], Sequence[Any]], Any]
"""Makes the sum of each value times its factor."""
Rule = Callable[[Mix, Sequence[Any]], list[Any]]
"""A transform in one dimension."""


@dataclass(frozen=True)
class Scheme:
    pairs: tuple[float, ...]
    """The positive points."""

    @property
    def tile(self) -> int:
        return 2 * len(self.pairs)

    @property
    def points(self) -> int:
        return self.tile + TAPS - 1

    def _vanishing(self, but: float | None = None) -> list[float]:
        """The polynomial in x² whose roots are the pairs, from its constant term up."""
        squares = [point**2 for point in self.pairs if point != but]
        return [round(float(each), 12) for each in np.polynomial.polynomial.polyfromroots(squares)]

    def _scale(self, point: float) -> float:
        return 1 / (2 * point**2 * math.prod(point**2 - other**2 for other in self.pairs if other != point))

    def _halves(self, mix: Mix, values: Sequence[Any]) -> list[list[Any]]:
        """The sum of the values at each pair, and their differences."""
        pairs = list(zip(values[1:-1:2], values[2::2]))
        return [[mix([1, sign], pair) for pair in pairs] for sign in (1, -1)]

    def evaluate_row(self, mix: Mix, row: Sequence[Any]) -> list[Any]:
        """Each result has the coefficients of the polynomial whose roots are all the other points."""
        middle = []
        for point in self.pairs:
            even, odd = (mix(self._vanishing(but=point), row[first::2]) for first in (2, 1))
            middle += [mix([1, point], [even, odd]), mix([1, -point], [even, odd])]
        return [mix(self._vanishing(), row[::2]), *middle, mix(self._vanishing(), row[1::2])]

    def evaluate_filter(self, mix: Mix, taps: Sequence[Any]) -> list[Any]:
        middle = []
        for point in self.pairs:
            scale = self._scale(point)
            even = mix([scale, scale * point**2], taps[::2])
            middle += [mix([1, sign * scale * point], [even, taps[1]]) for sign in (1, -1)]
        return [mix([1 / self._vanishing()[0]], taps[:1]), *middle, taps[2]]

    def interpolate(self, mix: Mix, values: Sequence[Any]) -> list[Any]:
        halves = self._halves(mix, values)
        return [
            mix(
                [power == 0, power == self.tile - 1, *(point**power for point in self.pairs)],
                [values[0], values[-1], *halves[power % 2]],
            )
            for power in range(self.tile)
        ]

    def spread_results(self, mix: Mix, results: Sequence[Any]) -> list[Any]:
        """The transpose of `interpolate`."""
        middle = []
        for point in self.pairs:
            powers = [point**power for power in range(self.tile)]
            halves = [mix(powers[first::2], results[first::2]) for first in (0, 1)]
            middle += [mix([1, 1], halves), mix([1, -1], halves)]
        return [results[0], *middle, results[-1]]

    def collect_filter(self, mix: Mix, values: Sequence[Any]) -> list[Any]:
        """The transpose of `evaluate_filter`."""
        halves = self._halves(mix, values)
        ends = [(1 / self._vanishing()[0], 0), (0, 0), (0, 1)]
        return [
            mix(
                [*ends[power], *(self._scale(point) * point**power for point in self.pairs)],
                [values[0], values[-1], *halves[power % 2]],
            )
            for power in range(TAPS)
        ]

    def evaluated_filters(self, filters: Array) -> Array:
        """From constants `[3, 3, ...]` to `[points, points, ...]`."""
        matrix = np.array(self.evaluate_filter(np.dot, list(np.eye(TAPS))))
        values: Array = np.kron(matrix, matrix).astype(np.float32) @ filters.reshape(TAPS**2, -1)
        return values.reshape(self.points, self.points, *filters.shape[2:])


# Points closer to 1 than the usual 1 and 2 make the rounding error several times smaller.
SCHEMES = (Scheme((1,)), Scheme((math.sqrt(0.5), math.sqrt(2))))
"""Tiles of 6x6 would have five times the error, and save time only on sides that 6 divides."""


def square(size: int, access: Callable[[Index, Index], Access]) -> list[Access]:
    return [access(Index(i), Index(j)) for i in range(size) for j in range(size)]


def transform(
    builder: Builder,
    grid: list[Access],
    sizes: list[Index],
    chosen: tuple[int, int],
    rule: Rule,
    has_fma: bool,
) -> GenericOp:
    """Applies `rule` down a square's columns and then along its row; `chosen` loop over the results."""
    side = math.isqrt(len(grid))

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        mix = partial(mixed, inner, has_fma=has_fma)
        row = [selected(inner, chosen[0], rule(mix, elements[column:-1:side])) for column in range(side)]
        return [selected(inner, chosen[1], rule(mix, row))]

    output = Access(empty(builder, sizes, f32), loop_indices(len(sizes)))
    return generic(builder, grid, [output], [False] * len(sizes), body)
