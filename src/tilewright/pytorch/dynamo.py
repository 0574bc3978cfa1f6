"""Takes a graph from TorchDynamo, and has AOTAutograd trace it for inference into pure ATen ops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from tilewright.api import check_options
from tilewright.errors import Error
from tilewright.options import Options
from tilewright.pytorch.decompositions import decompositions
from tilewright.pytorch.graph import CompiledGraph

_OPTIONS = [field.name for field in fields(Options) if field.name not in ("triple", "external_kernels")]


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are those of `tilewright.compile`. Every `mode` gives the same code."""
    if unknown := sorted(set(options or {}) - set(_OPTIONS)):
        raise Error(f"unknown option {unknown[0]!r}; the options are {', '.join(_OPTIONS)}")
    settings = replace(Options(threads=torch.get_num_threads()), **(options or {}))
    check_options(settings)

    def compiler(aten_graph: torch.fx.GraphModule, _: Sequence[Any]) -> CompiledGraph:
        metadata = torch._guards.TracingContext.get().fw_metadata
        weights = [i for i in metadata.static_input_indices if not metadata.input_info[i].mutates_data]
        return CompiledGraph(aten_graph, weights, settings)

    tracked, final_mode = _remove_gradient_modes(graph)
    with torch.no_grad():
        function = aot_autograd(fw_compiler=compiler, decompositions=decompositions())(graph, example_inputs)
    if not any(tracked) and final_mode is None:
        return function  # type: ignore[no-any-return]
    return partial(_call_without_gradients, function, tracked, final_mode)


def _remove_gradient_modes(graph: torch.fx.GraphModule) -> tuple[list[bool], bool | None]:
    """Returns which results require gradients, and the mode that the graph ends in if it sets one."""
    final_mode = None
    for node in graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        [final_mode] = node.args
        graph.graph.erase_node(node)
    graph.recompile()
    results = (getattr(node, "meta", {}).get("example_value") for node in graph.graph.output_node().args[0])
    return [getattr(result, "requires_grad", False) for result in results], final_mode


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Marks a result as needing a gradient, so that training fails aloud and does not skip these weights."""

    @staticmethod
    def forward(context: Any, result: torch.Tensor, anchor: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise Error("the tilewright backend compiles for inference only, so it cannot compute gradients")


_ANCHOR = torch.empty(0, requires_grad=True)


def _call_without_gradients(
    function: Callable[..., Any], tracked: Sequence[bool], final_mode: bool | None, *arguments: Any
) -> list[Any]:
    with torch.no_grad():
        results = function(*arguments)
    with torch.enable_grad():
        results = [_NoGradient.apply(x, _ANCHOR) if needs else x for x, needs in zip(results, tracked)]
    if final_mode is not None:
        torch.set_grad_enabled(final_mode)
    return results
