"""Fill only the border of a padded tensor, since the rest is about to be overwritten.

Before:  %z = fill : tensor<58x64xf32>             After:  %e = tensor.empty : tensor<58x64xf32>
         %p = insert_slice %x into %z[1, 0]                %b = insert_slice (fill) into %e[0, 0] step [57, 1]
                                                           %p = insert_slice %x into %b[1, 0]

Each piece of the border is a dispatch, so a small tensor is still filled whole.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp

from tilewright.cost.sizes import known_volume
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import is_uniform, uniform_element
from tilewright.ir.linalg.nest import fill
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.shaped import Slice, empty, empty_like, insert_slice, sizes_of
from tilewright.ir.surgery import replace_operand
from tilewright.ir.types import element_bytes, element_type, shape_of

_SMALLEST_INTERIOR_BYTES = 1 << 17
_MOST_PIECES = 4


class FillBorders(Pass):
    name = "fill-borders"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, tensor.InsertSliceOp):
            interior = known_volume(shape_of(op.source.type)) * element_bytes(op.dest.type)
            if interior >= _SMALLEST_INTERIOR_BYTES and is_uniform(op.dest):
                _fill_border(op)


def _fill_border(op: tensor.InsertSliceOp) -> None:
    builder, interior = Builder.before(op), Slice.of(op)
    sizes = sizes_of(builder, op.dest)
    margins = [
        (offset.static, (whole - offset - size).static)
        for whole, offset, size in zip(sizes, interior.offsets, interior.sizes)
    ]
    known = [(before, after) for before, after in margins if before is not None and after is not None]
    if known != margins or any(stride != 1 for stride in interior.strides):
        return
    pieces = list(_pieces(sizes, interior, known))
    if len(pieces) > _MOST_PIECES:
        return
    scalar, whole = uniform_element(builder, op.dest), empty_like(builder, op.dest)
    for piece in pieces:
        filled = fill(builder, scalar, empty(builder, piece.sizes, element_type(whole.type)))
        whole = insert_slice(builder, filled.res[0], whole, piece)
    replace_operand(op, 1, whole)


def _pieces(sizes: Sequence[Index], interior: Slice, margins: Sequence[tuple[int, int]]) -> Iterator[Slice]:
    """For each dimension, what lies before and after the interior and was not covered by an earlier one."""
    for dimension, (before, after) in enumerate(margins):
        end = sizes[dimension] - after
        spans = [(Index(0), before, Index(1)), (end, after, Index(1))]
        if before == after == 1:
            spans = [(Index(0), 2, end)]
        later = Slice.whole(sizes[dimension + 1 :])
        for offset, size, stride in spans:
            if size:
                yield Slice(
                    [*interior.offsets[:dimension], offset, *later.offsets],
                    [*interior.sizes[:dimension], Index(size), *later.sizes],
                    [*interior.strides[:dimension], stride, *later.strides],
                )
