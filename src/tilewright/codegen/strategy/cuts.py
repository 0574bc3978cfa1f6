"""The ways to cut a few nested loops into tiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.cost.sizes import assumed

_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024)
_DYNAMIC_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Cut:
    tiles: dict[int, int]
    """The tile size of each loop that is cut."""

    def measure(self, loops: Sequence[int], extent_of: Callable[[int], int]) -> tuple[int, int, int]:
        """The number of tiles, the iterations of the largest, and those of all together."""
        extents = [extent_of(loop) for loop in loops]
        sizes = [max(1, min(self.tiles.get(loop, extent), extent)) for loop, extent in zip(loops, extents)]
        count = math.prod(math.ceil(extent / size) for extent, size in zip(extents, sizes))
        return count, math.prod(sizes), math.prod(extents)


def cuts(
    loops: Sequence[int], extents: Sequence[int | None], step: Callable[[int], int], threads: int
) -> list[Cut]:
    """Outer loops are cut to single steps before an inner one is cut at all. A dynamic loop is always cut."""
    found: dict[tuple[tuple[int, int], ...], None] = {} if loops else {(): None}
    for place, loop in enumerate(loops):
        if any(extents[inner] is None for inner in loops[place + 1 :]):
            continue
        steps = math.ceil(assumed(extents[loop]) / step(loop))
        parts = [*_PARTS, *range(1, threads), *(threads * times for times in (1, 2, 3)), steps]
        counts = _DYNAMIC_STEPS if extents[loop] is None else [math.ceil(steps / part) for part in parts]
        for count in counts:
            sizes = [*((outer, step(outer)) for outer in loops[:place]), (loop, count * step(loop))]
            found[tuple((own, size) for own, size in sizes if size < (extents[own] or math.inf))] = None
    return [Cut(dict(tiles)) for tiles in found]
