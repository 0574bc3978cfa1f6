"""SSA values with Python's operators, so that a formula reads as a formula.

`x * 2 + 1` on a `Term` creates two constants, a multiply and an add. Each op rounds on its own:
only `multiply_add` may fuse. A term is a scalar or a vector, and a formula cannot tell which.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import ml_dtypes
from xdsl.dialects.builtin import f32, f64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.elements import FLOATS
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_array, constant_number, is_splat
from tilewright.ir.types import bit_width, element_name, element_type, integer, is_float, with_element


@dataclass(frozen=True)
class Format:
    """The layout of a floating-point type."""

    width: int
    fraction_bits: int
    min_exponent: int
    """The exponent of the smallest normal number."""
    largest: float

    @property
    def bias(self) -> int:
        return 1 - self.min_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @staticmethod
    @cache
    def named(name: str) -> Format:
        info = ml_dtypes.finfo(FLOATS[name])
        return Format(info.bits, info.nmant, info.minexp, float(info.max))


@dataclass
class Scope:
    """The place where the ops of a formula go."""

    builder: Builder
    has_fma: bool


def _binary(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    def apply(term: Term, other: Operand) -> Term:
        name = f"arith.{on_floats if is_float(term.type) else on_integers}"
        return term.like(other).apply(name, term) if reflected else term.apply(name, other)

    return apply


def _comparison(on_floats: str, on_integers: str) -> Callable[[Term, Operand], Term]:
    return lambda term, other: term.compare(on_floats if is_float(term.type) else on_integers, other)


@dataclass(frozen=True, eq=False)
class Term:
    """Comparisons are false on NaN and take integers as signed. `>>` shifts zeros in."""

    scope: Scope
    value: SSAValue

    __add__ = __radd__ = _binary("addf", "addi")
    __mul__ = __rmul__ = _binary("mulf", "muli")
    __sub__, __rsub__ = _binary("subf", "subi"), _binary("subf", "subi", reflected=True)
    __truediv__, __rtruediv__ = _binary("divf", "divsi"), _binary("divf", "divsi", reflected=True)
    __mod__ = _binary("remf", "remsi")
    __and__, __or__, __xor__ = _binary("", "andi"), _binary("", "ori"), _binary("", "xori")
    __lshift__, __rshift__ = _binary("", "shli"), _binary("", "shrui")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    equals, differs = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> Term:
        return self.apply("arith.negf") if is_float(self.type) else 0 - self

    def __abs__(self) -> Term:
        return self.apply("math.absf")

    def __invert__(self) -> Term:
        return self ^ -1

    @property
    def type(self) -> Attribute:
        return self.value.type

    @property
    def width(self) -> int:
        return bit_width(self.type)

    @property
    def format(self) -> Format:
        return Format.named(element_name(self.type))

    @property
    def constant(self) -> int | float | None:
        """The number that every lane is known to hold."""
        array = constant_array(self.value)
        if array is None:
            return constant_number(self.value)
        if not is_splat(array):
            return None
        return float(array.flat[0]) if is_float(self.type) else int(array.flat[0])

    def like(self, operand: Operand, element: Attribute | None = None) -> Term:
        """A number as a constant with this term's shape and, unless told, its element type."""
        if isinstance(operand, Term):
            return operand
        type = self.type if element is None else with_element(self.type, element)
        return Term(self.scope, self.scope.builder.constant(operand, type))

    def apply(self, name: str, *others: Operand) -> Term:
        operands = [self.like(other).value for other in others]
        return Term(self.scope, self.scope.builder.pure(name, self.value, *operands))

    def compare(self, predicate: str, other: Operand) -> Term:
        return Term(self.scope, self.scope.builder.compare(predicate, self.value, self.like(other).value))

    def cast(self, name: str, element: Attribute) -> Term:
        if element == element_type(self.type):
            return self
        type = with_element(self.type, element)
        return Term(self.scope, self.scope.builder.pure(f"arith.{name}", self.value, type=type))

    def to_float(self, element: Attribute) -> Term:
        """A float in another format, or the value of a signed integer."""
        if not is_float(self.type):
            return self.cast("sitofp", element)
        return self.cast("extf" if bit_width(element) > self.width else "truncf", element)

    def resized(self, width: int, signed: bool = False) -> Term:
        return self.cast("trunci" if width < self.width else "extsi" if signed else "extui", integer(width))

    def bits(self) -> Term:
        return self.cast("bitcast", integer(self.width))

    def as_float(self) -> Term:
        """The f32 or f64 with these bits."""
        return self.cast("bitcast", f32 if self.width == 32 else f64)

    def is_nan(self) -> Term:
        return self.compare("uno", self)

    def sqrt(self) -> Term:
        return self.apply("math.sqrt")

    def trunc(self) -> Term:
        return self.apply("math.trunc")

    def with_sign_of(self, other: Term) -> Term:
        return self.apply("math.copysign", other)

    # Unlike `arith.minimumf`, these are one instruction on x86. A NaN in `self` stays.
    def at_most(self, limit: Operand) -> Term:
        return select(self > limit, limit, self)

    def at_least(self, limit: Operand) -> Term:
        return select(self < limit, limit, self)

    def clamped(self, low: float, high: float) -> Term:
        return self.at_least(low).at_most(high)


Operand: TypeAlias = Term | int | float


def select(condition: Term, if_true: Operand, if_false: Operand) -> Term:
    """At least one side must be a term, which gives the type."""
    model = if_true if isinstance(if_true, Term) else if_false
    assert isinstance(model, Term)
    sides = model.like(if_true).value, model.like(if_false).value
    return Term(model.scope, model.scope.builder.select(condition.value, *sides))


def rarely(condition: Term, slow: Callable[[], Sequence[Term]], usual: Sequence[Term]) -> list[Term]:
    """What `slow` gives where `condition` holds, else `usual`. `slow` must be harmless in every lane."""
    scope, outer = condition.scope, condition.scope.builder
    if condition.type != element_type(condition.type):
        return [select(condition, rare, common) for rare, common in zip(slow(), usual)]

    def then(inner: Builder) -> list[SSAValue]:
        scope.builder = inner
        return [term.value for term in slow()]

    results = outer.branch(condition.value, then, lambda _: [term.value for term in usual])
    scope.builder = outer
    return [Term(scope, result) for result in results]


def multiply_add(left: Term, right: Operand, addend: Operand) -> Term:
    """`left * right + addend`, rounded once if the machine can."""
    return left.apply("math.fma", right, addend) if left.scope.has_fma else left * right + addend


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Evaluates by Horner's rule. The constant coefficient comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def odd_series(x: Term, table: Mapping[int, Sequence[float]]) -> Term:
    """x + x^3 P(x^2)."""
    square = x * x
    return multiply_add(polynomial(square, table[x.width]) * square, x, x)


def operands_of(op: Operation, has_fma: bool = False) -> list[Term]:
    """An op's operands, as terms whose formulas go before it."""
    scope = Scope(Builder.before(op), has_fma)
    return [Term(scope, operand) for operand in op.operands]


def replace_with(op: Operation, results: Term | Sequence[Term]) -> None:
    replace(op, [term.value for term in ([results] if isinstance(results, Term) else results)])
