"""Compute a transposed convolution without multiplying by the zeros that spread its input out.

Before:  %z = insert_slice %x into %zeros step [2]
         %y = conv ins(%z, %w)

After:   %even = conv ins(%x, %w[0::2])        %odd = conv ins(%x[1:], %w[1::2])
         %y = %even and %odd, interleaved

The outputs of one phase, a position modulo the step, all meet the input through the same few taps.
The weights must be finite constants, so that the products left out are zero.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.graph.rewriting import constant_like, rebuilt, replace_results
from tilewright.graph.simplification.drop_unit_dims import drop_unit_loops
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_array, constant_number
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction, Factor
from tilewright.ir.linalg.generics import (
    WIDENINGS,
    is_uniform,
    starts_at_zero,
    tensor_generics,
    uniform_element,
)
from tilewright.ir.linalg.nest import Access, fill, loop_indices
from tilewright.ir.passes import Pass, decline
from tilewright.ir.shaped import Slice, empty, extract_slice, insert_slice, sizes_of
from tilewright.ir.types import element_type

_MOST_PHASES = 16


class SkipZeros(Pass):
    name = "skip-inserted-zeros"

    def run(self, module: ModuleOp) -> None:
        for op in tensor_generics(module):
            if (product := Contraction.of(op)) is None or not product.is_windowed:
                continue
            insert, weights = product.lhs.access.value.owner, constant_array(product.rhs.access.value)
            if not isinstance(insert, tensor.InsertSliceOp) or not (spreads := _spreads(product, insert)):
                continue
            if weights is None or not np.isfinite(weights).all():
                decline(op, "its weights may be infinite, and then the zeros count")
            elif math.prod(spread.step for spread in spreads) > _MOST_PHASES:
                decline(op, "it has too many phases")
            elif starts_at_zero(op):
                _rewrite(op, product, insert, weights, spreads)


@dataclass(frozen=True)
class _Spread:
    """A dimension of the image, read at `place + tap`, that is zero except at `offset + step * i`."""

    dimension: int
    place: int
    tap: int
    offset: int
    step: int


def _only_widens(side: Factor) -> bool:
    return all(step.name in WIDENINGS for step in side.steps)


def _spreads(product: Contraction, insert: tensor.InsertSliceOp) -> list[_Spread]:
    """Empty unless every spread dimension has the form above."""
    part, extents, image = Slice.of(insert), product.nest.static_extents(), product.lhs.access
    taps = set(product.k) & set(product.rhs.access.plain_loops() or [])
    if not (is_uniform(insert.dest) and _only_widens(product.lhs) and _only_widens(product.rhs)):
        return []
    if constant_number(uniform_element(Builder.before(insert), insert.dest)) != 0:
        return []
    spreads = []
    for dimension, (index, offset, step) in enumerate(zip(image.indices, part.offsets, part.strides)):
        if step == 1:
            continue
        pairs = itertools.product(product.m, taps)
        window = next((pair for pair in pairs if index == Index.loop(pair[0]) + Index.loop(pair[1])), None)
        if window is None or offset.static is None or (step.static or 0) < 1:
            return []
        is_alone = sum(bool(other.loops() & set(window)) for other in image.indices) == 1
        if not is_alone or any(extents[loop] is None for loop in window):
            return []
        spreads.append(_Spread(dimension, *window, offset.static, step.constant))
    return spreads


def _rewrite(
    op: GenericOp, product: Contraction, insert: tensor.InsertSliceOp, weights: Array, spreads: list[_Spread]
) -> None:
    builder, nest = Builder.before(op), product.nest
    image, zero = _dense_image(builder, insert, spreads), uniform_element(builder, op.outputs[0])
    written, filtered = product.output.plain_loops() or [], product.rhs.access.plain_loops() or []
    result = empty(builder, sizes_of(builder, op.res[0]), zero.type)
    for phases in itertools.product(*(range(spread.step) for spread in spreads)):
        extents = nest.extents(builder)
        starts, steps = [0] * nest.rank, [1] * nest.rank
        offsets, sizes = [Index(0)] * len(product.lhs.access.indices), sizes_of(builder, image)
        for spread, phase in zip(spreads, phases):
            first_tap = (spread.offset - phase) % spread.step
            for loop, start in ((spread.place, phase), (spread.tap, first_tap)):
                starts[loop], steps[loop] = start, spread.step
                extents[loop] = Index(len(range(start, extents[loop].constant, spread.step)))
            offsets[spread.dimension] = Index((phase + first_tap) // spread.step)
            sizes[spread.dimension] = extents[spread.place] + extents[spread.tap] - 1
        place = Slice(*([Index.of(own[loop]) for loop in written] for own in (starts, extents, steps)))
        if 0 in place.sizes:
            continue
        part = fill(builder, zero, empty(builder, place.sizes, zero.type))
        if 0 not in extents:
            taps = weights[tuple(slice(starts[loop], None, steps[loop]) for loop in filtered)]
            inputs = list(nest.inputs)
            for side, value in (
                (product.lhs, extract_slice(builder, image, Slice.box(offsets, sizes))),
                (product.rhs, constant_like(builder, taps, element_type(product.rhs.access.value.type))),
            ):
                inputs[side.position] = Access(value, side.access.indices)
            outputs = [Access(part.res[0], product.output.indices)]
            part = rebuilt(builder, nest, inputs, outputs, nest.reductions, extents, loop_indices(nest.rank))
        result = insert_slice(builder, part.res[0], result, place)
        drop_unit_loops(part)
    replace_results(builder, op, [result])


def _dense_image(builder: Builder, insert: tensor.InsertSliceOp, spreads: list[_Spread]) -> SSAValue:
    """The image with its padding, but without the rows and columns that hold only zeros."""
    part, sizes = Slice.of(insert), sizes_of(builder, insert.dest)
    offsets = list(part.offsets)
    for spread in spreads:
        sizes[spread.dimension] = (sizes[spread.dimension] - spread.offset % spread.step).ceil_div(
            spread.step
        )
        offsets[spread.dimension] = Index(spread.offset // spread.step)
    zero = uniform_element(builder, insert.dest)
    zeros = fill(builder, zero, empty(builder, sizes, zero.type)).res[0]
    return insert_slice(builder, insert.source, zeros, Slice.box(offsets, part.sizes))
