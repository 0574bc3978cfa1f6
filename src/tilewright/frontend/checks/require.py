"""Emits run-time checks, and words their messages.

A check that constants and `Index.bounds` settle is left out here. `PruneChecks` removes those that take more
to prove.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects.builtin import f64, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.frontend.rewriting import cast_index
from tilewright.frontend.signatures import argument_name
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_integer
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.program import is_public
from tilewright.ir.shaped import Slice, sizes_of
from tilewright.ir.types import shape_of

DIM_OPS = ("tensor.dim", "memref.dim")

# More elements than any machine holds, and few enough that a count of bytes cannot overflow.
_MOST_ELEMENTS = 2.0**48


@dataclass(frozen=True)
class Comparison:
    predicate: str
    """`eq`, `sle`, or `ult` with a right side that is not negative."""
    left: Index
    right: Index

    @property
    def holds(self) -> bool:
        """Whether it is true for certain."""
        if self.predicate == "eq":
            return self.left == self.right
        slack = (self.right - self.left).bounds()[0]
        return slack >= 0 if self.predicate == "sle" else slack > 0 and self.left.bounds()[0] >= 0

    @property
    def fails(self) -> bool:
        return self.left.static is not None and self.right.static is not None and not self.holds

    def build(self, builder: Builder) -> SSAValue:
        return builder.compare(self.predicate, builder.index(self.left), builder.index(self.right))


def equal(left: Index | int, right: Index | int) -> Comparison:
    return Comparison("eq", Index.of(left), Index.of(right))


def at_most(left: Index | int, right: Index | int) -> Comparison:
    return Comparison("sle", Index.of(left), Index.of(right))


def within(index: Index, size: Index) -> Comparison:
    """0 <= index < size, in one instruction."""
    return Comparison("ult", index, size)


class Requirements:
    """The checks that go before one op."""

    def __init__(self, builder: Builder, op: Operation):
        self.builder = builder
        self.op = op

    def require(self, cause: str, *conditions: Comparison, unless: Sequence[Comparison] = ()) -> None:
        """Fails at run time if one of `conditions` is false, and all of `unless` are."""
        builder = self.builder
        open_conditions = [condition for condition in dict.fromkeys(conditions) if not condition.holds]
        if not open_conditions or any(excuse.holds for excuse in unless):
            return
        passes = self._join("arith.andi", [condition.build(builder) for condition in open_conditions])
        excuses = [excuse.build(builder) for excuse in dict.fromkeys(unless) if not excuse.fails]
        builder.require(self._join("arith.ori", [*excuses, passes]), self._message(cause))

    def _message(self, cause: str) -> str:
        # A generic may have been written as any other op.
        return cause if isinstance(self.op, GenericOp) else f"{self.op.name}: {cause}"

    def _join(self, name: str, conditions: Sequence[SSAValue]) -> SSAValue:
        return reduce(lambda left, right: self.builder.pure(name, left, right, type=i1), conditions)

    def same_size(self, left: Index, right: Index, left_place: str, right_place: str) -> None:
        """The places say where each size is found, for a size that is no argument's."""
        if left != right:
            first, second = describe(left, left_place), describe(right, right_place)
            self.require(f"inconsistent sizes: {first} must equal {second}", equal(left, right))

    def has_sizes(self, value: SSAValue, sizes: Sequence[Index], origin: str) -> None:
        for dimension, (actual, size) in enumerate(zip(sizes_of(self.builder, value), sizes, strict=True)):
            if actual != size:
                self.same_size(actual, size, self.place(value, dimension), origin)

    def same_shape(self, left: SSAValue, right: SSAValue) -> None:
        self.has_sizes(left, sizes_of(self.builder, right), f"that of {self.name(right)}")

    def same_count(self, value: SSAValue, sizes: Sequence[Index]) -> None:
        count = product(sizes_of(self.builder, value))
        cause = f"the new shape does not have as many elements as {self.name(value)}"
        self.require(cause, equal(count, product(sizes)))

    def stated(self, sizes: Sequence[Index]) -> list[Index]:
        """The sizes of the op's result, taken from its type where it states them, and checked against it."""
        shape = shape_of(self.op.results[0].type)
        final = [size if number is None else Index(number) for size, number in zip(sizes, shape, strict=True)]
        for dimension, (size, number) in enumerate(zip(sizes, final)):
            self.same_size(size, number, f"dimension {dimension}", "that of the result's type")
        return final

    def valid_sizes(self, sizes: Sequence[Index]) -> None:
        """Checks the sizes of a new tensor or memref."""
        self.require("a size is negative", *(at_most(0, size) for size in sizes))
        self.addressable(sizes)

    def addressable(self, sizes: Sequence[Index]) -> None:
        """Checks that a count of elements does not overflow, if it comes from data and not from shapes."""
        if all(_is_dim(leaf) for size in sizes for leaf in size.leaves()):
            return
        if math.prod(max(size.bounds()[1], 1) for size in sizes) <= _MOST_ELEMENTS:
            return
        builder = self.builder

        def at_least_one(size: Index) -> SSAValue:
            """A size of 0 does not excuse the others: strides and loops still depend on them."""
            return builder.pure("arith.maxsi", builder.index(size), builder.constant(1))

        factors = [
            builder.pure("arith.sitofp", cast_index(builder, at_least_one(size), i64), type=f64)
            for size in sizes
        ]
        count = reduce(lambda left, right: builder.pure("arith.mulf", left, right), factors)
        fits = builder.compare("ole", count, builder.constant(_MOST_ELEMENTS, f64))
        builder.require(fits, self._message("the sizes are too large"))

    def in_bounds(self, value: SSAValue, dimension: int, index: Index, size: Index) -> None:
        if not (condition := within(index, size)).holds:
            self.require(f"an index is out of bounds for {self.place(value, dimension)}", condition)

    def slice_in_bounds(self, value: SSAValue, slice: Slice, limits: Sequence[Index]) -> None:
        for dimension, parts in enumerate(zip(slice.offsets, slice.sizes, slice.strides, limits)):
            offset, size, stride, limit = parts
            # Each term is bounded before it is added to or multiplied by another, so nothing overflows.
            if stride == 1:
                inside = [at_most(0, offset), at_most(size, limit - offset)]
            else:
                inside = [within(offset, limit), within(offset + (size - 1) * stride, limit)]
            if all(condition.holds for condition in (at_most(0, size), *inside)):
                continue
            cause = f"the slice is out of bounds for {self.place(value, dimension)}"
            self.require("a size is negative", at_most(0, size))
            self.require(cause, *inside, unless=[equal(size, 0)])
            if stride != 1 and stride != 0:
                steps = [at_most(size, limit), at_most(stride, limit), at_most(-limit, stride)]
                self.require(cause, *steps, unless=[at_most(size, 1), equal(stride, 0)])

    def name(self, value: SSAValue) -> str:
        """What a message calls an operand."""
        if (argument := _argument(value)) is not None:
            return argument
        position = f"operand #{self.op.operands.index(value)}" if value in self.op.operands else "a value"
        return f"{position} ({value.type})"

    def place(self, value: SSAValue, dimension: int) -> str:
        return f"dimension {dimension} of {self.name(value)}"


def describe(size: Index, place: str) -> str:
    """A size as the dimension of an argument that it is read from, or else as `place`."""
    atom = size.only_atom
    if isinstance(atom, OpResult) and _is_dim(atom):
        source, dimension = _argument(atom.op.operands[0]), constant_integer(atom.op.operands[1])
        if source is not None and dimension is not None:
            return f"dimension {dimension} of {source}"
    if isinstance(atom, SSAValue) and (argument := _argument(atom)) is not None:
        return argument
    return place if size.static is None else f"{place} (= {size.static})"


def _is_dim(value: object) -> bool:
    return isinstance(value, OpResult) and value.op.name in DIM_OPS


def _argument(value: SSAValue) -> str | None:
    if isinstance(value, BlockArgument):
        function = value.block.parent_op()
        if isinstance(function, FuncOp) and is_public(function):
            return f"argument '{argument_name(function, value.index)}'"
    return None
