"""Fuses a multiply with the add or subtract that is its only user.

Before:  %p = arith.mulf %a, %b          After:  %r = math.fma %a, %b, %c
         %r = arith.addf %c, %p

Only f32 and f64 fuse: a narrower product must round to its type. In a `linalg.generic`, a product that
changes less often than the sum stays too. It moves out of the inner loop anyway, and `x - sum * scale`
must be 0 where x is the rounded mean.
"""

from collections import defaultdict
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.codegen.legalize.math.term import Term, operands_of, replace_with
from tilewright.codegen.schedule import Schedule
from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.ir.builder import erase
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.passes import Pass, decline, walk
from tilewright.ir.types import element_name

_Loops = defaultdict[SSAValue, set[int]]
"""The loops of the enclosing generic that each value changes with."""


@dataclass(frozen=True)
class FuseMultiplyAdd(Pass):
    name = "fuse-multiply-add"

    def run(self, module: ModuleOp) -> None:
        loops: _Loops = defaultdict(set)
        for op in walk(module):
            _note_loops(op, loops)
            if op.name in ("arith.addf", "arith.subf") and element_name(op.results[0].type) in ("f32", "f64"):
                _fuse(op, loops)


def _note_loops(op: Operation, loops: _Loops) -> None:
    if isinstance(op, GenericOp):
        nest = Nest.of(op)
        loops.update({element: access.loops() for element, access in zip(nest.body.args, nest.accesses)})
    elif isinstance(op, IndexOp):
        loops[op.result] = {op.dim.value.data}
    else:
        for result in op.results:
            loops[result] = {loop for operand in op.operands for loop in loops[operand]}


def _fuse(op: Operation, loops: _Loops) -> None:
    # The right side first: a running sum is usually on the left.
    side = next((side for side in (1, 0) if _is_private_product(op, side, loops)), None)
    if side is None:
        return
    if _is_ordered_sum(op.parent_op()):
        decline(op, "a sum that keeps the order of its terms keeps their rounding too")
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
    fused = left.apply("math.fma", right, other)
    loops[fused.value] = loops[op.results[0]]
    replace_with(op, fused)
    erase(product)


def _is_ordered_sum(op: Operation | None) -> bool:
    if not isinstance(op, GenericOp) or not any(op.reductions):
        return False
    schedule = Schedule.of(op)
    return schedule is not None and schedule.lanes == 1


def _is_private_product(op: Operation, side: int, loops: _Loops) -> bool:
    value = op.operands[side]
    return (
        isinstance(value, OpResult)
        and value.op.name == "arith.mulf"
        and value.op.parent is op.parent
        and value.has_one_use()
        and loops[value] == loops[op.results[0]]
    )
