"""Ops on quantized tensors. The specification defines them as: dequantize, compute, quantize."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.importers.stablehlo.rules import RULES, Op, rule
from tilewright.importers.stablehlo.syntax import Quantization, TensorType, Type
from tilewright.tensors import shapes, types
from tilewright.tensors.core import Tensor, cast, constant, scalar
from tilewright.tensors.elementwise import clamp, round_to_even
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.types import INT64

_ON_CODES = frozenset(
    [
        "bitcast_convert",
        "broadcast_in_dim",
        "call",
        "case",
        "composite",
        "concatenate",
        "constant",
        "dynamic_slice",
        "dynamic_update_slice",
        "gather",
        "get_dimension_size",
        "get_tuple_element",
        "if",
        "optimization_barrier",
        "pad",
        "reshape",
        "reverse",
        "slice",
        "transpose",
        "tuple",
        "while",
    ]
)
"""These only move elements, or need no more than their bits."""


@rule("uniform_quantize uniform_dequantize")
def _convert(op: Op, x: Tensor) -> Tensor:
    return x


def _of(type: Type) -> Quantization | None:
    return type.quantization if isinstance(type, TensorType) else None


def applies(op: Op, operand_types: Sequence[Type]) -> bool:
    return any(map(_of, (*operand_types, *op.types))) and op.node.name.partition(".")[2] not in _ON_CODES


def apply(op: Op, operands: Sequence[Any], operand_types: Sequence[Type]) -> list[Any]:
    if op.node.regions:
        raise Unsupported("it is not supported on quantized tensors")
    expressed = [TensorType(type.shape, how.expressed) if (how := _of(type)) else type for type in op.types]
    values = [_dequantize(x, how) if (how := _of(type)) else x for x, type in zip(operands, operand_types)]
    results = RULES[op.node.target](replace(op, types=expressed), *values)
    results = results if isinstance(results, list) else [results]
    return [_quantize(x, type.dtype, how) if (how := _of(type)) else x for x, type in zip(results, op.types)]


def _parameter(numbers: Sequence[float], dtype: types.DType, how: Quantization, rank: int) -> Tensor:
    if how.axis is None:
        return scalar(numbers[0], dtype)
    return shapes.along(constant(np.array(numbers).astype(dtype)), how.axis, rank)


def _dequantize(codes: Tensor, how: Quantization) -> Tensor:
    steps = cast(codes, INT64) - _parameter(how.zero_points, INT64, how, codes.rank)
    return cast(steps, how.expressed) * _parameter(how.scales, how.expressed, how, codes.rank)


def _quantize(x: Tensor, dtype: types.DType, how: Quantization) -> Tensor:
    scale, zero = (_parameter(numbers, x.dtype, how, x.rank) for numbers in (how.scales, how.zero_points))
    return cast(round_to_even(clamp(x / scale + zero, *how.limits)), dtype)
