"""Write a program's vectors of any rank as vectors of one dimension.

Before:  %v = vector.load %a[%i, %j] : memref<8x8xf32>, vector<2x2xf32>
         %t = vector.transpose %v, [1, 0]

After:   cf.assert ...                                     // both rows are in bounds
         %0 = vector.load %a[%i, %j] : vector<2xf32>
         %1 = vector.load %a[%i + 1, %j] : vector<2xf32>
         %v = vector.shuffle %0, %1 [0, 1, 2, 3]
         %t = vector.shuffle %v, %v [0, 2, 1, 3]

A vector becomes its lanes in row-major order, so elementwise ops and control flow only change type. What remains
of the dialect is `broadcast`, `extract`, `insert`, `shuffle`, `step`, `fma`, `bitcast`, and plain and masked loads
and stores. This is for programs written with vectors: what the vectorizer makes is in this form already.
"""

import math
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp, VectorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.passes import Pass, error_at, walk
from tilewright.ir.types import vector_type


@dataclass(frozen=True)
class LowerVectors(Pass):
    name = "lower-vectors"

    def run(self, module: ModuleOp) -> None:
        ops = walk(module)
        if not any(isinstance(value.type, VectorType) for op in ops for value in _defined(op)):
            return
        # Most programs have no vectors, and should not wait for these to load.
        from tilewright.codegen.vectors import arithmetic, lanes, memory, movement

        rules = movement.RULES | arithmetic.RULES | memory.RULES
        shapes = {
            op: (
                [_shape(type) for type in op.operand_types],
                _shape(op.results[0].type) if op.results else (),
            )
            for op in ops
            if op.name in rules and any(isinstance(v.type, VectorType) for v in (*op.operands, *op.results))
        }
        for op in ops:
            _flatten_types(op)
        for op, (operands, result) in shapes.items():
            parent = op.parent_op()
            masked = parent if parent is not None and parent.name == "vector.mask" else None
            site = lanes.Site(
                Builder.before(masked or op), op, operands, result, masked and masked.operands[0]
            )
            replace(op, rules[op.name](site))
        for op in ops:
            if op.name == "vector.mask":
                _unmask(op)


def _defined(op: Operation) -> list[SSAValue]:
    return [
        *op.results,
        *(argument for region in op.regions for block in region.blocks for argument in block.args),
    ]


def _shape(type: Attribute) -> tuple[int, ...]:
    return type.get_shape() if isinstance(type, VectorType) else ()


def _flat(op: Operation, type: Attribute) -> Attribute:
    if not isinstance(type, VectorType):
        return type
    if type.get_num_scalable_dims():
        raise error_at(op, f"scalable vectors such as {type} are not supported")
    return vector_type(math.prod(type.get_shape()), type.element_type)


def _flatten_types(op: Operation) -> None:
    for value in _defined(op):
        if (type := _flat(op, value.type)) != value.type:
            Rewriter.replace_value_with_new_type(value, type)
    if isinstance(op, func.FuncOp):
        sides = op.function_type.inputs, op.function_type.outputs
        op.function_type = FunctionType.from_lists(*([_flat(op, type) for type in side] for side in sides))


def _unmask(op: Operation) -> None:
    """By now the op inside a `vector.mask` has taken the mask, and only the `vector.yield` is left."""
    terminator, *others = reversed(op.regions[0].block.ops)
    if others:
        raise error_at(op, f"{others[0].name} cannot be masked")
    values, (mask, *passthrough) = list(terminator.operands), op.operands
    erase(terminator)
    replace(op, [Builder.before(op).select(mask, values[0], passthrough[0])] if passthrough else values)
