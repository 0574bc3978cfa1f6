"""The register tile of a matrix product or convolution.

The kernel keeps `rows` x `vectors` accumulators. In each step of the sum it loads `vectors`
vectors of the right operand and broadcasts `rows` elements of the left. Every shape that fits the
registers is costed, edges included, and the cheapest wins.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass

from xdsl.ir.affine import AffineMap

from tilewright.codegen.strategy.traits import assumed, panel_width, stride, volume
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.contraction import Contraction
from tilewright.ir.index import Index, indexing_map
from tilewright.ir.types import element_bytes, is_float, shape_of
from tilewright.machine import Dot, Machine

# The core that is modelled: two multiply-adds and two loads a cycle, of four instructions in all.
_LATENCY = 4
_L2_BYTES_PER_CYCLE = 24
_MOST_VECTORS = 6
_MOST_ROW_POINTERS = 8
"""Rows whose stride is known only at run time each take a general register."""


@dataclass(frozen=True)
class RegisterTile:
    product: Contraction
    """Turned so that the vector loop is the last of `n`."""
    lanes: int
    vectors: int
    rows: dict[int, int]
    """The unrolling of `m` loops."""
    cycles: float
    """For one multiply-add, on average."""

    @property
    def vector(self) -> int:
        return self.product.n[-1]

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def height(self) -> int:
        return math.prod(self.rows.values())

    def step(self, loop: int) -> int:
        return self.width if loop == self.vector else self.rows.get(loop, 1)


def oriented(op: GenericOp) -> Contraction | None:
    """A matrix product whose output is contiguous along its last `n` loop."""
    product = Contraction.of(op)
    if product is None or not product.reuses_both:
        return None
    last = product.output.indices[-1].only_loop
    return product if last in product.n else product.swapped() if last in product.m else None


def summation_order(product: Contraction) -> list[int]:
    """The `k` loops, so that the left operand, which is read where it lies, is read in order."""
    return sorted(product.k, key=lambda loop: -abs(stride(product.lhs.access, loop)))


def panel_layout(product: Contraction, width: int) -> AffineMap | None:
    """Where packing puts each element of the right operand: in the order that the kernel reads them."""
    loops = product.rhs.access.plain_loops()
    if loops is None:
        return None
    place = {loop: Index.loop(dimension) for dimension, loop in enumerate(loops)}
    column = place[product.n[-1]]
    outer = [place[loop] for loop in (*product.batch, *product.n[:-1])]
    summed = [place[loop] for loop in summation_order(product) if loop in place]
    return indexing_map(len(loops), [*outer, column // width, *summed, column % width])


def choose_register_tile(product: Contraction, machine: Machine) -> RegisterTile:
    extents = product.nest.static_extents()
    columns = assumed(extents[product.n[-1]])
    lanes = machine.vector_bytes // element_bytes(product.output.value.type)
    lanes = min(lanes, max(2, 1 << (columns - 1).bit_length()))
    packed = panel_width(product.rhs.access)
    if packed:
        lanes = min(lanes, packed & -packed)
    widths = [packed // lanes] if packed else range(1, min(_MOST_VECTORS, math.ceil(columns / lanes)) + 1)
    candidates = [
        RegisterTile(product, lanes, vectors, rows, _cycles(product, machine, lanes, vectors, rows))
        for vectors in widths
        for rows in _row_shapes(
            product, max(1, (machine.vector_registers - _spare_registers(product, machine)) // vectors - 1)
        )
    ]
    return min(candidates, key=lambda tile: tile.cycles)


def _spare_registers(product: Contraction, machine: Machine) -> int:
    """One for the broadcast, and one more where the product needs a register before it is added."""
    last = product.nest.yielded[0].owner
    if (kind := getattr(last, "kind", None)) is not None:
        return 2 if kind.data == Dot.I16 else 1
    return 1 if machine.has_fma and is_float(product.output.value.type) else 2


def _row_shapes(product: Contraction, most: int) -> list[dict[int, int]]:
    """Part of the last `m` loop; or all of it, when it is short, and part of the one before."""
    extents = product.nest.static_extents()
    *outer, inner = product.m
    if None in shape_of(product.lhs.access.value.type)[1:]:
        most = min(most, _MOST_ROW_POINTERS)
    length = assumed(extents[inner])
    shapes = [{inner: rows} for rows in range(1, min(most, length) + 1)]
    if outer:
        shapes += [
            {outer[-1]: rows, inner: length}
            for rows in range(2, min(most // length, assumed(extents[outer[-1]])) + 1)
        ]
    return shapes


def _cycles(product: Contraction, machine: Machine, lanes: int, vectors: int, rows: dict[int, int]) -> float:
    extents = product.nest.static_extents()
    vector, size = product.n[-1], element_bytes(product.rhs.access.value.type)
    depth = volume(extents, product.k)
    from_l2 = depth * vectors * lanes * size > machine.l1_bytes // 2

    def step(height: int, width: int) -> float:
        multiplies, loads = height * width, height + width
        stream = width * lanes * size / _L2_BYTES_PER_CYCLE if from_l2 else 0
        bound = max(multiplies / 2, loads / 2, (multiplies + loads + 2) / 4, _LATENCY, stream)
        # Among equals, prefer less traffic, and fewer tiles to start and finish.
        return bound + 0.04 * loads + 0.1 * stream + (20 + multiplies) / max(depth, 1)

    heights = [_pieces(extents[loop], count, 1) for loop, count in rows.items()]
    total = sum(
        math.prod(times for _, times in parts)
        * times
        * step(math.prod(size for size, _ in parts), math.ceil(width / lanes))
        for parts in itertools.product(*heights)
        for width, times in _pieces(extents[vector], vectors * lanes, lanes)
    )
    return total * _conflict_penalty(product, machine, rows) / volume(extents, [*rows, vector])


def _pieces(extent: int | None, step: int, unit: int) -> list[tuple[int, float]]:
    """The sizes of the tiles along a loop, and how many there are of each."""
    if extent is None:
        singles = (step - unit) / 2 / unit
        return [(step, (assumed(None) - singles * unit) / step), (unit, singles)]
    return [(size, times) for size, times in ((step, extent // step), (extent % step, 1)) if size]


def _conflict_penalty(product: Contraction, machine: Machine, rows: dict[int, int]) -> float:
    """Rows a multiple of 4 KiB apart compete for the ways of one L1 set."""
    size = element_bytes(product.lhs.access.value.type)
    strides = [
        [n * stride(product.lhs.access, loop) * size for n in range(count)] for loop, count in rows.items()
    ]
    lines = {sum(offsets) // machine.line_bytes for offsets in itertools.product(*strides)}
    sets = machine.l1_bytes // machine.l1_ways // machine.line_bytes
    return 1.5 if max(Counter(line % sets for line in lines).values()) > machine.l1_ways - 2 else 1.0
