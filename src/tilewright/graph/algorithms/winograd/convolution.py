"""A 3x3 convolution, or the gradient of its filters, and the tiles that its image is cut into."""

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from tilewright.cost.sizes import known_volume
from tilewright.cost.work import packing_cycles, product_cycles, transform_cycles
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.algorithms.winograd.transforms import SCHEMES, TAPS, Rule, Scheme, square, transform
from tilewright.graph.rewriting import transposed
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import starts_at_zero
from tilewright.ir.linalg.nest import Access, fill, loop_indices
from tilewright.ir.passes import decline
from tilewright.ir.shaped import Slice, empty, extract_slice, insert_slice, sizes_of
from tilewright.ir.types import element_type, static_shape
from tilewright.machine import Machine

_LEAST_GAIN = 0.2
"""Of the time. Less is not worth the larger errors and the two more dispatches to compile."""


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
    count: int
    """Of images, as far as that is known."""
    sides: tuple[int, int]
    channels: tuple[int, int]
    """In and out."""
    machine: Machine

    @property
    def outputs(self) -> int:
        """For each filter."""
        return self.count * math.prod(self.sides)

    def filter_bytes(self, scheme: Scheme) -> int:
        return 4 * scheme.points**2 * math.prod(self.channels)

    def cheapest(self, stores_filters: bool = False) -> Scheme | None:
        """None if the direct method is about as fast."""
        machine = self.machine

        def product(rows: int, taps: int) -> float:
            weights = taps * math.prod(self.channels)
            return product_cycles(rows, weights, machine) + (
                0 if stores_filters else packing_cycles(weights, machine)
            )

        def cycles(scheme: Scheme) -> float:
            tiles = self.count * math.prod(math.ceil(side / scheme.tile) for side in self.sides)
            points = scheme.points**2
            # The product feels about half of its own trip through the evaluated tiles.
            images = sum(
                transform_cycles((self.outputs + 1.5 * tiles * points) * n, machine) for n in self.channels
            )
            filters = transform_cycles((TAPS**2 + points) * math.prod(self.channels), machine)
            return product(tiles, points) + images + (0 if stores_filters else filters)

        best = min(SCHEMES, key=cycles)
        if cycles(best) <= (1 - _LEAST_GAIN) * product(self.outputs, TAPS**2):
            return best
        decline(self.op, "its transforms would take about as long as they save")
        return None

    @staticmethod
    def of(op: GenericOp, machine: Machine, is_gradient: bool = False) -> "Convolution | None":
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
        is_whole = sorted(filters.plain_loops() or []) == sorted([*product.k, *product.n])
        is_simple = is_whole and (is_gradient or static_shape(filters.value.type)) and starts_at_zero(op)
        if not (is_simple and height and width and depth and count):
            return None
        known = known_volume(extents[loop] for loop in images)
        return Convolution(
            op, product, images, places, taps, channels[0], known, (height, width), (depth, count), machine
        )

    def at(self, access: Access, where: dict[int, Index]) -> Access:
        return access.at([where.get(loop, Index(0)) for loop in range(self.product.nest.rank)])

    def evaluated_image(self, builder: Builder, scheme: Scheme) -> SSAValue:
        image = self.product.lhs.access
        return self.in_tiles(builder, image, self.channel, scheme, scheme.points, scheme.evaluate_row)

    def in_tiles(
        self, builder: Builder, source: Access, channel: int, scheme: Scheme, side: int, rule: Rule
    ) -> SSAValue:
        """`[images, row of tiles, column, point, point, channel]`, from each tile's square of that side."""
        tile = scheme.tile
        extents = self.product.nest.extents(builder)
        tiles = {loop: extents[loop].ceil_div(tile) for loop in self.places}
        rows = len(self.images) + 2
        order = sorted(range(rows + 1), key=lambda place: source.indices[place].only_loop == channel)
        image = Access(
            transposed(builder, source.value, order), tuple(source.indices[place] for place in order)
        )
        image = _padded(builder, image, {loop: (count - 1) * tile + side for loop, count in tiles.items()})
        *outer, top, left, _, _, last = loop_indices(rows + 3)
        base = dict(zip([*self.images, channel], [*outer, last]))
        patch = square(
            side,
            lambda i, j: self.at(image, base | dict(zip(self.places, (top * tile + i, left * tile + j)))),
        )
        sizes = [
            *(extents[loop] for loop in self.images),
            *tiles.values(),
            *[Index(scheme.points)] * 2,
            extents[channel],
        ]
        return transform(builder, patch, sizes, (rows, rows + 1), rule, self.machine.has_fma).res[0]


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
