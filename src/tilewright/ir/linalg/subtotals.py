"""A sum whose terms are scaled block by block, and so may be added up in two steps.

    %start = arith.constant 0 {tw.subtotal}
    %part  = tw.dot %x, %w, %start
    %next  = %sum + sitofp(%part) * %scale          // %scale does not change within a block

As written, this scales every product, and any pass may run it so. The mark is a promise that the result is
the same if `%part` is carried from one iteration to the next in place of `%start`, through all the summed
loops that the rest of the body reads no operand along, and the rest runs only for the first of them.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.linalg.nest import Nest

SUBTOTAL = "tw.subtotal"


def subtotal_start(builder: Builder, type: Attribute) -> SSAValue:
    start = Builder(builder.block, builder.next_op, builder.location).constant(-0.0, type)
    assert isinstance(start.owner, Operation)
    start.owner.attributes[SUBTOTAL] = UnitAttr()
    return start


@dataclass(frozen=True)
class Section:
    """The part of a body that some values need."""

    results: tuple[SSAValue, ...]
    unneeded: frozenset[Operation]
    operands: frozenset[int]

    @staticmethod
    def of(nest: Nest, results: tuple[SSAValue, ...], given: SSAValue) -> "Section":
        needed, unneeded = set(results), set()
        for op in reversed(nest.body.ops):
            if given not in op.results and needed.intersection(op.results):
                needed.update(op.operands)
            else:
                unneeded.add(op)
        operands = (argument.index for argument in nest.body.args if argument in needed)
        return Section(results, frozenset(unneeded), frozenset(operands))


@dataclass(frozen=True)
class Subtotal:
    start: SSAValue
    step: Operation
    """The op that adds one product to `start`."""
    inner: Section
    outer: Section
    loops: tuple[int, ...]
    """Those that it runs through."""

    @property
    def value(self) -> SSAValue:
        return self.step.results[0]

    @staticmethod
    def of(nest: Nest) -> "Subtotal | None":
        start = next((op.results[0] for op in nest.body.ops if SUBTOTAL in op.attributes), None)
        if start is None or (step := start.get_user_of_unique_use()) is None or len(nest.outputs) > 1:
            return None
        if any(op.regions for op in nest.body.ops):
            return None
        inner, outer = (
            Section.of(nest, step.results[:1], start),
            Section.of(nest, tuple(nest.yielded), step.results[0]),
        )
        accesses = nest.accesses
        outside = {loop for position in outer.operands for loop in accesses[position].loops()}
        loops = tuple(loop for loop, reduces in enumerate(nest.reductions) if reduces and loop not in outside)
        return Subtotal(start, step, inner, outer, loops)
