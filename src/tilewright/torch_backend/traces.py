"""Remembers what became of a graph from TorchDynamo, so that the next process need not trace it again.

Tracing with AOTAutograd and importing take longer than all else on a hit. A trace holds no weights, and is
kept only where its graph can be called as it is: for inference that changes no input, compiled whole.
"""

import io
import operator
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch._aot_autograd.runtime_wrappers import mark_dynamo_propagated_dynamic_indices
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from tilewright import cache
from tilewright.torch_backend.part import Settings
from tilewright.torch_backend.trace_keys import Unknown, spell

_FRESH_RESULTS = ("non_alias", "unsafe_view_alias")
_MOST_VARIANTS = 8


@dataclass(frozen=True)
class _Trace:
    guards: str | None
    """What the sizes must satisfy, as Python."""
    graph: bytes
    dynamic_dimensions: list[set[int] | None]
    """The dynamic dimensions of each result. The next graph is then compiled for any size at once."""


class Traces:
    """The traces of one graph: one for each way in which its sizes led the tracing."""

    def __init__(self, module: GraphModule, inputs: Sequence[Any], settings: Settings):
        examples = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
        self._sizes = [each for each in examples if isinstance(each, torch.SymInt) and each.node.has_hint()]
        self._key: str | None = None
        # Outside TorchDynamo nothing guards what the key describes.
        if (context := torch._guards.TracingContext.try_get()) is None or context.fake_mode is None:
            return
        self._shapes = context.fake_mode.shape_env
        self._earlier_guards = len(self._shapes.guards)
        with suppress(Unknown):
            guards = [str(guard.expr) for guard in self._shapes.guards]
            ranges = sorted(map(str, self._shapes.var_to_range.items()))
            self._key = cache.key(
                (spell(module, inputs, examples), guards, ranges, settings.watch_weights), settings.options
            )

    def load(self) -> Callable[..., Any] | None:
        stored = self._stored()
        if isinstance(stored, set) and not stored <= TensorifyState.force_specializations:
            TensorifyState.force_specializations |= stored
            raise TensorifyScalarRestartAnalysis
        hints = [size.node.hint for size in self._sizes]
        for trace in stored if isinstance(stored, list) else ():
            if not trace.guards or self._shapes.evaluate_guards_expression(trace.guards, hints):
                if trace.guards:  # With symbols, this makes TorchDynamo check them on each call.
                    bool(self._shapes.evaluate_guards_expression(trace.guards, self._sizes))
                return _function(_unpickle_graph(trace.graph), trace.dynamic_dimensions)
        return None

    def store(self, module: GraphModule, metadata: Any) -> None:
        """`module` is the compiled graph, and `metadata` what AOTAutograd knows of its boundary."""
        if self._key is None or not _needs_no_wrapper(metadata):
            return
        guards = self._shapes.get_pruned_guards(self._sizes)
        if any(guard not in guards for guard in self._shapes.guards[self._earlier_guards :]):
            return
        with suppress(Unknown):
            trace = _Trace(
                self._shapes.produce_guards_expression(placeholders=self._sizes, guards=guards),
                _pickle_graph(module.graph),
                [result.dynamic_dims for result in metadata.output_info],
            )
            earlier = stored if isinstance(stored := self._stored(), list) else []
            cache.store(self._key, pickle.dumps([trace, *earlier][:_MOST_VARIANTS]))

    @contextmanager
    def noting_restarts(self) -> Iterator[None]:
        """Tracing may find floats that must be constants, and then has TorchDynamo start again."""
        try:
            yield
        except TensorifyScalarRestartAnalysis:
            if self._key is not None:
                cache.store(self._key, pickle.dumps(set(TensorifyState.force_specializations)))
            raise

    def _stored(self) -> list[_Trace] | set[str] | None:
        data = self._key and cache.load(self._key)
        return pickle.loads(data) if data else None


def _needs_no_wrapper(metadata: Any) -> bool:
    return (
        not any(each.mutates_data or each.mutates_metadata for each in metadata.input_info)
        and all(each.output_type.name in _FRESH_RESULTS for each in metadata.output_info)
        and not (metadata.num_intermediate_bases or metadata.tokens)
        and metadata.grad_enabled_mutation is None
    )


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        if isinstance(value, Node):
            return "node", value.name
        if isinstance(value, OpOverload):
            return "op", str(value)
        if isinstance(value, torch.memory_format):
            return "torch", str(value).removeprefix("torch.")
        if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
            raise Unknown
        return None


def _pickle_graph(graph: Graph) -> bytes:
    file = io.BytesIO()
    for node in graph.nodes:
        if node.op == "get_attr":
            raise Unknown
        try:
            _Pickler(file).dump((node.name, node.op, node.target, node.args, node.kwargs))
        except (pickle.PicklingError, TypeError, AttributeError):
            raise Unknown from None
    return file.getvalue()


def _unpickle_graph(data: bytes) -> Graph:
    graph, file, nodes = Graph(), io.BytesIO(data), dict[str, Node]()

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: tuple[str, str]) -> Any:
            kind, name = reference
            return (
                nodes[name]
                if kind == "node"
                else operator.attrgetter(name)(torch.ops if kind == "op" else torch)
            )

    while file.tell() < len(data):
        name, *description = Unpickler(file).load()
        nodes[name] = graph.create_node(*description, name=name)
    return graph


def _function(graph: Graph, dynamic_dimensions: Sequence[set[int] | None]) -> Callable[..., Any]:
    forward = GraphModule(torch.nn.Module(), graph).forward
    dynamic = [(position, each) for position, each in enumerate(dynamic_dimensions) if each is not None]

    def call(*arguments: Any) -> Any:
        with torch.no_grad():
            results = forward(*arguments)
        for position, dimensions in dynamic:
            mark_dynamo_propagated_dynamic_indices(results[position], dimensions)
        return results

    return call
