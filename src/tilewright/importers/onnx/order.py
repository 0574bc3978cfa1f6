"""Which nodes of a graph run, and in which order."""

from collections.abc import Iterable, Iterator, Sequence

from onnx import AttributeProto, NodeProto


def uses(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its graphs take from around it."""
    yield from node.input
    for graph in (each.g for each in node.attribute if each.type == AttributeProto.GRAPH):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [
            *(name for inner in graph.node for name in uses(inner)),
            *(each.name for each in graph.output),
        ]
        yield from (name for name in used if name not in own)


def needed(body: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that the outputs depend on, in the file's order where that has each after its inputs."""
    makers = {name: number for number, node in enumerate(body) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (number := pending.pop()) not in sources:
            sources[number] = [makers[name] for name in uses(body[number]) if name in makers]
            pending += sources[number]
    order: list[NodeProto] = []
    steps = [(number, False) for number in sorted(sources, reverse=True)]
    while steps:
        number, is_ready = steps.pop()
        if is_ready:
            order.append(body[number])
        elif number in sources:
            steps += [(number, True), *((source, False) for source in sources.pop(number))]
    return order
