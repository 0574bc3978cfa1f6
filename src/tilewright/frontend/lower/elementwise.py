"""Turn `arith` and `math` ops on tensors into generics.

Before:  %r = arith.addf %a, %b : tensor<4xf32>
After:   %e = tensor.empty() : tensor<4xf32>
         %r = linalg.generic ins(%a, %b) outs(%e) { ^bb0(%x, %y, %out): linalg.yield (arith.addf %x, %y) }

A select of one whole tensor or the other is an `scf.if` when their sizes may differ.
"""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, SSAValue

from tilewright.frontend.rewriting import apply
from tilewright.ir.builder import Builder
from tilewright.ir.linalg.nest import Access, generic, loop_indices
from tilewright.ir.passes import Pass, walk
from tilewright.ir.shaped import empty, sizes_of
from tilewright.ir.types import element_type, static_shape


class ElementwiseToGeneric(Pass):
    name = "convert-elementwise-to-linalg"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if (
                op.name.startswith(("arith.", "math."))
                and op.operands
                and isinstance(op.results[0].type, TensorType)
            ):
                apply(_to_generic, op)


def _to_generic(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    first = op.operands[0]
    if (
        isinstance(op, arith.SelectOp)
        and not isinstance(first.type, TensorType)
        and static_shape(op.results[0].type) is None
    ):
        return builder.branch(first, lambda _: [op.operands[1]], lambda _: [op.operands[2]])
    tensors = list(dict.fromkeys(operand for operand in op.operands if isinstance(operand.type, TensorType)))
    sizes = sizes_of(builder, tensors[0])
    identity = loop_indices(len(sizes))
    types = [element_type(type) for type in op.result_types]

    def formula(body: Builder, arguments: Sequence[SSAValue]) -> Sequence[SSAValue]:
        elements = dict(zip(tensors, arguments))
        operands = [elements.get(operand, operand) for operand in op.operands]
        return body.op(op.name, operands, types, op.properties).results

    inputs = [Access(tensor, identity) for tensor in tensors]
    outputs = [Access(empty(builder, sizes, type), identity) for type in types]
    return generic(builder, inputs, outputs, [False] * len(sizes), formula).results
