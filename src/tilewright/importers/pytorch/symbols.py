"""PyTorch's symbolic numbers, which are SymPy expressions, as sizes and scalars."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch

from tilewright.tensors import elementwise, sizes
from tilewright.tensors.core import Operand, Tensor, as_size, cast, scalar
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import BOOL, FLOAT64, INT64

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
COMPARISONS = {
    operator.eq: "Equality",
    operator.ne: "Unequality",
    operator.lt: "StrictLessThan",
    operator.le: "LessThan",
    operator.gt: "StrictGreaterThan",
    operator.ge: "GreaterThan",
}


def expression_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Symbols:
    """An integer is a `Size`, and a float or a truth that is not constant is a scalar."""

    def __init__(self, known: dict[Any, Operand] | None = None):
        self.known = dict(known or {})

    def knows(self, expression: Any) -> bool:
        return expression in self.known or all(symbol in self.known for symbol in expression.free_symbols)

    def value(self, number: Any) -> Any:
        return self.evaluate(number.node.expr) if isinstance(number, SYMBOLIC) else number

    def learn(self, expression: Any, value: Size) -> None:
        """Notes what an expression equals. From `2 * s + 1`, that gives `s`."""
        if self.knows(expression):
            return
        self.known[expression] = value
        unknown, *others = (
            symbol for symbol in expression.free_symbols if symbol not in self.known or symbol == expression
        )
        if not others and unknown != expression:
            rest, factor = expression.subs(unknown, 0), expression.coeff(unknown)
            if factor.is_Integer and factor and sympy.expand(expression - rest - factor * unknown) == 0:
                del self.known[expression]
                self.known[unknown] = sizes.quotient(value - self.evaluate(rest), int(factor))

    def evaluate(self, expression: Any) -> Any:
        if expression in self.known:
            return self.known[expression]
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        name = type(expression).__name__
        if name == "Piecewise":
            *cases, (result, _) = ([*map(self.evaluate, case)] for case in expression.args)
            return reduce(lambda rest, case: _where(case[1], case[0], rest), reversed(cases), result)
        if name in ("FloorDiv", "Mod", "PythonMod") and _outgrows_a_word(expression.args[0]):
            raise Unsupported(f"the integer {expression.args[0]} may need more than 64 bits")
        operands = [self.evaluate(part) for part in expression.args]
        if name in _ON_SIZES and not any(isinstance(part, Tensor | float) for part in operands):
            return sizes.size(reduce(_ON_SIZES[name], operands))
        if name.startswith("OpaqueUnaryFn_"):
            return _scalars(*operands, 0.0)[0].apply(f"math.{name.partition('_')[2]}")
        if name in _UNARY:
            return _plain(_UNARY[name](*_scalars(*operands)))
        if name in _BINARY:
            return _plain(reduce(_BINARY[name], _scalars(*operands)))
        if name == "Where":
            return _where(*operands)
        raise Unsupported(f"the size {expression} cannot be computed from the inputs")


def _outgrows_a_word(expression: Any) -> bool:
    """Python's integers never wrap. This finds a hash of sizes, which passes 64 bits if one is long."""
    symbols = expression.free_symbols
    return expression.is_polynomial() is True and any(
        abs(expression.subs({each: 1 << 24 if each == long else 16 for each in symbols})) >= 1 << 63
        for long in symbols
    )


def as_scalar(number: Operand) -> Tensor:
    """Makes a scalar of the type that Python's numbers have."""
    return scalar(
        number, BOOL if isinstance(number, bool) else FLOAT64 if isinstance(number, float) else INT64
    )


def _scalars(*numbers: Operand) -> list[Tensor]:
    scalars = [as_scalar(number) for number in numbers]
    dtype = max((each.dtype for each in scalars), key=[BOOL, INT64, FLOAT64].index)
    return [cast(each, dtype) for each in scalars]


def compare(comparison: Any, *numbers: Operand) -> Tensor:
    return _BINARY[COMPARISONS[comparison]](*_scalars(*numbers))


def _plain(number: Tensor) -> Operand:
    return as_size(number) if number.dtype == INT64 else number


def _where(condition: Operand, first: Operand, second: Operand) -> Operand:
    return _plain(elementwise.where(as_scalar(condition), *_scalars(first, second)))


def _power(base: Size, exponent: Size) -> Size:
    if isinstance(exponent, int) and exponent >= 0:
        return sizes.count([base] * exponent)
    return as_size(elementwise.power(scalar(base), exponent))


def _whole(rounding: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda number: cast(rounding(number), INT64)


_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": sizes.least,
    "Max": sizes.greatest,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], sizes.quotient),
    **dict.fromkeys(["Mod", "PythonMod"], sizes.remainder),
    **dict.fromkeys(["Pow", "PowByNatural"], _power),
}

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda number: number,
    "Not": operator.invert,
    "Abs": elementwise.absolute,
    "ToFloat": lambda number: cast(number, FLOAT64),
    "TruncToFloat": elementwise.trunc,
    "TruncToInt": _whole(elementwise.trunc),
    "RoundToInt": _whole(elementwise.round_to_even),
    **dict.fromkeys(["FloorToInt", "floor"], _whole(elementwise.floor)),
    **dict.fromkeys(["CeilToInt", "ceiling"], _whole(elementwise.ceil)),
}

_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": Tensor.minimum,
    "Max": Tensor.maximum,
    "Equality": Tensor.equals,
    "Unequality": Tensor.differs,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "BitwiseFn_bitwise_xor": operator.xor,
    **dict.fromkeys(["And", "BitwiseFn_bitwise_and"], operator.and_),
    **dict.fromkeys(["Or", "BitwiseFn_bitwise_or"], operator.or_),
    **dict.fromkeys(["Pow", "FloatPow"], elementwise.power),
    **dict.fromkeys(["FloatTrueDiv", "IntTrueDiv"], lambda x, y: cast(x, FLOAT64) / cast(y, FLOAT64)),
}
