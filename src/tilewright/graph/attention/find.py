"""Find a softmax between two products in a program that spells it out, and make it one op.

Before:  %s = (%q x %k) / 8 + %mask           After:  %o = tw.attention ins(%q, %k, %v, %mask)
         %e = exp(%s - max %s)                             score  { product / 8 + mask }
         %p = %e / sum %e                                  weight { power / total }
         %o = %p x %v

Ops are compared as formulas, so it does not matter which have been fused or what reshapes lie between them.
"""

import math

from xdsl.dialects.builtin import f32, f64

from tilewright.dialects.attention import POWER, PRODUCT, SUM, TOTAL
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.attention.inliner import Inliner, dependents, follows_exp, is_cheap_mask
from tilewright.graph.attention.prepare import obstacle, put_in_place, widened
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_attribute
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.attention import Attention, lowest
from tilewright.ir.linalg.formula import LARGEST, Formula
from tilewright.ir.linalg.generics import GenericPattern, producer
from tilewright.ir.linalg.nest import Access, Nest, loop_indices
from tilewright.ir.passes import decline
from tilewright.ir.types import element_type, is_float

_MAXIMA = ("arith.maximumf", "arith.maxnumf")


class FindAttention(GenericPattern):
    name = "find-attention"

    def rewrite(self, op: GenericOp) -> bool:
        """Rewrites the attention whose second product this is, if it is one."""
        is_product = sum(op.reductions) == 1 and len(op.res) == 1 and len(op.inputs) > 1
        if not is_product or any(map(constant_attribute, op.inputs)):  # Most are layers with weights.
            return False
        return follows_exp(op) and (_rewrite(op, 0) or _rewrite(op, 1))


def _narrowest(formula: Formula) -> Formula:
    while formula.name == "arith.extf":
        formula = formula.operands[0]
    return formula


def _is_reduced(access: Access) -> bool:
    op = producer(access.value)
    return op is not None and any(op.reductions)


def _is_wanted(formula: Formula, access: Access) -> bool:
    return (is_float(formula.type) and any(map(_is_reduced, formula.reads()))) or is_cheap_mask(
        formula, access
    )


def _rewrite(op: GenericOp, side: int) -> bool:
    """`side` says which factor of `op` to take for the weights."""
    nest, type = Nest.of(op), element_type(op.res[0].type)
    keys, written = nest.reductions.index(True), Access(op.res[0], nest.outputs[0].indices)
    inliner = Inliner(nest.extents(Builder.before(op)))
    second = inliner.reduced(written, [keys]) if type in (f32, f64) else None
    if second is None or second[:2] != ("arith.addf", 0) or second[2].name != "arith.mulf":
        return False
    weight, value = inliner.inlined(second[2].operands[side], _is_wanted), second[2].operands[1 - side]
    power = next((node for node in weight.nodes() if node.name == "math.exp"), None)
    if power is None or power.type != type or power.operands[0].name != "arith.subf":
        return False
    score, top = power.operands[0].operands
    floor = _floor(inliner, score, top, keys)
    if floor is None or (first := _first_product(inliner, score, keys)) is None:
        return False
    products, query, key = first
    last, output, result = inliner.finished(op, written) or (op, written, Formula.read(written))
    # Only the total, which is the same along a row, can lie behind other ops.
    result = inliner.inlined(
        result, lambda inner, read: _is_wanted(inner, read) and read.loops() < written.loops()
    )

    def with_total(formula: Formula) -> Formula:
        return formula.rewritten(lambda node: total if _is_total(inliner, node, power, keys) else None)

    new_power, total = _power_and_total(power, floor, inliner.extents[keys])
    weight = with_total(weight.replacing(power, new_power))
    result = with_total(result.replacing(Formula.read(written), Formula(SUM, type)))
    score = score.replacing(Formula.read(products), Formula(PRODUCT, type))
    outer = [loop for loop in written.plain_loops() or [] if loop in power.loops]
    width = [loop for loop in written.plain_loops() or [] if loop not in outer]
    depth = range(nest.rank, len(inliner.extents))
    is_shaped_so = query.type == type and keys in value.loops and weight.loops <= set(outer)
    if not is_shaped_so or max(result.size, score.size, weight.size) > LARGEST // 2:
        return False
    inside, formulas = dependents(products.value, last), (query, key, value, score, weight, result)
    kept = [access.value for formula in formulas for access in formula.reads()]
    if not inside <= inliner.seen or any(each is products.value or each.owner in inside for each in kept):
        decline(op, "something else uses its scores or weights")
        return False

    order = [*outer, keys, *depth, *width]
    attention = Attention((), (), output, *formulas, Formula.constant(math.inf, type)).moved(
        dict(zip(order, loop_indices(len(order)))),
        [inliner.extents[loop] for loop in order],
        [len(outer), 1, len(depth), len(width)],
    )
    if (reason := obstacle(attention)) is not None:
        decline(op, reason)
        return False
    put_in_place(*widened(attention, last))
    return True


def _floor(inliner: Inliner, score: Formula, top: Formula, keys: int) -> float | None:
    """If `top` is the largest score, what it is when there is none above minus infinity."""
    floor, type, top = -math.inf, top.type, _narrowest(top)
    if top.name in _MAXIMA:
        top, bound = sorted(top.operands, key=lambda side: side.number is not None)
        floor = math.inf if bound.number is None else bound.number
    access = _narrowest(top).access
    found = inliner.reduced(access, [keys]) if access and keys not in top.loops else None
    if found is None or found[0] not in _MAXIMA:
        return None
    floor = max(floor, found[1])
    is_of_score = _narrowest(inliner.inlined(found[2], _is_wanted)) == _narrowest(score)
    return floor if is_of_score and floor in (-math.inf, lowest(type)) else None


def _is_total(inliner: Inliner, node: Formula, power: Formula, keys: int) -> bool:
    seen = set(inliner.seen)
    found = inliner.reduced(node.access, [keys]) if node.access and keys not in node.loops else None
    if found and found[:2] == ("arith.addf", 0) and inliner.inlined(found[2], _is_wanted) == power:
        return True
    inliner.seen = seen
    return False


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
            if keys in key.loops - query.loops:
                inliner.extents += depth
                return access, query, key
        inliner.seen.discard(op)
    return None


def _power_and_total(power: Formula, floor: float, length: Index) -> tuple[Formula, Formula]:
    """Those of the program, in terms of the op's.

    With a floor of minus infinity, a row of nothing else has NaN for both, where the op has 0.
    """
    new_power, total = Formula(POWER, power.type), Formula(TOTAL, power.type)
    if floor != -math.inf:
        return new_power, total
    sees_none = total.compare("oeq", Formula.constant(0, power.type))
    if not length.static:
        sees_none = sees_none.apply(
            "arith.andi", Formula.index(length).compare("ne", Formula.index(Index(0)))
        )
    nan = Formula.constant(math.nan, power.type)
    return sees_none.apply("arith.select", nan, new_power), sees_none.apply("arith.select", nan, total)
