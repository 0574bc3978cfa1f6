"""Bring every scatter to one form: an `iree_linalg_ext.scatter` on tensors, whose indices are checked.

Before:  %r = tm_tensor.scatter ins(%updates, %indices) outs(%t : tensor<9x4x8xf32>) { addf }
After:   %checked = linalg.generic ins(%indices) { cf.assert 0 <= index < 9 }
         %r = iree_linalg_ext.scatter ins(%updates, %checked) outs(%t : tensor<9x32xf32>) { addf }

The indices name the leading dimensions in order, and a slice has at most one dimension. Whatever else an
update's window covers becomes a coordinate that counts. Updates are applied in order, so where indices
repeat the last one wins. A scatter into a memref, or one whose body uses memory, becomes plain stores.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, TensorType, i1, i64
from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.dialects.linalg_ext import ScatterOp
from tilewright.frontend.checks.require import Requirements, at_most, equal, within
from tilewright.frontend.lower.gather import in_rows
from tilewright.frontend.rewriting import (
    Lowering,
    as_new_memref,
    as_tensor,
    cast_index,
    integers_property,
    release,
    splice,
    tabulate,
)
from tilewright.ir.builder import Builder, erase, segments
from tilewright.ir.effects import touches_memory
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.linalg.nest import Access, loop_indices, loop_value
from tilewright.ir.linalg.scatter import as_stores, chosen
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.ir.types import INDEX, element_type, shape_of


@dataclass(frozen=True)
class _Scatter:
    op: Operation
    updates: SSAValue
    indices: SSAValue
    """The indices always have a last dimension, which holds the coordinates."""
    destination: SSAValue
    indexed: Sequence[int]
    """The destination's dimensions that the indices give."""
    window: Sequence[int]
    """The destination's dimensions that an update spans."""
    mask: SSAValue | None = None

    def lower(self, builder: Builder) -> Sequence[SSAValue]:
        checks, sizes = Requirements(builder, self.op), sizes_of(builder, self.updates)
        limits, rows = sizes_of(builder, self.destination), sizes[: len(sizes) - len(self.window)]
        checks.has_sizes(self.indices, [*rows, Index(len(self.indexed))], "what the updates need")
        if self.mask is not None:
            checks.has_sizes(self.mask, rows, "what the updates need")
        extents = dict(zip(self.window, sizes[len(rows) :]))
        depth = len(limits)
        while depth > 1 and depth - 1 not in self.indexed and extents.get(depth - 1) == limits[depth - 1]:
            depth -= 1
        batch = sizes[: len(sizes) - len(limits) + depth]

        # Without unit dimensions, as the graph stage leaves the ops that compute these operands.
        kept = [size for size in batch if size != 1]
        row = [Index(depth)] * (depth > 1)
        indices = reshape(builder, self._coordinates(builder, batch, depth), [*kept, *row])
        masks = [] if self.mask is None else [reshape(builder, self._spread(builder, self.mask, batch), kept)]
        inputs = [self._checked(builder, indices, masks, limits[:depth]), *masks]
        updates = as_tensor(builder, self.updates)
        is_tensor = isinstance(self.destination.type, TensorType)
        if is_tensor and not any(touches_memory(op) for body in self.op.regions for op in body.ops):
            slice = [size for size in [product(limits[depth:])] if size != 1]
            whole = reshape(builder, self.destination, [*limits[:depth], *slice])
            result = self._build(builder, [reshape(builder, updates, [*kept, *slice]), *inputs], whole, depth)
            return [reshape(builder, result.res[0], limits, self.destination.type)]
        memref = as_new_memref(builder, self.destination) if is_tensor else self.destination
        core = self._build(
            builder, [reshape(builder, updates, [*kept, *limits[depth:]]), *inputs], memref, depth
        )
        as_stores(builder, core, memref)
        erase(core)
        return [release(builder, memref)] if is_tensor else []

    def _coordinates(self, builder: Builder, batch: Sequence[Index], depth: int) -> SSAValue:
        """Computes the place of each slice along each of the first `depth` dimensions."""
        indices, rank = as_tensor(builder, self.indices), len(shape_of(self.indices.type)) - 1
        if list(self.indexed) == list(range(depth)) and rank == len(batch):
            return indices
        given = [Access(indices, (*loop_indices(rank), Index(column))) for column in range(len(self.indexed))]

        def formula(body: Builder, starts: Sequence[SSAValue]) -> SSAValue:
            place = [Index(0)] * depth
            for axis, start in zip(self.indexed, starts):
                place[axis] += Index.of(cast_index(body, start))
            for axis, loop in zip(self.window, range(rank, len(batch))):
                place[axis] += Index.of(loop_value(body, Index.loop(loop)))
            return chosen(body, len(batch), place)

        return tabulate(builder, [*batch, Index(depth)], INDEX, given, formula)

    def _spread(self, builder: Builder, mask: SSAValue, batch: Sequence[Index]) -> SSAValue:
        """An `i1` for each slice."""
        source = Access(as_tensor(builder, mask), loop_indices(len(shape_of(mask.type))))

        def formula(body: Builder, flags: Sequence[SSAValue]) -> SSAValue:
            [flag] = flags
            return flag if flag.type == i1 else body.compare("ne", flag, body.constant(0, flag.type))

        return tabulate(builder, batch, i1, [source], formula)

    def _checked(
        self, builder: Builder, indices: SSAValue, masks: Sequence[SSAValue], limits: Sequence[Index]
    ) -> SSAValue:
        sizes = sizes_of(builder, indices)
        inputs = [Access(value, loop_indices(len(shape_of(value.type)))) for value in (indices, *masks)]

        def formula(body: Builder, elements: Sequence[SSAValue]) -> SSAValue:
            index, checks = cast_index(body, elements[0]), Requirements(body, self.op)
            is_masked = [equal(Index.of(cast_index(body, flag)), 0) for flag in elements[1:]]
            column = Index.of(loop_value(body, Index.loop(len(sizes) - 1))) if len(limits) > 1 else Index(0)
            for axis, limit in enumerate(limits):
                cause = f"the slice is out of bounds for {checks.place(self.destination, axis)}"
                is_other = [at_most(column, axis - 1), at_most(axis + 1, column)]
                checks.require(cause, within(Index.of(index), limit), unless=[*is_masked, *is_other])
            return index

        return tabulate(builder, sizes, INDEX, inputs, formula)

    def _build(self, builder: Builder, inputs: Sequence[SSAValue], whole: SSAValue, depth: int) -> ScatterOp:
        block = Block(arg_types=[element_type(whole.type)] * 2)
        body = builder.inside(block)
        combined = splice(body, self.op.regions[0].block, block.args) if self.op.regions else block.args[:1]
        body.op("iree_linalg_ext.yield", combined)
        # Windows that start at different places may still overlap.
        unique = self.op.properties.get("unique_indices")
        is_unique = (
            isinstance(unique, IntegerAttr) and unique.value.data and not {*self.indexed} & {*self.window}
        )
        properties = {
            "dimension_map": DenseArrayBase.from_list(i64, range(depth)),
            "unique_indices": IntegerAttr.from_bool(bool(is_unique)),
            **segments(len(inputs), 1),
        }
        types = [whole.type] if isinstance(whole.type, TensorType) else []
        op = builder.op(ScatterOp.name, [*inputs, whole], types, properties, [Region(block)])
        assert isinstance(op, ScatterOp)
        return op


