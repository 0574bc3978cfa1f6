"""From a graph of ATen ops to linalg, through torch-mlir. Weights are arguments, so the text is small."""

import io
import operator
import re
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from tilewright.errors import Error
from tilewright.pytorch.boundary import aten, call

try:
    from torch_mlir import ir, passmanager
    from torch_mlir.dialects import torch as torch_dialect
    from torch_mlir.extras.fx_importer import FxImporter
except ModuleNotFoundError as missing:
    raise Error("the PyTorch backend needs torch-mlir: install tilewright[torch]") from missing

_PIPELINES = (
    "torchdynamo-export-to-torch-backend-pipeline",
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
)
_TORCH_OP = re.compile(r"torch\.((?!operator|constant|vtensor|tensor)\w+\.[\w.]+)")


def to_linalg(graph: torch.fx.GraphModule) -> str:
    for node in graph.graph.nodes:
        if (reason := _obstacle(node)) is not None:
            raise _unsupported(str(node.target), reason, node)
    _restate_size_arithmetic(graph.graph)
    _restate_reshapes(graph.graph)
    _flatten_dynamic_views(graph.graph)
    context = ir.Context()
    torch_dialect.register_dialect(context)
    importer = FxImporter(context=context)
    try:
        function = importer.import_graph_module(graph)
    except (NotImplementedError, ValueError, KeyError, TypeError, AssertionError, ir.MLIRError) as error:
        raise Error(f"torch-mlir cannot import the graph: {error}") from error
    # Dynamo has guarded that no dynamic size is broadcast from 1, so nothing need check it.
    function.attributes["torch.assume_strict_symbolic_shapes"] = ir.UnitAttr.get(context)
    module = importer.module.operation
    try:
        passmanager.PassManager.parse(f"builtin.module({','.join(_PIPELINES)})", context).run(module)
    except ir.MLIRError as error:
        raise _lowering_failure(graph, error) from error
    text = io.StringIO()
    module.print(file=text)
    return text.getvalue()


def _restate_size_arithmetic(graph: torch.fx.Graph) -> None:
    """Tracing with dynamic sizes leaves three forms that no decomposition reaches and torch-mlir lacks."""
    for node in graph.find_nodes(op="call_function", target=aten.true_divide.Tensor):
        node.target = aten.div.Tensor
    for node in graph.find_nodes(op="call_function", target=aten.sub.Tensor):
        if not isinstance(_value(node.args[0]), torch.Tensor):
            node.target, node.args = aten.rsub.Scalar, node.args[::-1]
    for node in graph.find_nodes(op="call_function", target=torch.sym_sum):
        total, *terms = tree_leaves(node.args)
        with graph.inserting_before(node):
            for term in terms:
                total = call(graph, operator.add, (total, term), _value(total) + _value(term))
        node.replace_all_uses_with(total)
        graph.erase_node(node)


def _value(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument


def _restate_reshapes(graph: torch.fx.Graph) -> None:
    """Makes a view of each `as_strided` that only reshapes, since torch-mlir needs that op's sizes static."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        source, result = node.args[0].meta["val"], node.meta["val"]
        same = source.numel() == result.numel(), source.storage_offset() == result.storage_offset()
        if source.is_contiguous() and result.is_contiguous() and all(map(statically_known_true, same)):
            node.target, node.args, node.kwargs = aten.view.default, node.args[:2], {}


def _flatten_dynamic_views(graph: torch.fx.Graph) -> None:
    """Takes each view of dynamic sizes through one dimension.

    torch-mlir pairs up the sizes of a view by their types alone, and so takes `?x?x16` to `?x16` to mean
    that the second size is 1. To or from one dimension there is nothing to guess.
    """
    view = aten.view.default
    for node in graph.find_nodes(op="call_function", target=view):
        source = node.args[0].meta["val"]
        if source.ndim > 1 and node.meta["val"].ndim > 1 and isinstance(source.numel(), torch.SymInt):
            with graph.inserting_before(node), source.fake_mode:
                flat = call(graph, view, (node.args[0], [-1]), source.new_empty(source.numel()))
            node.update_arg(0, flat)


def _obstacle(node: torch.fx.Node) -> str | None:
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return "it draws from PyTorch's random generator (is the model in eval mode?)"
    if isinstance(value := node.meta.get("val"), torch.Tensor):
        if value.device.type != "cpu" or value.layout != torch.strided:
            return "only dense tensors on the CPU are supported"
        if value.is_complex():
            return "complex numbers are not supported"
    return None


def _lowering_failure(graph: torch.fx.GraphModule, error: Any) -> Error:
    diagnostics = [part for first in error.error_diagnostics for part in (first, *first.notes)]
    names = [name for diagnostic in diagnostics for name in _TORCH_OP.findall(diagnostic.message)]
    if not names:
        return Error(f"torch-mlir cannot lower the graph: {error}")
    nodes = (node for node in graph.graph.nodes if str(node.target).removesuffix(".default") == names[0])
    return _unsupported(
        names[0], "torch-mlir has no lowering to linalg for this use of it", next(nodes, None)
    )


def _unsupported(name: str, reason: str, node: torch.fx.Node | None) -> Error:
    trace = (node and node.stack_trace) or ""
    return Error(f"tilewright cannot compile {name}: {reason}\n{trace}".rstrip())
