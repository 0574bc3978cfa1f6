"""Find a softmax between two products, and put it in the form of `ir/linalg/attention.py`.

Before:  %s = (%q x %k) / 8 + %mask           After:  %s     = (%q x %k) / 8 + %mask     {tw.attention = ...}
         %e = exp(%s - max %s)                        %e     = exp(%s - max %s)
         %p = %e / sum %e                             %sums  = %e x %v
         %o = %p x %v                                 %o     = %sums * (1 / sum %e)

The division moves after the second product, where one pass over the keys can do it. Ops are compared as
formulas, so it does not matter which have been fused or what reshapes lie between them. Between the
scores and the result, all is computed in the type of the first product's sums.
"""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp, f32, f64
from xdsl.ir import Attribute

from tilewright.cost.sizes import known_volume
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.inliner import Inliner, dependents, follows_op
from tilewright.ir.builder import FLOAT_PREDICATES, Builder, replace
from tilewright.ir.constants import constant_array, constant_attribute
from tilewright.ir.effects import users
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.attention import LARGEST_POSITION, PRODUCT, SUM, TOTAL, Attention, lowest
from tilewright.ir.linalg.formula import LARGEST, Formula, formula_of
from tilewright.ir.linalg.generics import covers, is_elementwise, is_rewritable, producer, tensor_generics
from tilewright.ir.linalg.nest import Access, Nest, loop_indices
from tilewright.ir.passes import Pass, decline, walk
from tilewright.ir.shaped import empty_like
from tilewright.ir.types import INDEX, bit_width, element_type, is_float

_LONGEST_VECTOR = 2048
"""Of a query or a value. A block of longer ones leaves the cache, and plain products do better."""
_LARGEST_MASK = 40
"""The nodes of a formula that is cheaper to repeat for each head than to store."""
_MAXIMA = ("arith.maximumf", "arith.maxnumf")


@dataclass(frozen=True)
class FindAttention(Pass):
    name = "find-attention"

    def run(self, module: ModuleOp) -> None:
        if not any(op.name == "math.exp" for op in walk(module)):
            return
        for op in tensor_generics(module):
            if sum(op.reductions) == 1 and len(op.res) == 1 and len(op.inputs) > 1 and op.parent is not None:
                for side in (0, 1):
                    if _rewrite(op, side):
                        break
        remove_unused(module)


def _bare(formula: Formula) -> Formula:
    """Without the conversions between float types around it."""
    while formula.name in ("arith.extf", "arith.truncf"):
        formula = formula.operands[0]
    return formula


def _converted(formula: Formula, type: Attribute) -> Formula:
    if formula.type == type:
        return formula
    return formula.apply(
        "arith.extf" if bit_width(type) > bit_width(formula.type) else "arith.truncf", type=type
    )


def _is_reduced(access: Access) -> bool:
    op = producer(access.value)
    return op is not None and any(op.reductions)


def _is_wanted(formula: Formula, access: Access) -> bool:
    """What leads to a reduction, and a mask that is made of much less than it holds."""
    reads = formula.reads()
    if is_float(formula.type) and any(map(_is_reduced, reads)):
        return True
    is_cheap = formula.size <= _LARGEST_MASK and all(
        not node.operands or (node.name.startswith("arith.") and "div" not in node.name)
        for node in formula.nodes()
    )
    return is_cheap and all(read.loops() < access.loops() for read in reads)


def _as_position(node: Formula) -> Formula | None:
    """An `arange` that has become a constant, as a formula again, which can be bounded without reading it."""
    array = constant_array(node.access.value) if node.access else None
    if node.access is None or array is None or array.ndim != 1 or array.size < 2 or is_float(node.type):
        return None
    if (array == array[0]).all():
        return Formula.constant(int(array[0]), node.type)
    first, step = int(array[0]), int(array[1]) - int(array[0])
    if (
        array.dtype.kind != "i"
        or max(abs(first), abs(step) * array.size) >= LARGEST_POSITION
        or (array != first + step * np.arange(array.size)).any()
    ):
        return None
    position = Formula("index", INDEX, leaf=node.access.indices[0] * step + first)
    return position if node.type == INDEX else position.apply("arith.index_cast", type=node.type)


def _powers(weight: Formula) -> tuple[Formula, Formula] | None:
    """The score and the maximum in `exp(score - maximum)`."""
    if (power := _bare(weight)).name == "math.exp" and (
        shifted := _bare(power.operands[0])
    ).name == "arith.subf":
        return shifted.operands[0], _bare(shifted.operands[1])
    return None


