"""Compute only the part of a result that is used.

Before:  %all = matmul ins(%h, %w) : tensor<?x49152xf32>      After:  %row = extract_slice %h[%last, 0]
         %r = extract_slice %all[%last, 0] [1, 49152]                 %r = matmul ins(%row, %w)

The slice moves on through the ops before, for as long as all users of each want the same part. So of a
language model's last layers, only the last position runs. An op that holds a check is computed whole.
"""

from xdsl.dialects import tensor
from xdsl.ir import SSAValue

from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import split_loops
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.effects import users
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import GenericPattern, is_regular
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.linalg.tiles import Span, build_tile, granularity, operand_slice
from tilewright.ir.passes import walk
from tilewright.ir.reshapes import refine, sides
from tilewright.ir.shaped import Slice, extract_slice, reshape, sizes_of
from tilewright.ir.surgery import precedes
from tilewright.ir.types import shape_of


class NarrowToSlices(GenericPattern):
    name = "narrow-to-slices"
    goes_backwards = True

    def rewrite(self, op: GenericOp) -> None:
        if len(op.res) == 1:
            _narrow(_past_reshape(op))


def _slices(value: SSAValue) -> list[tensor.ExtractSliceOp]:
    """The value's users in order, if all take the same small box of it."""
    found = [op for op in users(value) if isinstance(op, tensor.ExtractSliceOp)]
    if (
        not found
        or len(found) < len(users(value))
        or any(op.parent is not value.owner.parent for op in found)
    ):
        return []
    part = Slice.of(found[0])
    if any(Slice.of(op) != part for op in found[1:]) or any(stride != 1 for stride in part.strides):
        return []
    is_small = any(
        size.static is not None and (extent is None or 2 * size.static <= extent) and size != 0
        for size, extent in zip(part.sizes, shape_of(value.type))
    )
    first = next(op for op in found if all(other is op or precedes(op, other) for other in found))
    return [first, *(op for op in found if op is not first)] if is_small else []


def _past_reshape(op: GenericOp) -> GenericOp:
    """Where a reshape before the slice only splits dimensions, the op splits its loops to match."""
    view = op.res[0].get_user_of_unique_use()
    if not isinstance(view, flow.ReshapeOp) or not _slices(view.result):
        return op
    nest, refinement = Nest.of(op), refine(*sides(view))
    written = nest.outputs[0].plain_loops()
    is_plain = all(access.plain_loops() is not None for access in nest.accesses)
    if refinement is None or refinement.splits_result or written is None or not is_plain:
        return op
    builder = Builder.before(view)  # Which is where the new sizes are known.
    parts = [[extent] for extent in nest.extents(builder)]
    for loop, sizes in zip(written, refinement.source):
        parts[loop] = sizes
    if sum(len(parts[loop]) for loop in written) != len(sides(view)[1]):
        return op
    moved = builder.insert(op.clone())
    new = split_loops(moved, parts)
    erase(moved)
    replace(view, new.res)
    erase(op)
    return new


def _narrow(op: GenericOp) -> None:
    slices, nest = _slices(op.res[0]), Nest.of(op)
    written = nest.outputs[0].plain_loops()
    if not slices or written is None or not is_regular(nest):
        return
    # After the slice's own checks, on which the new slices rely.
    builder, part = Builder.before(slices[0]), Slice.of(slices[0])
    extents = nest.extents(builder)
    cut: dict[int, Span] = {
        loop: (offset, size)
        for loop, offset, size in zip(written, part.offsets, part.sizes)
        if (offset, size) != (Index(0), extents[loop])
    }
    is_checked = any(inner.name == "cf.assert" for inner in walk(op))
    if is_checked or any(nest.reductions[loop] or granularity(nest, loop) != 1 for loop in cut):
        return
    accesses = [
        Access(extract_slice(builder, own.value, operand_slice(builder, own, cut, extents)), own.indices)
        if own.loops() & set(cut)
        else own
        for own in nest.accesses
    ]
    new = build_tile(builder, nest, accesses, cut)
    for slice in slices:
        here = Builder.before(slice)
        replace(slice, [reshape(here, new.res[0], sizes_of(here, slice.result), slice.result.type)])
