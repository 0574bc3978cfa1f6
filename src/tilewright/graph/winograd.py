"""Compute 3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

Before:  %y = conv ins(%x : tensor<58x58x64xf32>, %w)

After:   %v = each 6x6 patch of %x, evaluated at 6x6 points    : tensor<14x14x6x6x64xf32>
         %u = each filter of %w, evaluated at the same points  : tensor<6x6x64x64xf32>
         %m = a matrix product for each point                  : tensor<14x14x6x6x64xf32>
         %y = each 4x4 tile, interpolated from %m

Rows and filters are read as polynomials and evaluated at 0, +-A, +-B and infinity. Each transform
is one generic whose body selects by the point's index; those loops get unrolled, which leaves only
the arithmetic. The result is a little less accurate, and an infinity or NaN spreads over its tile.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import SSAValue

from tilewright.cost.sizes import known_volume
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.fold_constants import fold
from tilewright.graph.rewriting import transposed
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_attribute
from tilewright.ir.contraction import Contraction
from tilewright.ir.generics import starts_at_zero, tensor_generics
from tilewright.ir.index import Index
from tilewright.ir.nest import Access, fill, generic, loop_indices, loop_value
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.shaped import Slice, empty, extract_slice, insert_slice, reshape, sizes_of
from tilewright.ir.types import element_bytes, element_type, static_shape

# Closer to 1 than the usual 1 and 2, which makes the rounding error several times smaller.
_A, _B = math.sqrt(0.5), math.sqrt(2)
_TILE, _TAPS, _POINTS = 4, 3, 6
_FEWEST_CHANNELS = 32
_FEWEST_OUTPUTS = 14 * 14
_MANY_OUTPUTS = 24 * 24
"""Enough to repay transforming the filters on every call."""
_STORED_GROWTH = 0.07
"""Transformed filters are four times as large. They are stored while they add this share to the weights."""


@dataclass(frozen=True)
class Winograd(Pass):
    name = "winograd"

    def run(self, module: ModuleOp) -> None:
        convolutions = [found for op in tensor_generics(module) if (found := _Convolution.of(op))]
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
                _rewrite(_Convolution.of(found.op) or found, stores)


@dataclass(frozen=True)
class _Convolution:
    op: GenericOp
    product: Contraction
    """With the image on the left."""
    images: list[int]
    """The loops over a batch of images."""
    places: list[int]
    taps: list[int]
    channel: int
    outputs: int
    """For each filter."""

    @property
    def growth(self) -> int:
        return 3 * 4 * math.prod(static_shape(self.product.rhs.access.value.type) or ())

    @staticmethod
    def of(op: GenericOp) -> "_Convolution | None":
        product = Contraction.of(op)
        if (
            product is None
            or not product.is_windowed
            or product.batch
            or product.lhs.steps
            or product.rhs.steps
        ):
            return None
        product = product.swapped() if product.rhs.access.plain_loops() is None else product
        extents, filters = product.nest.static_extents(), product.rhs.access
        windows = [
            (place, tap)
            for place in product.m
            for tap in product.k
            if Index.loop(place) + Index.loop(tap) in product.lhs.access.indices and extents[tap] == _TAPS
        ]
        if (
            len(windows) != 2
            or len(product.k) != 3
            or len(product.n) != 1
            or element_type(filters.value.type) != f32
        ):
            return None
        places, taps = (list(loops) for loops in zip(*windows))
        images, channels = [n for n in product.m if n not in places], [n for n in product.k if n not in taps]
        plain = [index.only_loop for index in product.lhs.access.indices if index.only_loop is not None]
        if (
            len(channels) != 1
            or sorted(plain) != sorted(images + channels)
            or len(plain) + 2 != len(product.lhs.access.indices)
        ):
            return None
        height, width, depth, count = (extents[loop] or 0 for loop in (*places, *channels, *product.n))
        fills_tiles = height * width > 0.7 * _round_up(height) * _round_up(width)
        outputs = height * width * known_volume(extents[loop] for loop in images)
        pays = min(depth, count) >= _FEWEST_CHANNELS and outputs >= _FEWEST_OUTPUTS and fills_tiles
        is_simple = (
            len(filters.plain_loops() or []) == 4 and static_shape(filters.value.type) and starts_at_zero(op)
        )
        return (
            _Convolution(op, product, images, places, taps, channels[0], outputs)
            if pays and is_simple
            else None
        )


def _round_up(size: int) -> int:
    return size + -size % _TILE


def _rewrite(found: _Convolution, stores_filters: bool) -> None:
    op, product, builder = found.op, found.product, Builder.before(found.op)
    extents = product.nest.extents(builder)
    images, tiles = (
        [extents[loop] for loop in found.images],
        [extents[loop].ceil_div(_TILE) for loop in found.places],
    )
    points, rows = [Index(_POINTS)] * 2, len(images) + 2
    channels, count = extents[found.channel], extents[product.n[0]]

    def moved(access: Access, where: dict[int, Index]) -> Access:
        return access.at([where.get(loop, Index(0)) for loop in range(product.nest.rank)])

    # Loops: images, 2 over tiles, 2 over points, channels.
    *outer, top, left, _, _, channel = loop_indices(rows + 3)
    order = sorted(
        range(rows + 1), key=lambda place: product.lhs.access.indices[place].only_loop == found.channel
    )
    source = product.lhs.access
    image = Access(transposed(builder, source.value, order), tuple(source.indices[place] for place in order))
    image = _padded(builder, image, dict(zip(found.places, tiles)))
    base = dict(
        zip([*found.images, *found.places, found.channel], [*outer, top * _TILE, left * _TILE, channel])
    )
    patch = _grid(_POINTS, lambda i, j: moved(image, base | dict(zip(found.taps, (i, j)))))
    inputs = _transform(builder, patch, [*images, *tiles, *points, channels], (rows, rows + 1), _evaluate_row)

    base = {found.channel: Index.loop(2), product.n[0]: Index.loop(3)}
    taps = _grid(_TAPS, lambda i, j: moved(product.rhs.access, base | dict(zip(found.taps, (i, j)))))
    filters = _transform(builder, taps, [*points, channels, count], (0, 1), _evaluate_filter)

    *shared, filter_loop, summed = loop_indices(rows + 4)
    zeros = fill(builder, builder.constant(0, f32), empty(builder, [*images, *tiles, *points, count], f32))
    products = generic(
        builder,
        [
            Access(inputs.res[0], (*shared, summed)),
            Access(filters.res[0], (*shared[rows:], summed, filter_loop)),
        ],
        [Access(zeros.res[0], (*shared, filter_loop))],
        [False] * (rows + 3) + [True],
        lambda b, x: [b.pure("arith.addf", x[2], b.pure("arith.mulf", x[0], x[1]))],
    )

    # Loops: images, tile row, row in it, tile column, column in it, filters.
    *outer, top, _, left, _, last = loop_indices(rows + 3)
    values = _grid(_POINTS, lambda i, j: Access(products.res[0], (*outer, top, left, i, j, last)))
    sizes = [*images, tiles[0], Index(_TILE), tiles[1], Index(_TILE), count]
    result: SSAValue = _transform(builder, values, sizes, (rows - 1, rows + 1), _interpolate).res[0]
    result = reshape(builder, result, [*images, *(size * _TILE for size in tiles), count])
    stored = [*found.images, *found.places, *product.n]
    result = extract_slice(builder, result, Slice.whole([extents[loop] for loop in stored]))
    result = transposed(builder, result, [stored.index(loop) for loop in product.output.plain_loops() or []])
    replace(op, [reshape(builder, result, sizes_of(builder, op.res[0]), op.res[0].type)])
    if stores_filters:
        fold(filters)


def _padded(builder: Builder, image: Access, tiles: dict[int, Index]) -> Access:
    """The image, with zeros added where the last tiles reach past it."""
    sizes = sizes_of(builder, image.value)
    reach = [
        next((tiles[loop] * _TILE + _TAPS - 1 for loop in index.loops() if loop in tiles), size)
        for index, size in zip(image.indices, sizes)
    ]
    needed = [size if (size - wanted).bounds()[0] >= 0 else wanted for size, wanted in zip(sizes, reach)]
    if needed == sizes:
        return image
    kept = [builder.minimum(size, wanted) for size, wanted in zip(sizes, needed)]
    zeros = fill(builder, builder.constant(0, f32), empty(builder, needed, f32)).res[0]
    part = Slice.whole(kept)
    return Access(
        insert_slice(builder, extract_slice(builder, image.value, part), zeros, part), image.indices
    )


def _grid(size: int, access: Callable[[Index, Index], Access]) -> list[Access]:
    return [access(Index(i), Index(j)) for i in range(size) for j in range(size)]


Rule = Callable[[Callable[..., SSAValue], Sequence[SSAValue]], list[SSAValue]]
"""A transform in one dimension. It is given `mix(a, x, b, y, ...)`, which makes `a * x + b * y + ...`."""


def _transform(
    builder: Builder, grid: list[Access], sizes: list[Index], chosen: tuple[int, int], rule: Rule
) -> GenericOp:
    """Applies `rule` down a square's columns and then along its row; `chosen` loop over the results."""
    side = math.isqrt(len(grid))

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        def mix(*parts: Any) -> SSAValue:
            terms = [
                x if k == 1 else inner.pure("arith.mulf", x, inner.constant(k, f32))
                for k, x in zip(parts[::2], parts[1::2])
            ]
            return reduce(lambda total, term: inner.pure("arith.addf", total, term), terms)

        def choose(loop: int, options: list[SSAValue]) -> SSAValue:
            counter, value = loop_value(inner, Index.loop(loop)), options[0]
            for number, option in enumerate(options[1:], start=1):
                value = inner.select(inner.compare("eq", counter, inner.constant(number)), option, value)
            return value

        row = [choose(chosen[0], rule(mix, elements[column:-1:side])) for column in range(side)]
        return [choose(chosen[1], rule(mix, row))]

    return generic(
        builder,
        grid,
        [Access(empty(builder, sizes, f32), loop_indices(len(sizes)))],
        [False] * len(sizes),
        body,
    )