def _windows(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    updates, indices, destination = op.operands
    rank = len(shape_of(destination.type))
    window = range(rank + 1 - len(shape_of(updates.type)), rank)
    return _Scatter(op, updates, indices, destination, integers_property(op, "dimension_map"), window).lower(
        builder
    )


def _slices(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    updates, indices, *masks, destination = op.operands
    indexed = integers_property(op, "dimension_map")
    window = range(len(indexed), len(shape_of(destination.type)))
    indices = in_rows(builder, indices, len(shape_of(updates.type)) - len(window))
    updates = _fitted(builder, op, updates, destination, window)
    return _Scatter(op, updates, indices, destination, indexed, window, *masks).lower(builder)


def _overwriting(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    updates, destination, indices = op.operands
    indexed, rank = integers_property(op, "scatter_dims"), len(shape_of(destination.type))
    keeps_rank = len(shape_of(updates.type)) == len(shape_of(indices.type)) - 1 + rank
    window = [axis for axis in range(rank) if keeps_rank or axis not in indexed]
    return _Scatter(op, updates, indices, destination, indexed, window).lower(builder)


def _fitted(
    builder: Builder, op: Operation, updates: SSAValue, destination: SSAValue, window: Sequence[int]
) -> SSAValue:
    """The updates, checked to hold whole slices of the destination and stated in its sizes."""
    sizes, limits = sizes_of(builder, updates), sizes_of(builder, destination)
    sizes[len(sizes) - len(window) :] = [limits[axis] for axis in window]
    Requirements(builder, op).has_sizes(updates, sizes, "that of the destination")
    return reshape(builder, as_tensor(builder, updates), sizes)


class LowerScatters(Lowering):
    name = "lower-scatters"
    rules = {
        "tm_tensor.scatter": _windows,
        "iree_linalg_ext.scatter": _slices,
        "tensor.scatter": _overwriting,
    }
