"""Rules for constants, and for the ops that move elements by their position alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.importers.stablehlo.rules import Op, rule
from tilewright.importers.stablehlo.syntax import Literal
from tilewright.tensors import complex, shapes, sizes, wrapping
from tilewright.tensors.complex import Complex, Numeric, each
from tilewright.tensors.core import Tensor, as_tensor, compute, conform, scalar
from tilewright.tensors.sizes import Shape, Size


def _on_parts(names: str, moved: int | None = 1) -> Callable[[Callable[..., Tensor]], None]:
    """Registers a rule for real tensors. If complex, the first `moved` operands go a part at a time."""

    def register(function: Callable[..., Tensor]) -> None:
        @rule(names)
        def apply(op: Op, *operands: Any) -> Any:
            count = moved or len(operands)
            return each(lambda *parts: function(op, *parts, *operands[count:]), *operands[:count])

    return register


def _number(value: Any, dtype: np.dtype[Any]) -> Numeric:
    if dtype.kind == "c":
        return Complex(*(scalar(float(part), complex.part_type(dtype)) for part in (value.real, value.imag)))
    return scalar(value, dtype)


@rule("constant chlo.constant arith.constant util.unfoldable_constant")
def literal(op: Op) -> Numeric:
    value: Literal = op["value"]
    return (
        complex.constant(value.array) if value.type.shape else _number(value.array.item(), value.type.dtype)
    )


@rule("chlo.constant_like")
def _constant_like(op: Op, x: Numeric) -> Any:
    return complex.compute(x.shape, lambda *_: _number(op["value"], x.dtype))


@rule("iota dynamic_iota")
def _iota(op: Op, shape: Tensor | None = None) -> Any:
    extents = op.shape if shape is None else op.extents(shape)
    axis = op.axis("iota_dimension", len(extents))
    return complex.compute(extents, lambda *at: complex.cast(scalar(at[axis]), op.dtype))


@rule("get_dimension_size")
def _dimension_size(op: Op, x: Numeric) -> Tensor:
    wrapping.note_size(extent := x.shape[op.axis("dimension", x.rank)])
    return op.translator.numbers.make(extent, op.dtype)


@_on_parts("set_dimension_size")
def _set_dimension_size(op: Op, x: Tensor, size: Tensor) -> Tensor:
    return shapes.narrow(x, op.axis("dimension", x.rank), 0, *op.sizes(size))


@_on_parts("reshape dynamic_reshape")
def _reshape(op: Op, x: Tensor, shape: Tensor | None = None) -> Tensor:
    extents = op.shape if shape is None else op.extents(shape)
    if x.shape == tuple(extents):
        return x
    is_element = not extents and all(size == 1 for size in x.shape)
    return x[[0] * x.rank] if is_element else shapes.reshape(x, extents)


@_on_parts("broadcast_in_dim dynamic_broadcast_in_dim")
def _broadcast_in_dim(op: Op, x: Tensor, shape: Tensor | None = None) -> Tensor:
    extents = op.shape if shape is None else op.extents(shape)
    axes = op.axes("broadcast_dimensions", len(extents))
    if x.shape == tuple(extents) and axes == sorted(axes):
        return x
    stays = range(x.rank) if op.translator.is_from_jax else op.numbers("known_nonexpanding_dimensions")
    # Any other dynamic size may turn out to be 1, and then stretches.
    unsure = [
        own
        for own, (size, axis) in enumerate(zip(x.shape, axes, strict=True))
        if not isinstance(size, int) and size != extents[axis] and own not in stays
    ]
    for own in unsure:
        sizes.require_equal(
            (x.shape[own] - 1) * (x.shape[own] - extents[axes[own]]), 0, "a size cannot be broadcast"
        )
    x = conform(
        x, [size if size == 1 or own in unsure else extents[axes[own]] for own, size in enumerate(x.shape)]
    )

    def source(own: int, index: Size) -> Size:
        if own in unsure:
            return sizes.least(index, x.shape[own] - 1)
        return 0 if x.shape[own] == 1 else index

    return compute(extents, lambda *at: x[[source(own, at[axis]) for own, axis in enumerate(axes)]])


@_on_parts("broadcast")
def _broadcast(op: Op, x: Tensor) -> Tensor:
    return shapes.broadcast_to(x, [*op.numbers("broadcast_sizes"), *x.shape])


@_on_parts("transpose")
def _transpose(op: Op, x: Tensor) -> Tensor:
    return shapes.transpose(x, op.axes("permutation", x.rank))


@_on_parts("reverse")
def _reverse(op: Op, x: Tensor) -> Tensor:
    return shapes.flip(x, op.axes("dimensions", x.rank))


@_on_parts("concatenate", moved=None)
def _concatenate(op: Op, *parts: Tensor) -> Tensor:
    return shapes.concatenate(parts, op.axis("dimension", parts[0].rank))


@_on_parts("slice real_dynamic_slice")
def _slice(op: Op, x: Tensor, *bounds: Tensor) -> Tensor:
    starts, limits, steps = (
        map(op.sizes, bounds) if bounds else map(op.numbers, ("start_indices", "limit_indices", "strides"))
    )
    for start, limit, step, extent in zip(starts, limits, steps, x.shape, strict=True):
        for low, high in ((0, start), (start, limit), (limit, extent), (1, step)):
            sizes.require_at_most(low, high, "a slice is out of bounds")
    shape = [sizes.ceiling_quotient(limit - start, step) for start, limit, step in zip(starts, limits, steps)]
    return shapes.extract(x, starts, shape, steps) if x.rank else x


def clamped(starts: Sequence[Size], box: Shape, shape: Shape) -> list[Size]:
    """Where a box starts once it has been moved to lie inside a shape."""
    for size, extent in zip(box, shape, strict=True):
        sizes.require_at_most(size, extent, "a slice is larger than its operand")
    return [
        0 if size == extent else sizes.clamp(start, 0, extent - size)
        for start, size, extent in zip(starts, box, shape, strict=True)
    ]


@_on_parts("dynamic_slice")
def _dynamic_slice(op: Op, x: Tensor, *starts: Tensor) -> Tensor:
    box = op.numbers("slice_sizes")
    return (
        shapes.extract(x, clamped([op.sizes(start)[0] for start in starts], box, x.shape), box) if box else x
    )


@rule("dynamic_update_slice")
def _dynamic_update_slice(op: Op, x: Numeric, part: Numeric, *starts: Tensor) -> Any:
    place, source = clamped([op.sizes(start)[0] for start in starts], part.shape, x.shape), op.producer(1)
    if not x.rank:
        return part
    if sizes.count(part.shape) == 1 and source and source.name == "stablehlo.broadcast_in_dim":
        element: Any = op.scope[source.operands[0]][0]
        if not element.rank:  # as each step of a scan over scalars stores its result
            return each(lambda whole, one: shapes.with_element(whole, place, one), x, element)
    return each(lambda whole, box: shapes.insert(whole, box, place), x, part)


@_on_parts("pad dynamic_pad", moved=2)
def _pad(op: Op, x: Tensor, value: Tensor, *amounts: Tensor) -> Tensor:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    before, after, gaps = map(op.sizes, amounts) if amounts else map(op.numbers, names)
    if not len(before) == len(after) == len(gaps) == x.rank:
        raise Error("it needs three amounts for each dimension")
    for gap in gaps:
        sizes.require_at_most(0, gap, "interior padding cannot be negative")
    return shapes.pad(as_tensor(x), [*zip(before, after)], value, [gap + 1 for gap in gaps])  # type: ignore[misc]
