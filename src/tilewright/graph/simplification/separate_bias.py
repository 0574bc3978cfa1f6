"""Start every matrix product from zero, and add what it started from afterwards.

Before:  %r = matmul ins(%a, %b) outs(%bias)      After:  %p = matmul ins(%a, %b) outs(fill -0.0)
                                                          %r = add %p, %bias

The add then fuses with the ops that follow, and passes that rewrite a product have one case to
handle. The zero is negative because -0.0 + x is x for every x, zeros of both signs included.
"""

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.linalg.contraction import is_matrix_product
from tilewright.ir.linalg.generics import GenericPattern, starts_at_zero
from tilewright.ir.linalg.nest import elementwise, fill
from tilewright.ir.shaped import empty_like
from tilewright.ir.surgery import redirect, replace_operand
from tilewright.ir.types import element_type, is_float


class SeparateBias(GenericPattern):
    name = "separate-bias"

    def rewrite(self, op: GenericOp) -> None:
        if is_matrix_product(op) and not starts_at_zero(op):
            _separate(op)


def _separate(op: GenericOp) -> None:
    [start], [result], before = op.outputs, op.res, Builder.before(op)
    zero = before.constant(-0.0, element_type(start.type))
    replace_operand(op, len(op.inputs), fill(before, zero, empty_like(before, start)).res[0])
    after, add = Builder.after(op), "arith.addf" if is_float(start.type) else "arith.addi"
    total = elementwise(after, [start, start], empty_like(after, start), lambda b, x: b.pure(add, *x))
    redirect(result, total.res[0])
    replace_operand(total, 0, result)  # Only now, so that this use stays.
