"""Arithmetic on sizes in an integer type that wraps, as ONNX and StableHLO have it.

A `Size` is a number without limits, so `n * 1103515245` is a `Size` only where it fits its type. Otherwise it
is computed in that type, and becomes a value of which nothing is known but the expression that was meant.
A shape takes that expression back, so that the sizes of tensors are still known to be equal.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import OpResult

from tilewright.ir.indexing.index import (
    Atom,
    Index,
    Product,
    Quotient,
    alternatives,
    is_modest_product,
    product,
)
from tilewright.tensors import control, sizes, types
from tilewright.tensors.core import as_size, scalar
from tilewright.tensors.scope import facts, prover
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import DType

_MOST_ELEMENTS = {32: 1 << 28, 64: 1 << 40}
"""By the type's bits, the largest tensors that a fit is proved for. For 32 bits a check covers the rest."""


def computed(function: Callable[..., Any], operands: Sequence[Size], dtype: DType) -> Size:
    """`function` adds, subtracts or multiplies, and works on sizes and on scalars alike."""
    if (result := fitted(function(*operands), dtype)) is not None:
        return result
    result = as_size(function(*(scalar(operand, dtype) for operand in operands)))
    meant = [Index.of(_meant(operand)) for operand in operands]
    if is_modest_product(meant[0], meant[-1]) and result not in operands:
        facts()["meant", result] = sizes.size(function(*meant))
    return result


def fitted(number: Size, dtype: DType) -> Size | None:
    """The number as a signed type holds it, or None if that is not known to be the expression itself."""
    number, least = sizes.size(number), int(types.extremes(dtype)[0])
    if isinstance(number, int):
        return (number - least) % (1 << types.bits(dtype)) + least
    if _largest(number, _MOST_ELEMENTS[types.bits(dtype)]) >= -least:
        return None
    if types.bits(dtype) < 64:
        for low, high in ((least, number), (number, -least - 1)):
            sizes.require_at_most(low, high, f"a size is too large for the {dtype} that holds it")
    return number


def as_extent(number: Size) -> Size:
    """For a number that becomes the size of a tensor. It is an error if that one wrapped."""
    meant = _meant(number)
    if meant == number or _largest(Index.of(meant), 1 << 12) >= 1 << 63:  # That would wrap for small tensors.
        return number
    control.require(scalar(number).equals(meant), "a size is too large for the integer type that holds it")
    return meant


def _meant(number: Size) -> Size:
    meant: Size = facts().get(("meant", number), number)
    return meant


def _factors(atom: Atom) -> Sequence[Atom]:
    return atom.factors if isinstance(atom, Product) else [atom]


def _largest(number: Index, most_elements: int) -> float:
    """A bound on its magnitude. The sizes of one tensor multiply to at most `most_elements`."""
    if (bound := _majorant(number, 5)) is None:
        return math.inf
    total = bound.constant
    for atom, factor in bound.terms.items():
        powers: dict[object, int] = {}
        for leaf, power in Counter(_factors(atom)).items():
            owner = leaf.op.operands[0] if isinstance(leaf, OpResult) and sizes.is_dimension(leaf) else leaf
            powers[owner] = max(powers.get(owner, 0), power)
        total += factor * most_elements ** sum(powers.values())
    return total


def _majorant(number: Index, depth: int) -> Index | None:
    """A polynomial of sizes, with no negative coefficient, that is never less than the number's magnitude."""
    total = Index(abs(number.constant))
    for atom, factor in number.terms.items():
        parts = [_atom_majorant(each, depth) for each in _factors(atom)]
        if None in parts:
            return None
        total += product(part for part in parts if part is not None) * abs(factor)
    return total


def _atom_majorant(atom: Atom, depth: int) -> Index | None:
    low, high = prover().bounds(own := Index.atom(atom))
    if max(-low, high) < 1 << 20:
        return Index(int(max(-low, high)))
    if sizes.is_dimension(atom) or ("size", own) in facts():
        return own
    if not depth:
        return None
    if isinstance(atom, Quotient):
        return _majorant(atom.dividend, depth)
    if isinstance(atom, OpResult) and atom.op.name == "arith.floordivsi":
        return _majorant(Index.of(atom.op.operands[0]), depth - 1)
    if sides := [_majorant(side, depth - 1) for side in alternatives(atom)]:
        first, second = sides
        if first is None or second is None:
            return None
        return Index(max(first.constant, second.constant), dict(Counter(first.terms) | Counter(second.terms)))
    return Index(int(max(-low, high))) if math.isfinite(high - low) else None


def note_size(extent: Size) -> None:
    """Says that this is the size of a tensor, even if it depends on data."""
    sizes.assume_at_most(0, extent)
    facts()["size", extent] = True
