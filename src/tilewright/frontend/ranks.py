"""Give unranked values the ranks they were made with, and answer questions about ranks.

Before:  %u = tensor.cast %t : tensor<2x?xf32> to tensor<*xf32>        After:  %r = arith.constant 2 : index
         %r = tensor.rank %u                                                   check that %i < 2
         %d = tensor.dim %u, %i                                                %d = %i == 0 ? 2 : dim(%t, 1)

Runs after inlining, when the cast that lost a rank is in sight of its users.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.frontend.checks.require import Requirements, within
from tilewright.frontend.rewriting import Rule, apply
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_integer
from tilewright.ir.index import Index
from tilewright.ir.passes import Pass, error_at, walk
from tilewright.ir.shaped import sizes_of
from tilewright.ir.types import shape_of, tensor_type

_UNRANKED = (UnrankedTensorType, UnrankedMemRefType)


@dataclass(frozen=True)
class ResolveRanks(Pass):
    name = "resolve-ranks"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if op.name in RULES:
                apply(RULES[op.name], op)
                if op.parent is None:
                    continue
            for result in op.results:
                if isinstance(result.type, UnrankedTensorType):
                    Rewriter.replace_value_with_new_type(
                        result, tensor_type(_shape(op), result.type.element_type)
                    )
            arguments = [value for region in op.regions for block in region.blocks for value in block.args]
            if any(isinstance(value.type, _UNRANKED) for value in (*op.results, *arguments)):
                raise _unknown_rank(op)


def _unknown_rank(op: Operation) -> Exception:
    return error_at(op, f"'{op.name}' has an unranked value whose rank is not known at compile time")


def _shape(op: Operation) -> Sequence[int | None]:
    """Of an unranked result, from the op's operands."""
    shapes = [shape_of(operand.type) for operand in op.operands if isinstance(operand.type, TensorType)]
    if op.name == "tensor.reshape" and (rank := shapes[1][0]) is not None:
        return [None] * rank
    is_elementwise = op.name.startswith(("arith.", "math.")) or op.name == "tensor.bitcast"
    if is_elementwise and len(set(map(len, shapes))) == 1:
        return shapes[0]
    raise _unknown_rank(op)


def _cast(builder: Builder, op: Operation) -> Sequence[SSAValue] | None:
    source, type = op.operands[0], op.results[0].type
    if isinstance(type, _UNRANKED):
        return [source]
    if isinstance(type, TensorType | MemRefType) and len(shape_of(type)) != len(shape_of(source.type)):
        raise error_at(op, f"cannot cast {source.type} to {type}, which has another rank")
    return None


def _rank(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return [builder.constant(len(shape_of(op.operands[0].type)))]


def _dim(builder: Builder, op: Operation) -> Sequence[SSAValue] | None:
    source, position = op.operands
    rank, index = len(shape_of(source.type)), Index.of(position)
    if constant_integer(position) in range(rank):
        return None
    checks = Requirements(builder, op)
    checks.require(f"{checks.name(source)} has no such dimension", within(index, Index(rank)))
    size = builder.constant(0)
    for dimension, candidate in enumerate(sizes_of(builder, source)):
        size = builder.select(
            builder.compare("eq", position, builder.constant(dimension)), builder.index(candidate), size
        )
    return [size]


RULES: dict[str, Rule] = {
    f"{dialect}.{name}": rule
    for dialect in ("tensor", "memref")
    for name, rule in (("cast", _cast), ("rank", _rank), ("dim", _dim))
}
