"""Softmax, normalization and attention. They stay whole, so that they arrive as the passes know them."""

import math

from tilewright.importers.pytorch.rules.table import Call, convert, rule, with_axis
from tilewright.tensors import layers, shapes, sizes, types
from tilewright.tensors.core import Operand, Tensor, cast, full
from tilewright.tensors.elementwise import rsqrt, where
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.sizes import Shape, Size

rule("_softmax")(lambda call, x, dim, _: layers.softmax(*with_axis(cast(x, call.dtype), dim)))
rule("_safe_softmax")(
    lambda call, x, dim, _: layers.softmax(*with_axis(cast(x, call.dtype), dim), masked=True)
)
rule("_log_softmax")(lambda call, x, dim, _: layers.log_softmax(*with_axis(cast(x, call.dtype), dim)))


def _epsilon(epsilon: Operand, x: Tensor) -> Tensor:
    return convert(epsilon, types.working(x.dtype))


def _channels(x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    return [None if vector is None else shapes.along(vector, 1, x.rank) for vector in vectors]


@rule("native_layer_norm")
def _layer_norm(
    _: Call, x: Tensor, shape: Shape, scale: Tensor | None, shift: Tensor | None, epsilon: Operand
) -> tuple[Tensor, ...]:
    result, mean, factor = layers.layer_norm(
        x, range(x.rank - len(shape), x.rank), scale, shift, _epsilon(epsilon, x)
    )
    return result, full(mean.shape, 0, mean.dtype) if 0 in shape else mean, factor


@rule("native_group_norm")
def _group_norm(
    _: Call,
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    batch: Size,
    channels: Size,
    pixels: Size,
    groups: Size,
    epsilon: Operand,
) -> tuple[Tensor, ...]:
    members = [groups, sizes.quotient(channels, groups)]
    scale, shift = (None if each is None else shapes.reshape(each, [*members, 1]) for each in (scale, shift))
    grouped = shapes.reshape(x, [batch, *members, pixels])
    result, mean, factor = layers.layer_norm(grouped, [2, 3], scale, shift, _epsilon(epsilon, x))
    return shapes.reshape(result, x.shape), mean, factor


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _: float,
    epsilon: Operand,
) -> list[Tensor]:
    factor = shapes.along(rsqrt(cast(variance, types.working(x.dtype)) + _epsilon(epsilon, x)), 1, x.rank)
    scale, shift = _channels(x, scale, shift)
    # As in eager mode the two factors meet first. One after the other, they could overflow a finite result.
    factor = factor if scale is None else factor * cast(scale, factor.dtype)
    result = layers.normalize(x, shapes.along(mean, 1, x.rank), factor, None, shift)
    return [result, *(full(call.shape_of(n), 0, x.dtype) for n in (1, 2))]


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    _: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    is_causal: bool,
    mask: Tensor | None,
    scale: Operand | None,
) -> list[Tensor]:
    """The second result, the logarithm of each row's sum, is for the gradient."""
    if dropout:
        raise Unsupported("it draws from PyTorch's random generator (is the model in eval mode?)")
    scoring = layers.Scoring(scale, masks=[] if mask is None else [mask], horizon=0 if is_causal else None)
    sums = layers.log_sum_exp(layers.attention_scores(query, key, scoring), [3])
    return [layers.attention(query, key, value, scoring), where(sums.equals(-math.inf), 0, sums)]
