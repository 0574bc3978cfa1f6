"""Turn the loops, conditions and accesses of the affine dialect into `scf` and `memref` ops.

Before:  affine.for %i = 0 to min (%n, 8) {          After:  scf.for %i = 0 to (affine.min (%n, 8)) step 1 {
           %x = affine.load %m[%i * 2]                         %x = memref.load %m[affine.apply (%i * 2)]
         }                                                   }
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import islice

from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr
from xdsl.ir import Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tilewright.frontend.lower.atomics import combine, neutral
from tilewright.frontend.rewriting import (
    Lowering,
    all_of,
    integer_property,
    integers_property,
    loop_nest,
    operand_groups,
    splice,
)
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, NotAffine, evaluate_map
from tilewright.ir.semi_affine import divide, evaluate
from tilewright.ir.shaped import unmix

_COMPARISONS = {">=": "sge", "<=": "sle", "==": "eq"}


def _results(builder: Builder, op: Operation, name: str, operands: Sequence[SSAValue]) -> list[SSAValue]:
    """The results of the map called `name`; without one, its operands."""
    map = op.get_attr_or_prop(name)
    if not isinstance(map, AffineMapAttr):
        return list(operands)
    return [builder.index(result) for result in evaluate(builder, map.data, operands)]


def _extreme(builder: Builder, kind: str, values: Sequence[SSAValue]) -> SSAValue:
    if kind == "min":
        return builder.index(builder.minimum(*map(Index.of, values)))
    return reduce(partial(builder.pure, "arith.maxsi"), values)


def _arithmetic(builder: Builder, op: Operation) -> Sequence[SSAValue] | None:
    """Only what divides by a symbol has to go: later passes read the other maps."""
    map = op.properties["map"]
    assert isinstance(map, AffineMapAttr)
    try:
        evaluate_map(map.data, [Index.atom(operand) for operand in op.operands])
    except NotAffine:
        return [_extreme(builder, op.name.removeprefix("affine."), _results(builder, op, "map", op.operands))]
    return None


def _access(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    leading = 1 if op.results else 2
    name = op.name.replace("affine.vector_", "vector.").replace("affine.", "memref.")
    operands = [*op.operands[:leading], *_results(builder, op, "map", op.operands[leading:])]
    return builder.op(name, operands, op.result_types).results


def _for(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    lower, upper, initial = operand_groups(op)
    return builder.loop(
        _extreme(builder, "max", _results(builder, op, "lowerBoundMap", lower)),
        _extreme(builder, "min", _results(builder, op, "upperBoundMap", upper)),
        integer_property(op, "step"),
        initial,
        lambda inner, variable, carried: splice(inner, op.regions[0].block, [variable, *carried]),
    )


def _parallel(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    def bounds(side: str, kind: str, operands: Sequence[SSAValue]) -> list[SSAValue]:
        results = iter(_results(builder, op, f"{side}BoundsMap", operands))
        counts = integers_property(op, f"{side}BoundsGroups")
        return [_extreme(builder, kind, list(islice(results, count))) for count in counts]

    def body(inner: Builder, position: Sequence[SSAValue], totals: Sequence[SSAValue]) -> Sequence[SSAValue]:
        terms = splice(inner, op.regions[0].block, position)
        return [combine(inner, *parts) for parts in zip(kinds, totals, terms)]

    lower = op.properties["lowerBoundsMap"]
    assert isinstance(lower, AffineMapAttr)
    count, kinds = lower.data.num_dims + lower.data.num_symbols, integers_property(op, "reductions")
    starts, ends = bounds("lower", "max", op.operands[:count]), bounds("upper", "min", op.operands[count:])
    initial = [neutral(builder, kind, type) for kind, type in zip(kinds, op.result_types)]
    return loop_nest(builder, list(zip(starts, ends, integers_property(op, "steps"))), initial, body)


def _if(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    condition = op.get_attr_or_prop("condition")
    assert isinstance(condition, AffineSetAttr)

    def value(expression: AffineExpr) -> SSAValue:
        map = AffineMap(condition.data.num_dims, condition.data.num_symbols, (expression,))
        return builder.index(evaluate(builder, map, op.operands)[0])

    def side(region: Region, inner: Builder) -> Sequence[SSAValue]:
        return splice(inner, region.block, []) if region.first_block else []

    holds = [
        builder.compare(_COMPARISONS[part.kind.value], value(part.lhs), value(part.rhs))
        for part in condition.data.constraints
    ]
    return builder.branch(all_of(builder, holds), partial(side, op.regions[0]), partial(side, op.regions[1]))


def _delinearize(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    index, digits = Index.of(op.operands[0]), []
    for size in unmix(op.properties["static_basis"], op.operands[1:])[::-1][: len(op.results) - 1]:
        index, digit = divide(builder, index, size)
        digits.append(digit)
    return [builder.index(digit) for digit in (index, *reversed(digits))]


def _linearize(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (first, *digits), dynamic = operand_groups(op)
    index, basis = Index.of(first), unmix(op.properties["static_basis"], dynamic)
    for digit, size in zip(digits, basis[len(basis) - len(digits) :]):
        index = index * size + Index.of(digit)
    return [builder.index(index)]


class LowerAffineControl(Lowering):
    name = "lower-affine-control"
    rules = {
        **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), _arithmetic),
        **dict.fromkeys(
            ("affine.load", "affine.store", "affine.vector_load", "affine.vector_store"), _access
        ),
        "affine.for": _for,
        "affine.parallel": _parallel,
        "affine.if": _if,
        "affine.delinearize_index": _delinearize,
        "affine.linearize_index": _linearize,
        "affine.prefetch": lambda builder, op: [],
    }
