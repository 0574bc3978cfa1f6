"""Turn the attention ops of other dialects into `tw.attention`.

Before:  %o = tm_tensor.attention ins(%q, %k, %v, %mask) outs(%e)
After:   %o = tw.attention ins(%q, %k, %v, %mask) outs(%e) score { product * scale + mask }

As in PyTorch, a query that may see no key gives zeros. An `online_attention` is one step of such a pass, and
becomes plain generics that update a running maximum and total.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import FloatAttr, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import linalg_ext, tm_tensor
from tilewright.dialects.attention import PRODUCT
from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.rewriting import Lowering, as_tensor, deliver, splice, tabulate
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.attention import Attention
from tilewright.ir.linalg.formula import Formula, Tables, formula_in
from tilewright.ir.linalg.nest import Access, loop_indices
from tilewright.ir.shaped import empty_like, sizes_of
from tilewright.ir.types import element_type, shape_of, working_type


def _unscaled(
    builder: Builder, op: Operation, operands: Sequence[tuple[SSAValue, Sequence[int]]], outputs: int
) -> tuple[Attention, list[Formula]]:
    """The attention whose scores are its products, and an element of each operand after the value.

    The operands are a query, a key, a value, perhaps a mask, and the outputs. Each comes with its loops.
    """
    extents: dict[int, Index] = {}
    for operand, loops in operands:
        sizes = [extents.setdefault(*pair) for pair in zip(loops, sizes_of(builder, operand))]
        Requirements(builder, op).has_sizes(operand, sizes, "what the operands before it need")
    query, key, value, output = (operands[position][1] for position in (0, 1, 2, -outputs))
    groups = [
        [loop for loop in output if loop in (*query, *key)],
        [loop for loop in value if loop not in output],
        [loop for loop in query if loop not in output],
        [loop for loop in output if loop not in (*query, *key)],
    ]
    order = [loop for group in groups for loop in group]
    accesses = [
        Access(as_tensor(builder, operand), loop_indices(list(map(order.index, loops))))
        for operand, loops in operands
    ]
    blank = replace(accesses[-outputs], value=empty_like(builder, accesses[-outputs].value))
    attention = Attention.standard(
        [extents[loop] for loop in order],
        list(map(len, groups)),
        [*accesses[:3], blank],
        Formula(PRODUCT, working_type(element_type(blank.value.type))),
        may_see_none=len(operands) > 3 + outputs,
    )
    return attention, list(map(Formula.read, accesses[3:]))


def _of_torch(builder: Builder, op: tm_tensor.AttentionOp) -> Sequence[SSAValue]:
    *batch, m, n, d, e = range(len(shape_of(op.operands[0].type)) + 2)
    loops = [(*batch, *last) for last in [(m, d), (n, d), (n, e), *[(m, n)] * len(op.operands[4:]), (m, e)]]
    attention, (*masks, _) = _unscaled(builder, op, list(zip(op.operands, loops)), 1)
    type, depth = attention.type, attention.extents[d]
    if isinstance(op.scale, FloatAttr) or depth.static:
        scale = Formula.constant(op.scale.value.data if op.scale is not None else depth.constant**-0.5, type)
    else:
        size = Formula.index(depth).apply("arith.index_cast", type=i64).apply("arith.sitofp", type=type)
        scale = Formula.argument(size.apply("math.rsqrt").emit(builder, {}))
    score = attention.score.apply("arith.mulf", scale)
    for mask in masks:
        if mask.type == i1:
            score = mask.apply("arith.select", score, Formula.constant(-math.inf, type))
        else:
            score = score.apply("arith.addf", mask.converted(type))
    return deliver(builder, replace(attention, score=score).build(builder).res[0], op.outputs[0])


def _of_iree(builder: Builder, op: linalg_ext.AttentionOp) -> Sequence[SSAValue]:
    return deliver(builder, _scored(builder, op, 1)[0].build(builder).res[0], op.outputs[0])


def _scored(builder: Builder, op: linalg_ext.AttentionOp, unit: float) -> tuple[Attention, list[Formula]]:
    """The attention with its scores in some unit, and an element of each output."""
    operands = list(zip(op.operands, op.loops()))
    stated_scale, _ = operands.pop(3)
    attention, others = _unscaled(builder, op, operands, len(op.outputs))
    type, block = attention.type, op.body.block

    def in_units(formula: Formula) -> Formula:
        wide = formula.converted(type)
        return wide if unit == 1 else wide.apply("arith.mulf", Formula.constant(1 / unit, type))

    scaled = attention.score.apply("arith.mulf", in_units(Formula.outer(stated_scale)))
    attention = replace(attention, score=scaled.converted(block.args[0].type))
    score = formula_in(block, [attention.score], [])
    if score is None or any(node.name == "memref.load" for node in score.nodes()):
        # The body is more than arithmetic. Its results are stored, and serve as keys of depth 1.
        [stored] = attention.scores(Tables(builder, attention.extents)).reads()
        sizes = sizes_of(builder, stored.value)
        changed = tabulate(builder, sizes, block.args[0].type, [stored], lambda b, x: splice(b, block, x)[0])
        key, score = Formula.read(Access(changed, stored.indices)).converted(type), attention.leaf(PRODUCT)
        extents = [
            Index(1) if n in attention.loops("d") else each for n, each in enumerate(attention.extents)
        ]
        attention = replace(attention, extents=extents, query=Formula.constant(1, type), key=key)
    score = score.converted(type)
    for mask in others[: -len(op.outputs)]:
        score = score.apply("arith.addf", _as_bias(mask, type) if mask.type == i1 else in_units(mask))
    return replace(attention, score=score), others[-len(op.outputs) :]


def _as_bias(mask: Formula, type: Attribute) -> Formula:
    return mask.apply("arith.select", Formula.constant(0, type), Formula.constant(-math.inf, type))


def _online(builder: Builder, op: linalg_ext.OnlineAttentionOp) -> Sequence[SSAValue]:
    attention, olds = _scored(builder, op, math.log(op.base))
    tables, (outer, keys, kept) = Tables(builder, attention.extents), map(attention.loops, ("o", "n", "oe"))
    sums, top, total = (old.converted(attention.type) for old in olds)
    scores = attention.scores(tables)
    new_top = tables.folded("arith.maximumf", top, outer, keys, scores)
    fade, powers = (
        tables.each(
            loops, each.apply("arith.subf", new_top).apply("math.exp2" if op.base == 2 else "math.exp")
        )
        for loops, each in ((outer, top), ([*outer, *keys], scores))
    )
    terms = powers.apply("arith.mulf", attention.value)
    sums = tables.folded("arith.addf", sums.apply("arith.mulf", fade), kept, keys, terms)
    total = tables.folded("arith.addf", total.apply("arith.mulf", fade), outer, keys, powers)
    results = []
    for new, old, output in zip((sums, new_top, total), olds, op.outputs):
        stored = tables.each(old.reads()[0].plain_loops() or [], new.converted(old.type))
        results += deliver(builder, stored.reads()[0].value, output)
    return results


class LowerAttention(Lowering):
    name = "lower-attention"
    rules = {
        tm_tensor.AttentionOp.name: _of_torch,
        linalg_ext.AttentionOp.name: _of_iree,
        linalg_ext.OnlineAttentionOp.name: _online,
    }