def _evaluate_row(mix: Callable[..., SSAValue], d: Sequence[SSAValue]) -> list[SSAValue]:
    """The coefficients of each result are those of the polynomial whose roots are all the other points."""
    ends = [mix(1, d[first], -(_A**2 + _B**2), d[first + 2], 1, d[first + 4]) for first in (0, 1)]
    middle = []
    for point, other in ((_A, _B), (_B, _A)):
        even, odd = mix(1, d[4], -(other**2), d[2]), mix(1, d[3], -(other**2), d[1])
        middle += [mix(1, even, point, odd), mix(1, even, -point, odd)]
    return [ends[0], *middle, ends[1]]


def _evaluate_filter(mix: Callable[..., SSAValue], g: Sequence[SSAValue]) -> list[SSAValue]:
    middle = []
    for point, other in ((_A, _B), (_B, _A)):
        scale = 1 / (2 * point**2 * (point**2 - other**2))
        even = mix(scale, g[0], scale * point**2, g[2])
        middle += [mix(1, even, scale * point, g[1]), mix(1, even, -scale * point, g[1])]
    return [g[0], *middle, g[2]]


def _interpolate(mix: Callable[..., SSAValue], m: Sequence[SSAValue]) -> list[SSAValue]:
    sums, differences = ([mix(1, m[first], sign, m[first + 1]) for first in (1, 3)] for sign in (1, -1))
    return [
        mix(1, m[0], 1, sums[0], 1, sums[1]),
        mix(_A, differences[0], _B, differences[1]),
        mix(_A**2, sums[0], _B**2, sums[1]),
        mix(1, m[5], _A**3, differences[0], _B**3, differences[1]),
    ]
