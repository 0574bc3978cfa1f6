"""Spell an attention out as two contractions around a softmax.

Before:  %o = tm_tensor.attention ins(%q, %k, %v, %mask) outs(%e)
After:   %s[b, m, n] = (sum over d of %q[b, m, d] * %k[b, n, d]) * scale + %mask[b, m, n]
         %p          = softmax of %s along n
         %o[b, m, e] = sum over n of %p[b, m, n] * %v[b, n, e]

In `iree_linalg_ext.attention` each letter is any number of loops, in any order. An i1 mask keeps the scores
where it is true. As in PyTorch, a query that may see no key gives zeros. An `online_attention` updates a
running maximum and sum in place of the softmax.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import FloatAttr, ModuleOp, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import linalg_ext
from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.lower.softmax import convert, softmax, working_type
from tilewright.frontend.rewriting import as_tensor, cast_index, deliver, filled, rewrite, splice, tabulate
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.linalg.nest import Access, generic, loop_indices
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.ir.types import element_type, shape_of

_Indexed = tuple[SSAValue, Sequence[int]]
"""An operand, and the loop of each of its dimensions."""


@dataclass(frozen=True)
class LowerAttention(Pass):
    name = "lower-attention"

    def run(self, module: ModuleOp) -> None:
        rewrite(
            module,
            {
                "tm_tensor.attention": _of_torch,
                "iree_linalg_ext.attention": _of_iree,
                "iree_linalg_ext.online_attention": _online,
            },
        )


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
    extents, (output, output_loops) = _extents(builder, op, operands), operands[-1]
    (scores, order), rank = _scores(builder, op, operands, extents, scale)
    sizes = sizes_of(builder, scores)
    flat = reshape(builder, scores, [*sizes[:rank], product(sizes[rank:])])
    weights = reshape(builder, softmax(builder, flat, rank, masked=len(operands) > 4), sizes)
    value = as_tensor(builder, operands[2][0]), operands[2][1]
    zeros = filled(builder, [extents[loop] for loop in output_loops], builder.constant(0, scale.type))
    result = _product(builder, (weights, order), value, (zeros, output_loops))
    return deliver(builder, _converted(builder, result, element_type(output.type)), output)


def _online(builder: Builder, op: linalg_ext.OnlineAttentionOp) -> Sequence[SSAValue]:
    operands: list[_Indexed] = list(zip(op.operands, op.loops()))
    wide = working_type(element_type(op.outputs[0].type))
    scale, extents = convert(builder, operands.pop(3)[0], wide), _extents(builder, op, operands)
    scores, _ = _scores(builder, op, operands[:-2], extents, scale, math.log(math.e, op.base))
    value, output, top, total = (
        (_converted(builder, as_tensor(builder, tensor), wide), loops)
        for tensor, loops in (operands[2], *operands[-3:])
    )

    def each(formula: Callable[[Builder, Sequence[SSAValue]], SSAValue], *parts: _Indexed) -> _Indexed:
        order = parts[0][1]
        accesses = [_access(part, order) for part in parts]
        return tabulate(builder, [extents[loop] for loop in order], wide, accesses, formula), order

    def folded(name: str, terms: _Indexed, start: _Indexed) -> _Indexed:
        source, target = (_access(part, terms[1]) for part in (terms, start))
        reductions = [loop not in start[1] for loop in terms[1]]
        op = generic(builder, [source], [target], reductions, lambda body, args: [body.pure(name, *args)])
        return op.res[0], start[1]

    def power(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        return body.pure("math.exp2" if op.base == 2 else "math.exp", body.pure("arith.subf", *args))

    def times(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        return body.pure("arith.mulf", *args)

    new_top = folded("arith.maximumf", scores, top)
    fading, weights = each(power, top, new_top), each(power, scores, new_top)
    new_output = _product(builder, weights, value, each(times, output, fading))
    results = new_output, new_top[0], folded("arith.addf", weights, each(times, total, fading))[0]
    return [
        delivered
        for result, old in zip(results, op.outputs)
        for delivered in deliver(builder, _converted(builder, result, element_type(old.type)), old)
    ]


def _extents(builder: Builder, op: Operation, operands: Sequence[_Indexed]) -> dict[int, Index]:
    extents: dict[int, Index] = {}
    for operand, loops in operands:
        sizes = [extents.setdefault(*pair) for pair in zip(loops, sizes_of(builder, operand))]
        Requirements(builder, op).has_sizes(operand, sizes, "what the operands before it need")
    return extents


def _scores(
    builder: Builder,
    op: Operation,
    operands: Sequence[_Indexed],
    extents: Mapping[int, Index],
    scale: SSAValue,
    factor: float = 1,
) -> tuple[_Indexed, int]:
    """The masked scores times `factor`, and how many of their loops, the first, are not the keys'."""
    query, key, value, *masks = ((as_tensor(builder, operand), loops) for operand, loops in operands[:-1])
    output_loops, wide = operands[-1][1], scale.type
    rows = [loop for loop in output_loops if loop in (*query[1], *key[1])]
    order = [*rows, *(loop for loop in value[1] if loop not in output_loops)]
    sizes = [extents[loop] for loop in order]

    def scaled(body: Builder, number: SSAValue) -> SSAValue:
        return number if factor == 1 else body.pure("arith.mulf", number, body.constant(factor, wide))

    def adjust(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        score = body.pure("arith.mulf", args[0], scaled(body, scale))
        if isinstance(op, linalg_ext.AttentionOp):
            block = op.body.block
            score = convert(body, splice(body, block, [convert(body, score, block.args[0].type)])[0], wide)
        if not masks:
            return score
        if args[1].type == i1:
            return body.select(args[1], score, body.constant(-math.inf, wide))
        return body.pure("arith.addf", score, scaled(body, convert(body, args[1], wide)))

    products = _product(builder, query, key, (filled(builder, sizes, builder.constant(0, wide)), order))
    accesses = [_access(part, order) for part in ((products, order), *masks)]
    return (tabulate(builder, sizes, wide, accesses, adjust), order), len(rows)


def _converted(builder: Builder, tensor: SSAValue, element: Attribute) -> SSAValue:
    if element_type(tensor.type) == element:
        return tensor
    sizes = sizes_of(builder, tensor)
    whole = Access(tensor, loop_indices(len(sizes)))
    return tabulate(builder, sizes, element, [whole], lambda body, args: convert(body, args[0], element))


def _access(operand: _Indexed, order: Sequence[int]) -> Access:
    return Access(operand[0], loop_indices([order.index(loop) for loop in operand[1]]))


def _product(builder: Builder, left: _Indexed, right: _Indexed, start: _Indexed) -> SSAValue:
    order, type = list(dict.fromkeys([*start[1], *left[1], *right[1]])), element_type(start[0].type)

    def accumulate(body: Builder, args: Sequence[SSAValue]) -> Sequence[SSAValue]:
        term = body.pure("arith.mulf", convert(body, args[0], type), convert(body, args[1], type))
        return [body.pure("arith.addf", args[2], term)]

    *inputs, output = (_access(operand, order) for operand in (left, right, start))
    return generic(builder, inputs, [output], [loop not in start[1] for loop in order], accumulate).res[0]
