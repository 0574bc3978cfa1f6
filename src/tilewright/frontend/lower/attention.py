"""Spell `tm_tensor.attention` out as two contractions around a softmax.

Before:  %o = tm_tensor.attention ins(%q, %k, %v, %mask) outs(%e)
After:   %s[b, m, n] = (sum over d of %q[b, m, d] * %k[b, n, d]) * scale + %mask[b, m, n]
         %p          = softmax of %s along n
         %o[b, m, e] = sum over n of %p[b, m, n] * %v[b, n, e]

An i1 mask keeps the scores where it is true. As in PyTorch, a query that may see no key gives zeros.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import FloatAttr, ModuleOp, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.lower.softmax import convert, softmax, working_type
from tilewright.frontend.rewriting import as_tensor, cast_index, deliver, filled, rewrite, tabulate
from tilewright.ir.builder import Builder
from tilewright.ir.index import Index
from tilewright.ir.nest import Access, generic, loop_indices
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import sizes_of
from tilewright.ir.types import element_type


@dataclass(frozen=True)
class DecomposeAttention(Pass):
    name = "decompose-attention"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, {"tm_tensor.attention": _attention})


def _attention(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    *inputs, output = op.operands
    *batch, queries, depth = sizes_of(builder, inputs[0])
    keys, width = sizes_of(builder, inputs[2])[-2:]
    expected = [(keys, depth), (keys, width), *[(queries, keys)] * len(inputs[3:]), (queries, width)]
    for operand, sizes in zip(op.operands[1:], expected):
        Requirements(builder, op).has_sizes(operand, [*batch, *sizes], "what the query and the value need")

    query, key, value, *masks = (as_tensor(builder, operand) for operand in inputs)
    element = element_type(output.type)
    wide, whole = working_type(element), loop_indices(len(batch) + 2)
    scale = _scale(builder, op, depth, wide)

    def adjust(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        score = body.pure("arith.mulf", args[0], scale)
        if not masks:
            return score
        if args[1].type == i1:
            return body.select(args[1], score, body.constant(-math.inf, wide))
        return body.pure("arith.addf", score, convert(body, args[1], wide))

    scores = _product(builder, query, key, True, [*batch, queries, keys], wide)
    scores = tabulate(
        builder, [*batch, queries, keys], wide, [Access(part, whole) for part in (scores, *masks)], adjust
    )
    weights = softmax(builder, scores, len(batch) + 1, masked=bool(masks))
    sizes = [*batch, queries, width]
    result = _product(builder, weights, value, False, sizes, wide)
    if wide != element:
        result = tabulate(
            builder,
            sizes,
            element,
            [Access(result, whole)],
            lambda body, args: convert(body, args[0], element),
        )
    return deliver(builder, result, output)


def _scale(builder: Builder, op: Operation, depth: Index, type: Attribute) -> SSAValue:
    if isinstance(stated := op.properties.get("scale"), FloatAttr):
        return builder.constant(stated.value.data, type)
    if depth.static:
        return builder.constant(depth.static**-0.5, type)
    size = builder.pure("arith.sitofp", cast_index(builder, builder.index(depth), i64), type=type)
    return builder.pure("math.rsqrt", size)


def _product(
    builder: Builder,
    left: SSAValue,
    right: SSAValue,
    is_transposed: bool,
    sizes: Sequence[Index],
    type: Attribute,
) -> SSAValue:
    *batch, row, column, inner = loop_indices(len(sizes) + 1)

    def accumulate(body: Builder, args: Sequence[SSAValue]) -> Sequence[SSAValue]:
        term = body.pure("arith.mulf", convert(body, args[0], type), convert(body, args[1], type))
        return [body.pure("arith.addf", args[2], term)]

    inputs = [
        Access(left, (*batch, row, inner)),
        Access(right, (*batch, column, inner) if is_transposed else (*batch, inner, column)),
    ]
    output = Access(filled(builder, sizes, builder.constant(0, type)), (*batch, row, column))
    return generic(builder, inputs, [output], [False] * len(sizes) + [True], accumulate).res[0]