@dataclass(frozen=True)
class _Weights:
    """`exp(score - top)`, perhaps over or times a formula of their total, and perhaps with 0 for a NaN."""

    score: Formula
    top: Formula
    scaling: tuple[str, Formula] | None
    drops_nan: bool

    @staticmethod
    def of(weight: Formula) -> "_Weights | None":
        weight, drops_nan = _bare(weight), False
        if weight.name == "arith.select" and weight.operands[1].number == 0:
            test, weight, drops_nan = weight.operands[0], _bare(weight.operands[2]), True
            is_nan_test = test.name == "math.isnan" or (
                test.name == "arith.cmpf" and FLOAT_PREDICATES[test.predicate or 0] in ("uno", "une")
            )
            if not is_nan_test or any(_bare(side) != weight for side in test.operands):
                return None
        if (powers := _powers(weight)) is not None:
            return None if drops_nan else _Weights(*powers, None, False)
        orders = {"arith.divf": [weight.operands], "arith.mulf": [weight.operands, weight.operands[::-1]]}
        for power, factor in orders.get(weight.name, []):
            if (powers := _powers(power)) is not None:
                return _Weights(*powers, (weight.name, factor), drops_nan)
        return None


def _rewrite(op: GenericOp, side: int) -> bool:
    """`side` says which factor of `op` to take for the weights."""
    nest, builder = Nest.of(op), Builder.before(op)
    keys, written = nest.reductions.index(True), nest.outputs[0]
    inliner = Inliner(nest.extents(builder))
    second = inliner.reduced(Access(op.res[0], written.indices), [keys])
    if second is None or second[:2] != ("arith.addf", 0) or second[2].name != "arith.mulf":
        return False
    weight, value = second[2].operands[side], second[2].operands[1 - side]
    if not follows_op("math.exp", op, [access.value for access in weight.reads()]):
        return False
    weights = _Weights.of(inliner.inlined(weight, _is_wanted))
    if weights is None or (floor := _floor(inliner, weights, keys)) is None:
        return False
    if (first := _first_product(inliner, weights.score, keys)) is None:
        return False
    products, query, key = first
    type = query.type
    if (
        type not in (f32, f64)
        or type != element_type(written.value.type)
        or bit_width(_bare(weights.score).type) > bit_width(type)
    ):
        return False

    def with_total(formula: Formula) -> Formula:
        return formula.rewritten(
            lambda node: (
                _converted(Formula(TOTAL, type), node.type)
                if _is_total(inliner, node, weights, keys)
                else None
            )
        )

    scaling = weights.scaling and (weights.scaling[0], with_total(weights.scaling[1]))
    if scaling and not _is_safe(*scaling, type):
        return False
    last, output, result = _finish(inliner, op)
    sums, total = _sums_and_total(weights, scaling, floor, inliner.extents[keys], type)
    result = with_total(result).replacing(Formula(TOTAL, type), total)
    result = result.replacing(Formula.read(Access(op.res[0], written.indices)), sums)
    score = _converted(weights.score, type).replacing(Formula.read(products), Formula(PRODUCT, type))
    score = score.rewritten(_as_position)

    outer = [loop for loop in written.plain_loops() or [] if loop in weights.score.loops]
    width = [loop for loop in written.plain_loops() or [] if loop not in outer]
    depth = range(nest.rank, len(inliner.extents))
    inside = dependents(products.value, last)
    kept = [access.value for formula in (query, key, value, score, result) for access in formula.reads()]
    if keys not in value.loops or max(result.size, score.size) > LARGEST // 2:
        return False
    if not inside <= inliner.seen or any(each is products.value or each.owner in inside for each in kept):
        decline(op, "something else uses its scores or weights")
        return False
    if any(constant_attribute(access.value) is not None for access in (*key.reads(), *value.reads())):
        decline(op, "its keys or values are constant, and are better packed ahead of time")
        return False
    if (
        max(known_volume(inliner.extents[loop].static for loop in loops) for loops in (depth, width))
        > _LONGEST_VECTOR
    ):
        decline(op, "its queries or values are too long")
        return False

    order = [*outer, keys, *depth, *width]
    numbers = dict(zip(order, loop_indices(len(order))))
    builder = Builder.before(last)
    [output] = Formula.read(Access(empty_like(builder, output.value), output.indices)).at(numbers).reads()
    query, key, value, score, result = (formula.at(numbers) for formula in (query, key, value, score, result))
    attention = Attention(
        [inliner.extents[loop] for loop in order],
        len(outer),
        range(len(outer) + 1, len(order) - len(width)),
        range(len(order) - len(width), len(order)),
        query,
        key,
        value,
        score,
        result,
        output,
    )
    replace(last, [attention.build(builder)])
    return True


def _floor(inliner: Inliner, weights: _Weights, keys: int) -> float | None:
    """If the weights' `top` is the largest score, what that is when there is none above minus infinity."""
    top, floor = weights.top, -math.inf
    if top.name in _MAXIMA:
        top, bound = sorted(top.operands, key=lambda side: side.number is not None)
        floor = math.inf if bound.number is None else bound.number
    access = _bare(top).access
    found = inliner.reduced(access, [keys]) if access and keys not in top.loops else None
    if (
        found is None
        or found[0] not in _MAXIMA
        or _bare(inliner.inlined(found[2], _is_wanted)) != _bare(weights.score)
    ):
        return None
    floor = max(floor, found[1])
    return floor if floor == -math.inf or (top.type in (f32, f64) and floor == lowest(top.type)) else None


