"""Checks a module, so that no pass meets invalid IR. The first fault is a located error.

This file has what holds for all ops: terminators, dominance and symbols. `rules/` has the rest.
"""

import struct
from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp, UnknownLoc, UnregisteredOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue
from xdsl.irdl.dominance import DominanceInfo
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.exceptions import DiagnosticException, PyRDLError

from tilewright.frontend.rules.common import RULES
from tilewright.ir.passes import error_at

MALFORMED = (
    *(DiagnosticException, PyRDLError, struct.error, ArithmeticError, AssertionError, AttributeError),
    *(LookupError, NotImplementedError, RecursionError, StopIteration, TypeError, ValueError),
)
"""What xDSL's classes raise when they are given a property or a type of a kind that they do not expect."""


def verify(module: ModuleOp) -> None:
    """Also gives each op that has no location, such as a terminator left implicit, that of its parent."""
    _Verifier().visit(module, {})


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Operation] = set()
        self.dominance: dict[Region, DominanceInfo] = {}
        self.valid: set[Hashable] = set()

    def visit(self, op: Operation, enclosing: dict[Region, Block]) -> None:
        """`enclosing` has, for each region whose values `op` can see, the block that holds `op`."""
        for position, operand in enumerate(op.operands):
            if not self._is_visible(operand, enclosing):
                name = f"%{operand.name_hint}" if operand.name_hint else f"operand {position}"
                raise error_at(op, f"'{op.name}' uses {name}, whose definition does not dominate this use")
        if op.regions and op.has_trait(IsolatedFromAbove, value_if_unregistered=False):
            enclosing = {}
        for region in op.regions:
            for block in region.blocks:
                enclosing[region] = block
                self._check_terminator(op, block)
                for child in block.ops:
                    if isinstance(child.location, UnknownLoc):
                        child.location = op.location
                    self.visit(child, enclosing)
            enclosing.pop(region, None)
        self._check(op)
        self.defined.add(op)

    def _is_visible(self, value: SSAValue, enclosing: dict[Region, Block]) -> bool:
        home = value.op.parent if isinstance(value, OpResult) else getattr(value, "block", None)
        if home is None or home.parent is None or (here := enclosing.get(home.parent)) is None:
            return False
        if here is home:
            return isinstance(value, BlockArgument) or value.owner in self.defined
        if home.parent not in self.dominance:
            self.dominance[home.parent] = DominanceInfo(home.parent)
        return self.dominance[home.parent].dominates(home, here)

    def _check_terminator(self, parent: Operation, block: Block) -> None:
        last = block.last_op
        if isinstance(parent, UnregisteredOp) or parent.has_trait(NoTerminator):
            return
        if last is None or not last.has_trait(IsTerminator):
            raise error_at(last or parent, f"a block of '{parent.name}' ends with no terminator")

    def _check(self, op: Operation) -> None:
        # Types and most attributes are shared, so equal ops are easy to spot.
        values = (*op.operands, *op.results)
        key = (
            type(op),
            len(op.results),
            *(id(value.type) for value in values),
            *op.properties,
            *map(id, op.properties.values()),
        )
        if key in self.valid:
            return
        try:
            if op.next_op is not None and op.has_trait(IsTerminator, value_if_unregistered=False):
                raise DiagnosticException("must be the last op of its block")
            if not isinstance(op, ModuleOp):
                op.verify_()
            for check in RULES.get(op.name, ()):
                check(op)
        except DiagnosticException as problem:
            raise error_at(op, f"'{op.name}' {' '.join(str(problem).split())}") from None
        except MALFORMED as problem:
            raise error_at(op, f"'{op.name}' is not well formed: {problem}".rstrip(": ")) from None
        if op.name.startswith(("arith.", "math.")) and not op.regions and not op.successors:
            self.valid.add(key)
