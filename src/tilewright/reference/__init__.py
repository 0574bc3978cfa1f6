"""The NumPy interpreter: the oracle that every target is compared with.

It shares no code with the passes. It runs a module as parsed, and as any target-neutral pass leaves it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tilewright.elements import Array
from tilewright.reference.interpreter import Frame, Program
from tilewright.reference.invoke import Interpreted
from tilewright.runtime.signature import Signature


def executable(module: ModuleOp, signatures: Mapping[str, Signature]) -> Interpreted:
    return Interpreted(module, signatures)


def evaluate(
    op: Operation, operands: Sequence[Array], captured: Mapping[SSAValue, Array] = {}
) -> list[Array]:
    """The results of one op, which may be views of its operands. A scalar is a rank-0 array.

    `captured` holds the values that the op's regions use from outside; constants need not be among them.
    """
    frame = Frame(Program(op.get_toplevel_object()), captured)
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in frame.execute(op, operands)]
