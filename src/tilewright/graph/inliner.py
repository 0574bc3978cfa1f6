"""Reads formulas across the generics and reshapes that fusion has left between two ops."""

from collections.abc import Callable, Sequence
from typing import cast

from xdsl.ir import Operation, SSAValue

from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, Leaf, Variable
from tilewright.ir.indexing.reshapes import refine, sides
from tilewright.ir.linalg.formula import LARGEST, Formula, formula_of
from tilewright.ir.linalg.generics import is_elementwise, is_uniform, producer, uniform_element, unviewed
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.linalg.reduction import reduced_term

_DEEPEST = 10


class Inliner:
    def __init__(self, extents: Sequence[Index]):
        self.extents = list(extents)
        """Of the loops that the formulas are in terms of."""
        self.seen: set[Operation] = set()
        """The ops whose work is in some formula that has been returned."""

    def inlined(
        self, formula: Formula, wanted: Callable[[Formula, Access], bool], depth: int = _DEEPEST
    ) -> Formula:
        """With each read replaced by what its producers compute, where that is `wanted` for it."""
        found: dict[Access, Formula] = {}

        def inline(node: Formula) -> Formula | None:
            if node.access is None or depth == 0:
                return None
            if node.access not in found:
                before, access = set(self.seen), self._unreshaped(node.access)
                op, inner = producer(access.value), Formula.read(access)
                if op is not None and is_elementwise(nest := Nest.of(op)):
                    number = op.res.index(access.value)
                    own = formula_of(nest, nest.yielded[number], self._loops(nest, number, access, []))
                    if own is not None:
                        self.seen.add(op)
                        inner = self.inlined(own, wanted, depth - 1)
                if inner.size > LARGEST or not wanted(inner, access):
                    self.seen, inner = before, node
                found[node.access] = inner
            return found[node.access]

        return formula.rewritten(inline)

    def reduced(self, access: Access, along: Sequence[int]) -> tuple[str, float, Formula] | None:
        """The combiner, start and term of a reduction's result, with `along` for its reducing loops."""
        op = producer(access.value)
        if op is None or len(op.res) > 1 or sum(op.reductions) != len(along) or not is_uniform(op.outputs[0]):
            return None
        nest = Nest.of(op)
        start = Formula.outer(uniform_element(Builder.before(op), op.outputs[0])).number
        kept = [loop for loop, reduces in enumerate(nest.reductions) if not reduces]
        if (
            start is None
            or sorted(nest.outputs[0].plain_loops() or []) != kept
            or not (parts := reduced_term(nest, 0))
        ):
            return None
        if (term := formula_of(nest, parts[1], self._loops(nest, 0, access, along))) is None:
            return None
        self.seen.add(op)
        return parts[0].name, start, term

    @staticmethod
    def _loops(nest: Nest, output: int, access: Access, along: Sequence[int]) -> list[Index]:
        where, rest = dict(zip(nest.outputs[output].plain_loops() or [], access.indices)), iter(along)
        return [where[loop] if loop in where else Index.loop(next(rest)) for loop in range(nest.rank)]

    def _unreshaped(self, access: Access) -> Access:
        """The same element of the result that a tensor is a reshape of, if indices can say which."""
        op = access.value.owner
        if not isinstance(op, flow.ReshapeOp) or not isinstance(op.source.owner, GenericOp):
            return access
        refinement = refine(*sides(op))
        if refinement is None or any(
            size.static is None for parts in (*refinement.source, *refinement.result) for size in parts[1:]
        ):
            return access
        # Ranges let `(4 * i + j) // 4` become `i`.
        bounded: dict[Leaf, Index] = {
            Variable(loop): Index.atom(Variable(loop, extent.static))
            for loop, extent in enumerate(self.extents)
        }
        plain = {cast(Leaf, index.only_atom): Index.atom(loop) for loop, index in bounded.items()}
        finest: list[Index] = []
        for index, parts in zip(access.indices, refinement.result):
            rest, digits = index.substitute(bounded), list[Index]()
            for size in reversed(parts[1:]):
                rest, digit = rest.divide(size.constant)
                digits.insert(0, digit)
            finest += [rest, *digits] if parts else []
        indices = []
        for parts in refinement.source:
            index = Index(0)
            for position, size in enumerate(parts):
                index = (index * size if position else index) + finest.pop(0)
            indices.append(index.recombined().substitute(plain))
        return Access(op.source, tuple(indices))


def follows_op(name: str, user: GenericOp, values: Sequence[SSAValue]) -> bool:
    """Whether inlining some operands of `user` could turn up such an op. It is far quicker than doing so."""
    ops, level = [user], set(values)
    for _ in range(_DEEPEST):
        found = {op for value in level if (op := producer(unviewed(value))) and not any(op.reductions)}
        ops += found
        level = {value for op in found for value in op.inputs}
    return any(inner.name == name for op in ops for inner in op.body.ops)


def dependents(value: SSAValue, last: Operation) -> set[Operation]:
    """The ops other than reshapes that use a value or what is computed from it, as far as `last`."""

    def is_before(op: Operation) -> bool:
        return op.parent is last.parent and op.is_before_in_block(last)

    found, pending = set[Operation](), [value]
    while pending:
        for use in pending.pop().uses:
            if (op := use.operation) not in found:
                found.add(op)
                pending += op.results if is_before(op) else ()
    return {op for op in found if not (isinstance(op, flow.ReshapeOp) and is_before(op))}
