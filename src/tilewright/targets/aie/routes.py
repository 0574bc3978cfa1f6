"""Reads distributed work: its loops, and the way of each operand between host memory and a core."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.dialects import scf
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilewright.dialects.aie import ArrayOp
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.effects import users
from tilewright.ir.indexing.index import Index, Leaf, Variable
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.memrefs.descriptors import describe, root_of
from tilewright.ir.passes import ops_of
from tilewright.ir.types import element_bytes, static_shape
from tilewright.targets.aie.model.trace import trip_count
from tilewright.targets.aie.patterns import Dimension
from tilewright.targets.aie.work import Loops, Mapping


def byte_size(memref: SSAValue) -> int:
    return math.prod(static_shape(memref.type) or ()) * element_bytes(memref.type)


@dataclass(frozen=True)
class Route:
    """One operand of a core, of which the host program holds the whole."""

    local: SSAValue
    """The buffer in the core."""
    argument: int
    offset: Index
    """The byte at which a tile starts in host memory, in terms of the loop counters."""
    in_host: list[Dimension]
    """A tile in host memory, in the order in which it streams."""
    in_memory_tile: list[Dimension]
    """A tile in the memory tile, in the order of the core's buffer. Empty for an extra."""

    @property
    def size(self) -> int:
        return math.prod(size for size, _ in self.in_host)

    def stride(self, counter: Leaf) -> int:
        return self.offset.terms.get(counter, 0)


@dataclass(frozen=True)
class Work:
    mapping: Mapping
    zero: GenericOp
    multiply: GenericOp
    finish: GenericOp
    rounds: list[scf.ForOp]
    steps: list[scf.ForOp]
    row: Leaf
    column: Leaf
    """The counters of the loop over cores, which has no dimension for a single row or column."""
    lhs: Route
    rhs: Route
    result: Route
    lhs_extras: list[Route]
    rhs_extras: list[Route]

    @property
    def has_finish(self) -> bool:
        """Whether finishing is more than a copy, so that sums and results need separate buffers."""
        nest = Nest.of(self.finish)
        return nest.yielded[0] is not nest.body.args[0]

    @staticmethod
    def of(array: ArrayOp) -> Work:
        mapping, [cores] = Mapping.of(array), ops_of(array, scf.ParallelOp)
        generics = ops_of(cores, GenericOp)
        multiply = next(op for op in generics if any(op.reductions))
        zero, finish = (op for op in generics if op is not multiply and multiply.outputs[0] in op.operands)
        extras: dict[bool, list[Route]] = {True: [], False: []}
        for extra in Nest.of(finish).inputs[1:]:
            extras[Loops.of(multiply).row_block in extra.loops()].append(_route(extra.value, finish))
        return Work(
            mapping,
            zero,
            multiply,
            finish,
            [loop for loop in ops_of(array, scf.ForOp) if not cores.is_ancestor(loop)],
            ops_of(cores, scf.ForOp),
            cores.body.block.args[0] if mapping.rows > 1 else Variable("row"),
            cores.body.block.args[-1] if mapping.columns > 1 else Variable("column"),
            _route(multiply.inputs[0], multiply),
            _route(multiply.inputs[1], multiply),
            _route(finish.outputs[0], finish),
            extras[True],
            extras[False],
        )


def total_trips(loops: Sequence[scf.ForOp]) -> int:
    return math.prod(map(trip_count, loops))


def _route(local: SSAValue, user: Operation) -> Route:
    """Follows the copies from a core's buffer outwards."""
    hops: list[list[Dimension]] = []
    inner = local
    while not isinstance(root := root_of(inner), BlockArgument):
        [copy] = [op for op in users(inner) if op is not user and isinstance(op, GenericOp)]
        near, far = sorted(Nest.of(copy).accesses, key=lambda access: access.value is not inner)
        descriptor = describe(Builder.before(copy), far.value)
        hops.append(_dimensions(near, far, descriptor.strides))
        inner, user = far.value, copy
    in_host = [dimension for dimension in hops[-1] if dimension.stride or len(hops) > 1]
    offset = descriptor.offset * element_bytes(local.type)
    return Route(local, root.index, offset, in_host, hops[0] if len(hops) > 1 else [])


def _dimensions(near: Access, far: Access, strides: Sequence[Index]) -> list[Dimension]:
    """The far side of a copy, walked in the order of the near side."""
    size = element_bytes(near.value.type)
    steps = {index: cast(int, stride.static) * size for index, stride in zip(far.indices, strides)}
    shape = static_shape(near.value.type) or ()
    return [
        *(Dimension(extent, steps[index]) for extent, index in zip(shape, near.indices)),
        Dimension(size, 1),
    ]
