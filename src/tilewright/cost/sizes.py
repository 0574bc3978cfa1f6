"""What every heuristic takes a size to be when it is known only at run time."""

import math
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import IntegerAttr

from tilewright.ir.linalg.contraction import Contraction

ROWS = "tw.rows"
"""On a product in a variant of a dispatch: about how many rows it will have."""
_ASSUMED_EXTENT = 250
"""Fairly long, and a multiple of nothing that matters."""
_SPREAD = 4


def assumed(extent: int | None) -> int:
    return _ASSUMED_EXTENT if extent is None else extent


def expected_extents(product: Contraction) -> list[int | None]:
    """The static extents, with the dynamic rows filled in where the product says how many to expect."""
    extents = product.nest.static_extents()
    if isinstance(rows := product.nest.attributes.get(ROWS), IntegerAttr):
        rest = max(1, rows.value.data // known_volume(extents[loop] for loop in product.m))
        for loop in reversed(product.m):
            if extents[loop] is None:
                extents[loop], rest = rest, 1
    return extents


def volume(extents: Sequence[int | None], loops: Iterable[int]) -> int:
    return math.prod(assumed(extents[loop]) for loop in loops)


def assumed_range(extent: int | None, is_batch: bool = False) -> tuple[int, int]:
    """A short and a long size, for a choice that must suit both. A batch is as likely to be 1 as anything."""
    if extent is not None:
        return extent, extent
    return (1, _SPREAD**2) if is_batch else (_ASSUMED_EXTENT // _SPREAD, _ASSUMED_EXTENT * _SPREAD)


def known_volume(extents: Iterable[int | None]) -> int:
    """The product of the static sizes alone: no guess, for a choice that must rest on what is certain."""
    return math.prod(extent for extent in extents if extent is not None)
