"""Runs a graph in eager mode on a call whose inputs lie in memory in a way that its trace cannot serve.

A trace takes its inputs for separate values, and counts an `as_strided` offset from where its example
started. TorchDynamo guards neither, so it hands the same trace inputs that overlap or start elsewhere.
"""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule

from tilewright.importers.pytorch.arrays import span_of, to_view

_MOST_WORK: Any = 10_000
"""It can be hard to tell whether strided arrays share an element. Past this effort, we assume so."""


def held_by(graph: GraphModule) -> list[torch.Tensor]:
    """The weights that a graph keeps as attributes, as when Inductor's `freezing` is set.

    In a trace they are the first inputs.
    """
    named = (*graph.named_parameters(remove_duplicate=False), *graph.named_buffers(remove_duplicate=False))
    return [tensor for _, tensor in named]


def guarded(
    compiled: Callable[..., Any], graph: GraphModule, written: Collection[int], offsets: Mapping[int, int]
) -> Callable[..., Any]:
    """`written` lists the inputs that change, and `offsets` those that must start where they were traced."""
    if not written and not offsets:
        return compiled

    held = held_by(graph)

    def call(*inputs: Any) -> Any:
        traced = [*held, *inputs]
        if any(traced[position].storage_offset() != offset for position, offset in offsets.items()):
            return in_eager_mode(graph, "as_strided reads an input that starts elsewhere in its storage")(
                *inputs
            )
        if written and overlap(traced, written):
            return in_eager_mode(graph)(*inputs)
        return compiled(*inputs)

    return call


def in_eager_mode(
    graph: GraphModule, reason: str = "it writes an input that overlaps another"
) -> Callable[..., Any]:
    warnings.warn(f"tilewright leaves a graph to PyTorch's eager mode: {reason}", stacklevel=1)
    function: Callable[..., Any] = graph.forward
    return function


def overlap(inputs: Sequence[Any], written: Collection[int]) -> bool:
    """Whether one of the written inputs shares an element with another input."""
    spans = sorted(
        (span.start, span.stop, position)
        for position, each in enumerate(inputs)
        if type(each) in (torch.Tensor, torch.nn.Parameter) and (span := span_of(each))
    )
    reaching: list[tuple[int, int]] = []
    for start, stop, position in spans:
        reaching = [each for each in reaching if each[0] > start]
        for _, other in reaching:
            if (position in written or other in written) and _share(inputs[position], inputs[other]):
                return True
        reaching.append((stop, position))
    return False


def _share(first: torch.Tensor, second: torch.Tensor) -> bool:
    try:
        return bool(np.shares_memory(to_view(first), to_view(second), max_work=_MOST_WORK))
    except np.exceptions.TooHardError:
        return True
