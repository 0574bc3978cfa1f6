"""Update a part of a slice in the whole tensor, instead of taking the slice out and putting it back.

Before:  %layer = extract_slice %cache[3, 0, 0]
         %new = insert_slice %row into %layer[%at, 0]        After:  insert_slice %row into %cache[3, %at, 0]
         insert_slice %new into %cache[3, 0, 0]

That is what a write through a view, `cache[3][at] = row`, comes to. The update may also be a scatter.
"""

from collections.abc import Sequence

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import Operation, SSAValue

from tilewright.dialects import flow
from tilewright.dialects.linalg_ext import ScatterOp
from tilewright.ir.builder import Builder, replace
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.linalg.nest import Access, generic, loop_indices
from tilewright.ir.linalg.scatter import chosen, depth_of
from tilewright.ir.reshapes import only_moves_units
from tilewright.ir.shaped import Slice, empty, insert_slice, reshape, sizes_of
from tilewright.ir.types import INDEX
from tilewright.ir.worklist import Pattern


class UpdateThroughViews(Pattern):
    name = "update-through-views"
    roots = (tensor.InsertSliceOp,)
    goes_backwards = True  # The outermost view comes first.

    def rewrite(self, op: tensor.InsertSliceOp) -> None:
        if not (updates := _updates_of_own_slice(op)):
            return
        builder, whole = Builder.before(op), op.dest
        for update in updates:
            if isinstance(update, ScatterOp):
                whole = _scatter(builder, update, op, whole)
            else:
                part = _placed(builder, update, op)
                assert part is not None
                whole = insert_slice(builder, reshape(builder, update.operands[0], part.sizes), whole, part)
        replace(op, [whole])


def _unreshaped(value: SSAValue) -> tuple[SSAValue, bool]:
    """And whether nothing else uses any of the values on the way."""
    is_alone = value.has_one_use()
    while isinstance(value.owner, flow.ReshapeOp):
        value = value.owner.source
        is_alone = is_alone and value.has_one_use()
    return value, is_alone


def _within(outer: Slice, sizes: Sequence[Index], inner: Slice) -> Slice | None:
    """A slice of a slice. `sizes` are those of `outer`, give or take dimensions of size 1."""
    moving = [place for place, size in enumerate(sizes) if size != 1]
    if [sizes[place] for place in moving] != [size for size in outer.sizes if size != 1]:
        return None
    if any(part != 1 for size, part in zip(sizes, inner.sizes) if size == 1):
        return None
    places, rows = iter(moving), []
    for offset, size, stride in zip(outer.offsets, outer.sizes, outer.strides):
        if size == 1:
            rows.append((offset, size, Index(1)))
        else:
            place = next(places)
            rows.append(
                (offset + inner.offsets[place] * stride, inner.sizes[place], inner.strides[place] * stride)
            )
    return Slice(*map(list, zip(*rows))) if rows else outer


def _located(builder: Builder, value: SSAValue, whole: SSAValue) -> Slice | None:
    """Which slice of `whole` a view is."""
    if value is whole or _unreshaped(value)[0] is _unreshaped(whole)[0]:
        sizes = sizes_of(builder, whole)
        is_alike = [n for n in sizes_of(builder, value) if n != 1] == [n for n in sizes if n != 1]
        return Slice.whole(sizes) if is_alike else None
    if isinstance(op := value.owner, flow.ReshapeOp):
        return _located(builder, op.source, whole) if only_moves_units(op) else None
    if isinstance(op, tensor.ExtractSliceOp) and (outer := _located(builder, op.source, whole)):
        return _within(outer, sizes_of(builder, op.source), Slice.of(op))
    return None


def _updates_of_own_slice(op: tensor.InsertSliceOp) -> list[Operation]:
    """The updates, in order, that lead from a slice of the destination to what is put in its place."""
    updates: list[Operation] = []
    value, is_alone = _unreshaped(op.source)
    while is_alone and isinstance(update := value.owner, tensor.InsertSliceOp | ScatterOp):
        updates.insert(0, update)
        value, is_alone = _unreshaped(_destination(update))
    if not updates or not isinstance(value.owner, tensor.ExtractSliceOp):
        return []
    builder, sizes = Builder.before(op), Slice.of(op).sizes
    # Through `_within`, which writes the strides of unit dimensions alike.
    part = _within(Slice.of(op), sizes, Slice.whole(sizes))
    if part is None or _located(builder, value, op.dest) != part:
        return []
    fits = (
        _depth_in_whole(builder, each, op) if isinstance(each, ScatterOp) else _placed(builder, each, op)
        for each in updates
    )
    return updates if all(fit is not None for fit in fits) else []


def _destination(update: Operation) -> SSAValue:
    return update.outputs[0] if isinstance(update, ScatterOp) else update.operands[1]


def _placed(builder: Builder, update: Operation, op: tensor.InsertSliceOp) -> Slice | None:
    return _within(Slice.of(op), sizes_of(builder, _destination(update)), Slice.of(update))


def _depth_in_whole(builder: Builder, scatter: ScatterOp, op: tensor.InsertSliceOp) -> int | None:
    """How many dimensions of the whole its indices would name. Its slices must be whole in the others."""
    part, limits, own = Slice.of(op), sizes_of(builder, op.dest), sizes_of(builder, scatter.outputs[0])
    named = [size for size in own[: depth_of(scatter)] if size != 1]
    for depth in range(1, len(limits) + 1):
        is_rest_whole = part.select(range(depth, len(limits))).is_whole(limits[depth:])
        is_same = product(limits[depth:]) == product(own[depth_of(scatter) :])
        if is_rest_whole and is_same and [size for size in part.sizes[:depth] if size != 1] == named:
            return depth
    return None


def _scatter(builder: Builder, scatter: ScatterOp, op: tensor.InsertSliceOp, whole: SSAValue) -> SSAValue:
    part, limits, own = Slice.of(op), sizes_of(builder, whole), sizes_of(builder, scatter.outputs[0])
    before, depth, indices = depth_of(scatter), _depth_in_whole(builder, scatter, op), scatter.inputs[1]
    assert depth is not None
    batch = sizes_of(builder, indices)[: -1 if before > 1 else None]
    loops, row = loop_indices(len(batch)), [Index(depth)] * (depth > 1)
    columns = [Access(indices, (*loops, *[Index(column)] * (before > 1))) for column in range(before)]

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        given = list(zip(map(Index.of, elements), own[:before]))
        moving = (index for index, size in given if size != 1)
        place = part.locate([Index(0) if size == 1 else next(moving) for size in part.sizes[:depth]])
        # These are 0. Reading them keeps the checks that say so.
        place[0] += sum(index for index, size in given if size == 1)
        return [chosen(inner, len(batch), place)]

    output = Access(empty(builder, [*batch, *row], INDEX), loop_indices(len(batch) + len(row)))
    placed = generic(builder, columns, [output], [False] * len(output.indices), body).res[0]
    destination = reshape(builder, whole, [*limits[:depth], *own[before:]])
    operands = [scatter.inputs[0], placed, *scatter.inputs[2:], destination]
    properties = {**scatter.properties, "dimension_map": DenseArrayBase.from_list(i64, range(depth))}
    result = builder.op(scatter.name, operands, [destination.type], properties, [scatter.body.clone()])
    return reshape(builder, result.results[0], limits, whole.type)
