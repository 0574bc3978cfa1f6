"""Has PyTorch rewrite an exported program into pure ops that have rules.

`run_decompositions` fails on some programs that `torch.export` makes, so a copy is mended first.
"""

import copy
import operator
import threading
from collections.abc import Hashable
from dataclasses import replace
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

from tilewright.errors import Error
from tilewright.importers.pytorch.decompositions import export_decompositions
from tilewright.importers.pytorch.fixed_point import exact_resizing

WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_CONTROL_FLOW = ("cond", "while_loop", "scan", "map_impl")
"""The last argument of each lists values that all its graphs take last."""
_lock = threading.Lock()


def decomposed(exported: ExportedProgram) -> ExportedProgram:
    try:
        # PyTorch's verifier refuses a write inside a branch or a loop, which the importer can take.
        with _lock, patch.object(ExportedProgram, "validate"), exact_resizing():
            module = _mended(exported.graph_module)
            twins = _merge_twins(exported, module)
            kept = [spec for spec in exported.graph_signature.input_specs if spec.arg.name not in twins]
            signature = replace(copy.deepcopy(exported.graph_signature), input_specs=copy.deepcopy(kept))
            module.recompile()
            weights = {**dict(module.named_buffers()), **exported.state_dict}
            return exported._update(module, signature, state_dict=weights).run_decompositions(
                export_decompositions()
            )
    except (RecursionError, MemoryError):
        raise
    except Exception as error:  # PyTorch raises whatever its tracing does.
        cause = str(error).strip().partition("\n")[0]
        if "compiled_fn to be GraphModule" in cause:
            cause = "it writes a tensor that shares a part of its memory with another"
        raise Error(f"PyTorch cannot rewrite the exported program into pure ops: {cause}") from error


def identity(weight: torch.Tensor) -> Hashable:
    """Two names with one identity are one tensor."""
    layout = weight.shape, weight.stride(), weight.is_conj(), weight.is_neg()
    return weight.const_data_ptr(), weight.dtype, layout


def _mended(original: GraphModule) -> GraphModule:
    """A copy in which each branch or loop gets its tensors as operands, and no operand twice."""
    module = GraphModule(original, copy.deepcopy(original.graph))
    module.meta.update(original.meta)
    graph = module.graph
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(inner := getattr(module, node.target, None), GraphModule):
            setattr(module, node.target, _mended(inner))
    for node in list(graph.nodes):
        if getattr(node.target, "namespace", None) == "higher_order" and node.target.name() in _CONTROL_FLOW:
            with graph.inserting_before(node):
                _pass_constants(module, node)
                if node.target.name() == "while_loop":
                    _separate_carried(node)
    module.recompile()
    return module


def _pass_constants(module: GraphModule, node: Node) -> None:
    inners = [getattr(module, each.target) for each in node.args if getattr(each, "op", "") == "get_attr"]
    inners = [each for each in inners if isinstance(each, GraphModule)]
    for owner in inners:
        for constant in owner.graph.find_nodes(op="get_attr"):
            if isinstance(value := operator.attrgetter(constant.target)(owner), torch.Tensor):
                name = f"{node.name}_constant{len(node.args[-1])}"
                module.register_buffer(name, value)
                operand = module.graph.get_attr(name)
                operand.meta.update(constant.meta)
                node.args = (*node.args[:-1], (*node.args[-1], operand))
                for inner in inners:
                    start = next(each for each in inner.graph.nodes if each.op != "placeholder")
                    with inner.graph.inserting_before(start):
                        argument = inner.graph.placeholder(name)
                    argument.meta.update(constant.meta)
                    if inner is owner:
                        constant.replace_all_uses_with(argument)
                        inner.graph.erase_node(constant)
                    inner.recompile()


def _separate_carried(loop: Node) -> None:
    """A loop may start from a tensor that it also reads, or carries twice."""

    def copied(value: object) -> object:
        if not isinstance(value, Node) or not isinstance(value.meta.get("val"), torch.Tensor):
            return value
        clone = loop.graph.call_function(torch.ops.aten.clone.default, (value,))
        clone.meta.update(value.meta)
        return clone

    loop.update_arg(2, tuple(map(copied, loop.args[2])))


def _merge_twins(exported: ExportedProgram, module: GraphModule) -> set[str]:
    """Gives a buffer one name, and returns the others: PyTorch cannot decompose a write to one of several.

    A buffer has more names if its module is registered twice, or if a plain object such as a cache holds it.
    """
    weights, specs = {**exported.state_dict, **exported.constants}, exported.graph_signature.input_specs
    placeholders = {node.name: node for node in module.graph.find_nodes(op="placeholder")}
    results = {spec.arg.name for spec in exported.graph_signature.output_specs}
    first: dict[Hashable, Node] = {}
    twins = set()
    for spec in sorted(specs, key=lambda spec: (spec.arg.name not in results, spec.kind != InputKind.BUFFER)):
        weight = weights[spec.target] if spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR) else None
        if weight is not None and weight.layout == torch.strided and weight.numel():
            node = placeholders[spec.arg.name]
            if (kept := first.setdefault(identity(weight), node)) is not node and node.name not in results:
                node.replace_all_uses_with(kept)
                module.graph.erase_node(node)
                twins.add(node.name)
    return twins
