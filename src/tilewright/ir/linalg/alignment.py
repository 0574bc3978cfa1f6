"""Finds the loops that several generics share, so that they can be tiled together.

Two loops are one axis when they index the same dimension of a tensor that one op writes and
another touches. Tiling an axis in all the ops at once keeps each tile's data to itself.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.program import PANEL


@dataclass(frozen=True)
class Alignment:
    axes: list[list[int]]
    """For each op, the axis of each of its loops."""
    tangled: frozenset[int]
    """The axes that cannot be tiled: one op has two loops on it, or reads a shared tensor across it."""
    nests: list[Nest]

    def rows(self) -> list[int]:
        """The axes that are parallel loops of every op, in the last op's order. A panel may lack some."""
        parallel = [
            {axis for axis, reduces in zip(axes, nest.reductions) if not reduces}
            for axes, nest in zip(self.axes, self.nests)
            if PANEL not in nest.attributes
        ]
        return [
            axis
            for axis in self.axes[-1]
            if axis not in self.tangled and all(axis in own for own in parallel)
        ]


def align(ops: Sequence[GenericOp]) -> Alignment:
    nests = [Nest.of(op) for op in ops]
    # A result is its destination, filled in; on memrefs the destination is all there is.
    written: set[SSAValue] = {value for op in ops for value in (op.res or op.outputs)}
    parents: dict[Hashable, Hashable] = {}

    def find(node: Hashable) -> Hashable:
        while (parent := parents.get(node, node)) != node:
            node = parent
        return node

    tangled: list[Hashable] = []
    for number, (op, nest) in enumerate(zip(ops, nests)):
        touched = [(access.value, access) for access in nest.accesses if access.value in written]
        for value, access in [*touched, *zip(op.res, nest.outputs)]:
            for dimension, index in enumerate(access.indices):
                if (loop := index.only_loop) is None:
                    tangled += [(value, dimension), *((number, other) for other in index.loops())]
                else:
                    parents[find((value, dimension))] = find((number, loop))
    names: dict[Hashable, int] = {}
    axes = [
        [names.setdefault(find((number, loop)), len(names)) for loop in range(nest.rank)]
        for number, nest in enumerate(nests)
    ]
    repeated = {axis for own in axes for axis in own if own.count(axis) > 1}
    return Alignment(axes, frozenset(repeated | {names.get(find(node), -1) for node in tangled}), nests)
