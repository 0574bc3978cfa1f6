"""Turn scatters into loops that update a copy of the destination.

Before:  %r = tm_tensor.scatter ins(%updates, %indices) outs(%t) { addf }
After:   %m = a memref with a copy of %t
         for each update u:  check %indices[u];  for each j:  %m[%indices[u], j] += %updates[u, j]
         %r = bufferization.to_tensor %m

Updates are applied in order, so where indices repeat the last one wins.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, SSAValue

from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.lower.gather import in_rows
from tilewright.frontend.rewriting import (
    Rule,
    as_new_memref,
    cast_index,
    for_each,
    integers_property,
    load,
    release,
    rewrite,
    splice,
    store,
)
from tilewright.ir.builder import Builder
from tilewright.ir.index import Index
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import Slice, sizes_of
from tilewright.ir.types import shape_of


@dataclass(frozen=True)
class LowerScatters(Pass):
    name = "lower-scatters"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, RULES)


def _scatter(
    builder: Builder,
    op: Operation,
    operands: Sequence[SSAValue],
    indexed: Sequence[int],
    window: Sequence[int],
    combine: Callable[[Builder, SSAValue, SSAValue], SSAValue],
) -> Sequence[SSAValue]:
    """`indexed` are the destination's dimensions that the indices give, and `window` those an update has."""
    updates, indices, destination = operands
    sizes, rank = sizes_of(builder, updates), len(shape_of(destination.type))
    batch = sizes[: len(sizes) - len(window)]
    extents = dict(zip(window, sizes[len(batch) :]))
    checks = Requirements(builder, op)
    checks.has_sizes(indices, [*batch, Index(len(indexed))], "what the updates need")
    limits = sizes_of(builder, destination)
    is_tensor = isinstance(destination.type, TensorType)
    memref = as_new_memref(builder, destination) if is_tensor else destination

    def update(outer: Builder, which: Sequence[SSAValue]) -> None:
        starts = [Index(0)] * rank
        for column, axis in enumerate(indexed):
            starts[axis] = Index.of(cast_index(outer, load(outer, indices, [*which, column])))
        box = Slice.box(starts, [extents.get(axis, Index(1)) for axis in range(rank)])
        Requirements(outer, op).slice_in_bounds(destination, box, limits)

        def element(inner: Builder, position: Sequence[SSAValue]) -> None:
            within = dict(zip(window, position))
            place = [start + Index.of(within.get(axis, 0)) for axis, start in enumerate(starts)]
            value = combine(inner, load(inner, updates, [*which, *position]), load(inner, memref, place))
            store(inner, value, memref, place)

        for_each(outer, list(extents.values()), element)

    for_each(builder, batch, update)
    return [release(builder, memref)] if is_tensor else []


def _combining(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    updates, indices, destination = op.operands
    indexed, rank = integers_property(op, "dimension_map"), len(shape_of(destination.type))
    if op.name == "tm_tensor.scatter":
        window = range(rank + 1 - len(shape_of(updates.type)), rank)
    else:
        window = range(len(indexed), rank)
        indices = in_rows(builder, indices, len(shape_of(updates.type)) - len(window))

    def combine(body: Builder, new: SSAValue, old: SSAValue) -> SSAValue:
        return splice(body, op.regions[0].block, [new, old])[0]

    return _scatter(builder, op, [updates, indices, destination], indexed, window, combine)


def _overwriting(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    updates, destination, indices = op.operands
    indexed, rank = integers_property(op, "scatter_dims"), len(shape_of(destination.type))
    keeps_rank = len(shape_of(updates.type)) == len(shape_of(indices.type)) - 1 + rank
    window = [axis for axis in range(rank) if keeps_rank or axis not in indexed]
    return _scatter(builder, op, [updates, indices, destination], indexed, window, lambda _, new, __: new)


RULES: dict[str, Rule] = {
    "tm_tensor.scatter": _combining,
    "iree_linalg_ext.scatter": _combining,
    "tensor.scatter": _overwriting,
}
