"""Vector ops that combine lanes: reductions, contractions, outer products and scans."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, SSAValue

from tilewright.codegen.vectors.lanes import (
    Rule,
    Site,
    as_type,
    as_vector,
    concatenate,
    lane_count,
    merge,
    numbered,
    take,
)
from tilewright.elements import Array
from tilewright.ir.builder import Builder
from tilewright.ir.reduction import Combiner
from tilewright.ir.types import bit_width, element_type, is_float, with_element

_STEP_LANES = 64
"""A reduction to few lanes takes several terms in each step, up to about this many lanes."""


def _combiner(site: Site, type: Attribute) -> Combiner:
    kind = "add" if site.setting("kind") is None else str(site.setting("kind").data.value)
    suffix = ("f" if is_float(type) else "i") if kind in ("add", "mul", "and", "or", "xor") else ""
    return Combiner(f"arith.{kind}{suffix}")


def _converted(builder: Builder, value: SSAValue, element: Attribute) -> SSAValue:
    if element_type(value.type) == element:
        return value
    widens = bit_width(element) > bit_width(value.type)
    name = ("extf" if widens else "truncf") if is_float(element) else ("extsi" if widens else "trunci")
    return builder.pure(f"arith.{name}", value, type=with_element(value.type, element))


def _working_type(type: Attribute) -> Attribute:
    """Narrow floats accumulate in f32 and round once."""
    return f32 if is_float(type) and bit_width(type) < 32 else element_type(type)


def _multiply(builder: Builder, left: SSAValue, right: SSAValue) -> SSAValue:
    return builder.pure("arith.mulf" if is_float(left.type) else "arith.muli", left, right)


def fold_rows(builder: Builder, combiner: Combiner, rows: SSAValue, width: int) -> SSAValue:
    """Combines the runs of `width` lanes into one, by halves."""
    while (count := lane_count(rows) // width) > 1:
        half = count // 2 * width
        lower, upper = (take(builder, rows, start + np.arange(half)) for start in (0, half))
        folded = builder.pure(combiner.name, lower, upper)
        # An odd row waits for the next round.
        kept = np.concatenate([np.arange(half), 3 * half + np.arange(width)])
        rows = merge(builder, folded, rows, kept) if count % 2 else folded
    return rows


def _reduce(
    site: Site,
    space: Sequence[int],
    kept: Sequence[int],
    terms: Callable[[Array], SSAValue],
    initial: SSAValue | None,
) -> list[SSAValue]:
    """Combines `terms` over the axes of `space` that are not `kept`. `terms` gets points of the space, by number."""
    builder, type = site.builder, site.op.results[0].type
    combiner, working = _combiner(site, type), _working_type(type)
    order = [*(axis for axis in range(len(space)) if axis not in kept), *kept]
    width = math.prod(space[axis] for axis in kept)
    points = numbered(space).transpose(order).reshape(-1, width)
    total = None if initial is None else _converted(builder, as_vector(builder, initial), working)
    step = max(_STEP_LANES // width, 1)
    for first in range(0, len(points), step):
        chunk = points[first : first + step]
        rows = _converted(builder, terms(chunk), working)
        if site.mask is not None:
            neutral = builder.constant(combiner.neutral(working), rows.type)
            rows = builder.select(take(builder, site.mask, chunk), rows, neutral)
        row = fold_rows(builder, combiner, rows, width)
        total = row if total is None else builder.pure(combiner.name, total, row)
    assert total is not None
    return [as_type(builder, _converted(builder, total, element_type(type)), type)]


def _reduction(site: Site) -> list[SSAValue]:
    (source, *initial), shape = site.op.operands, site.shapes[0]
    reduced = range(len(shape)) if site.setting("reduction_dims") is None else site.integers("reduction_dims")
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    return _reduce(
        site, shape, kept, lambda points: take(site.builder, source, points), next(iter(initial), None)
    )


def _products(site: Site, space: Sequence[int], axes: Sequence[Sequence[int]]) -> Callable[[Array], SSAValue]:
    """The product of the first two operands at points of `space`. `axes` says which of its axes index each."""
    builder, working = site.builder, _working_type(site.op.results[0].type)
    coordinates = np.indices(space, sparse=True)
    factors = [_converted(builder, as_vector(builder, value), working) for value in site.op.operands[:2]]
    positions = [
        np.broadcast_to(site.positions(side)[tuple(coordinates[axis] for axis in axes[side])], space).ravel()
        for side in (0, 1)
    ]
    return lambda points: _multiply(
        builder, *(take(builder, f, p[points]) for f, p in zip(factors, positions))
    )


def _contract(site: Site) -> list[SSAValue]:
    axes = [[result.position for result in map.data.results] for map in site.setting("indexing_maps")]
    extents = {axis: size for side in range(3) for axis, size in zip(axes[side], site.shapes[side])}
    space = [extents[axis] for axis in range(len(extents))]
    return _reduce(site, space, axes[2], _products(site, space, axes), site.op.operands[2])


def _outer_product(site: Site) -> list[SSAValue]:
    space = site.result_shape
    terms = _products(site, space, [[0], list(range(1, len(space)))])
    return _reduce(site, space, range(len(space)), terms, next(iter(site.op.operands[2:]), None))


def _scan(site: Site) -> list[SSAValue]:
    builder, (source, initial) = site.builder, site.op.operands
    combiner, axis = _combiner(site, source.type), site.setting("reduction_dim").value.data
    slices = np.moveaxis(site.positions(0), axis, 0)
    rows = [take(builder, source, positions) for positions in slices]
    if not site.setting("inclusive").value.data:
        rows = [initial, *rows[:-1]]
    totals = list(accumulate(rows, partial(builder.pure, combiner.name)))
    return [take(builder, concatenate(builder, totals), np.argsort(slices, axis=None)), totals[-1]]


RULES: dict[str, Rule] = {
    "vector.reduction": _reduction,
    "vector.multi_reduction": _reduction,
    "vector.contract": _contract,
    "vector.outerproduct": _outer_product,
    "vector.scan": _scan,
}
