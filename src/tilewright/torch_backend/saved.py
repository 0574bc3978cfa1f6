"""Splits a training graph into forward and backward, and lays out what the one saves for the other.

Convolutions run with the channels last. Nobody else sees a saved feature map, so it stays that way, which
spares a transpose on each side.
"""

from importlib import import_module
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from tilewright.importers.pytorch import layouts
from tilewright.importers.pytorch.nodes import example_of, is_draw, obstacle

aten = torch.ops.aten
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_FEWEST_CHANNELS = 8


def configured(package: str, **settings: bool) -> Any:
    """A context with some of PyTorch's private settings changed. Those that it lacks are left out."""
    config = import_module(f"torch.{package}.config")
    return config.patch({name: value for name, value in settings.items() if hasattr(config, name)})


def split_joint_graph(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any
) -> tuple[GraphModule, GraphModule]:
    forward, backward = _split_with_all_draws(joint, inputs, num_fwd_outputs, settings)
    end, maps = forward.graph.output_node(), _feature_maps(forward)
    results, arguments = list(end.args[0]), {n.name: n for n in backward.graph.find_nodes(op="placeholder")}
    first = next(node for node in backward.graph.nodes if node.op != "placeholder")
    for position, node in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        if node not in maps or node.name not in arguments or node in results[:num_fwd_outputs]:
            continue
        example, argument = example_of(node), arguments[node.name]
        if layouts.memory_order(example) != tuple(range(example.ndim)):
            continue
        with example.fake_mode:
            stored = torch.empty_like(example, memory_format=_FORMATS[example.ndim])
        results[position] = _copy(node, end, stored, _FORMATS[example.ndim])
        # The views that follow were traced with the old strides. Compiled, neither copy moves anything.
        restored = _copy(argument, first, example, torch.contiguous_format)
        argument.replace_all_uses_with(restored, lambda user, own=restored: user is not own)
        argument.meta = {**argument.meta, "val": stored}
    end.args = (tuple(results),)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _split_with_all_draws(
    joint: GraphModule, inputs: Any, count: int, settings: Any
) -> tuple[GraphModule, GraphModule]:
    """Every draw moves the generator, so while the graph is split, the unused ones pose as results."""
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    draws = [node for node in joint.graph.nodes if is_draw(node) and obstacle(node)]
    unused = [node for node in draws if not node.users and node.meta.get("partitioner_tag") != "is_backward"]
    end = joint.graph.output_node()
    results, descriptions = tree_leaves(end.args), tree_leaves(end.meta.pop("desc", None))
    end.args = ((*results[:count], *unused, *results[count:]),)
    if len(descriptions) == len(results):
        end.meta["desc"] = [*descriptions[:count], *[None] * len(unused), *descriptions[count:]]
    # With the first setting both graphs would keep each draw. With the second, two alike would become one.
    with configured("_inductor", fallback_random=False), configured("_functorch", cse=not draws):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=count + len(unused), **settings
        )
    end = forward.graph.output_node()
    end.args = ((*end.args[0][:count], *end.args[0][count + len(unused) :]),)
    if "desc" in end.meta:
        end.meta["desc"] = [*end.meta["desc"][:count], *end.meta["desc"][count + len(unused) :]]
    return forward, backward


def _feature_maps(module: GraphModule) -> set[Node]:
    """What convolutions give, and what follows from that without a view."""
    maps: set[Node] = set()
    for node in module.graph.nodes:
        example = example_of(node)
        follows = not layouts.is_view(node) and not maps.isdisjoint(node.all_input_nodes)
        if isinstance(example, tuple | list):
            maps.update([node] * follows)
        elif (follows or node.target is aten.convolution.default) and _is_wide_image(example):
            maps.add(node)
    return maps


def _is_wide_image(example: Any) -> bool:
    is_image = isinstance(example, torch.Tensor) and example.ndim in _FORMATS
    return is_image and layouts.hint(example.shape[1]) >= _FEWEST_CHANNELS


def _copy(source: Node, before: Node, example: torch.Tensor, format: torch.memory_format) -> Node:
    with source.graph.inserting_before(before):
        copy = source.graph.call_function(aten.clone.default, (source,), {"memory_format": format})
    copy.meta = {"val": example}
    return copy
