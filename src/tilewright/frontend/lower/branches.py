"""Turn the branches of any control-flow graph into `scf.if` and `scf.while`.

Before:    cf.br ^test(%zero)                       After:  %last = scf.while (%i = %zero) {
         ^test(%i):                                           scf.condition(%i < %n) %i
           cf.cond_br %i < %n, ^body, ^done                 } do { ^bb0(%i):
         ^body: cf.br ^test(%i + 1)                           scf.yield %i + 1
         ^done: return %i                                   }
                                                            return %last

Blocks are taken from last to first, and each swallows those it dominates. A successor that has no other
predecessor moves into an `scf.if`; a block that jumps to itself moves into an `scf.while`; two entries of one
loop become one block, with an argument that says which was meant.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from xdsl.dialects import cf, scf
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilewright.dialects import op_class
from tilewright.frontend.graphs import immediate_dominators, postorder
from tilewright.frontend.rewriting import integers_property, operand_groups, placeholder
from tilewright.ir.builder import Builder, erase
from tilewright.ir.passes import Pass, walk


class StructureBranches(Pass):
    name = "lift-cf-to-scf"

    def run(self, module: ModuleOp) -> None:
        for op in reversed(walk(module)):
            for region in op.regions:
                if region.first_block is not region.last_block:
                    _Graph(region).structure()


@dataclass(frozen=True)
class _Edge:
    taken: SSAValue | None
    """An i1, true for exactly one edge of a node. None for a node's only edge."""
    arguments: Sequence[SSAValue]


class _Node:
    """A block, and the edges that take the place of its terminator."""

    def __init__(self, block: Block):
        self.block = block
        self.types = block.arg_types
        self.predecessors: set[_Node] = set()
        self.targets: list[_Node] = []
        # As the operands of an op, the edges' values count as used, and follow when one is replaced.
        self.holder = op_class("scf.yield").create()

    @property
    def edges(self) -> dict[_Node, _Edge]:
        return _unflatten(self.holder.operands, self.targets)

    def set_edges(self, edges: Mapping[_Node, _Edge]) -> None:
        for target in self.targets:
            target.predecessors.discard(self)
        for target in edges:
            target.predecessors.add(self)
        self.targets = list(edges)
        self.holder.operands = _flatten(Builder(self.block), edges, self.targets)


