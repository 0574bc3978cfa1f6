"""How the tensors of a graph lie in PyTorch's memory. Compiled code itself knows only row-major tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

Order = tuple[int, ...]
"""The dimensions of a tensor, from the outermost in memory to the innermost."""


def hint(size: Any) -> int:
    """A size as it is in the example inputs. Unlike `int`, this does not tie the graph to that value."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    unknown = dict.fromkeys(size.node.expr.free_symbols, 2)
    return int(size.node.expr.subs(unknown) if size.node.hint is None else size.node.hint)


def memory_order(example: torch.Tensor) -> Order:
    strides = [*map(hint, example.stride())]
    moving = [
        i for i, size in enumerate(example.shape) if strides[i] and not statically_known_true(size == 1)
    ]
    ranked = iter(sorted(moving, key=lambda i: -strides[i]))
    return tuple(next(ranked) if i in moving else i for i in range(example.ndim))


def inverse(order: Sequence[int]) -> Order:
    return tuple(order.index(dimension) for dimension in range(len(order)))


def is_dense(example: torch.Tensor) -> bool:
    """Whether its elements fill its storage, each once."""
    stride = 1
    for dimension in reversed(memory_order(example)):
        if (size := hint(example.shape[dimension])) != 1 and hint(example.stride(dimension)) != stride:
            return False
        stride *= size
    stored = hint(example.untyped_storage().nbytes())
    return hint(example.storage_offset()) == 0 and stored == stride * example.itemsize


def has_gaps(example: Any) -> bool:
    is_strided = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return is_strided and not example.is_nested and hint(example.numel()) > 0 and not is_dense(example)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def storage_owner(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node
