"""The `complex` dialect."""

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tilewright.elements import Array
from tilewright.reference.interpreter import Frame, attribute, implements
from tilewright.reference.numbers import storage

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in [
            "abs",
            "angle",
            "conj",
            "exp",
            "expm1",
            "log",
            "log1p",
            "sqrt",
            "sin",
            "cos",
            "tan",
            "tanh",
        ]
    },
    "re": np.real,
    "im": np.imag,
    "neg": np.negative,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "eq": np.equal,
    "neq": np.not_equal,
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "sign": lambda z: np.where(z == 0, z, z / np.abs(z)),
}


@implements(*(f"complex.{name}" for name in _FUNCTIONS))
def _function(frame: Frame, op: Operation, *operands: Array) -> Array:
    result = _FUNCTIONS[op.name.removeprefix("complex.")](*(z.astype(np.complex128) for z in operands))
    return np.asarray(result).astype(storage(op.results[0].type))


@implements("complex.create")
def _create(frame: Frame, op: Operation, real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast(real, imaginary).shape, np.complex64)
    result.real, result.imag = real, imaginary
    return result


@implements("complex.constant")
def _constant(frame: Frame, op: Operation) -> Array:
    return _create(frame, op, *(part.value.data for part in attribute(op, "value")))
