"""The iteration space of a structured op, and each operand as an array over it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from xdsl.ir.affine import AffineDimExpr, AffineMap

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.reference import expressions
from tilewright.reference.buffers import strided, window

Box = Sequence[slice]
"""A range of each loop."""


def loop_extents(rank: int, maps: Sequence[AffineMap], arrays: Sequence[Array]) -> list[int]:
    extents: dict[int, tuple[int, int]] = {}
    for operand, (map, array) in enumerate(zip(maps, arrays)):
        for dimension, (index, size) in enumerate(zip(map.results, array.shape)):
            if isinstance(index, AffineDimExpr):
                extent, source = extents.setdefault(index.position, (size, operand))
                if size != extent:
                    raise Error(
                        f"sizes do not match: dimension {dimension} of operand {operand} is {size}, "
                        f"but operand {source} makes it {extent}"
                    )
    if len(extents) < rank:
        raise Error("the operands do not give the size of every loop")
    return [extents[loop][0] for loop in range(rank)]


def whole(extents: Sequence[int]) -> Box:
    return [slice(0, extent) for extent in extents]


def loop_indices(box: Box) -> list[Array]:
    """The values of each loop, along that loop's axis."""
    return list(np.ix_(*(np.arange(part.start, part.stop) for part in box)))


def boxes(
    extents: Sequence[int], footprints: Iterable[set[int]], limit: int, serial: Sequence[int] = ()
) -> Iterator[Box]:
    """Cuts the space so that an array over any of the sets of loops `footprints` stays within a limit.

    The `serial` loops go one step at a time, innermost and in order.
    """
    steps = [1 if loop in serial else extent for loop, extent in enumerate(extents)]
    for loops in footprints:
        while prod(steps[loop] for loop in loops) > limit:
            longest = max(sorted(loops), key=steps.__getitem__)
            steps[longest] = (steps[longest] + 1) // 2
    order = sorted(range(len(extents)), key=serial.__contains__)
    for corner in product(*(range(0, extents[loop], steps[loop]) for loop in order)):
        starts = dict(zip(order, corner))
        yield [slice(starts[i], min(starts[i] + steps[i], extent)) for i, extent in enumerate(extents)]


def part(array: Array, box: Box) -> Array:
    """The view of a box in an array over the whole space."""
    return window(array, (range if size > 1 else slice(None) for range, size in zip(box, array.shape)))


class Access:
    """An operand with one axis for each loop. The axis of a loop that its map does not use has size 1."""

    def __init__(self, array: Array, map: AffineMap, extents: Sequence[int], position: int):
        self.array, self.map, self.extents, self.position = array, map, extents, position
        self.loops = {loop for index in map.results for loop in index.used_dims() if extents[loop] > 1}
        self.view = self._strided() if all(expressions.is_linear(index) for index in map.results) else None
        """None where the map divides, so that no strides describe it."""

    def _check(self, dimension: int, least: int, greatest: int) -> None:
        if least < 0 or greatest >= self.array.shape[dimension]:
            raise Error(
                f"index {least if least < 0 else greatest} is out of bounds for dimension {dimension} "
                f"of operand {self.position}, of size {self.array.shape[dimension]}"
            )

    def _strided(self) -> Array:
        strides, corner = [0] * len(self.extents), []
        for dimension, index in enumerate(self.map.results):
            factors, start = expressions.linear_form(index, len(self.extents))
            reach = [factor * (extent - 1) for factor, extent in zip(factors, self.extents)]
            self._check(
                dimension, start + sum(min(r, 0) for r in reach), start + sum(max(r, 0) for r in reach)
            )
            strides = [total + f * self.array.strides[dimension] for total, f in zip(strides, factors)]
            corner.append(slice(start, None))
        shape = [extent if loop in self.loops else 1 for loop, extent in enumerate(self.extents)]
        return strided(window(self.array, corner), shape, strides)

    def _indices(self, box: Box) -> tuple[Array, ...]:
        indices = expressions.apply(self.map, loop_indices(box))
        for dimension, index in enumerate(indices):
            self._check(dimension, index.min(), index.max())
        return tuple(indices)

    def read(self, box: Box) -> Array:
        return self.array[self._indices(box)] if self.view is None else part(self.view, box)

    def write(self, box: Box, value: Array) -> None:
        if self.view is None:
            self.array[self._indices(box)] = value
        else:
            part(self.view, box)[...] = value

    @cached_property
    def is_one_to_one(self) -> bool:
        """Whether different values of the loops it uses always give different elements."""
        if all(isinstance(index, AffineDimExpr) or not index.used_dims() for index in self.map.results):
            return True
        is_touched = np.zeros(self.array.shape, np.bool_)
        count = prod(self.extents[loop] for loop in self.loops)
        if count <= is_touched.size:
            is_touched[self._indices(whole(self.extents))] = True
        return int(np.count_nonzero(is_touched)) == count
