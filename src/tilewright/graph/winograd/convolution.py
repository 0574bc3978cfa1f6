"""A 3x3 convolution, or the gradient of its filters, and the tiles that its image is cut into."""

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from tilewright.cost.sizes import known_volume
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import transposed
from tilewright.graph.winograd.transforms import POINTS, TAPS, TILE, Rule, evaluate_row, square, transform
from tilewright.ir.builder import Builder
from tilewright.ir.contraction import Contraction
from tilewright.ir.generics import starts_at_zero
from tilewright.ir.index import Index
from tilewright.ir.nest import Access, fill, loop_indices
from tilewright.ir.shaped import Slice, empty, extract_slice, insert_slice, sizes_of
from tilewright.ir.types import element_type, static_shape

_FEWEST_CHANNELS = 32
_FEWEST_OUTPUTS = 14 * 14


@dataclass(frozen=True)
class Convolution:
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
    def of(op: GenericOp, is_gradient: bool = False) -> "Convolution | None":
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
        # The gradient sums over what the convolution keeps apart, and the other way round.
        pixels, weights = (product.k, product.m) if is_gradient else (product.m, product.k)
        windows = [
            (place, tap)
            for place in pixels
            for tap in weights
            if Index.loop(place) + Index.loop(tap) in product.lhs.access.indices and extents[tap] == TAPS
        ]
        if (
            len(windows) != 2
            or len(weights) != 3
            or len(product.n) != 1
            or element_type(filters.value.type) != f32
        ):
            return None
        places, taps = (list(loops) for loops in zip(*windows))
        images, channels = [n for n in pixels if n not in places], [n for n in weights if n not in taps]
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
        is_whole = sorted(filters.plain_loops() or []) == sorted([*product.k, *product.n])
        is_simple = is_whole and (is_gradient or static_shape(filters.value.type)) and starts_at_zero(op)
        return (
            Convolution(op, product, images, places, taps, channels[0], outputs)
            if pays and is_simple
            else None
        )

    def at(self, access: Access, where: dict[int, Index]) -> Access:
        return access.at([where.get(loop, Index(0)) for loop in range(self.product.nest.rank)])

    def evaluated_image(self, builder: Builder) -> SSAValue:
        return self.in_tiles(builder, self.product.lhs.access, self.channel, POINTS, evaluate_row)

    def in_tiles(self, builder: Builder, source: Access, channel: int, side: int, rule: Rule) -> SSAValue:
        """`[images, row of tiles, column, 6, 6, channel]`, from the square of that `side` at each tile."""
        extents = self.product.nest.extents(builder)
        tiles = {loop: extents[loop].ceil_div(TILE) for loop in self.places}
        rows = len(self.images) + 2
        order = sorted(range(rows + 1), key=lambda place: source.indices[place].only_loop == channel)
        image = Access(
            transposed(builder, source.value, order), tuple(source.indices[place] for place in order)
        )
        image = _padded(builder, image, {loop: (count - 1) * TILE + side for loop, count in tiles.items()})
        *outer, top, left, _, _, last = loop_indices(rows + 3)
        base = dict(zip([*self.images, channel], [*outer, last]))
        patch = square(
            side,
            lambda i, j: self.at(image, base | dict(zip(self.places, (top * TILE + i, left * TILE + j)))),
        )
        sizes = [
            *(extents[loop] for loop in self.images),
            *tiles.values(),
            *[Index(POINTS)] * 2,
            extents[channel],
        ]
        return transform(builder, patch, sizes, (rows, rows + 1), rule).res[0]


def _round_up(size: int) -> int:
    return size + -size % TILE


def _padded(builder: Builder, image: Access, ends: dict[int, Index]) -> Access:
    """The image, with zeros added where the last tiles reach past it."""
    sizes = sizes_of(builder, image.value)
    reach = [
        next((ends[loop] for loop in index.loops() if loop in ends), size)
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
