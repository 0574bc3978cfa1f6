"""Compute 3x3 convolutions by Winograd's F(4x4, 3x3) or F(2x2, 3x3), with 1/4 or 4/9 of the multiplications.

Before:  %y = conv ins(%x : tensor<58x58x64xf32>, %w)

After:   %v = each 6x6 patch of %x, evaluated at 6x6 points    : tensor<14x14x6x6x64xf32>
         %u = each filter of %w, evaluated at the same points  : tensor<6x6x64x64xf32>
         %m = a matrix product for each point                  : tensor<14x14x6x6x64xf32>
         %y = each 4x4 tile, interpolated from %m

The smaller tile suits small images, where fetching the larger filters would take longer than multiplying.
Each result has the rounding error of the largest in its tile, and an infinity or NaN spreads over the tile,
so the method is used only on request.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import SSAValue

from tilewright.graph.algorithms.mixtures import MOST_STORED_BYTES
from tilewright.graph.algorithms.winograd.convolution import Convolution
from tilewright.graph.algorithms.winograd.transforms import TAPS, Scheme, square, transform
from tilewright.graph.rewriting import constant_like, drop_if_spent, transposed
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_array, constant_attribute
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import tensor_generics
from tilewright.ir.linalg.nest import Access, fill, generic, loop_indices
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import Slice, empty, extract_slice, reshape, sizes_of
from tilewright.machine import Machine


@dataclass(frozen=True)
class Winograd(Pass):
    name = "winograd"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        convolutions = [
            found for op in tensor_generics(module) if (found := Convolution.of(op, self.machine))
        ]
        room = MOST_STORED_BYTES
        # The same room saves the most where the most results share each filter.
        for found in sorted(convolutions, key=lambda found: -found.outputs):
            is_constant = constant_attribute(found.op.operands[found.product.rhs.position]) is not None
            scheme = found.cheapest(stores_filters=is_constant)
            if is_constant and scheme and found.filter_bytes(scheme) > room:
                is_constant, scheme = False, found.cheapest(stores_filters=False)
            if scheme is not None:
                room -= found.filter_bytes(scheme) if is_constant else 0
                # Found afresh, since an earlier rewrite may have replaced its input.
                _rewrite(Convolution.of(found.op, self.machine) or found, scheme, is_constant)


def _evaluated_filters(builder: Builder, found: Convolution, scheme: Scheme, stores: bool) -> SSAValue:
    """`[points, points, channel, filter]`."""
    weights, last = found.product.rhs.access, found.product.n[0]
    if stores and (array := constant_array(weights.value)) is not None:
        order = [weights.indices.index(Index.loop(loop)) for loop in (*found.taps, found.channel, last)]
        return constant_like(builder, scheme.evaluated_filters(array.transpose(order)), f32)
    base = {found.channel: Index.loop(2), last: Index.loop(3)}
    taps = square(TAPS, lambda i, j: found.at(weights, base | dict(zip(found.taps, (i, j)))))
    sizes = list(map(Index, (scheme.points, scheme.points, *found.channels)))
    return transform(builder, taps, sizes, (0, 1), scheme.evaluate_filter, found.machine.has_fma).res[0]


def _rewrite(found: Convolution, scheme: Scheme, stores_filters: bool) -> None:
    op, product, builder = found.op, found.product, Builder.before(found.op)
    extents, inputs = product.nest.extents(builder), found.evaluated_image(builder, scheme)
    images, tiles = sizes_of(builder, inputs)[:-5], sizes_of(builder, inputs)[-5:-3]
    points, rows, count = [Index(scheme.points)] * 2, len(images) + 2, extents[product.n[0]]
    filters = _evaluated_filters(builder, found, scheme, stores_filters)

    *shared, filter_loop, summed = loop_indices(rows + 4)
    zeros = fill(builder, builder.constant(0, f32), empty(builder, [*images, *tiles, *points, count], f32))
    products = generic(
        builder,
        [Access(inputs, (*shared, summed)), Access(filters, (*shared[rows:], summed, filter_loop))],
        [Access(zeros.res[0], (*shared, filter_loop))],
        [False] * (rows + 3) + [True],
        lambda b, x: [b.pure("arith.addf", x[2], b.pure("arith.mulf", x[0], x[1]))],
    )

    # Loops: images, tile row, row in it, tile column, column in it, filters.
    *outer, top, _, left, _, last = loop_indices(rows + 3)
    values = square(scheme.points, lambda i, j: Access(products.res[0], (*outer, top, left, i, j, last)))
    sizes = [*images, tiles[0], Index(scheme.tile), tiles[1], Index(scheme.tile), count]
    result: SSAValue = transform(
        builder, values, sizes, (rows - 1, rows + 1), scheme.interpolate, found.machine.has_fma
    ).res[0]
    result = reshape(builder, result, [*images, *(size * scheme.tile for size in tiles), count])
    stored = [*found.images, *found.places, *product.n]
    result = extract_slice(builder, result, Slice.whole([extents[loop] for loop in stored]))
    result = transposed(builder, result, [stored.index(loop) for loop in product.output.plain_loops() or []])
    replace(op, [reshape(builder, result, sizes_of(builder, op.res[0]), op.res[0].type)])
    drop_if_spent(product.rhs.access.value)
