"""Creates ops at one place in a block.

Ops are made by name, so a pass never cares whether the class is xDSL's or ours. A builder reuses
the pure ops it has already made: do not erase one and go on using the same builder.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import TypeVar, cast

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    AnyFloat,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    StringAttr,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap, AffineSymExpr

from tilewright.dialects import arith, op_class
from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsData
from tilewright.elements import Array
from tilewright.ir.constants import array_attribute, splat
from tilewright.ir.forms.structure import attribute_key
from tilewright.ir.indexing.affine_maps import affine_expression
from tilewright.ir.indexing.index import Atom, Index, IndexLike, Leaf, Product, Quotient, Remainder
from tilewright.ir.surgery import create, link, redirect, touch, unlink
from tilewright.ir.types import INDEX, SHAPED, dtype_of, is_float, static_shape, type_key, with_element

OpT = TypeVar("OpT", bound=Operation)

INTEGER_PREDICATES, FLOAT_PREDICATES = arith.INTEGER_PREDICATES, arith.FLOAT_PREDICATES


@lru_cache(maxsize=1024)
def segments(*counts: int) -> Mapping[str, Attribute]:
    """The property that tells an op's groups of operands apart."""
    return {"operandSegmentSizes": DenseArrayBase.from_list(i32, counts)}


@lru_cache(maxsize=1024)
def integer_attribute(number: int) -> IntegerAttr[IntegerType]:
    """An i64. xDSL verifies each attribute that it makes, so the common ones are made once."""
    return IntegerAttr(number, i64)


@lru_cache(maxsize=1024)
def _integers_attribute(*numbers: int) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64, numbers)


_integers: dict[tuple[str, str], Attribute] = {}
_MOST_INTEGERS = 1 << 13


