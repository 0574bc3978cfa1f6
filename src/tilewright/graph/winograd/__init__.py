"""Compute 3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

Before:  %y = conv ins(%x : tensor<58x58x64xf32>, %w)

After:   %v = each 6x6 patch of %x, evaluated at 6x6 points    : tensor<14x14x6x6x64xf32>
         %u = each filter of %w, evaluated at the same points  : tensor<6x6x64x64xf32>
         %m = a matrix product for each point                  : tensor<14x14x6x6x64xf32>
         %y = each 4x4 tile, interpolated from %m

The result is a little less accurate, and an infinity or NaN spreads over its tile.
"""

import math
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import SSAValue

from tilewright.graph.fold_constants import fold
from tilewright.graph.rewriting import transposed
from tilewright.graph.winograd.convolution import Convolution
from tilewright.graph.winograd.transforms import (
    POINTS,
    TAPS,
    TILE,
    evaluate_filter,
    interpolate,
    square,
    transform,
)
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_attribute
from tilewright.ir.generics import tensor_generics
from tilewright.ir.index import Index
from tilewright.ir.nest import Access, fill, generic, loop_indices
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.shaped import Slice, empty, extract_slice, reshape, sizes_of
from tilewright.ir.types import element_bytes, static_shape

_MANY_OUTPUTS = 24 * 24
"""Enough to repay transforming the filters on every call."""
_STORED_GROWTH = 0.07
"""Transformed filters are four times as large. They are stored while they add this share to the weights."""


@dataclass(frozen=True)
class Winograd(Pass):
    name = "winograd"

    def run(self, module: ModuleOp) -> None:
        convolutions = [found for op in tensor_generics(module) if (found := Convolution.of(op))]
        types = [op.result.type for op in ops_of(module, arith.ConstantOp)] if convolutions else []
        budget = _STORED_GROWTH * sum(
            math.prod(static_shape(type) or ()) * element_bytes(type) for type in types
        )
        for found in sorted(convolutions, key=lambda found: found.growth):
            stores = (
                constant_attribute(found.op.operands[found.product.rhs.position]) is not None
                and found.growth <= budget
            )
            budget -= found.growth if stores else 0
            if stores or found.outputs >= _MANY_OUTPUTS:
                # Found afresh, since an earlier rewrite may have replaced its input.
                _rewrite(Convolution.of(found.op) or found, stores)


def _rewrite(found: Convolution, stores_filters: bool) -> None:
    op, product, builder = found.op, found.product, Builder.before(found.op)
    extents, inputs = product.nest.extents(builder), found.evaluated_image(builder)
    images, tiles = sizes_of(builder, inputs)[:-5], sizes_of(builder, inputs)[-5:-3]
    points, rows = [Index(POINTS)] * 2, len(images) + 2
    channels, count = extents[found.channel], extents[product.n[0]]

    base = {found.channel: Index.loop(2), product.n[0]: Index.loop(3)}
    taps = square(TAPS, lambda i, j: found.at(product.rhs.access, base | dict(zip(found.taps, (i, j)))))
    filters = transform(builder, taps, [*points, channels, count], (0, 1), evaluate_filter)

    *shared, filter_loop, summed = loop_indices(rows + 4)
    zeros = fill(builder, builder.constant(0, f32), empty(builder, [*images, *tiles, *points, count], f32))
    products = generic(
        builder,
        [
            Access(inputs, (*shared, summed)),
            Access(filters.res[0], (*shared[rows:], summed, filter_loop)),
        ],
        [Access(zeros.res[0], (*shared, filter_loop))],
        [False] * (rows + 3) + [True],
        lambda b, x: [b.pure("arith.addf", x[2], b.pure("arith.mulf", x[0], x[1]))],
    )

    # Loops: images, tile row, row in it, tile column, column in it, filters.
    *outer, top, _, left, _, last = loop_indices(rows + 3)
    values = square(POINTS, lambda i, j: Access(products.res[0], (*outer, top, left, i, j, last)))
    sizes = [*images, tiles[0], Index(TILE), tiles[1], Index(TILE), count]
    result: SSAValue = transform(builder, values, sizes, (rows - 1, rows + 1), interpolate).res[0]
    result = reshape(builder, result, [*images, *(size * TILE for size in tiles), count])
    stored = [*found.images, *found.places, *product.n]
    result = extract_slice(builder, result, Slice.whole([extents[loop] for loop in stored]))
    result = transposed(builder, result, [stored.index(loop) for loop in product.output.plain_loops() or []])
    replace(op, [reshape(builder, result, sizes_of(builder, op.res[0]), op.res[0].type)])
    if stores_filters:
        fold(filters)
