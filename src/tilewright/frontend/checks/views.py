"""The run-time checks of the ops that view a memref under another type."""

from collections.abc import Callable
from itertools import combinations

from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.frontend.checks.require import Requirements, at_most, equal, within
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.memrefs.descriptors import METADATA, base_type, reassociation
from tilewright.ir.shaped import Slice, fill_shape, row_major_strides, sizes_of, unmix
from tilewright.ir.types import INDEX, element_bytes, static_layout

VIEWS = (
    *("memref.subview", "memref.cast", "memref.reinterpret_cast", "memref.transpose", "memref.expand_shape"),
    *("memref.collapse_shape", "memref.extract_strided_metadata", "memref.memory_space_cast"),
)


def expanded_sizes(builder: Builder, op: Operation) -> list[Index]:
    """The checked sizes of an `expand_shape` of a tensor or a memref."""
    checks, source = Requirements(builder, op), op.operands[0]
    sizes = unmix(op.properties["static_output_shape"], op.operands[1:])
    checks.valid_sizes(sizes)
    grouped = [product(sizes[dimension] for dimension in group) for group in reassociation(op)]
    checks.has_sizes(source, grouped, "the product of the sizes it is split into")
    return checks.stated(sizes)


def _layout(builder: Builder, memref: SSAValue) -> tuple[list[Index], Index] | None:
    """The strides and the offset, where the layout has them."""
    type = memref.type
    assert isinstance(type, MemRefType)
    if (stated := static_layout(type)) is None:
        return None
    if isinstance(type.layout, NoneAttr):
        return row_major_strides(sizes_of(builder, memref)), Index(0)
    numbers, rank = [stated[1], *stated[0]], len(stated[0])
    if None in numbers:
        results = builder.op(METADATA, [memref], [base_type(memref), *[INDEX] * (2 * rank + 1)]).results
        values = [results[1], *results[2 + rank :]]
        offset, *strides = [
            Index.of(value if number is None else number) for number, value in zip(numbers, values)
        ]
        return strides, offset
    return [Index(stride or 0) for stride in stated[0]], Index(stated[1] or 0)


def _cast(checks: Requirements) -> None:
    source, type, builder = checks.op.operands[0], checks.op.results[0].type, checks.builder
    assert isinstance(type, MemRefType)
    sizes, stated = checks.stated(sizes_of(builder, source)), static_layout(type)
    if stated is None or (actual := _layout(builder, source)) is None:
        return
    strides = row_major_strides(sizes) if isinstance(type.layout, NoneAttr) else stated[0]
    cause = f"{checks.name(source)} does not have the layout of {type}"
    if stated[1] is not None:
        checks.require(cause, equal(actual[1], stated[1]))
    for size, stride, wanted in zip(sizes, actual[0], strides):
        if wanted is not None:
            checks.require(cause, equal(stride, wanted), unless=[at_most(size, 1)])


def _collapse(checks: Requirements) -> None:
    source, builder = checks.op.operands[0], checks.builder
    sizes, groups = sizes_of(builder, source), reassociation(checks.op)
    checks.stated([product(sizes[dimension] for dimension in group) for group in groups])
    if not groups:
        checks.same_count(source, [])
    if (layout := _layout(builder, source)) is None:
        return
    strides, empty = layout[0], [equal(size, 0) for size in sizes]
    for group in groups:
        kept = [dimension for dimension in group if sizes[dimension] != 1]
        # Two dimensions are neighbours if all between them have size 1, which may show only at run time.
        for (start, outer), (end, inner) in combinations(enumerate(kept), 2):
            between = [sizes[dimension] for dimension in kept[start + 1 : end]]
            if all(size.static is None for size in between):
                units = [equal(sizes[outer], 1), equal(sizes[inner], 1)]
                checks.require(
                    f"the dimensions to collapse of {checks.name(source)} are not contiguous",
                    equal(strides[outer], strides[inner] * sizes[inner] * product(between)),
                    unless=[*empty, *units],
                )


def _expand(checks: Requirements) -> None:
    expanded_sizes(checks.builder, checks.op)


def _view(checks: Requirements) -> None:
    (source, shift, *dynamic), type = checks.op.operands, checks.op.results[0].type
    sizes, start, [limit] = fill_shape(type, dynamic), Index.of(shift), sizes_of(checks.builder, source)
    checks.valid_sizes(sizes)
    fits = at_most(product(sizes) * element_bytes(type), limit - start)
    checks.require(f"the view is out of bounds for {checks.name(source)}", at_most(0, start), fits)


def _reinterpret(checks: Requirements) -> None:
    """The view has to stay inside the memref that its source is a view of."""
    builder, view, root = checks.builder, Slice.of(checks.op), checks.op.operands[0]
    checks.valid_sizes(view.sizes)
    while isinstance(root, OpResult) and root.op.name in VIEWS:
        root = root.op.operands[0]
    if (layout := _layout(builder, root)) is None:
        return
    limit = _reach(builder, Slice([layout[1]], sizes_of(builder, root), layout[0]))[1] + 1
    first, last = _reach(builder, view)
    empty = [equal(size, 0) for size in view.sizes]
    cause = f"the view is out of bounds for {checks.name(root)}"
    checks.require(cause, at_most(0, limit), within(first, limit), within(last, limit), unless=empty)
    for size, stride in zip(view.sizes, view.strides):
        checks.require(
            cause, at_most(stride, limit), at_most(-limit, stride), unless=[*empty, equal(size, 1)]
        )


def _reach(builder: Builder, view: Slice) -> tuple[Index, Index]:
    """The lowest and the highest address of a view that is not empty."""
    first = last = view.offsets[0]
    for size, stride in zip(view.sizes, view.strides):
        distance = (size - 1) * stride
        backwards = Index(0) if stride.bounds()[0] >= 0 else builder.minimum(distance, Index(0))
        first, last = first + backwards, last + distance - backwards
    return first, last


CHECKS: dict[str, Callable[[Requirements], None]] = {
    "memref.cast": _cast,
    "memref.collapse_shape": _collapse,
    "memref.expand_shape": _expand,
    "memref.view": _view,
    "memref.reinterpret_cast": _reinterpret,
}
