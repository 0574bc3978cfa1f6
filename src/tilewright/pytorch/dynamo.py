"""Takes a graph from TorchDynamo, and has AOTAutograd trace it, and its gradient, into pure ATen ops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from tilewright.api import check_options
from tilewright.errors import Error
from tilewright.importers.pytorch.decompositions import decompositions
from tilewright.options import Options
from tilewright.pytorch.partition import compile_graph
from tilewright.runtime.cpu import host

_OPTIONS = [field.name for field in fields(Options) if field.name not in ("triple", "external_kernels")]


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are `fallback` and those of `tilewright.compile`. Every `mode` gives the same code."""
    given = dict(options or {})
    if not isinstance(fallback := given.pop("fallback", True), bool):
        raise Error(f"fallback must be True or False, not {fallback!r}")
    if unknown := sorted(set(given) - set(_OPTIONS)):
        raise Error(f"unknown option {unknown[0]!r}; the options are fallback, {', '.join(_OPTIONS)}")
    settings = replace(Options(threads=min(torch.get_num_threads(), host.thread_count())), **given)
    check_options(settings)

    def compiler(weights: Callable[[], list[int]]) -> Callable[..., Any]:
        return lambda aten_graph, _: compile_graph(aten_graph, weights(), settings, fallback)

    function: Callable[..., Any] = aot_autograd(
        inference_compiler=compiler(lambda: _weights(training=False)),
        fw_compiler=compiler(lambda: _weights(training=True)),
        bw_compiler=compiler(list),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )(graph, example_inputs)
    return function


def _weights(training: bool) -> list[int]:
    """The positions of the parameters and buffers that are likely to stay as they are."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = metadata.input_info
    return [
        position
        for position in metadata.static_input_indices
        if not inputs[position].mutates_data and not (training and inputs[position].requires_grad)
    ]
