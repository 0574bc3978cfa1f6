"""Compute on complex numbers by their parts. A number itself is 64 bits, laid out as NumPy's `complex64`.

Before:  %c = complex.conj %z : complex<f32>
After:   %re, %im = the halves of %z, as floats
         %c = the bits of %re | (the bits of -%im) << 32

The formulas run in f64, where the squares of f32 parts neither overflow nor vanish. `StoreAsIntegers` then
gives every value that is left its integer type.
"""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp, f32, f64, i32, i64
from xdsl.ir import SSAValue

from tilewright.frontend.lower.softmax import convert
from tilewright.frontend.rewriting import apply, retyped
from tilewright.ir.builder import Builder
from tilewright.ir.passes import Pass, walk

Parts = Sequence[SSAValue]


class LowerComplex(Pass):
    name = "lower-complex"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if op.name.startswith("complex."):
                apply(_lower, op)


def _lower(builder: Builder, op: Any) -> Sequence[SSAValue]:
    name = op.name.removeprefix("complex.")
    if name == "constant":
        result: Parts = [builder.constant(part.value.data, f32) for part in op.value]
    elif name == "create":
        result = op.operands
    else:
        numbers = [_split(builder, operand) for operand in op.operands]
        if name in _WIDE_FORMULAS:
            wide = ([convert(builder, part, f64) for part in number] for number in numbers)
            result = [convert(builder, part, f32) for part in _WIDE_FORMULAS[name](builder, *wide)]
        else:
            result = _FORMULAS[name](builder, *numbers)
    return result if len(result) == 1 else [retyped(builder, _join(builder, result), op.result.type)]


def _split(builder: Builder, number: SSAValue) -> Parts:
    bits = retyped(builder, number, i64)
    halves = bits, builder.pure("arith.shrui", bits, builder.constant(32, i64))
    return [
        builder.pure("arith.bitcast", builder.pure("arith.trunci", half, type=i32), type=f32)
        for half in halves
    ]


def _join(builder: Builder, parts: Parts) -> SSAValue:
    low, high = (
        builder.pure("arith.extui", builder.pure("arith.bitcast", part, type=i32), type=i64) for part in parts
    )
    return builder.pure("arith.ori", low, builder.pure("arith.shli", high, builder.constant(32, i64)))


def multiply(b: Builder, x: Parts, y: Parts) -> Parts:
    def term(i: int, j: int) -> SSAValue:
        return b.pure("arith.mulf", x[i], y[j])

    return [b.pure("arith.subf", term(0, 0), term(1, 1)), b.pure("arith.addf", term(0, 1), term(1, 0))]


def _conjugate(b: Builder, z: Parts) -> Parts:
    return [z[0], b.pure("arith.negf", z[1])]


def _norm(b: Builder, z: Parts) -> SSAValue:
    return b.pure("arith.addf", *(b.pure("arith.mulf", part, part) for part in z))


def _each(b: Builder, name: str, z: Parts, *others: SSAValue) -> Parts:
    return [b.pure(name, part, *others) for part in z]


def _number(b: Builder, real: float) -> Parts:
    return [b.constant(real, f64), b.constant(0, f64)]


def _pairwise(name: str) -> Callable[[Builder, Parts, Parts], Parts]:
    return lambda b, x, y: [b.pure(name, *pair) for pair in zip(x, y)]


def _divide(b: Builder, x: Parts, y: Parts) -> Parts:
    return _each(b, "arith.divf", multiply(b, x, _conjugate(b, y)), _norm(b, y))


def _exp(b: Builder, z: Parts) -> Parts:
    return _each(
        b, "arith.mulf", [b.pure("math.cos", z[1]), b.pure("math.sin", z[1])], b.pure("math.exp", z[0])
    )


def _log(b: Builder, z: Parts) -> Parts:
    size = b.pure("arith.mulf", b.pure("math.log", _norm(b, z)), b.constant(0.5, f64))
    return [size, b.pure("math.atan2", z[1], z[0])]


def _unless_zero(b: Builder, z: Parts, result: Parts, instead: Parts) -> Parts:
    is_zero = b.compare("oeq", _norm(b, z), b.constant(0, f64))
    return [b.select(is_zero, *pair) for pair in zip(instead, result)]


def _power(b: Builder, z: Parts, exponent: Parts) -> Parts:
    result = _unless_zero(b, z, _exp(b, multiply(b, exponent, _log(b, z))), _number(b, 0))
    return _unless_zero(b, exponent, result, _number(b, 1))


def _sin(b: Builder, z: Parts) -> Parts:
    return [
        b.pure("arith.mulf", b.pure(f"math.{x}", z[0]), b.pure(f"math.{y}", z[1]))
        for x, y in (("sin", "cosh"), ("cos", "sinh"))
    ]


def _cos(b: Builder, z: Parts) -> Parts:
    parts = [
        b.pure("arith.mulf", b.pure(f"math.{x}", z[0]), b.pure(f"math.{y}", z[1]))
        for x, y in (("cos", "cosh"), ("sin", "sinh"))
    ]
    return _conjugate(b, parts)


def _tanh(b: Builder, z: Parts) -> Parts:
    """By the sum of angles, since sinh over cosh would overflow."""
    real, imaginary = b.pure("math.tanh", z[0]), b.pure("math.tan", z[1])
    return _divide(b, [real, imaginary], [b.constant(1, f64), b.pure("arith.mulf", real, imaginary)])


def _equality(predicate: str, join: str) -> Callable[[Builder, Parts, Parts], Parts]:
    return lambda b, x, y: [b.pure(join, *(b.compare(predicate, *pair) for pair in zip(x, y)))]


_FORMULAS: dict[str, Callable[..., Parts]] = {
    "re": lambda b, z: z[:1],
    "im": lambda b, z: z[1:],
    "conj": _conjugate,
    "neg": lambda b, z: _each(b, "arith.negf", z),
    "add": _pairwise("arith.addf"),
    "sub": _pairwise("arith.subf"),
    "mul": multiply,
    "eq": _equality("oeq", "arith.andi"),
    "neq": _equality("une", "arith.ori"),
}

_WIDE_FORMULAS: dict[str, Callable[..., Parts]] = {
    "abs": lambda b, z: [b.pure("math.sqrt", _norm(b, z))],
    "angle": lambda b, z: _log(b, z)[1:],
    "sign": lambda b, z: _unless_zero(b, z, _each(b, "arith.divf", z, b.pure("math.sqrt", _norm(b, z))), z),
    "div": _divide,
    "exp": _exp,
    "expm1": lambda b, z: _FORMULAS["sub"](b, _exp(b, z), _number(b, 1)),
    "log": _log,
    "log1p": lambda b, z: _log(b, [b.pure("arith.addf", z[0], b.constant(1, f64)), z[1]]),
    "pow": _power,
    "sqrt": lambda b, z: _power(b, z, _number(b, 0.5)),
    "rsqrt": lambda b, z: _exp(b, multiply(b, _number(b, -0.5), _log(b, z))),
    "sin": _sin,
    "cos": _cos,
    "tanh": _tanh,
    "tan": lambda b, z: _tanh(b, z[::-1])[::-1],
}
