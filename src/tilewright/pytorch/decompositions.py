"""How PyTorch rewrites the ops that torch-mlir does not lower, or lowers to more work than they need."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tilewright.pytorch.boundary import hint

aten = torch.ops.aten


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    return {**get_decomposition_table(), aten._scaled_dot_product_flash_attention_for_cpu.default: _attention}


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
