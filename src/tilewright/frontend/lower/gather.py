"""Turn gathers into generics that check each index and read the source at it.

Before:  %r = tensor.gather %t[%indices] gather_dims([0])
After:   %r[i, j] = linalg.generic ins(%indices[i, 0]) { check the index; tensor.extract %t[index, j] }
"""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.rewriting import (
    Lowering,
    as_tensor,
    cast_index,
    deliver,
    integers_property,
    load,
    tabulate,
)
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access, loop_indices, loop_value
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.ir.types import element_type, shape_of


def in_rows(builder: Builder, indices: SSAValue, batch_rank: int) -> SSAValue:
    """Indices with a last dimension for the coordinates, which IREE leaves out when there is one."""
    sizes = sizes_of(builder, indices)
    return (
        indices
        if len(sizes) > batch_rank
        else reshape(builder, as_tensor(builder, indices), [*sizes, Index(1)])
    )


def _slices(
    builder: Builder,
    op: Operation,
    source: SSAValue,
    indices: SSAValue,
    gathered: Sequence[int],
    masked: tuple[SSAValue, SSAValue] | None = None,
) -> SSAValue:
    """A slice of `source`, without its `gathered` dimensions, for each row of `indices`.

    `masked` is a mask of the rows, and the tensor whose slices stand where that is zero.
    """
    source_sizes, batch = sizes_of(builder, source), sizes_of(builder, indices)[:-1]
    others = [dimension for dimension in range(len(source_sizes)) if dimension not in gathered]
    sizes = [*batch, *(source_sizes[dimension] for dimension in others)]
    starts = [Access(indices, (*loop_indices(len(batch)), Index(column))) for column in range(len(gathered))]
    Requirements(builder, op).has_sizes(indices, [*batch, Index(len(gathered))], "the number of coordinates")

    def formula(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        place = {
            dimension: loop_value(body, Index.loop(loop)) for loop, dimension in enumerate(others, len(batch))
        }
        for dimension, start in zip(gathered, args):
            place[dimension] = cast_index(body, start)
            Requirements(body, op).in_bounds(
                source, dimension, Index.of(place[dimension]), source_sizes[dimension]
            )
        return load(body, source, [place[dimension] for dimension in sorted(place)])

    def where_kept(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        is_kept = body.compare("ne", args[-2], body.constant(0, args[-2].type))
        return body.branch(is_kept, lambda side: [formula(side, args)], lambda _: args[-1:])[0]

    if masked is None:
        return tabulate(builder, sizes, element_type(source.type), starts, formula)
    accesses = []
    for value, needed in zip(masked, (batch, sizes)):
        Requirements(builder, op).has_sizes(value, needed, "what the indices give")
        accesses.append(Access(as_tensor(builder, value), loop_indices(len(needed))))
    return tabulate(builder, sizes, element_type(source.type), [*starts, *accesses], where_kept)


def _gather(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (source, indices), gathered = op.operands, integers_property(op, "gather_dims")
    result = _slices(builder, op, source, indices, gathered)
    sizes = sizes_of(builder, result)
    if len(shape_of(op.results[0].type)) > len(sizes):
        for dimension in gathered:
            sizes.insert(len(shape_of(indices.type)) - 1 + dimension, Index(1))
    return [reshape(builder, result, Requirements(builder, op).stated(sizes))]


def _gather_into(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (source, indices, *masks, output), gathered = op.operands, integers_property(op, "dimension_map")
    batch_rank = len(shape_of(output.type)) - len(shape_of(source.type)) + len(gathered)
    rows = in_rows(builder, as_tensor(builder, indices), batch_rank)
    result = _slices(
        builder, op, as_tensor(builder, source), rows, gathered, (masks[0], output) if masks else None
    )
    Requirements(builder, op).has_sizes(output, sizes_of(builder, result), "what the indices give")
    return deliver(builder, result, output)


class LowerGathers(Lowering):
    name = "lower-gathers"
    rules = {"tensor.gather": _gather, "iree_linalg_ext.gather": _gather_into}
