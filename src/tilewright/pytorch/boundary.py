"""Rewrites the edge of a graph into what a compiled function has: row-major tensors and integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
Order = tuple[int, ...] | None
"""The dimensions of a tensor from the outermost in memory to the innermost; None for row-major."""


@dataclass(frozen=True)
class Input:
    position: int
    """Among the arguments of the original graph."""
    order: Order


@dataclass(frozen=True)
class Output:
    position: int
    """Among the results of the original graph."""
    dtype: torch.dtype | None
    """None for a Python number."""
    restore: Order
    """The permutation that gives the result the strides it has in PyTorch."""


def simplify_inputs(graph: Graph) -> list[Input]:
    """Drops unused arguments, reads sizes from the tensors that have them, and passes tensors as stored."""
    placeholders = graph.find_nodes(op="placeholder")
    sources = {
        size.node.expr: (node, dimension)
        for node in reversed(placeholders)
        for dimension, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for node in placeholders:
            if isinstance(size := node.meta.get("val"), torch.SymInt) and size.node.expr in sources:
                node.replace_all_uses_with(call(graph, aten.sym_size.int, sources[size.node.expr], size))
    inputs = []
    for position, node in enumerate(placeholders):
        if not node.users:
            graph.erase_node(node)
            continue
        value = node.meta["val"]
        if (order := _order(value)) is not None:
            with graph.inserting_before(next(other for other in graph.nodes if other.op != "placeholder")):
                logical = call(graph, aten.permute.default, (node, _inverse(order)), value)
            node.replace_all_uses_with(logical, lambda user, logical=logical: user is not logical)
            node.meta = {"val": _permuted(value, order)}
        inputs.append(Input(position, order))
    return inputs


def simplify_outputs(graph: Graph) -> tuple[list[Output], list[Any]]:
    """Drops the results that are constants, and returns the whole list with those filled in."""
    end = graph.output_node()
    outputs, kept, results = [], [], list(end.args[0])
    for position, node in enumerate(results):
        if isinstance(node, Node):
            value = node.meta["val"]
            if (order := _order(value)) is not None:
                with graph.inserting_before(end):
                    node = call(graph, aten.permute.default, (node, list(order)), _permuted(value, order))
            kept.append(node)
            outputs.append(Output(position, getattr(value, "dtype", None), order and tuple(_inverse(order))))
    end.args = (tuple(kept),)
    return outputs, [None if isinstance(result, Node) else result for result in results]


def hint(size: int | torch.SymInt) -> int:
    """A size as it is in the example inputs. Unlike `int`, this does not tie the graph to that value."""
    return (size.node.hint or 0) if isinstance(size, torch.SymInt) else size


def call(graph: Graph, target: Any, arguments: tuple[Any, ...], value: Any) -> Node:
    node = graph.call_function(target, arguments)
    node.meta["val"] = value
    return node


def _order(value: Any) -> Order:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return None
    strides = [*map(hint, value.stride())]
    moving = [i for i, size in enumerate(value.shape) if strides[i] and not statically_known_true(size == 1)]
    ranked = iter(sorted(moving, key=lambda i: -strides[i]))
    order = tuple(next(ranked) if i in moving else i for i in range(value.ndim))
    return None if order == tuple(range(value.ndim)) else order


def _permuted(value: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    with value.fake_mode:
        return value.permute(order)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(dimension) for dimension in range(len(order))]
