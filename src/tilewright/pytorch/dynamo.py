"""Takes a graph from TorchDynamo, and has AOTAutograd trace it, and its gradient, into pure ATen ops.

The tracer, the importer and the compiler are imported only when the cache lacks the graph.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch.fx import GraphModule

from tilewright.api import check_options
from tilewright.errors import Error
from tilewright.options import Options
from tilewright.pytorch.part import Settings
from tilewright.pytorch.traces import Traces
from tilewright.runtime.collection import without_collection
from tilewright.runtime.cpu import host

_SWITCHES = ("fallback", "cache")
_OPTIONS = [
    field.name for field in fields(Options) if field.name not in ("triple", "external_kernels", "bias")
]


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are `fallback` and those of `tilewright.compile`. Every `mode` gives the same code."""
    settings = _settings(dict(options or {}))
    traces = Traces(graph, example_inputs, settings.options) if settings.cache else None
    if traces is not None and (function := traces.load()) is not None:
        return function
    try:
        return _trace(graph, example_inputs, settings, traces)
    except TensorifyScalarRestartAnalysis:
        if traces is not None:
            traces.store_restart()
        raise


def _settings(given: dict[str, Any]) -> Settings:
    switches = {name: given.pop(name, True) for name in _SWITCHES}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise Error(f"{name} must be True or False, not {value!r}")
    if unknown := sorted(set(given) - set(_OPTIONS)):
        raise Error(f"unknown option {unknown[0]!r}; the options are {', '.join([*_SWITCHES, *_OPTIONS])}")
    # A model's graphs share one copy of its weights, which Strassen's method would store differently.
    defaults = Options(threads=min(torch.get_num_threads(), host.processor_count()), strassen=False)
    options = replace(defaults, **given)
    check_options(options)
    return Settings(options, **switches)


@without_collection()
def _trace(
    graph: GraphModule, example_inputs: Sequence[Any], settings: Settings, traces: Traces | None
) -> Callable[..., Any]:
    from torch._dynamo.backends.common import aot_autograd

    from tilewright.importers.pytorch.decompositions import decompositions
    from tilewright.pytorch.mutations import return_inputs_themselves
    from tilewright.pytorch.partition import compile_graph
    from tilewright.pytorch.saved import split_joint_graph

    def for_inference(aten_graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        metadata = torch._guards.TracingContext.get().fw_metadata
        return_inputs_themselves(aten_graph.graph, metadata)
        compiled = compile_graph(aten_graph, _weights(), settings)
        if traces is not None and compiled.is_whole and len(inputs) == len(example_inputs):
            traces.store(compiled.module, metadata)
        return compiled

    # In training, weights change at every step, so none is a constant.
    function: Callable[..., Any] = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda aten_graph, _: compile_graph(aten_graph, [], settings),
        partition_fn=split_joint_graph,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(graph, example_inputs)
    return function


def _weights() -> list[int]:
    """The positions of the parameters and buffers that the graph does not change."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    return [each for each in metadata.static_input_indices if not metadata.input_info[each].mutates_data]
