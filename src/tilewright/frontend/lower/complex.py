"""Compute on complex numbers by their parts. A number itself is 64 bits, laid out as NumPy's `complex64`.

Before:  %c = complex.conj %z : complex<f32>
After:   %re, %im = the halves of %z, as floats
         %c = the bits of %re | (the bits of -%im) << 32

The formulas are those of the tensor library. `StoreAsIntegers` then gives every value that is left its
integer type.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import SSAValue

from tilewright.frontend.rewriting import apply, retyped
from tilewright.ir.builder import Builder
from tilewright.ir.passes import Pass, walk
from tilewright.tensors import complex, types
from tilewright.tensors.complex import Complex, Numeric
from tilewright.tensors.core import Tensor, cast, scalar
from tilewright.tensors.scope import building
from tilewright.tensors.types import FLOAT32, INT64

_HALF = types.integer(32, unsigned=True)
_NAMED_ALIKE = "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sign", "sin", "cos", "tan", "tanh"
_FORMULAS: dict[str, Callable[..., Numeric]] = {
    **{name: getattr(operator, name) for name in ("neg", "add", "sub", "mul")},
    **{name: getattr(complex, name) for name in _NAMED_ALIKE},
    "re": lambda z: z.real,
    "im": lambda z: z.imaginary,
    "conj": complex.conjugate,
    "eq": Complex.equals,
    "neq": lambda x, y: ~x.equals(y),
    "abs": complex.absolute,
    "angle": lambda z: complex.log(z).imaginary,
    "div": complex.divide,
    "pow": complex.power,
}


class LowerComplex(Pass):
    name = "lower-complex"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if op.name.startswith("complex."):
                apply(_lower, op)


def _lower(builder: Builder, op: Any) -> Sequence[SSAValue]:
    name = op.name.removeprefix("complex.")
    with building(builder):
        if name == "constant":
            result: Numeric = Complex(*(scalar(part.value.data, FLOAT32) for part in op.value))
        elif name == "create":
            result = Complex(*(Tensor(part, (), FLOAT32) for part in op.operands))
        else:
            result = _FORMULAS[name](*(_split(retyped(builder, number, i64)) for number in op.operands))
        if isinstance(result, Tensor):
            return [result.value]
        return [retyped(builder, _join(result), op.result.type)]


def _split(number: SSAValue) -> Complex:
    bits = Tensor(number, (), INT64)
    return Complex(*(cast(half, _HALF).apply("arith.bitcast", dtype=FLOAT32) for half in (bits, bits >> 32)))


def _join(z: Complex) -> SSAValue:
    low, high = (cast(part.apply("arith.bitcast", dtype=_HALF), INT64) for part in complex.parts(z))
    return (low | high << 32).value
