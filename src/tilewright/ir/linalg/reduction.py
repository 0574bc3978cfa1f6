"""Recognises the reductions whose order may be changed."""

from dataclasses import dataclass

from xdsl.ir import Attribute, OpResult, SSAValue

from tilewright.ir.linalg.nest import Nest
from tilewright.ir.types import bit_width, is_float
from tilewright.scalar_ops import COMBINING


@dataclass(frozen=True)
class Combiner:
    name: str
    """The op that folds one more term into the running value."""

    @property
    def kind(self) -> str:
        return COMBINING[self.name].kind

    def neutral(self, type: Attribute) -> int | float:
        return COMBINING[self.name].neutral(bit_width(type))


def reduced_term(nest: Nest, output: int) -> tuple[Combiner, SSAValue] | None:
    """For an output that is `combine(itself, term)`, where nothing else sees its running value."""
    running, result = nest.body.args[len(nest.inputs) + output], nest.yielded[output]
    if not (isinstance(result, OpResult) and result.op.name in COMBINING):
        return None
    if not (running.has_one_use() and result.has_one_use() and running in result.op.operands):
        return None
    left, right = result.op.operands
    return Combiner(result.op.name), right if left is running else left


def combiner_of(nest: Nest, output: int) -> Combiner | None:
    """As `reduced_term`, but also for a sum whose add has become part of a multiply-add or dot product."""
    running, result = nest.body.args[len(nest.inputs) + output], nest.yielded[output]
    if isinstance(result, OpResult) and result.op.name in ("math.fma", "tw.dot"):
        is_sum = result.op.operands[2] is running and running.has_one_use() and result.has_one_use()
        return Combiner("arith.addf" if is_float(result.type) else "arith.addi") if is_sum else None
    reduced = reduced_term(nest, output)
    return None if reduced is None else reduced[0]


def is_reorderable(nest: Nest) -> bool:
    """Whether the iterations of the reduction loops may run in any order."""
    carried = [number for number, output in enumerate(nest.outputs) if len(output.loops()) < nest.rank]
    # Narrow floats are computed in f32 and rounded at each step, which hides the combiner.
    narrow = any(is_float(type := nest.yielded[n].type) and bit_width(type) < 32 for n in carried)
    # An op with no outputs stores where it likes.
    return bool(nest.outputs) and not narrow and all(combiner_of(nest, number) for number in carried)
