"""Promote the operands of a matrix product that its kernel cannot read well where they lie.

Before:  linalg.generic ins(%a, %b) outs(%c)

After:   %panels = memref.alloc() : memref<KxNxf32, (k, n) -> (n floordiv 64, k, n mod 64)>
         linalg.generic ins(%b) outs(%panels) {tw.panel}   // a copy
         linalg.generic ins(%a, %panels) outs(%c)

The buffer is as large as the operand only until tiling, which shrinks it to one cache block.
An operand that another op of the dispatch computes is written as panels in the first place.
"""

import dataclasses
from dataclasses import dataclass

from xdsl.dialects import memref
from xdsl.dialects.builtin import AffineMapAttr, ModuleOp, UnitAttr
from xdsl.ir.affine import AffineMap

from tilewright.codegen.buffers.promote import promote_operand
from tilewright.cost.estimates import panel_width, stride
from tilewright.cost.register_tile import (
    REGISTER_TILE,
    RegisterTile,
    oriented,
    panel_layout,
    register_tile,
    summation_order,
)
from tilewright.cost.sizes import expected_extents, volume
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, replace
from tilewright.ir.effects import users
from tilewright.ir.indexing.affine_maps import indexing_map
from tilewright.ir.linalg.contraction import Factor
from tilewright.ir.linalg.nest import loop_indices
from tilewright.ir.passes import Pass, decline
from tilewright.ir.program import PANEL, kernel_blocks
from tilewright.ir.shaped import allocate, sizes_of
from tilewright.ir.types import element_bytes, element_type
from tilewright.machine import Machine

_FEWEST_REUSES = 3
"""Packing reads and writes the operand once more, which two trips over it do not repay."""


@dataclass(frozen=True)
class PackOperands(Pass):
    name = "pack-operands"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        for op in (op for ops in kernel_blocks(module) for op in ops):
            if (product := oriented(op)) is None:
                continue
            tile = register_tile(op, product, self.machine)
            layout = panel_layout(product, tile.width, product.rhs.access)
            if not panel_width(product.rhs.access):
                if layout is not None and self._wants_panels(op, tile):
                    _pack(op, product.rhs, layout)
                elif self._holds_mask(tile):
                    del op.attributes[REGISTER_TILE]
                    fewer = dataclasses.replace(
                        self.machine, vector_registers=self.machine.vector_registers - 1
                    )
                    tile = register_tile(op, product, fewer)
            if (layout := self._row_layout(tile)) is not None:
                _pack(op, product.lhs, layout)

    def _holds_mask(self, tile: RegisterTile) -> bool:
        """Whether a ragged last vector takes a vector register for its mask. A panel is padded instead."""
        columns = tile.product.nest.static_extents()[tile.vector] or 0
        return columns % tile.lanes != 0 and not self.machine.has_mask_registers

    def _wants_panels(self, op: GenericOp, tile: RegisterTile) -> bool:
        product, extents = tile.product, expected_extents(tile.product)
        access = product.rhs.access
        if stride(access, tile.vector) != 1 or _is_prepared(product.rhs):
            return True
        if isinstance(access.value.owner, memref.AllocOp):
            return False
        span = (
            volume(extents, product.k)
            * stride(access, summation_order(product)[-1])
            * element_bytes(access.value.type)
        )
        reuses = volume(extents, product.m) / tile.height
        if reuses < _FEWEST_REUSES or (None not in extents and span <= self.machine.l1_bytes):
            decline(op, "its right operand is small or little reused, and is read in place")
            return False
        return True

    def _row_layout(self, tile: RegisterTile) -> AffineMap | None:
        """For a transposed left operand, of which the kernel would use a few bytes of each cache line."""
        product, extents = tile.product, tile.product.nest.static_extents()
        access, summed = product.lhs.access, summation_order(product)
        loops, size = access.plain_loops(), element_bytes(access.value.type)
        step = abs(stride(access, summed[-1])) * size
        if (
            loops is None
            or step <= self.machine.line_bytes
            or volume(extents, product.k) * step <= self.machine.l1_bytes
        ):
            return None
        if volume(extents, product.n) / tile.width < _FEWEST_REUSES - 1 and not _is_prepared(product.lhs):
            return None
        order = [loop for loop in (*product.batch, *product.m, *summed) if loop in loops]
        return indexing_map(len(loops), loop_indices([loops.index(loop) for loop in order]))


def _is_prepared(factor: Factor) -> bool:
    value = factor.access.value
    return isinstance(value.owner, memref.AllocOp) and any(PANEL in user.attributes for user in users(value))


def _pack(op: GenericOp, factor: Factor, layout: AffineMap) -> None:
    value = factor.access.value
    if _is_prepared(factor):
        assert isinstance(value.owner, memref.AllocOp)
        builder = Builder.before(value.owner)
        replace(
            value.owner,
            [allocate(builder, sizes_of(builder, value), element_type(value.type), AffineMapAttr(layout))],
        )
    elif (copy := promote_operand(op, factor.position, layout=layout).copy_in) is not None:
        copy.attributes[PANEL] = UnitAttr()
