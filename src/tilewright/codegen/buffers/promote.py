"""Make a linalg op work on a local copy of one of its operands.

Before:  linalg.generic ins(%tile) outs(%c)

After:   %local = memref.alloc() : memref<6x64xf32>
         copy %tile to %local
         linalg.generic ins(%local) outs(%c)

An output is copied back afterwards. The CPU packs panels this way and the NPU fills its local memory;
`promote_subviews.py` is the pass that does it to every tile.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from tilewright.dialects.linalg import StructuredOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import map_indices
from tilewright.ir.linalg import nest
from tilewright.ir.linalg.nest import Access
from tilewright.ir.shaped import allocate, sizes_of
from tilewright.ir.types import element_type


@dataclass(frozen=True)
class Promotion:
    buffer: SSAValue
    copy_in: Operation | None
    """None for an output that the op overwrites without reading."""
    copy_out: Operation | None
    """None for an input."""


def promote_operand(
    op: StructuredOp,
    position: int,
    *,
    layout: AffineMap | None = None,
    space: Attribute | None = None,
    buffer: SSAValue | None = None,
    copy: Callable[[Builder, SSAValue, SSAValue], Operation] = nest.copy,
) -> Promotion:
    """Repoints operand `position`, a memref, at a local buffer with the same sizes.

    The buffer is `buffer`, or else a new `memref.alloc` with `layout` in the memory `space`. Freeing it is up
    to the caller.
    """
    before, operand = Builder.before(op), op.operands[position]
    if buffer is None:
        attribute = None if layout is None else AffineMapAttr(layout)
        buffer = allocate(before, sizes_of(before, operand), element_type(operand.type), attribute, space)
    is_output = position >= op.input_count
    copy_in = None if is_output and _is_overwritten(op, position) else copy(before, operand, buffer)
    copy_out = copy(Builder.after(op), buffer, operand) if is_output else None
    op.operands[position] = buffer
    return Promotion(buffer, copy_in, copy_out)


def _is_overwritten(op: StructuredOp, position: int) -> bool:
    """A loop that the output does not index might be empty, and then nothing is written."""
    loops = Access(op.operands[position], map_indices(op.maps[position])).plain_loops()
    is_read = op.body.block.args[position].first_use is not None
    return not is_read and loops is not None and len(loops) == len(op.reductions)
