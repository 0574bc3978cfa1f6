"""Reduce narrow floats in f32, and round once at the end.

Before:  %s = linalg.generic outs(%zero : tensor<f16>) { arith.addf : f16 }

After:   %wide = linalg.generic outs(extf %zero : tensor<f32>) { arith.extf, arith.addf : f32 }
         %s = truncf %wide

A reduction may be reordered, and the best order is as accurate as this; it is also the only fast
way on a CPU that has no narrow arithmetic. A product that is only summed is not rounded either.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, replace
from tilewright.ir.linalg.generics import GenericPattern, is_regular
from tilewright.ir.linalg.nest import Access, Nest, elementwise, generic, loop_indices
from tilewright.ir.linalg.reduction import reduced_term
from tilewright.ir.shaped import empty_like
from tilewright.ir.types import bit_width, is_float


class WidenAccumulators(GenericPattern):
    name = "widen-accumulators"

    def rewrite(self, op: GenericOp) -> None:
        type = op.body.block.args[-1].type
        if len(op.res) == 1 and any(op.reductions) and is_float(type) and bit_width(type) < 32:
            _widen(op, type)


def _widen(op: GenericOp, narrow: Attribute) -> None:
    nest, builder = Nest.of(op), Builder.before(op)
    reduced = reduced_term(nest, 0)
    if reduced is None or not is_regular(nest):
        return
    combiner, term = reduced
    is_product = combiner.kind == "add" and isinstance(term, OpResult) and term.op.name == "arith.mulf"
    terms = list(term.op.operands) if is_product and isinstance(term, OpResult) else [term]
    assert nest.body.last_op is not None
    nest.body.last_op.operands = terms

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        unused = inner.constant(0, narrow)
        values = nest.inline(inner, [*elements[:-1], unused], loop_indices(nest.rank))
        wide = [inner.pure("arith.extf", value, type=f32) for value in values]
        return [
            inner.pure(
                combiner.name, elements[-1], inner.pure("arith.mulf", *wide) if is_product else wide[0]
            )
        ]

    start = _converted(builder, op.outputs[0], "arith.extf", f32)
    total = generic(builder, nest.inputs, [Access(start, nest.outputs[0].indices)], nest.reductions, body)
    replace(op, [_converted(builder, total.res[0], "arith.truncf", narrow)])


def _converted(builder: Builder, value: SSAValue, cast: str, type: Attribute) -> SSAValue:
    output = empty_like(builder, value, type)
    return elementwise(builder, [value], output, lambda inner, x: inner.pure(cast, x[0], type=type)).res[0]
