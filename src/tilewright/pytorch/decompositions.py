"""How PyTorch rewrites the ops that torch-mlir does not lower, or lowers to more work than they need."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright.pytorch.boundary import aten, hint

_PADDING_MASK = 1
"""The `mask_type` of a mask with a row for each sequence of the batch."""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    return {
        **get_decomposition_table(),
        aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        aten.mkldnn_rnn_layer.default: _lstm_layer,
        aten.constant_pad_nd.default: _pad,
        aten.adaptive_max_pool2d.default: _adaptive_max_pool,
        aten._cdist_forward.default: _distances,
        aten.pow.Tensor_Scalar: _integer_power,
        aten.fmod.Scalar: _remainder,
        aten.index.Tensor: _index,
        aten.masked_scatter.default: _masked_scatter,
    }


def _pad(x: Tensor, amounts: Sequence[int], value: float = 0) -> Tensor:
    """Crops where an amount is negative. torch-mlir drops a pad that keeps the shape, such as (1, -1)."""
    if all(amount >= 0 for amount in amounts):
        return NotImplemented
    for dimension, before, after in zip(reversed(range(x.ndim)), amounts[::2], amounts[1::2]):
        start, end = max(-before, 0), x.size(dimension) + min(after, 0)
        x = x.narrow(dimension, start, end - start)
    return functional.pad(x, [max(amount, 0) for amount in amounts], value=value)


def _adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Gathers each window, one axis at a time. torch-mlir needs the windows to be evenly spaced."""
    positions = torch.arange(x.size(-2) * x.size(-1)).view(x.shape[-2:]).expand(x.shape)
    for count in reversed(sizes):
        size, windows = x.size(-1), torch.arange(count).unsqueeze(1)
        first, last = windows * size // count, ((windows + 1) * size - 1) // count
        # A short window repeats its last element.
        members = torch.minimum(first + torch.arange(size // count + 2), last)
        x, best = x[..., members].max(-1, keepdim=True)
        x, positions = x.squeeze(-1).mT, positions[..., members].gather(-1, best).squeeze(-1).mT
    return x.contiguous(), positions.contiguous()


def _distances(rows: Tensor, others: Tensor, p: float, mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(rows.unsqueeze(-2) - others.unsqueeze(-3), p, dim=-1)


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """Merges several indices into one, where torch-mlir cannot: when two have the same dynamic size."""
    given = {place: index for place, index in enumerate(indices) if index is not None}
    dynamic = [
        dimension
        for index in given.values()
        for dimension, size in enumerate(reversed(index.shape))
        if isinstance(size, torch.SymInt)
    ]
    if len(set(dynamic)) == len(dynamic) or any(i.dtype in (torch.bool, torch.uint8) for i in given.values()):
        return NotImplemented
    merged, is_valid, count = 0, True, 1
    for place, index in given.items():
        size = x.size(place)
        index = torch.where(index < 0, index + size, index).long()
        is_valid = (index >= 0) & (index < size) & is_valid
        merged, count = index + merged * size, count * size
    # NumPy's rule: indices that are not adjacent put their dimensions first.
    first = min(given) if max(given) - min(given) < len(given) else 0
    last = first + len(given) - 1
    table = x.movedim([*given], [*range(first, last + 1)]).flatten(first, last)
    return aten.index(table, [*[None] * first, torch.where(is_valid, merged, count)])


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if source.numel() == 0:
        return x.clone()
    taken = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return source.flatten()[taken].view(x.shape).where(mask, x)


def _remainder(x: Tensor, divisor: float) -> Tensor:
    return x.fmod(x.new_full((), divisor, dtype=torch.result_type(x, divisor)))


def _integer_power(x: Tensor, exponent: float) -> Tensor:
    """By squaring, since torch-mlir raises only floats to a power."""
    if x.is_floating_point() or type(exponent) is not int or exponent < 0:
        return NotImplemented
    result = torch.ones_like(x, dtype=torch.result_type(x, exponent))
    for bit in f"{exponent:b}":
        result = result * result * x if bit == "1" else result * result
    return result


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Two products and a plain softmax. PyTorch's own rewrite makes three more passes over the scores."""
    if dropout_p:
        return NotImplemented  # type: ignore[no-any-return]
    working = torch.promote_types(query.dtype, torch.float32)
    if key.size(1) != query.size(1):
        key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query.to(working) @ key.to(working).mT
    scores = scores * (1 / math.sqrt(query.size(-1)) if scale is None else scale)
    if is_causal:
        is_future = torch.arange(key.size(2)) > torch.arange(query.size(2)).unsqueeze(1)
        scores = scores.masked_fill(is_future, -math.inf)
    if attn_mask is not None:
        scores = scores + attn_mask
    result = scores.softmax(-1) @ value.to(working)
    if attn_mask is not None:
        # A row that may attend to nothing is 0, not NaN.
        allowed = attn_mask != -math.inf
        result = result.where((allowed & ~is_future if is_causal else allowed).any(-1, keepdim=True), 0.0)
    # The op lays its result out like the query, and the views that follow count on it.
    order = sorted(range(4), key=lambda dimension: -hint(query.stride(dimension)))
    result = result.to(query.dtype).permute(order).contiguous().permute([*map(order.index, range(4))])
    return result, scores.logsumexp(-1)


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """What `nn.MultiheadAttention` calls in inference."""
    query, key, value = (
        functional.linear(x, weight, bias).unflatten(-1, (num_head, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    scores = query @ key.mT * (1 / math.sqrt(embed_dim // num_head))
    if mask is not None:
        scores = scores.masked_fill(
            (mask[:, None, None] if mask_type == _PADDING_MASK else mask) != 0, -math.inf
        )
    weights = scores.softmax(-1)
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(x: Tensor, embed_dim: int, num_heads: int, *rest: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    projections, (use_gelu, norm_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, widen, narrow = (rest[start : start + 2] for start in (7, 9, 11, 13))
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        masking: dict[str, Any] = {"mask": mask, "mask_type": mask_type, "need_weights": False}
        return _multi_head_attention(x, x, x, embed_dim, num_heads, *projections, **masking)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widen)), *narrow)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [embed_dim], *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [embed_dim], *norm, epsilon)
    return x


def _lstm_layer(sequence: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One direction of one layer of `nn.LSTM`, unrolled over the sequence."""
    input_weight, hidden_weight, input_bias, hidden_bias, hidden, cell, reverse = rest[:7]
    has_biases = rest[11]
    steps = functional.linear(
        sequence, input_weight, input_bias + hidden_bias if has_biases else None
    ).unbind()
    states = []
    for step in reversed(steps) if reverse else steps:
        admit, forget, update, emit = (step + functional.linear(hidden, hidden_weight)).chunk(4, -1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * update.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        states.append(hidden)
    workspace = sequence.new_empty(0, dtype=torch.uint8)
    return torch.cat(states[::-1] if reverse else states), hidden, cell, workspace
