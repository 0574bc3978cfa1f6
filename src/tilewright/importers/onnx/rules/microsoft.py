"""The fused ops that ONNX Runtime's optimizers write, but for attention and the quantized ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.importers.onnx.broadcasting import stretched
from tilewright.importers.onnx.nodes import chosen, rule
from tilewright.importers.onnx.rules.elementwise import ACTIVATIONS
from tilewright.importers.onnx.rules.products import gemm, multiply
from tilewright.importers.onnx.rules.windows import convolve
from tilewright.tensors import (
    elementwise,
    indexing,
    layers,
    products,
    reductions,
    shapes,
    sizes,
    types,
)
from tilewright.tensors.core import Tensor, cast, full
from tilewright.tensors.elementwise import formula, sigmoid
from tilewright.tensors.types import INT32


def _plus(x: Tensor, *others: Tensor | None) -> Tensor:
    for other in others:
        x = x if other is None else x + stretched(cast(other, x.dtype), x.shape)
    return x


def _widened(x: Tensor) -> Tensor:
    return cast(x, types.working(x.dtype))


@rule("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return elementwise.gelu(_plus(x, bias))


@rule("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return elementwise.gelu_by_tanh(_plus(x, bias))


@rule("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return formula(lambda x: x * sigmoid(x * alpha))(x)


@rule("com.microsoft.GemmFastGelu")
def product_then_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(multiply(x, weights), bias)


@rule("com.microsoft.BiasSplitGelu")
def gated_gelu(x: Tensor, bias: Tensor) -> Tensor:
    left, right = shapes.split(_plus(x, bias), x.rank - 1, [sizes.quotient(x.shape[-1], 2)] * 2)
    return left * elementwise.gelu(right)


@rule("com.microsoft.BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return _plus(x, bias, skip)


@rule("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _plus(_widened(x), bias, skip)
    result, mean, factor = layers.layer_norm(total, [x.rank - 1], scale, shift, epsilon)
    return [cast(result, x.dtype), mean, factor, cast(total, x.dtype)]


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _plus(_widened(x), bias, skip)
    result, factor = layers.rms_norm(total, [x.rank - 1], scale, epsilon)
    return [cast(result, x.dtype), full(factor.shape, 0, factor.dtype), factor, cast(total, x.dtype)]


@rule("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    words: Tensor,
    segments: Tensor | None = None,
    word_table: Tensor | None = None,
    position_table: Tensor | None = None,
    segment_table: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    positions = shapes.iota(words.shape[1:]) if positions is None else positions
    lookups = (word_table, words), (position_table, positions), (segment_table, segments)
    total = _plus(
        *(indexing.take(table, 0, rows) for table, rows in lookups if table is not None and rows is not None)
    )
    counts = (
        full(words.shape[:1], 0, INT32)
        if mask is None
        else reductions.total(cast(mask.equals(1), INT32), [1])
    )
    return [layers.layer_norm(total, [2], scale, shift, epsilon)[0], counts, total]


@rule("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    left: Tensor,
    right: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, swaps: int, has_rows_first: int) -> Tensor:
        x = shapes.move_axis(x, 0, x.rank - 2) if has_rows_first else x
        return products.swap_last(x) if swaps and x.rank > 1 else x

    result = multiply(arranged(left, transA, transBatchA), arranged(right, transB, transBatchB))
    return result if alpha == 1 else result * alpha


def _activated(x: Tensor, activation: str, parameters: Sequence[float]) -> Tensor:
    if not activation:
        return x
    function = chosen("activation", activation, ACTIVATIONS)
    return formula(lambda element: function(element, *parameters))(x)


@rule("com.microsoft.FusedConv")
def fused_convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **options: Any,
) -> Tensor:
    return _activated(_plus(convolve(x, weights, bias, **options), addend), activation, activation_params)


@rule("com.microsoft.FusedGemm")
def fused_gemm(
    left: Tensor, right: Tensor, addend: Tensor | None = None, *, activation: str = "", **options: Any
) -> Tensor:
    names = [name for name in ("activation_alpha", "activation_beta", "activation_gamma") if name in options]
    parameters = [options.pop(name) for name in names]
    return _activated(gemm(left, right, addend, **options), activation, parameters)
