"""Writes an `Index` back as an affine expression or an indexing map."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap
from xdsl.ir.affine import AffineBinaryOpKind as Kind

from tilewright.ir.indexing.index import Atom, Index, Leaf, Product, Quotient, Remainder, Variable


def indexing_map(loops: int, indices: Iterable[Index]) -> AffineMap:
    """The inverse of `map_indices`."""
    return _indexing_map(loops, tuple(indices))


@lru_cache(maxsize=4096)
def _indexing_map(loops: int, indices: tuple[Index, ...]) -> AffineMap:
    dimensions: dict[Leaf, AffineExpr] = {Variable(loop): AffineDimExpr(loop) for loop in range(loops)}
    return AffineMap(loops, 0, tuple(affine_expression(index, dimensions) for index in indices))


def affine_expression(index: Index, leaves: Mapping[Leaf, AffineExpr]) -> AffineExpr:
    def convert(atom: Atom) -> AffineExpr:
        if isinstance(atom, Quotient | Remainder):
            kind = Kind.FloorDiv if isinstance(atom, Quotient) else Kind.Mod
            return AffineBinaryOpExpr(
                kind, affine_expression(atom.dividend, leaves), AffineConstantExpr(atom.divisor)
            )
        if isinstance(atom, Product):
            return fold(Kind.Mul, [convert(factor) for factor in atom.factors])
        return leaves[atom]

    def fold(kind: Kind, parts: list[AffineExpr]) -> AffineExpr:
        return parts[0] if len(parts) == 1 else AffineBinaryOpExpr(kind, fold(kind, parts[:-1]), parts[-1])

    terms = [
        convert(atom)
        if factor == 1
        else AffineBinaryOpExpr(Kind.Mul, convert(atom), AffineConstantExpr(factor))
        for atom, factor in index.terms.items()
    ]
    return fold(
        Kind.Add, [*terms, AffineConstantExpr(index.constant)] if index.constant or not terms else terms
    )
