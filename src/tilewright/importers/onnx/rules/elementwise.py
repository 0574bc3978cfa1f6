"""Arithmetic, activations and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from tilewright.importers.onnx import folding
from tilewright.importers.onnx.broadcasting import aligned, broadcasting, stretched
from tilewright.importers.onnx.files import dtype_of
from tilewright.importers.onnx.nodes import RULES, Scalar, chosen, rule
from tilewright.importers.onnx.values import Value, tensor_of
from tilewright.tensors import control, elementwise, types
from tilewright.tensors.core import Tensor, cast, full, pointwise
from tilewright.tensors.elementwise import (
    absolute,
    at_least,
    at_most,
    bitcast,
    clamp,
    copysign,
    expm1,
    formula,
    is_nan,
    sigmoid,
    softplus,
    tanh,
    where,
)
from tilewright.tensors.types import FLOAT32, FLOAT64, INT32, DType

for _name in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Log1p Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    RULES[_name] = elementwise.math_op(_name.lower())

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": absolute,
    "Neg": operator.neg,
    "Not": operator.invert,
    "BitwiseNot": operator.invert,
    "Floor": elementwise.floor,
    "Ceil": elementwise.ceil,
    "Round": elementwise.round_to_even,
    "Sign": elementwise.sign,
    "IsNaN": is_nan,
    "Reciprocal": lambda x: 1 / x,
    "Erf": lambda x: elementwise.erf(x) if x.is_float else cast(elementwise.erf(cast(x, FLOAT64)), x.dtype),
    "Sigmoid": sigmoid,
    "Softplus": softplus,
}
RULES.update({name: (lambda f: lambda x: f(x))(function) for name, function in _UNARY.items()})

_BINARY: dict[str, Callable[..., Tensor]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Equal": Tensor.equals,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Where": where,
    "Max": lambda *operands: reduce(Tensor.maximum, operands),
    "Min": lambda *operands: reduce(Tensor.minimum, operands),
    "Sum": lambda *operands: reduce(operator.add, operands),
    "Mean": formula(lambda *operands: reduce(operator.add, operands) / len(operands)),
}
RULES.update({name: broadcasting(function) for name, function in _BINARY.items()})

ACTIVATIONS: dict[str, Any] = {
    "Relu": lambda x: at_least(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: where(x < 0, x * alpha, x),
    "ThresholdedRelu": lambda x, alpha=1.0: where(x > alpha, x, 0),
    "Elu": lambda x, alpha=1.0: where(x < 0, expm1(x) * alpha, x),
    "Celu": lambda x, alpha=1.0: at_least(x, 0) + at_most(expm1(x / alpha) * alpha, 0),
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: (
        gamma * where(x > 0, x, expm1(x) * alpha)
    ),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: clamp(x * alpha + beta, 0, 1),
    "HardSwish": lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1),
    "Swish": lambda x, alpha=1.0: x * sigmoid(x * alpha),
    "Mish": lambda x: x * tanh(softplus(x)),
    "Softsign": lambda x: x / (1 + absolute(x)),
    "Shrink": lambda x, bias=0.0, lambd=0.5: _shrink(x, bias, lambd),
}
"""On scalars. Other ops name them in an attribute, and list their parameters in this order."""


def _shrink(x: Tensor, bias: float, threshold: float) -> Tensor:
    wide = x if x.is_float else cast(x, FLOAT64)
    return cast(where(wide < -threshold, wide + bias, where(wide > threshold, wide - bias, 0)), x.dtype)


def _activation(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, **parameters: formula(lambda element: function(element, **parameters))(x)


RULES.update({name: _activation(function) for name, function in ACTIVATIONS.items()})
ACTIVATIONS |= {
    "Sigmoid": sigmoid,
    "Tanh": tanh,
    "Softplus": softplus,
    "Clip": clamp,
    "Affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: tanh(x * beta) * alpha,
}


@rule("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return chosen("approximate", approximate, {"none": elementwise.gelu, "tanh": elementwise.gelu_by_tanh})(x)


@rule("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return pointwise(lambda x, slope: where(x < 0, x * slope, x), x, stretched(slope, x.shape))


@rule("Clip")
def clip(x: Tensor, min: Scalar | None = None, max: Scalar | None = None) -> Tensor:
    """A missing bound is the type's last finite number, so an infinity is clipped on that side too."""
    limits = ml_dtypes.finfo(x.dtype) if x.is_float else ml_dtypes.iinfo(x.dtype)
    number = float if x.is_float else int
    x = at_least(x, number(limits.min) if min is None else cast(min, x.dtype))
    return at_most(x, number(limits.max) if max is None else cast(max, x.dtype))


