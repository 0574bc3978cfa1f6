"""Values that may differ from lane to lane.

A value that is the same in every lane stays a scalar for as long as it can. An index stays an
`Index`, in which the lane is a variable, so that an access can be seen to be contiguous.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.dialects.builtin import VectorType, i1
from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_number
from tilewright.ir.indexing.index import Atom, Index, Product, Quotient, Remainder, Variable
from tilewright.ir.types import INDEX, vector_type

Value = SSAValue | Index


@dataclass(frozen=True)
class Mask:
    """The lanes in use; never none of them."""

    value: SSAValue
    count: int | None = None
    """When they are known to be the first `count`."""


def is_vector(value: SSAValue) -> bool:
    return isinstance(value.type, VectorType)


@dataclass(frozen=True)
class Lanes:
    count: int

    @property
    def variable(self) -> Variable:
        return Variable("lane", self.count)

    def varies(self, index: Index) -> bool:
        return any(isinstance(leaf, Variable) or is_vector(leaf) for leaf in index.leaves())

    def split(self, index: Index) -> tuple[Index, Index]:
        """The part of an index that all lanes share, and the rest."""
        varying = Index(
            0, {atom: factor for atom, factor in index.terms.items() if self.varies(Index.atom(atom))}
        )
        return index - varying, varying

    def stride(self, varying: Index) -> int | None:
        """The constant step from one lane to the next, if there is one."""
        return varying.terms.get(self.variable, 0) if set(varying.terms) <= {self.variable} else None

    def first(self, builder: Builder, count: Index) -> Mask:
        type = vector_type(self.count, i1)
        if count.static is None:
            return Mask(builder.pure("vector.create_mask", builder.arithmetic(count), type=type))
        if (key := ("first lanes", count, type)) not in builder.known:
            builder.known[key] = builder.array(np.arange(self.count) < count.static, type)
        return Mask(builder.known[key], count.static)

    def value(self, builder: Builder, value: Value) -> SSAValue:
        """A scalar if the lanes agree, else a vector."""
        if isinstance(value, SSAValue):
            return value
        shared, varying = self.split(value)
        if varying == 0:
            return builder.arithmetic(shared)
        terms = [self._term(builder, atom, factor) for atom, factor in varying.terms.items()]
        if shared != 0:
            terms.append(self.vector(builder, shared))
        return reduce(lambda left, right: builder.pure("arith.addi", left, right), terms)

    def vector(self, builder: Builder, value: Value) -> SSAValue:
        value = self.value(builder, value)
        if is_vector(value):
            return value
        type = vector_type(self.count, value.type)
        number = constant_number(value)
        if number is not None and number == number:
            return builder.constant(number, type)
        return builder.pure("vector.broadcast", value, type=type)

    def _term(self, builder: Builder, atom: Atom, factor: int) -> SSAValue:
        type = vector_type(self.count, INDEX)
        if isinstance(atom, Variable):
            value = builder.pure("vector.step", type=type)
        elif isinstance(atom, Quotient | Remainder):
            dividend, unsigned = self.vector(builder, atom.dividend), atom.dividend.bounds()[0] >= 0
            value = builder.divide(dividend, atom.divisor, unsigned, isinstance(atom, Remainder))
        elif isinstance(atom, Product):
            factors = [self.vector(builder, Index.atom(part)) for part in atom.factors]
            value = reduce(lambda left, right: builder.pure("arith.muli", left, right), factors)
        else:
            value = atom
        return (
            value if factor == 1 else builder.pure("arith.muli", value, self.vector(builder, Index(factor)))
        )