class _Graph:
    def __init__(self, region: Region):
        owner = region.parent
        assert owner is not None
        self.region, self.location = region, owner.location
        blocks = postorder([region.blocks[0]], _successors)
        unreachable = set(region.blocks).difference(blocks)
        for block in list(region.blocks):
            region.detach_block(block)
        for block in unreachable:
            block.drop_all_references()

        self.nodes = {block: _Node(block) for block in blocks}
        self.children: dict[_Node, list[_Node]] = {node: [] for node in self.nodes.values()}
        for block, dominator in immediate_dominators(blocks, _successors).items():
            self.children[self.nodes[dominator]].append(self.nodes[block])
        self.terminator = "scf.yield" if isinstance(owner, scf.ExecuteRegionOp) else "func.return"
        types = owner.function_type.outputs.data if isinstance(owner, FuncOp) else owner.result_types
        self.exit = _Node(Block(arg_types=types))
        for node in self.nodes.values():
            self._read_terminator(node)

    def structure(self) -> None:
        for node in self.nodes.values():
            self._swallow(node)
        builder = self._at_end(node.block)
        builder.op(self.terminator, _passed(builder, node.edges, self.exit))
        node.set_edges({})
        self.region.add_block(node.block)

    def _at_end(self, block: Block) -> Builder:
        return Builder(block, None, self.location)

    def _read_terminator(self, node: _Node) -> None:
        op = node.block.last_op
        assert op is not None
        builder = Builder.before(op)
        targets = [self.nodes[block] for block in op.successors] or [self.exit]
        edges: dict[_Node, _Edge] = {}
        for target, edge in zip(targets, _edges(builder, op)):
            edges[target] = _either(builder, edge, edges[target]) if target in edges else edge
        node.set_edges(edges)
        erase(op)

    def _swallow(self, node: _Node) -> None:
        """Merges into `node` all that it dominates, each of which has already swallowed its own."""
        children = self.children[node]
        while children or node in node.targets:
            ready = [child for child in children if child.predecessors == {node}]
            returning = [child for child in ready if node in child.targets]
            if node in node.targets and not returning:
                self._loop(node, None)
            elif len(returning) == 1 and returning[0].targets == [node] and node not in node.targets:
                self._loop(node, returning[0])
                children.remove(returning[0])
            elif ready:
                merged = (returning or ready)[:2]
                self._merge(node, merged)
                children[:] = [child for child in children if child not in merged]
            else:
                children[-2:] = [self._fuse(*children[-2:])]

    def _merge(self, node: _Node, successors: Sequence[_Node]) -> None:
        """Appends to `node` one or two successors that only it reaches."""
        first = successors[0]
        condition = node.edges[first].taken
        if condition is None:
            _bind(first.block, node.edges[first].arguments)
            node.block = _joined(node.block, first.block)
            edges = first.edges
            first.set_edges({})
            node.set_edges(edges)
            return
        rest = _Node(Block())
        if len(node.edges) == len(successors) == 2:
            rest = successors[1]
            _bind(rest.block, node.edges[rest].arguments)
        else:
            rest.set_edges({target: edge for target, edge in node.edges.items() if target is not first})
        _bind(first.block, node.edges[first].arguments)
        node.set_edges(self._choose(self._at_end(node.block), condition, first, rest))
        # A second successor that did not fit is reached through the `scf.if` now.
        for successor in successors[1:]:
            if successor is not rest:
                self._merge(node, [successor])

    def _choose(self, builder: Builder, condition: SSAValue, *sides: _Node) -> dict[_Node, _Edge]:
        """An `scf.if` of two nodes, and the edges that leave it."""
        targets = list(dict.fromkeys(target for side in sides for target in side.edges))
        values: list[SSAValue] = []
        for side in sides:
            inner = self._at_end(side.block)
            values = _flatten(inner, side.edges, targets)
            inner.op("scf.yield", values)
            side.set_edges({})
        regions = [Region(side.block) for side in sides]
        return _unflatten(builder.op("scf.if", [condition], _types(values), regions=regions).results, targets)

    def _loop(self, node: _Node, body: _Node | None) -> None:
        """Wraps a node that jumps to itself, directly or through `body`, in an `scf.while`."""
        before, back = node.block, node.edges[body or node]
        after = body.block if body else Block()
        leaving = {target: edge for target, edge in node.edges.items() if target is not (body or node)}
        _bind(after, back.arguments if body else [])
        self._at_end(after).op("scf.yield", body.edges[node].arguments if body else back.arguments)
        if body:
            body.set_edges({})

        # Whatever is used past the test has to pass through `scf.condition`.
        inner = self._at_end(before)
        node.set_edges(leaving)
        defined = [*before.args, *(result for op in before.ops for result in op.results)]
        outside = {
            value: [use for use in value.uses if not before.is_ancestor(use.operation)] for value in defined
        }
        forwarded = [value for value in defined if outside[value]]
        inner.op("scf.condition", [back.taken or inner.constant(1, i1), *forwarded])

        node.block = Block(arg_types=before.arg_types)
        regions = [Region(before), Region(after)]
        loop = self._at_end(node.block).op("scf.while", node.block.args, _types(forwarded), regions=regions)
        for value, result in zip(forwarded, loop.results):
            argument = after.insert_arg(value.type, len(after.args))
            for use in outside[value]:
                use.operation.operands[use.index] = argument if after.is_ancestor(use.operation) else result

    def _fuse(self, first: _Node, second: _Node) -> _Node:
        """One node for two, whose first argument says whether to run `first`."""
        fused = _Node(Block(arg_types=[i1, *first.block.arg_types, *second.block.arg_types]))
        self.children[fused] = []
        for source in [node for node in self.children if node in first.predecessors | second.predecessors]:
            builder, edges = self._at_end(source.block), dict(source.edges)
            is_first, is_second = (_taken(builder, edges, target) for target in (first, second))
            arguments = [is_first, *_passed(builder, edges, first), *_passed(builder, edges, second)]
            edges = {target: edge for target, edge in edges.items() if target not in (first, second)}
            source.set_edges(
                edges | {fused: _Edge(builder.pure("arith.ori", is_first, is_second), arguments)}
            )
        condition, *passed = fused.block.args
        count = len(first.block.args)
        _bind(first.block, passed[:count])
        _bind(second.block, passed[count:])
        fused.set_edges(self._choose(self._at_end(fused.block), condition, first, second))
        if fused in fused.targets:
            self._loop(fused, None)
        return fused


