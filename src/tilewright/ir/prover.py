"""Answers every question about the range or equality of sizes that `Index.bounds` alone cannot.

It uses how the integers are computed, and the conditions that are known to hold at a place. Every claim has
the form `index >= 0`. To prove one, the value in it that was defined last is replaced by one of its bounds,
and so on until a constant is left: Fourier-Motzkin elimination, with a limit on the effort.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects import memref, scf, tensor
from xdsl.dialects.builtin import AffineMapAttr, IndexType
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.ir.constants import constant_integer
from tilewright.ir.indexing.index import (
    Atom,
    Bounds,
    Index,
    Leaf,
    NotAffine,
    Product,
    Quotient,
    Remainder,
    Variable,
    evaluate_map,
    product,
)
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.shaped import stated_size
from tilewright.ir.types import bit_width

Fact = Sequence[Index]
"""At least one of these is not negative."""

_EFFORT = 200
_DEPTH = 30
_TERMS = 64


class Values:
    """What holds of values wherever they are used."""

    def __init__(self, may_wrap: bool = False) -> None:
        self.may_wrap = may_wrap
        """Whether arithmetic on i64 may wrap around. On `index` it never does."""
        self.forms: dict[SSAValue, Index] = {}
        self.ages: dict[Leaf, int] = {}
        """A value's facts mention only older ones."""
        self.facts: dict[Atom, list[Fact]] = {}
        self.depth = 0

    def form(self, value: SSAValue) -> Index:
        """An integer, read as signed, in terms of the values that are not sums or products of others."""
        if value not in self.forms:
            self.depth += 1
            found = self._analyse(value) if self.depth < _DEPTH else []
            self.depth -= 1
            if isinstance(found, Index) and len(found.terms) <= _TERMS:
                self.forms[value] = found
            else:
                self.forms[value] = self._leaf(value, [] if isinstance(found, Index) else found)
        return self.forms[value]

    def read(self, index: Index) -> Index:
        """An expression of values and loops, in the same terms."""
        for leaf in index.leaves():
            if isinstance(leaf, Variable) and leaf not in self.ages:
                self._leaf(leaf, [[Index.atom(leaf)]])
        return index.substitute(
            {leaf: self.form(leaf) for leaf in index.leaves() if isinstance(leaf, SSAValue)}
        )

    def _leaf(self, leaf: Leaf, facts: list[Fact]) -> Index:
        self.ages[leaf], self.facts[leaf] = len(self.ages), facts
        return Index.atom(leaf)

    def size(self, shaped: SSAValue, dimension: int) -> Index:
        size = _size_through_loops(shaped, dimension)
        if isinstance(size, Index):
            return self.read(size)
        leaf = Variable(f"{id(size)}.{dimension}")
        return Index.atom(leaf) if leaf in self.ages else self._leaf(leaf, [[Index.atom(leaf)]])

    def _analyse(self, value: SSAValue) -> Index | list[Fact]:
        """What a value equals, or else its bounds."""
        if (number := constant_integer(value)) is not None:
            return Index(number)
        own = Index.atom(value)
        if isinstance(value, BlockArgument):
            loop = value.block.parent_op()
            return self._loop_facts(own, loop) if isinstance(loop, scf.ForOp) and value.index == 0 else []
        assert isinstance(value, OpResult)
        op = value.op
        if (
            isinstance(op, tensor.DimOp | memref.DimOp)
            and (dimension := constant_integer(op.operands[1])) is not None
        ):
            return self.size(op.operands[0], dimension)
        if isinstance(op, IndexOp):
            return [[own], *([extent - 1 - own] for extent in self._extents(op))]
        if op.name in ("affine.apply", "affine.min", "affine.max"):
            return self._affine(own, op)
        return self._arithmetic(own, op) if op.name.startswith("arith.") else []

    def _loop_facts(self, own: Index, loop: scf.ForOp) -> list[Fact]:
        lower, upper, step = map(self.form, loop.operands[:3])
        stride = max(step.static or 1, 1)
        return [[own - lower], [lower + (upper - lower - 1) // stride * stride - own]]

    def _extents(self, op: IndexOp) -> list[Index]:
        generic = op.parent_op()
        while generic is not None and not isinstance(generic, GenericOp):
            generic = generic.parent_op()
        if generic is None:  # An importer is still writing the body.
            return []
        return [
            self.size(access.value, dimension)
            for access in Nest.of(generic).accesses
            for dimension, index in enumerate(access.indices)
            if index.only_loop == op.dim.value.data
        ][:1]

    def _affine(self, own: Index, op: Operation) -> Index | list[Fact]:
        map = op.properties["map"]
        assert isinstance(map, AffineMapAttr)
        try:
            results = evaluate_map(map.data, [self.form(operand) for operand in op.operands])
        except NotAffine:
            return []
        return results[0] if len(results) == 1 else _extreme(own, results, op.name == "affine.max")

    def _arithmetic(self, own: Index, op: Operation) -> Index | list[Fact]:
        name, bits = op.name.removeprefix("arith."), bit_width(op.results[0].type)
        if name in ("extui", "index_castui") and (width := bit_width(op.operands[0].type)) < bits:
            return [[own], [(1 << width) - 1 - own]]
        if name == "select":
            sides = [self.form(operand) for operand in op.operands[1:]]
            return [[own - side for side in sides], [side - own for side in sides]]
        if name in ("index_cast", "index_castui", "extsi", "trunci"):
            source = self.form(op.operands[0])
            return source if bit_width(op.operands[0].type) <= bits else self._fitted(source, bits)
        if name not in _BINARY:
            return []
        left, right = map(self.form, op.operands)
        if name in ("addi", "subi", "muli"):
            if len(left.terms) * len(right.terms) > _TERMS:
                return []
            if self.may_wrap and not isinstance(op.results[0].type, IndexType):
                return []
            result = left + right if name == "addi" else left - right if name == "subi" else left * right
            return self._fitted(result, bits)
        if name in ("minsi", "maxsi"):
            return _extreme(own, [left, right], name == "maxsi")
        proves = Facts(self).proves
        if name in ("andi", "minui"):
            return [fact for side in (left, right) if proves(side) for fact in ([own], [side - own])]
        if not proves(right - 1) or not (name in ("remui", "floordivsi") or proves(left)):
            return []
        if name in ("remui", "remsi"):
            return [[own], [right - 1 - own]]
        return left // right.static if right.static else []

    def _fitted(self, index: Index, bits: int) -> Index | list[Fact]:
        """The result of an op, if it cannot wrap around. Arithmetic on 64 bits is taken not to."""
        half, proves = 1 << bits - 1, Facts(self).proves
        return index if bits == 64 or (proves(index + half) and proves(half - 1 - index)) else []


_BINARY = "addi subi muli minsi maxsi minui andi remui remsi divui divsi floordivsi".split()  # noqa: SIM905


def _size_through_loops(value: SSAValue, dimension: int) -> Index | SSAValue:
    """As `stated_size`, but a value that a loop carries without changing its shape has its initial size."""
    size = stated_size(value, dimension)
    while isinstance(size, OpResult | BlockArgument):
        loop = size.op if isinstance(size, OpResult) else size.block.parent_op()
        position = size.index - isinstance(size, BlockArgument)
        if not isinstance(loop, scf.ForOp) or not _keeps_size(loop, position, dimension):
            break
        size = stated_size(loop.iter_args[position], dimension)
    return size


def _keeps_size(loop: scf.ForOp, position: int, dimension: int) -> bool:
    block = loop.body.block
    assert block.last_op is not None
    size = stated_size(block.last_op.operands[position], dimension)
    while (
        isinstance(size, OpResult)
        and isinstance(size.op, scf.ForOp)
        and _keeps_size(size.op, size.index, dimension)
    ):
        size = stated_size(size.op.iter_args[size.index], dimension)
    return size is block.args[position + 1]


def _extreme(own: Index, choices: Sequence[Index], is_maximum: bool) -> list[Fact]:
    margins = [own - choice if is_maximum else choice - own for choice in choices]
    return [*([margin] for margin in margins), [-margin for margin in margins]]


class Facts:
    """What holds at one place in a program."""

    def __init__(self, values: Values, parent: Facts | None = None):
        self.values = values
        self.known: ChainMap[Atom, list[Fact]] = parent.known.new_child() if parent else ChainMap()
        self.equals: ChainMap[Leaf, Index] = parent.equals.new_child() if parent else ChainMap()
        self.effort = 0

    def nested(self) -> Facts:
        return Facts(self.values, self)

    def assume(self, index: Index) -> None:
        """Notes that `index >= 0`."""
        index = self._resolved(index)
        if index.terms:
            newest = self._newest(index)
            self.known[newest] = [[index], *self.known.get(newest, [])][:_DEPTH]

    def assume_zero(self, index: Index) -> None:
        index = self._resolved(index)
        self.assume(index)
        self.assume(-index)
        newest = self._newest(index) if index.terms else None
        if isinstance(newest, Leaf) and abs(factor := index.terms[newest]) == 1:
            # What was known of the value that drops out now holds of the one that stands for it.
            inherited = [fact[0] for fact in self._facts(newest) if len(fact) == 1]
            self.equals[newest] = Index.atom(newest) - index * factor
            for fact in inherited:
                self.assume(fact)

    def proves(self, index: Index) -> bool:
        """Whether `index >= 0` for certain."""
        self.effort = _EFFORT
        return self._proves(index, _DEPTH)

    def bounds(self, index: Index, assumed: Mapping[Leaf, Bounds] = {}) -> Bounds:
        """As `Index.bounds`, but also by what has been assumed of single values. `index` is as written."""

        def known(atom: Atom, low: float, high: float) -> Bounds:
            if isinstance(atom, Leaf) and atom in assumed:
                return assumed[atom]
            own = self.values.form(atom).only_atom if isinstance(atom, SSAValue) else None
            if own is None:
                return low, high
            for [fact] in self.known.get(own, []):
                if fact.terms.keys() == {own} and (factor := fact.terms[own]):
                    limit = -(fact.constant // factor) if factor > 0 else fact.constant // -factor
                    low, high = (max(low, limit), high) if factor > 0 else (low, min(high, limit))
            return low, high

        return index.bounds_given(known)

    def _proves(self, index: Index, depth: int) -> bool:
        index = self._resolved(index)
        self.effort -= 1
        if not index.terms or self.effort < 0 or not depth:
            return not index.terms and index.constant >= 0
        index //= math.gcd(*index.terms.values())
        newest = self._newest(index)
        factor = index.terms[newest]

        def follows_from(bound: Index) -> bool:
            scale = bound.terms.get(newest, 0)
            # Everything is an integer, so it is enough to be above -1.
            return scale * factor > 0 and self._proves(
                (index + 1) * abs(scale) - 1 - bound * abs(factor), depth - 1
            )

        return any(all(map(follows_from, fact)) for fact in self._facts(newest, depth))

    def _facts(self, atom: Atom, depth: int = _DEPTH) -> Iterator[Fact]:
        yield from self.known.get(atom, [])
        own = Index.atom(atom)
        if isinstance(atom, Quotient):
            remainder = atom.dividend - own * atom.divisor
            yield from ([remainder], [atom.divisor - 1 - remainder])
        elif isinstance(atom, Remainder):
            yield from ([own], [atom.divisor - 1 - own])
        elif isinstance(atom, Product):
            *others, newest = sorted(atom.factors, key=self._age)
            scale = product(map(Index.atom, others))
            if self._proves(scale, max(depth - 1, 0)):
                yield from ([bound * scale for bound in fact] for fact in self._facts(newest, depth))
        else:
            yield from self.values.facts[atom]

    def _resolved(self, index: Index) -> Index:
        while replaced := {leaf: self.equals[leaf] for leaf in index.leaves() if leaf in self.equals}:
            index = index.substitute(replaced)
        return index

    def _newest(self, index: Index) -> Atom:
        return max(index.terms, key=self._age)

    def _age(self, atom: Atom) -> tuple[int, int]:
        """An expression is newer than the values in it."""
        ages = [self.values.ages[leaf] for leaf in Index.atom(atom).leaves()]
        return max(ages), 0 if isinstance(atom, Leaf) else len(ages)
