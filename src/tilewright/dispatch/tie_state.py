"""Keep a tensor of state in its memref, from the load to the store.

Before:  %old = bufferization.to_tensor %state          // copies it
         %new = linalg.generic ins(%old, %x) outs(%empty)
         bufferization.materialize_in_destination %new in %state     // and copies it back

After:   %old = bufferization.to_tensor %state                       {tw.in_place = [0]}
         %new = linalg.generic ins(%x) outs(%old)                    {tw.in_place = [1]}
         bufferization.materialize_in_destination %new in %state     {tw.in_place = [0]}

`tw.in_place` lists the operands whose buffer the op uses where it lies. Inserts, scatters, elementwise ops,
loops and branches may stand between the two, if each is the last to need the value before it. A load that
is only read needs no copy either, if nothing writes the state meanwhile. A dispatch that holds a check never
writes state, so a failed call has made each update whole or not at all.
"""

from collections import defaultdict
from functools import cache

from xdsl.dialects import scf
from xdsl.dialects.builtin import DenseArrayBase, ModuleOp, i64
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.dispatch.liveness import DISPATCH, Liveness, root_of
from tilewright.dispatch.state import LOAD, STORE, Link, State, Tracer, states_of
from tilewright.ir import builder as building
from tilewright.ir.builder import Builder
from tilewright.ir.effects import may_fail
from tilewright.ir.linalg.nest import Access, Nest, generic, loop_indices
from tilewright.ir.passes import Pass, decline
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.ir.types import element_type, shape_of, tensor_type

IN_PLACE = "tw.in_place"


def in_place_operands(op: Operation) -> tuple[int, ...]:
    positions = op.attributes.get(IN_PLACE)
    return tuple(map(int, positions.get_values())) if isinstance(positions, DenseArrayBase) else ()


class TieState(Pass):
    name = "tie-state"

    def run(self, module: ModuleOp) -> None:
        ties = _Ties()
        for state in states_of(module):
            for block in dict.fromkeys(op.parent for op in state.accesses):
                assert block is not None
                ties.decide(state, block)
        ties.apply()


class _Ties:
    def __init__(self) -> None:
        self.liveness = cache(Liveness)
        self.resident: set[SSAValue | None] = set()
        """The tensors that have been given a place in some state."""
        self.positions: dict[Operation, list[int]] = defaultdict(list)
        self.outputs: dict[GenericOp, dict[int, tuple[int | None, SSAValue]]] = defaultdict(dict)
        """For the tied outputs of generics: the input that each replaces, if any, and the memref."""

    def decide(self, state: State, block: Block) -> None:
        """Last access first, since a tensor may stay in the memref only until the next write to that."""
        live = self.liveness(block)
        outer = {op: block.find_ancestor_op_in_block(op) for op in state.accesses}
        step_of = {op: live.step_of[ancestor] for op, ancestor in outer.items() if ancestor is not None}
        next_write, updated = len(live.steps), None
        for op, step in reversed(step_of.items()):
            if op.name == STORE:
                chain = self._chain(state, op, step_of, next_write) if op.parent is block else None
                updated, next_write = chain or (None, step)
            elif op.parent is block and (op is updated or live.last_read.get(op.results[0], -1) < next_write):
                self.positions[op].append(0)

    def _chain(
        self, state: State, store: Operation, step_of: dict[Operation, int], next_write: int
    ) -> tuple[Operation | None, int] | None:
        """Ties what leads to a store. Returns the load it starts from, and the step of its first write."""
        live, end = self.liveness(store.parent), step_of[store]
        if state.is_tiny or live.last_read[root_of(store.operands[0])] >= next_write:
            return None
        if (found := Tracer(state, self._allows).trace(store)) is None:
            decline(store, "the new value cannot be made in the place of the old one, so it is copied there")
            return None
        load, links = found
        first = min((live.step_of[link.op] for link in links if link.op.parent is store.parent), default=end)
        since = first if load is None else step_of[load]
        for other, step in step_of.items():
            if (since if other.name == STORE else first) <= step < end:
                decline(store, "the state is loaded or stored while it is being updated")
                return None
        for link in links:
            self.resident.update(filter(None, [link.result]))
            if isinstance(link.op, GenericOp) and link.position is not None:
                read = None if link.old is None else link.op.operands.index(link.old)
                self.outputs[link.op][link.position] = read, store.operands[1]
            elif link.position is not None:
                self.positions[link.op].append(link.position)
        self.positions[store].append(0)
        return load, first

    def _allows(self, link: Link) -> bool:
        live = self.liveness(link.op.parent)
        step = live.step_of[link.op]
        ops = live.steps[step]
        if link.result in self.resident or (DISPATCH in link.op.attributes and any(map(may_fail, ops))):
            return False
        if isinstance(link.op, GenericOp):
            assert isinstance(link.result, OpResult)
            if live.step_of[link.result.op] != step:
                return False
        if link.old is None:
            return True
        old = root_of(link.old)
        # Each side of a branch answers for its own uses.
        is_only_use = live.uses[step][old] == 1 or isinstance(link.op, scf.IfOp)
        return live.last_read[old] == step and is_only_use and old.owner not in ops

    def apply(self) -> None:
        for op, positions in self.positions.items():
            op.attributes[IN_PLACE] = DenseArrayBase.from_list(i64, positions)
        for op, tied in self.outputs.items():
            _tie_outputs(op, tied)


def _tie_outputs(op: GenericOp, tied: dict[int, tuple[int | None, SSAValue]]) -> None:
    """Makes the state the destination of some outputs, and reads its old elements there."""
    nest, builder = Nest.of(op), Builder.before(op)
    accesses = nest.accesses
    for position, (read, memref) in tied.items():
        whole = _unread(op, memref, accesses[position].value) if read is None else op.operands[read]
        accesses[position] = Access(whole, accesses[position].indices)
    outputs = accesses[len(nest.inputs) :]
    inputs = [access for access in nest.inputs if access not in outputs]
    order = [*inputs, *outputs]
    new = generic(
        builder,
        inputs,
        outputs,
        nest.reductions,
        lambda inner, elements: nest.inline(
            inner,
            [*(elements[order.index(access)] for access in nest.inputs), *elements[len(inputs) :]],
            loop_indices(nest.rank),
        ),
    )
    moved = [position - len(nest.inputs) + len(inputs) for position in tied]
    new.attributes.update({**op.attributes, IN_PLACE: DenseArrayBase.from_list(i64, moved)})
    building.replace(op, new.res)


def _unread(op: Operation, memref: SSAValue, like: SSAValue) -> SSAValue:
    """The state, as a destination with the shape of `like`."""
    while op.prev_op is not None and op.prev_op.attributes.get(DISPATCH) == op.attributes[DISPATCH]:
        op = op.prev_op
    builder = Builder.before(op)
    if isinstance(name := memref.owner, Operation):
        memref = builder.insert(name.clone()).results[0]
    load = builder.op(LOAD, [memref], [tensor_type(shape_of(memref.type), element_type(memref.type))])
    load.attributes[IN_PLACE] = DenseArrayBase.from_list(i64, [0])
    return reshape(builder, load.results[0], sizes_of(builder, like), like.type)
