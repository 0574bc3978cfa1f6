"""Start every matrix product from zero, and add what it started from afterwards.

Before:  %r = matmul ins(%a, %b) outs(%bias)      After:  %p = matmul ins(%a, %b) outs(fill -0.0)
                                                          %r = add %p, %bias

The add then fuses with the ops that follow, and passes that rewrite a product have one case to
handle. The zero is negative because -0.0 + x is x for every x, zeros of both signs included.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.linalg.contraction import is_matrix_product
from tilewright.ir.linalg.generics import starts_at_zero, tensor_generics
from tilewright.ir.linalg.nest import elementwise, fill
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import empty_like
from tilewright.ir.types import element_type, is_float


@dataclass(frozen=True)
class SeparateBias(Pass):
    name = "separate-bias"

    def run(self, module: ModuleOp) -> None:
        for op in filter(is_matrix_product, tensor_generics(module)):
            if not starts_at_zero(op):
                _separate(op)


def _separate(op: GenericOp) -> None:
    [start], [result], before = op.outputs, op.res, Builder.before(op)
    zero = before.constant(-0.0, element_type(start.type))
    op.operands[len(op.inputs)] = fill(before, zero, empty_like(before, start)).res[0]
    after, add = Builder.after(op), "arith.addf" if is_float(start.type) else "arith.addi"
    total = elementwise(after, [result, start], empty_like(after, start), lambda b, x: b.pure(add, *x))
    result.replace_uses_with_if(total.res[0], lambda use: use.operation is not total)