def _number_attribute(number: int | float, type: Attribute) -> Attribute:
    if isinstance(type, SHAPED):
        return array_attribute(splat(number, static_shape(type) or (), dtype_of(type)), type)
    if is_float(type):
        return FloatAttr(float(number), cast(AnyFloat, type))
    bits = type.bitwidth if isinstance(type, IntegerType) else 64
    wrapped = (int(number) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    return IntegerAttr(wrapped, cast(IntegerType, type))


class _Known(ChainMap[Hashable, SSAValue]):
    def get(self, key: Hashable) -> SSAValue | None:  # type: ignore[override]
        """`ChainMap` would search twice, and raise an exception for each scope that lacks the key."""
        for scope in self.maps:
            if (value := scope.get(key)) is not None:
                return value
        return None


class Builder:
    def __init__(self, block: Block, before: Operation | None = None, location: LocationAttr | None = None):
        self.block = block
        self.next_op = before
        self.location = location
        """Given to every op made here, so that errors and profiles point at the source."""
        self.known = _Known()

    @classmethod
    def before(cls, op: Operation) -> Builder:
        assert op.parent is not None
        return cls(op.parent, op, op.location)

    @classmethod
    def after(cls, op: Operation) -> Builder:
        assert op.parent is not None
        return cls(op.parent, op.next_op, op.location)

    def inside(self, block: Block) -> Builder:
        """A builder at the end of a block that will be nested here, and so sees the values made so far."""
        inner = Builder(block, None, self.location)
        inner.known = self.known.new_child()
        return inner

    def insert(self, op: OpT) -> OpT:
        if self.location is not None and op.location.name == "unknown_loc":
            op.location = self.location
        link(op, self.block, self.next_op)
        return op

    def op(
        self,
        name: str,
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] = {},
        regions: Sequence[Region] = (),
    ) -> Operation:
        op = create(op_class(name), operands, types, properties, regions, self.location)
        link(op, self.block, self.next_op)
        return op

    def pure(
        self,
        name: str,
        *operands: SSAValue,
        type: Attribute | None = None,
        properties: Mapping[str, Attribute] = {},
    ) -> SSAValue:
        """An op with one result and no effect. The result has the last operand's type unless told."""
        key = (name, operands, type and type_key(type), *map(attribute_key, properties.values()))
        if (value := self.known.get(key)) is None:
            value = self.known[key] = self.op(
                name, operands, [type or operands[-1].type], properties
            ).results[0]
        return value

    def constant(self, number: int | float, type: Attribute = INDEX) -> SSAValue:
        """A scalar, or a vector or tensor that repeats it. An integer wraps to fit."""
        key = (repr(number), type_key(type))  # repr tells -0.0 from 0.0
        if (value := self.known.get(key)) is None:
            if (attribute := _integers.get(key)) is None:
                attribute = _number_attribute(number, type)
                if isinstance(attribute, IntegerAttr) and len(_integers) < _MOST_INTEGERS:
                    _integers[key] = attribute
            value = self.known[key] = self.op("arith.constant", [], [type], {"value": attribute}).results[0]
        return value

    def array(self, array: Array, type: Attribute) -> SSAValue:
        return self.elements(Elements.of(array), type)

    def elements(self, elements: Elements, type: Attribute) -> SSAValue:
        value = ArrayElementsAttr(type, ElementsData(elements))
        return self.op("arith.constant", [], [type], {"value": value}).results[0]

    def compare(self, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        name, names = (
            ("arith.cmpf", FLOAT_PREDICATES) if is_float(left.type) else ("arith.cmpi", INTEGER_PREDICATES)
        )
        properties = {"predicate": integer_attribute(names.index(predicate))}
        return self.pure(name, left, right, type=with_element(left.type, i1), properties=properties)

    def select(self, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> SSAValue:
        return self.pure("arith.select", condition, if_true, if_false)

    def require(self, condition: SSAValue, message: str) -> None:
        self.op("cf.assert", [condition], [], {"msg": StringAttr(message)})

    def index(self, index: IndexLike) -> SSAValue:
        """An index as one composed `affine.apply`, or as the constant or value that it equals."""
        if isinstance(index, SSAValue):
            return index
        index = Index.of(index)
        if index.static is not None:
            return self.constant(index.static)
        atom = index.only_atom
        return atom if isinstance(atom, SSAValue) else self._affine("affine.apply", [index])

    def minimum(self, *indices: Index) -> Index:
        """The least of some indices; an `affine.min` only where their ranges do not settle it."""
        kept = list(dict.fromkeys(indices))
        for index in kept[::-1]:
            if any(other is not index and (index - other).bounds()[0] >= 0 for other in kept):
                kept.remove(index)
        return kept[0] if len(kept) == 1 else Index.atom(self._affine("affine.min", kept))

    def _affine(self, name: str, indices: Sequence[Index]) -> SSAValue:
        values = list(dict.fromkeys(cast(SSAValue, leaf) for index in indices for leaf in index.leaves()))
        # MLIR refuses the variable of an affine loop as a symbol.
        dimensions = [value for value in values if is_affine_variable(value)]
        symbols = [value for value in values if value not in dimensions]
        leaves: dict[Leaf, AffineExpr] = {value: AffineDimExpr(i) for i, value in enumerate(dimensions)}
        leaves.update({value: AffineSymExpr(i) for i, value in enumerate(symbols)})
        map = AffineMap(
            len(dimensions), len(symbols), tuple(affine_expression(index, leaves) for index in indices)
        )
        return self.pure(name, *dimensions, *symbols, type=INDEX, properties={"map": AffineMapAttr(map)})

    def arithmetic(self, index: Index) -> SSAValue:
        """An index as `arith` ops. The constant is added last, so neighbouring accesses share the rest."""
        if not index.terms:
            return self.constant(index.constant)
        if (value := self.known.get(index)) is not None:
            return value
        if index.constant:
            value = self.pure(
                "arith.addi", self.arithmetic(index - index.constant), self.constant(index.constant)
            )
        else:
            terms = [
                self._atom(atom)
                if factor == 1
                else self.pure("arith.muli", self._atom(atom), self.constant(factor))
                for atom, factor in index.terms.items()
            ]
            value = reduce(lambda left, right: self.pure("arith.addi", left, right), terms)
        self.known[index] = value
        return value

    def _atom(self, atom: Atom) -> SSAValue:
        if isinstance(atom, Product):
            return reduce(
                lambda left, right: self.pure("arith.muli", left, right), map(self._atom, atom.factors)
            )
        if isinstance(atom, Quotient | Remainder):
            dividend = self.arithmetic(atom.dividend)
            return self.divide(
                dividend, atom.divisor, atom.dividend.bounds()[0] >= 0, isinstance(atom, Remainder)
            )
        assert isinstance(atom, SSAValue), f"{atom} stands for no value"
        return atom

    def divide(self, dividend: SSAValue, divisor: int, unsigned: bool, remainder: bool) -> SSAValue:
        """The floor quotient or its remainder, by the cheapest ops that are right."""
        type = dividend.type
        if divisor & (divisor - 1) == 0:
            if remainder:
                return self.pure("arith.andi", dividend, self.constant(divisor - 1, type))
            shift = self.constant(divisor.bit_length() - 1, type)
            return self.pure("arith.shrui" if unsigned else "arith.shrsi", dividend, shift)
        constant = self.constant(divisor, type)
        if unsigned:
            return self.pure("arith.remui" if remainder else "arith.divui", dividend, constant)
        quotient = self.pure("arith.floordivsi", dividend, constant)
        return (
            self.pure("arith.subi", dividend, self.pure("arith.muli", quotient, constant))
            if remainder
            else quotient
        )

    def mixed(self, indices: Sequence[IndexLike]) -> tuple[list[SSAValue], DenseArrayBase]:
        """Indices as MLIR stores them: the dynamic values, and an array with a marker in their place."""
        forms = [Index.of(index) for index in indices]
        numbers = [DYNAMIC_INDEX if form.static is None else form.static for form in forms]
        return [self.index(form) for form in forms if form.static is None], _integers_attribute(*numbers)

    def loop(
        self,
        lower: IndexLike,
        upper: IndexLike,
        step: IndexLike,
        carried: Sequence[SSAValue],
        body: Callable[[Builder, SSAValue, Sequence[SSAValue]], Sequence[SSAValue]],
    ) -> Sequence[SSAValue]:
        """An `scf.for`. `body` gets the loop variable and the carried values, and returns the next ones."""
        bounds = [self.index(bound) for bound in (lower, upper, step)]
        types = [value.type for value in carried]
        block = Block(arg_types=[bounds[0].type, *types])
        loop = self.op("scf.for", [*bounds, *carried], types, regions=[Region(block)])
        inner = self.inside(block)
        inner.op("scf.yield", body(inner, block.args[0], block.args[1:]))
        return loop.results

    def branch(
        self,
        condition: SSAValue,
        then: Callable[[Builder], Sequence[SSAValue]],
        otherwise: Callable[[Builder], Sequence[SSAValue]] | None = None,
    ) -> Sequence[SSAValue]:
        """An `scf.if`. Each side returns the values it yields."""
        regions: list[Region] = []
        values: Sequence[SSAValue] = []
        for side in (then, otherwise):
            regions.append(Region([] if side is None else Block()))
            if side is not None:
                inner = self.inside(regions[-1].block)
                values = side(inner)
                inner.op("scf.yield", values)
        return self.op("scf.if", [condition], [value.type for value in values], regions=regions).results


def is_affine_variable(value: SSAValue) -> bool:
    if isinstance(op := value.owner, Operation):
        return op.name == "affine.apply" and any(map(is_affine_variable, op.operands))
    loop = value.block.parent_op() if isinstance(value, BlockArgument) else None
    return loop is not None and loop.name in ("affine.for", "affine.parallel")


def replace(op: Operation, values: Sequence[SSAValue]) -> None:
    """Sends the users of an op's results to `values`, and erases it."""
    for result, value in zip(op.results, values, strict=True):
        redirect(result, value)
    touch(op)
    unlink(op)


def erase(op: Operation) -> None:
    for result in op.results:
        if result.first_use is not None:
            raise ValueError(f"the results of {op.name} are still used")
    unlink(op)