def _taken(builder: Builder, edges: Mapping[_Node, _Edge], target: _Node) -> SSAValue:
    return (edges[target].taken if target in edges else None) or builder.constant(target in edges, i1)


def _passed(builder: Builder, edges: Mapping[_Node, _Edge], target: _Node) -> Sequence[SSAValue]:
    if target in edges:
        return edges[target].arguments
    return [placeholder(builder, type) for type in target.types]


def _flatten(builder: Builder, edges: Mapping[_Node, _Edge], targets: Sequence[_Node]) -> list[SSAValue]:
    """For each target: whether it is taken, if there is a choice, and its arguments."""
    values: list[SSAValue] = []
    for target in targets:
        values += [_taken(builder, edges, target)] if len(targets) > 1 else []
        values += _passed(builder, edges, target)
    return values


def _unflatten(values: Sequence[SSAValue], targets: Sequence[_Node]) -> dict[_Node, _Edge]:
    rest = iter(values)
    return {
        target: _Edge(next(rest) if len(targets) > 1 else None, list(islice(rest, len(target.types))))
        for target in targets
    }


def _types(values: Sequence[SSAValue]) -> list[Attribute]:
    return [value.type for value in values]


def _successors(block: Block) -> Sequence[Block]:
    return list(block.last_op.successors) if block.last_op else []


def _bind(block: Block, values: Sequence[SSAValue]) -> None:
    for argument, value in zip(block.args, values, strict=True):
        argument.replace_all_uses_with(value)
        block.erase_arg(argument)


def _joined(head: Block, tail: Block) -> Block:
    """Moves the ops of `head` in front of those of `tail`, which is the one that grows long."""
    builder = Builder(tail, tail.first_op)
    for op in list(head.ops):
        op.detach()
        builder.insert(op)
    for argument in head.args:
        moved = tail.insert_arg(argument.type, len(tail.args))
        moved.name_hint = argument.name_hint
        argument.replace_all_uses_with(moved)
    return tail


def _edges(builder: Builder, op: Operation) -> list[_Edge]:
    """Returns an edge for each successor of a terminator."""
    if not isinstance(op, cf.ConditionalBranchOp | cf.SwitchOp):
        return [_Edge(None, list(op.operands))]
    (flag,), first, rest = operand_groups(op)
    true = builder.constant(1, i1)
    if isinstance(op, cf.ConditionalBranchOp):
        return [_Edge(flag, first), _Edge(builder.pure("arith.xori", flag, true), rest)]
    cases, unmatched, arguments = [], true, iter(rest)
    values = integers_property(op, "case_values") if len(op.successors) > 1 else []
    for value, count in zip(values, integers_property(op, "case_operand_segments")):
        taken = builder.pure(
            "arith.andi", unmatched, builder.compare("eq", flag, builder.constant(value, flag.type))
        )
        unmatched = builder.pure("arith.xori", unmatched, taken)
        cases.append(_Edge(taken, list(islice(arguments, count))))
    return [_Edge(unmatched, first), *cases]


def _either(builder: Builder, first: _Edge, second: _Edge) -> _Edge:
    """Two edges to one block as one."""
    assert first.taken is not None and second.taken is not None
    arguments = [
        a if a is b else builder.select(first.taken, a, b) for a, b in zip(first.arguments, second.arguments)
    ]
    return _Edge(builder.pure("arith.ori", first.taken, second.taken), arguments)
