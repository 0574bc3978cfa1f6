"""Fuses a multiply with the add or subtract that is its only user.

Before:  %p = arith.mulf %a, %b          After:  %r = math.fma %a, %b, %c
         %r = arith.addf %c, %p

Only f32 and f64 fuse: a narrower product must round to its type.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult

from tilewright.codegen.math.term import Term, operands_of, replace_with
from tilewright.ir.builder import erase
from tilewright.ir.passes import Pass, decline, walk
from tilewright.ir.types import element_name


@dataclass(frozen=True)
class FuseMultiplyAdd(Pass):
    name = "fuse-multiply-add"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if op.name in ("arith.addf", "arith.subf") and element_name(op.results[0].type) in ("f32", "f64"):
                _fuse(op)


def _fuse(op: Operation) -> None:
    # The right side first: a running sum is usually on the left.
    side = next((side for side in (1, 0) if _is_private_product(op, side)), None)
    if side is None:
        return
    subtracts = op.name == "arith.subf"
    if subtracts and any(use.operation.name in ("math.exp", "math.exp2") for use in op.results[0].uses):
        # Softmax subtracts the largest rounded product, and counts on no difference being positive.
        decline(op, "the exponential would magnify the rounding error that an fma keeps")
        return
    product = op.operands[side].owner
    assert isinstance(product, Operation)
    other = operands_of(op)[1 - side]
    left, right = (Term(other.scope, factor) for factor in product.operands)
    if subtracts:
        left, other = (-left, other) if side == 1 else (left, -other)
    replace_with(op, left.apply("math.fma", right, other))
    erase(product)


def _is_private_product(op: Operation, side: int) -> bool:
    value = op.operands[side]
    return (
        isinstance(value, OpResult)
        and value.op.name == "arith.mulf"
        and value.op.parent is op.parent
        and value.has_one_use()
    )