def _is_total(inliner: Inliner, node: Formula, weights: _Weights, keys: int) -> bool:
    seen = set(inliner.seen)
    found = inliner.reduced(node.access, [keys]) if node.access and keys not in node.loops else None
    powers = found and found[:2] == ("arith.addf", 0) and _powers(inliner.inlined(found[2], _is_wanted))
    if powers != (weights.score, weights.top):
        inliner.seen = seen
    return powers == (weights.score, weights.top)


def _is_safe(how: str, factor: Formula, type: Attribute) -> bool:
    """Whether weights are divided by their total, or by that with a floor: a moderate number for each row."""
    factor = _bare(factor)
    if how == "arith.mulf":
        is_inverse = factor.name == "arith.divf" and factor.operands[0].number == 1
        return is_inverse and _is_safe("arith.divf", factor.operands[1], type)
    if factor.name in (*_MAXIMA, "arith.addf"):
        factor, other = sorted(map(_bare, factor.operands), key=lambda side: side.number is not None)
        if other.number is None or not 1e-30 <= other.number <= 1:
            return False
    return factor == Formula(TOTAL, type)


def _first_product(inliner: Inliner, score: Formula, keys: int) -> tuple[Access, Formula, Formula] | None:
    """The products in a score, and their two factors. Their reducing loops join the inliner's."""
    for access in filter(_is_reduced, score.reads()):
        op, rank = producer(access.value), len(inliner.extents)
        assert op is not None
        depth = [
            extent for extent, sums in zip(Nest.of(op).extents(Builder.before(op)), op.reductions) if sums
        ]
        found = inliner.reduced(access, range(rank, rank + len(depth))) if keys in access.loops() else None
        if found is not None and found[:2] == ("arith.addf", 0) and found[2].name == "arith.mulf":
            query, key = sorted(found[2].operands, key=lambda factor: keys in factor.loops)
            stated = {index.only_loop for read in found[2].reads() for index in read.indices}
            if keys in key.loops - query.loops and stated >= set(range(rank, rank + len(depth))):
                inliner.extents += depth
                return access, query, key
        inliner.seen.discard(op)
    return None


def _finish(inliner: Inliner, op: GenericOp) -> tuple[GenericOp, Access, Formula]:
    """The elementwise op that alone uses the second product, or else that itself: its output and formula."""
    written = Access(op.res[0], Nest.of(op).outputs[0].indices)
    match users(op.res[0]):
        case [GenericOp() as user] if is_rewritable(user) and user.parent is op.parent and len(user.res) == 1:
            nest = Nest.of(user)
            read, *others = [access for access in nest.accesses if access.value is op.res[0]]
            if (
                is_elementwise(nest)
                and not others
                and covers(read, nest.rank)
                and not nest.is_read(len(nest.inputs))
            ):
                where = dict(zip(read.plain_loops() or [], written.indices))
                loops = [where[loop] for loop in range(nest.rank)]
                if (formula := formula_of(nest, nest.yielded[0], loops)) is not None:
                    inliner.seen.add(user)
                    # Only the total, which is the same along a row, can lie behind other ops.
                    formula = inliner.inlined(
                        formula,
                        lambda inner, access: _is_wanted(inner, access) and access.loops() < written.loops(),
                    )
                    return user, nest.outputs[0].at(loops), formula
    return op, written, Formula.read(written)


def _sums_and_total(
    weights: _Weights, scaling: tuple[str, Formula] | None, floor: float, length: Index, type: Attribute
) -> tuple[Formula, Formula]:
    """What the second product and the total were, in terms of the new ones."""
    zero, one, nan = (Formula.constant(number, type) for number in (0, 1, math.nan))
    sums, total = Formula(SUM, type), Formula(TOTAL, type)
    is_empty = Formula("index", INDEX, leaf=length).compare("eq", Formula.constant(0, INDEX))

    def unless_empty(formula: Formula) -> Formula:
        return formula if length.static else is_empty.apply("arith.select", zero, formula)

    if floor == -math.inf:
        # Scores that are all minus infinity gave NaN, and now they give a total of 0.
        sees_none = total.compare("oeq", zero)
        sums, total = (sees_none.apply("arith.select", unless_empty(nan), each) for each in (sums, total))
    if scaling is None:
        return sums, total
    factor = _converted(_bare(scaling[1]), type).replacing(Formula(TOTAL, type), total)
    scaled = sums.apply(
        "arith.mulf", factor if scaling[0] == "arith.mulf" else one.apply("arith.divf", factor)
    )
    if weights.drops_nan:
        scaled = total.compare("uno", total).apply("arith.select", zero, scaled)
    return unless_empty(scaled), total