@rule("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    common = x.dtype if x.is_float and types.bits(exponent.dtype) <= types.bits(x.dtype) else FLOAT64
    if not (x.is_float or exponent.is_float):
        common = types.INT64
    elif x.is_float and (known := exponent.array) is not None and np.all(known.astype(x.dtype) == known):
        common = x.dtype
    return cast(elementwise.power(*aligned(cast(x, common), cast(exponent, common))), x.dtype)


@rule("Mod")
def modulo(x: Tensor, divisor: Tensor, *, fmod: int = 0) -> Tensor:
    x, divisor = aligned(x, divisor)
    if fmod:
        return x % divisor
    return copysign(elementwise.modulo(x, divisor), divisor) if x.is_float else elementwise.modulo(x, divisor)


@rule("BitShift")
def shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    function: Callable[..., Tensor] = chosen(
        "direction", direction, {"LEFT": operator.lshift, "RIGHT": operator.rshift}
    )
    return function(*aligned(x, count))


@rule("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def test(x: Tensor) -> Tensor:
        return (x.equals(-np.inf) & bool(detect_negative)) | (x.equals(np.inf) & bool(detect_positive))

    return formula(test)(x)


@rule("BitCast")
def reinterpret(x: Tensor, *, to: int) -> Tensor:
    return bitcast(x, dtype_of(to))


def converted(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if x.dtype == dtype:
        return x
    if dtype == ml_dtypes.float8_e8m0fnu:
        return pointwise(lambda x: _power_of_two(cast(x, FLOAT32), bool(saturate), round_mode), x)
    if types.is_float(dtype) and types.bits(dtype) == 8 and saturate:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = clamp(x if x.dtype == FLOAT64 else cast(x, FLOAT32), -largest, largest)
    elif x.is_float and not types.is_float(dtype) and 1 < types.bits(dtype) < 32:
        x = cast(x, INT32)  # Out of range is undefined, but files count on wrapping.
    return cast(x, dtype)


def _power_of_two(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """An `e8m0` is the exponent's field of an f32, with 255 for NaN."""
    bits = bitcast(absolute(x), INT32)
    field = (bits + chosen("round_mode", round_mode, {"up": 2**23 - 1, "nearest": 2**22, "down": 0})) >> 23
    if round_mode != "down":  # The least power, 2 ** -127, is a subnormal f32.
        field = where(bits <= (2**22 if round_mode == "up" else 3 * 2**21 - 1), 0, field)
    field = field.minimum(254) if saturate else where(bits < 2**22, 255, field)
    return bitcast(cast(where(is_nan(x), 255, field), np.dtype(np.uint8)), np.dtype(ml_dtypes.float8_e8m0fnu))


@rule("Cast")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, dtype_of(to), saturate, round_mode)


@rule("CastLike")
def cast_like(x: Value, other: Value, **options: Any) -> Value:
    options["to"] = np_dtype_to_tensor_dtype(other.dtype)
    folded = folding.fold("Cast", [x], options)
    result: Value = folding.evaluated(folded or cast_to(tensor_of(x), **options), [x])
    return result


@rule("Dropout")
def dropout(
    x: Tensor, ratio: Scalar | None = None, training_mode: Scalar | None = None, *, seed: int = 0
) -> list[Tensor]:
    if training_mode is not None:
        drops = training_mode if ratio is None else training_mode & ratio.differs(0)
        control.require(~drops, "Dropout in training mode is not supported")
    return [x, full(x.shape, True, types.BOOL)]
