"""The inputs that a graph changes. AOTAutograd ends it with `copy_(input, new value)` for each.

A part that computes the new value takes the input as state, so it writes only what changes, where it lies.
"""

from collections.abc import Iterator
from typing import Any

from torch.fx import Graph, Node

from tilewright.importers.pytorch import layouts
from tilewright.importers.pytorch.arrays import DTYPE_OF
from tilewright.importers.pytorch.nodes import example_of, is_write


def can_compile(write: Node) -> bool:
    example = example_of(write.args[0])
    return example.dtype in DTYPE_OF and not (example.is_complex() or example.is_neg())


def bypass_writes(graph: Graph) -> None:
    """Leaves the writes' own results unused. To the caller such a result is the input, and else its value."""
    for write in filter(is_write, graph.nodes):
        for user in list(write.users):
            user.replace_input_with(write, write.args[user.op != "output"])


def readers(node: Node) -> Iterator[Node]:
    """The nodes that see a tensor's memory, through any views of it."""
    for user in node.users:
        yield user
        if layouts.is_view(user):
            yield from readers(user)


def return_inputs_themselves(graph: Graph, metadata: Any) -> None:
    """AOTAutograd hands back a changed input itself, so returning its value would be a copy in vain."""
    end, inputs = graph.output_node(), graph.find_nodes(op="placeholder")
    results = list(end.args[0])
    for position, result in enumerate(metadata.output_info, metadata.num_mutated_inp_runtime_indices):
        if result.output_type.name == "is_input" and not metadata.tokens:
            results[position] = inputs[result.base_idx]
    end.args = (tuple(results),)


def strided_nodes(graph: Graph) -> list[Node]:
    """The nodes that address a storage directly."""
    return [node for node in graph.nodes if node.op == "call_function" and "as_strided" in str(node.target)]


def read_by_offset(graph: Graph) -> list[int]:
    """The positions of the inputs whose storage is addressed so."""
    owners = {layouts.storage_owner(node.args[0]) for node in strided_nodes(graph)}
    return [position for position, node in enumerate(graph.find_nodes(op="placeholder")) if node in owners]
