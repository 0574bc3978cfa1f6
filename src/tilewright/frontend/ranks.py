"""Give unranked values the ranks they were made with, and answer questions about ranks.

Before:  %u = tensor.cast %t : tensor<2x?xf32> to tensor<*xf32>        After:  %r = arith.constant 2 : index
         %r = tensor.rank %u                                                   check that %i < 2
         %d = tensor.dim %u, %i                                                %d = %i == 0 ? 2 : dim(%t, 1)

Runs after inlining, when the cast that lost a rank is in sight of its users.
"""

from collections.abc import Sequence

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.frontend.checks.require import Requirements, within
from tilewright.frontend.rewriting import Rule, apply, conform
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_integer
from tilewright.ir.indexing.index import Index
from tilewright.ir.memrefs.descriptors import selected_size
from tilewright.ir.passes import Pass, error_at
from tilewright.ir.shaped import sizes_of
from tilewright.ir.types import element_type, shape_of, tensor_type

_UNRANKED = (UnrankedTensorType, UnrankedMemRefType)


class ResolveRanks(Pass):
    name = "resolve-ranks"

    def run(self, module: ModuleOp) -> None:
        _resolve(module)


def _resolve(op: Operation) -> None:
    """An op's regions come first, since they give the ranks of its results."""
    if op.name in RULES:
        apply(RULES[op.name], op)
        if op.parent is None:
            return
    for block in (block for region in op.regions for block in region.blocks):
        if any(isinstance(type, _UNRANKED) for type in block.arg_types):
            raise _unknown_rank(op)
        for inner in list(block.ops):
            _resolve(inner)
    for result in op.results:
        if isinstance(result.type, UnrankedMemRefType):
            raise _unknown_rank(op)
        if isinstance(result.type, UnrankedTensorType):
            type = tensor_type(_shape(op, result.index), result.type.element_type)
            Rewriter.replace_value_with_new_type(result, type)


def _unknown_rank(op: Operation) -> Exception:
    return error_at(op, f"'{op.name}' has an unranked value whose rank is not known at compile time")


def _shape(op: Operation, position: int) -> Sequence[int | None]:
    """Infers the shape of an unranked result from the op's operands, or from what its branches yield."""
    if isinstance(op, scf.IfOp | scf.IndexSwitchOp | scf.ExecuteRegionOp):
        ends = [end for region in op.regions if (end := region.block.last_op) is not None]
        return _unify(op, [(end, position) for end in ends])
    shapes = [shape_of(operand.type) for operand in op.operands if isinstance(operand.type, TensorType)]
    if isinstance(op, tensor.ReshapeOp) and (rank := shapes[1][0]) is not None:
        return [None] * rank
    if op.name.startswith(("arith.", "math.")) or op.name == "tensor.bitcast":
        return _unify(
            op, [(op, i) for i, type in enumerate(op.operand_types) if isinstance(type, TensorType)]
        )
    raise _unknown_rank(op)


def _unify(op: Operation, uses: Sequence[tuple[Operation, int]]) -> Sequence[int | None]:
    """Gives some operands one shape: that which states only the sizes they all state."""
    shapes = [shape_of(user.operands[position].type) for user, position in uses]
    if len(set(map(len, shapes))) != 1:
        raise _unknown_rank(op)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes)]
    for user, position in uses:
        value = user.operands[position]
        type = tensor_type(shape, element_type(value.type))
        user.operands[position] = conform(Builder.before(user), value, type)
    return shape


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
    return [selected_size(builder, sizes_of(builder, source), position)]


RULES: dict[str, Rule] = {
    f"{dialect}.{name}": rule
    for dialect in ("tensor", "memref")
    for name, rule in (("cast", _cast), ("rank", _rank), ("dim", _dim))
}
