"""Places in a generic's iteration space."""

from dataclasses import dataclass

from tilewright.codegen.vectorize.lanes import Mask
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access


@dataclass(frozen=True)
class Point:
    """One vector of iterations; or, before all loops are entered, where it lies along some of them."""

    loops: tuple[Index, ...]
    mask: Mask | None = None
    slot: int = 0
    """Which of the tile's vectors along the vector loop it is."""
    in_unknown_edge: bool = False

    def along(self, loop: int, step: "Point") -> "Point":
        loops = (*self.loops[:loop], step.loops[0], *self.loops[loop + 1 :])
        return Point(
            loops, self.mask or step.mask, self.slot + step.slot, self.in_unknown_edge or step.in_unknown_edge
        )


def follow(point: Point, ours: Access, theirs: Access) -> Point:
    """The point of another op that touches the same element of a shared buffer."""
    loops = dict(zip(theirs.plain_loops() or [], ours.at(point.loops).indices))
    return Point(tuple(loops[loop] for loop in range(len(loops))), point.mask)
