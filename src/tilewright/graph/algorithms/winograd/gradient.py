"""Compute the gradient of 3x3 filters by the transpose of Winograd's method, which saves as much.

Before:  %g = sum over pixels of %x[pixel + tap, channel] * %d[pixel, filter]

After:   %v = each 6x6 patch of %x, evaluated at 6x6 points    : tensor<14x14x6x6x64xf32>
         %e = each 4x4 tile of %d, spread over the same points : tensor<14x14x6x6x64xf32>
         %m = a sum over the tiles for each point              : tensor<6x6x64x64xf32>
         %g = the 3x3 taps, collected from %m
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, f32

from tilewright.graph.algorithms.winograd.convolution import Convolution
from tilewright.graph.algorithms.winograd.transforms import TAPS, Scheme, square, transform
from tilewright.graph.rewriting import transposed
from tilewright.ir.builder import Builder, replace
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import tensor_generics
from tilewright.ir.linalg.nest import Access, fill, generic, loop_indices
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import empty, reshape, sizes_of
from tilewright.machine import Machine


@dataclass(frozen=True)
class WinogradGradients(Pass):
    name = "winograd-gradients"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        for op in tensor_generics(module):
            # It moves as much as the convolution does when the filters are no constants.
            if (found := Convolution.of(op, self.machine, is_gradient=True)) and (scheme := found.cheapest()):
                _rewrite(found, scheme)


def _rewrite(found: Convolution, scheme: Scheme) -> None:
    op, product, builder = found.op, found.product, Builder.before(found.op)
    image = found.evaluated_image(builder, scheme)
    results = found.in_tiles(
        builder, product.rhs.access, product.n[0], scheme, scheme.tile, scheme.spread_results
    )
    channels, count = (sizes_of(builder, value)[-1] for value in (image, results))

    summed = len(found.images) + 2
    row, column, channel, own, *tile = loop_indices(4 + summed)
    zeros = fill(
        builder, builder.constant(0, f32), empty(builder, [*[Index(scheme.points)] * 2, channels, count], f32)
    )
    sums = generic(
        builder,
        [Access(image, (*tile, row, column, channel)), Access(results, (*tile, row, column, own))],
        [Access(zeros.res[0], loop_indices(4))],
        [False] * 4 + [True] * summed,
        lambda b, x: [b.pure("arith.addf", x[2], b.pure("arith.mulf", x[0], x[1]))],
    )
    points = square(scheme.points, lambda i, j: Access(sums.res[0], (i, j, channel, own)))
    taps = transform(
        builder,
        points,
        [*[Index(TAPS)] * 2, channels, count],
        (0, 1),
        scheme.collect_filter,
        found.machine.has_fma,
    ).res[0]
    stored = [*found.taps, found.channel, *product.n]
    result = transposed(builder, taps, [stored.index(loop) for loop in product.output.plain_loops() or []])
    replace(op, [reshape(builder, result, sizes_of(builder, op.res[0]), op.res[0].type)])
