"""Fuse a multiply with the add that puts it into a running sum.

Before:  ^bb0(%a, %b, %sum):                  After:  ^bb0(%a, %b, %sum):
           %p = arith.mulf %a, %b                       %next = math.fma %a, %b, %sum
           %next = arith.addf %sum, %p

A sum may be rounded in any way, but no other add may: `a * a - b * b` must be 0 for equal operands, and a
product must be the same number for each of its users. Only f32 and f64 fuse, since a narrower product must
round to its type.
"""

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, f32, f64
from xdsl.ir import SSAValue

from tilewright.codegen.schedule import Schedule
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.linalg.reduction import reduced_term
from tilewright.ir.linalg.subtotals import Subtotal
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.program import SHARED_PRODUCT


class FuseMultiplyAdd(Pass):
    name = "fuse-multiply-add"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, GenericOp):
            if (schedule := Schedule.of(op)) is not None and schedule.lanes == 1 and any(op.reductions):
                decline(op, "a sum that keeps the order of its terms keeps their rounding too")
                continue
            for running in _running_values(Nest.of(op)):
                _fuse(running)


def _running_values(nest: Nest) -> list[SSAValue]:
    found: list[SSAValue] = [
        nest.body.args[len(nest.inputs) + number]
        for number, output in enumerate(nest.outputs)
        if len(output.loops()) < nest.rank and reduced_term(nest, number)
    ]
    return found + ([subtotal.start] if (subtotal := Subtotal.of(nest)) else [])


def _fuse(running: SSAValue) -> None:
    add = running.get_user_of_unique_use()
    if not isinstance(add, arith.AddfOp) or running.type not in (f32, f64):
        return
    product = (add.rhs if add.lhs is running else add.lhs).owner
    if not isinstance(product, arith.MulfOp) or product.parent is not add.parent:
        return
    if not product.result.has_one_use() or SHARED_PRODUCT in product.attributes:
        decline(product, "its other users see it rounded")
        return
    replace(add, [Builder.before(add).pure("math.fma", product.lhs, product.rhs, running)])
    erase(product)
