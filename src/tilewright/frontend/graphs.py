"""Orders and dominators of a directed graph: of blocks, or of functions that call each other."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def postorder(roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """What `roots` reach. A node comes after its successors, except those that close a cycle."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        node = next((node for node in pending[-1] if node not in seen), None)
        if node is None:
            pending.pop()
            order += [path.pop()] if path else []
        else:
            seen.add(node)
            path.append(node)
            pending.append(iter(successors(node)))
    return order


def immediate_dominators(
    order: Sequence[Node], successors: Callable[[Node], Iterable[Node]]
) -> dict[Node, Node]:
    """Takes the nodes in postorder; the entry has none. The iteration is Cooper, Harvey and Kennedy's."""
    number = {node: position for position, node in enumerate(order)}
    predecessors: dict[Node, list[Node]] = {node: [] for node in order}
    for node in order:
        for successor in successors(node):
            predecessors[successor].append(node)
    *others, entry = order
    dominators: dict[Node, Node] = {}

    def common(left: Node, right: Node) -> Node:
        while left != right:
            left, right = (
                (dominators[left], right) if number[left] < number[right] else (left, dominators[right])
            )
        return left

    previous = None
    while dominators != previous:
        previous = dict(dominators)
        for node in reversed(others):
            known = [source for source in predecessors[node] if source in dominators or source == entry]
            dominators[node] = reduce(common, known)
    return dominators
