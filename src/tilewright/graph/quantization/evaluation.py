"""The contents of tensors that depend on constants alone, without storing them in the IR."""

import numpy as np
from xdsl.ir import Operation, SSAValue

from tilewright import reference
from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.ir.constants import constant_array
from tilewright.ir.effects import captures, is_pure
from tilewright.ir.linalg.generics import is_empty, is_functional
from tilewright.ir.passes import walk
from tilewright.ir.types import dtype_of, static_shape


class Evaluation:
    def __init__(self, root: Operation):
        self._constant: dict[SSAValue, bool] = {}
        # In program order, so that no later question recurses far.
        for op in walk(root):
            if op.results and not isinstance(op.parent_op(), GenericOp):
                self.is_constant(op.results[0])

    def is_constant(self, value: SSAValue) -> bool:
        if value not in self._constant:
            op = value.owner
            self._constant[value] = (
                isinstance(op, Operation)
                and static_shape(value.type) is not None
                and all(map(self.is_constant, op.operands))
                and (is_functional(op) if isinstance(op, GenericOp) else is_pure(op))
                and all(map(self.is_constant, captures(op)))
            )
        return self._constant[value]

    def array(self, value: SSAValue) -> Array | None:
        try:
            return _evaluate(value, {}) if self.is_constant(value) else None
        except Error:
            return None  # A check that fails is reported when the program runs.


def _evaluate(value: SSAValue, known: dict[SSAValue, Array]) -> Array:
    if (array := constant_array(value)) is not None:
        return array
    if is_empty(value):
        return np.broadcast_to(np.zeros((), dtype_of(value.type)), static_shape(value.type) or ())
    if value not in known:
        op = value.owner
        assert isinstance(op, Operation)
        operands = [_evaluate(operand, known) for operand in op.operands]
        captured = {each: _evaluate(each, known) for each in captures(op)}
        known.update(zip(op.results, reference.evaluate(op, operands, captured)))
    return known[value]
