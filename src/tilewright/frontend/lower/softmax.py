"""Spell `linalg.softmax` out as four generics.

Before:  %y = linalg.softmax dimension(1) ins(%x) outs(%e)
After:   %top[i]     = max over j of %x[i, j]
         %exp[i, j]  = exp(%x[i, j] - %top[i])
         %sum[i]     = sum over j of %exp[i, j]
         %y[i, j]    = %exp[i, j] / %sum[i]

Floats narrower than f32 are summed in f32 and rounded once.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tilewright.dialects.linalg import SoftmaxOp
from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.rewriting import Lowering, as_tensor, deliver
from tilewright.ir.builder import Builder
from tilewright.ir.types import dtype_of
from tilewright.tensors.core import Tensor
from tilewright.tensors.layers import softmax
from tilewright.tensors.scope import building


def _decompose(builder: Builder, op: SoftmaxOp) -> Sequence[SSAValue]:
    Requirements(builder, op).same_shape(op.input, op.output)
    with building(builder):
        scores = Tensor.of(as_tensor(builder, op.input), dtype_of(op.input.type))
        return deliver(builder, softmax(scores, op.dimension.value.data).value, op.output)


class DecomposeSoftmax(Lowering):
    name = "decompose-softmax"
    rules = {"linalg.softmax": _decompose}
