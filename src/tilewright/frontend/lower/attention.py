"""Spell an attention out as two contractions around a softmax.

Before:  %o = tm_tensor.attention ins(%q, %k, %v, %mask) outs(%e)
After:   %s[b, m, n] = (sum over d of %q[b, m, d] * %k[b, n, d]) * scale + %mask[b, m, n]
         %p          = softmax of %s along n
         %o[b, m, e] = sum over n of %p[b, m, n] * %v[b, n, e]

In `iree_linalg_ext.attention` each letter is any number of loops, in any order. An i1 mask keeps the scores
where it is true. As in PyTorch, a query that may see no key gives zeros.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import FloatAttr, ModuleOp, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import linalg_ext
from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.lower.softmax import convert, softmax, working_type
from tilewright.frontend.rewriting import as_tensor, cast_index, deliver, filled, rewrite, splice, tabulate
from tilewright.ir.builder import Builder
from tilewright.ir.index import Index, product
from tilewright.ir.nest import Access, generic, loop_indices
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.ir.types import element_type, shape_of

_Indexed = tuple[SSAValue, Sequence[int]]
"""An operand, and the loop of each of its dimensions."""


@dataclass(frozen=True)
class DecomposeAttention(Pass):
    name = "decompose-attention"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, {"tm_tensor.attention": _of_torch, "iree_linalg_ext.attention": _of_iree})


def _of_torch(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    *batch, m, n, d, e = range(len(shape_of(op.operands[0].type)) + 2)
    loops = [(*batch, *last) for last in [(m, d), (n, d), (n, e), *[(m, n)] * len(op.operands[4:]), (m, e)]]
    type, depth = working_type(element_type(op.operands[-1].type)), sizes_of(builder, op.operands[0])[-1]
    return _attention(builder, op, list(zip(op.operands, loops)), _scale(builder, op, depth, type))


def _scale(builder: Builder, op: Operation, depth: Index, type: Attribute) -> SSAValue:
    if isinstance(stated := op.properties.get("scale"), FloatAttr):
        return builder.constant(stated.value.data, type)
    if depth.static:
        return builder.constant(depth.static**-0.5, type)
    size = builder.pure("arith.sitofp", cast_index(builder, builder.index(depth), i64), type=type)
    return builder.pure("math.rsqrt", size)


def _of_iree(builder: Builder, op: linalg_ext.AttentionOp) -> Sequence[SSAValue]:
    operands: list[_Indexed] = list(zip(op.operands, op.loops()))
    scale, _ = operands.pop(3)
    return _attention(
        builder, op, operands, convert(builder, scale, working_type(element_type(op.operands[-1].type)))
    )


def _attention(
    builder: Builder, op: Operation, operands: Sequence[_Indexed], scale: SSAValue
) -> Sequence[SSAValue]:
    """Of a query, a key, a value, perhaps a mask, and an output. It computes in the scale's type."""
    extents: dict[int, Index] = {}
    for operand, loops in operands:
        sizes = [extents.setdefault(*pair) for pair in zip(loops, sizes_of(builder, operand))]
        Requirements(builder, op).has_sizes(operand, sizes, "what the operands before it need")
    query, key, value, *masks = ((as_tensor(builder, operand), loops) for operand, loops in operands[:-1])
    (output, output_loops), wide = operands[-1], scale.type
    rows = [loop for loop in output_loops if loop in (*query[1], *key[1])]
    keys = [loop for loop in value[1] if loop not in output_loops]
    order = [*rows, *keys]
    sizes = [extents[loop] for loop in order]

    def adjust(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        score = body.pure("arith.mulf", args[0], scale)
        if isinstance(op, linalg_ext.AttentionOp):
            block = op.body.block
            score = convert(body, splice(body, block, [convert(body, score, block.args[0].type)])[0], wide)
        if not masks:
            return score
        if args[1].type == i1:
            return body.select(args[1], score, body.constant(-math.inf, wide))
        return body.pure("arith.addf", score, convert(body, args[1], wide))

    scores = _product(builder, query, key, order, extents, wide)
    scores = tabulate(
        builder, sizes, wide, [_access(part, order) for part in ((scores, order), *masks)], adjust
    )
    flat = reshape(builder, scores, [*sizes[: len(rows)], product(sizes[len(rows) :])])
    weights = reshape(builder, softmax(builder, flat, len(rows), masked=bool(masks)), sizes)
    result = _product(builder, (weights, order), value, output_loops, extents, wide)
    if wide != (element := element_type(output.type)):
        sizes, whole = sizes_of(builder, result), Access(result, loop_indices(len(output_loops)))
        result = tabulate(
            builder, sizes, element, [whole], lambda body, args: convert(body, args[0], element)
        )
    return deliver(builder, result, output)


def _access(operand: _Indexed, order: Sequence[int]) -> Access:
    return Access(operand[0], loop_indices([order.index(loop) for loop in operand[1]]))


def _product(
    builder: Builder,
    left: _Indexed,
    right: _Indexed,
    kept: Sequence[int],
    extents: Mapping[int, Index],
    type: Attribute,
) -> SSAValue:
    order = list(dict.fromkeys([*kept, *left[1], *right[1]]))

    def accumulate(body: Builder, args: Sequence[SSAValue]) -> Sequence[SSAValue]:
        term = body.pure("arith.mulf", convert(body, args[0], type), convert(body, args[1], type))
        return [body.pure("arith.addf", args[2], term)]

    zeros = filled(builder, [extents[loop] for loop in kept], builder.constant(0, type))
    *inputs, output = (_access(operand, order) for operand in (left, right, (zeros, kept)))
    return generic(builder, inputs, [output], [loop not in kept for loop in order], accumulate).res[0]
