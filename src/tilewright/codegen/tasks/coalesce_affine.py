"""The bounds and indices of a merged `affine.for` nest, which has to obey the rules of its dialect.

An affine access takes only affine functions of loop variables and symbols. So indices are recovered by
`affine.apply`, and not by counters, and every trip count must be a symbol.
"""

from collections.abc import Sequence

from xdsl.dialects import affine
from xdsl.dialects.builtin import AffineMapAttr, IntegerAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap

from tilewright.ir.builder import Builder, is_affine_variable, segments
from tilewright.ir.indexing.index import Index, NotAffine, evaluate_map
from tilewright.ir.types import INDEX


def _sides(loop: affine.ForOp) -> list[tuple[AffineMapAttr, Sequence[SSAValue]]]:
    return [(loop.lowerBoundMap, loop.lowerBoundOperands), (loop.upperBoundMap, loop.upperBoundOperands)]


def has_symbolic_count(loop: affine.ForOp) -> bool:
    if not any(is_affine_variable(value) for _, operands in _sides(loop) for value in operands):
        return True
    try:
        lower, upper = (evaluate_map(map.data, [Index.of(v) for v in values]) for map, values in _sides(loop))
    except NotAffine:
        return False
    return len(lower) == len(upper) == 1 and (upper[0] - lower[0]).static is not None


def affine_bounds(builder: Builder, loop: affine.ForOp) -> tuple[SSAValue, SSAValue, SSAValue]:
    """The lower bound, the upper bound and the step, as values."""
    lower, upper = [
        builder.pure(
            extreme if len(map.data.results) > 1 else "affine.apply",
            *operands,
            type=INDEX,
            properties={"map": map},
        )
        for (map, operands), extreme in zip(_sides(loop), ("affine.max", "affine.min"))
    ]
    return lower, upper, builder.constant(loop.step.value.data)


def counting_loop(builder: Builder, total: Index, initial: Sequence[SSAValue]) -> affine.ForOp:
    """A loop from 0 by 1, with an empty body."""
    symbols: list[SSAValue] = []
    end = _constant_or_symbol(builder, total, symbols)
    types = [value.type for value in initial]
    properties = {
        "lowerBoundMap": AffineMapAttr(AffineMap.constant_map(0)),
        "upperBoundMap": AffineMapAttr(AffineMap(0, len(symbols), (end,))),
        "step": IntegerAttr(1, INDEX),
        **segments(0, len(symbols), len(initial)),
    }
    body = Region(Block(arg_types=[INDEX, *types]))
    loop = builder.op(affine.ForOp.name, [*symbols, *initial], types, properties, [body])
    assert isinstance(loop, affine.ForOp)
    return loop


def recovered(
    outer: Builder, inner: Builder, counts: Sequence[Index], level: int, lower: SSAValue, step: int
) -> SSAValue:
    """The variable of the nest's loop `level`. `inner` is in the counting loop, and `outer` before it."""
    dimensions: list[SSAValue] = [inner.block.args[0]]
    symbols: list[SSAValue] = []

    def divided(kind: AffineBinaryOpKind, dividend: AffineExpr, count: Index) -> AffineExpr:
        # With a count of 0 the body never runs, but a map may not divide by it.
        divisor = _constant_or_symbol(outer, Index(1) if count == 0 else count, symbols)
        return AffineBinaryOpExpr(kind, dividend, divisor)

    position = AffineExpr.dimension(0)
    for count in reversed(counts[level + 1 :]):
        position = divided(AffineBinaryOpKind.FloorDiv, position, count)
    if level:
        position = divided(AffineBinaryOpKind.Mod, position, counts[level])
    if step != 1:
        position *= step
    if (start := Index.of(lower).static) is None:
        dimensions.append(lower)
        position += AffineExpr.dimension(1)
    elif start:
        position += start
    map = AffineMapAttr(AffineMap(len(dimensions), len(symbols), (position,)))
    return inner.op("affine.apply", [*dimensions, *symbols], [INDEX], {"map": map}).results[0]


def _constant_or_symbol(builder: Builder, index: Index, symbols: list[SSAValue]) -> AffineExpr:
    if index.static is not None:
        return AffineExpr.constant(index.static)
    symbols.append(builder.index(index))
    return AffineExpr.symbol(len(symbols) - 1)
