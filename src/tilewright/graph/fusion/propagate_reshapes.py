"""Remove the reshapes that stand between generics which would otherwise fuse.

Before:  %p = matmul : tensor<128x64xf32>            After:  %p = matmul : tensor<4x32x64xf32>  // two m loops
         %r = reshape %p : tensor<4x32x64xf32>               %b = add %p, %bias
         %b = add %r, %bias

Both sides split their loops until they agree on the finest shape, which moves the reshape to
their other operands. Loops only ever split, so this ends; code generation merges again the loops
that turn out to be contiguous. A reshape of a slice moves before the slice where it can.
"""

from collections import deque
from dataclasses import dataclass

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import split_loops
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.effects import is_unused, users
from tilewright.ir.folding.tensors import fold_tensor
from tilewright.ir.indexing.index import Index, exact_quotient, product
from tilewright.ir.indexing.reshapes import refine, sides
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import (
    is_elementwise,
    is_functional,
    is_regular,
    is_uniform,
    is_view,
    only_widens,
    producer,
    tensor_generics,
)
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.shaped import Slice, extract_slice, reshape, sizes_of

_MOST_LOOPS = 10


@dataclass(frozen=True)
class PropagateReshapes(Pass):
    name = "propagate-reshapes"

    def run(self, module: ModuleOp) -> None:
        pending = deque(tensor_generics(module))
        while pending:
            op = pending.popleft()
            for position in range(len(op.operands)):
                if op.parent is not None and (changed := _remove_reshape(op, position)):
                    pending.extendleft(changed)
                    break
        for view in ops_of(module, flow.ReshapeOp):
            _move_before_slice(view)


def _remove_reshape(consumer: GenericOp, position: int) -> list[GenericOp]:
    """Returns the ops to look at again."""
    edge = consumer.operands[position].owner
    if (
        not isinstance(edge, flow.ReshapeOp)
        or (source := producer(edge.source)) is None
        or is_uniform(edge.source)
    ):
        return []
    before, after = Nest.of(source), Nest.of(consumer)
    if not is_view(before) and not only_widens(before):
        is_alone = users(edge.source) == [edge] and source.parent is consumer.parent
        if (
            not is_alone
            or _keeps_its_loops(consumer)
            or not (is_elementwise(before) or is_elementwise(after))
        ):
            return []
    refinement = refine(*sides(edge))
    if refinement is None or any(not parts for parts in (*refinement.source, *refinement.result)):
        return []
    written = before.outputs[source.res.index(edge.source)]
    first = _parts(source, written, refinement.source)
    second = _parts(consumer, after.accesses[position], refinement.result)
    if first is None or second is None:
        return []
    if refinement.splits_result:
        return _split(consumer, second)
    if (is_view(before) or only_widens(before)) and not edge.source.has_one_use():
        source = Builder.before(edge).insert(source.clone())
        edge.operands[0] = source.res[0]
    if not refinement.splits_source and edge.source.type == edge.result.type:
        consumer.operands[position] = edge.source
        return [consumer]
    if not refinement.splits_source:
        # The two differ only in which sizes their types state, and a generic accepts either.
        is_input = position < len(consumer.inputs)
        consumer.operands[position] = edge.source if is_input else edge.result
        return [consumer] if is_input else []
    return _split(source, first)


def _keeps_its_loops(op: GenericOp) -> bool:
    """Nothing fuses into a matrix product, nor into one whose loops follow its codes."""
    contraction = Contraction.of(op)
    return contraction is not None and (contraction.reuses_both or not contraction.is_plain)


def _parts(op: GenericOp, access: Access, dimensions: list[list[Index]]) -> list[list[Index]] | None:
    """What each loop splits into, if an operand's dimensions are to split like this."""
    nest = Nest.of(op)
    parts = [[extent] for extent in nest.extents(Builder.before(op))]
    compound = {
        loop
        for own in nest.accesses
        for index in own.indices
        if index.only_loop is None
        for loop in index.loops()
    }
    for index, sizes in zip(access.indices, dimensions):
        if len(sizes) > 1:
            if (
                (loop := index.only_loop) is None
                or loop in compound
                or len(parts[loop]) > 1
                or not is_regular(nest)
            ):
                return None
            parts[loop] = sizes
    return parts if sum(map(len, parts)) <= _MOST_LOOPS and _are_available(parts, op) else None


def _are_available(parts: list[list[Index]], op: GenericOp) -> bool:
    """Whether dynamic extents are computed before `op`; a reshape after it may state them later."""
    for leaf in (leaf for sizes in parts for size in sizes for leaf in size.leaves()):
        assert isinstance(leaf, SSAValue)
        owner = leaf.owner
        block = owner if isinstance(owner, Block) else owner.parent
        here = None if block is None else block.find_ancestor_op_in_block(op)
        if here is None or (isinstance(owner, Operation) and not owner.is_before_in_block(here)):
            return False
    return True


def _split(op: GenericOp, parts: list[list[Index]]) -> list[GenericOp]:
    new = split_loops(op, parts)
    builder = Builder.before(op)
    restored = [
        reshape(builder, value, sizes_of(builder, old), old.type) for value, old in zip(new.res, op.res)
    ]
    stale = [value.owner for value in op.operands]
    replace(op, restored)
    downstream = [result for value in restored for user in users(value) for result in user.results]
    for value in (*new.operands, *downstream):
        _fold_reshapes(value)
    for owner in [*stale, *(value.owner for value in restored)]:
        _erase_if_unused(owner)
    near = [user for result in new.res for user in users(result)]
    far = [user for view in near if isinstance(view, flow.ReshapeOp) for user in users(view.result)]
    return [user for user in (*far, *near, new) if isinstance(user, GenericOp) and is_functional(user)]


def _fold_reshapes(value: SSAValue) -> None:
    while (
        isinstance(op := value.owner, flow.ReshapeOp)
        and op.parent
        and (simpler := fold_tensor(op)) is not None
    ):
        inner = op.source.owner
        replace(op, [simpler])
        _erase_if_unused(inner)
        value = simpler


def _erase_if_unused(op: object) -> None:
    """Use counts decide what fuses, so a reshape that has been bypassed must go at once."""
    if isinstance(op, flow.ReshapeOp) and op.parent is not None and is_unused(op):
        erase(op)


def _move_before_slice(op: flow.ReshapeOp) -> None:
    """Splitting a sliced dimension is slicing the split one, when the slice falls on whole rows."""
    if not isinstance(sliced := op.source.owner, tensor.ExtractSliceOp):
        return
    refinement = refine(*sides(op))
    if refinement is None or refinement.splits_result or not refinement.splits_source:
        return
    builder, slice = Builder.before(op), Slice.of(sliced)
    rows: list[tuple[Index, Index, Index, Index]] = []
    for whole, offset, stride, parts in zip(
        sizes_of(builder, sliced.source), slice.offsets, slice.strides, refinement.source
    ):
        outer, *inner = parts or [Index(1)]
        count, start = exact_quotient(whole, product(inner)), exact_quotient(offset, product(inner))
        if count is None or start is None or (inner and stride != 1):
            return
        rows += [(count, start, outer, stride), *((size, Index(0), size, Index(1)) for size in inner)]
    shape, offsets, sizes, strides = zip(*rows)
    part = extract_slice(builder, reshape(builder, sliced.source, shape), Slice(offsets, sizes, strides))
    replace(op, [reshape(builder, part, sides(op)[1], op.result.type)])
