"""The graph of launches and the lifetimes in the workspace, found from the bytes that a launch touches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from xdsl.dialects import func
from xdsl.ir import OpResult, SSAValue

from tilewright.runtime.signature import Signature
from tilewright.tools.launches import Launch, Region, buffer_of


@dataclass(frozen=True)
class Node:
    kind: Literal["argument", "dispatch", "host", "result"]
    name: str
    summary: str
    inputs: list[int] = field(default_factory=list)
    """The positions of the nodes whose output it reads."""


@dataclass
class _Value:
    """What a region holds from one write to the next."""

    region: Region
    writers: list[int]
    last_use: int


@dataclass(frozen=True)
class Lifetime:
    """An intermediate in the workspace, between two nodes."""

    offset: int
    size: int
    first: int
    last: int


def dataflow(
    function: func.FuncOp, signature: Signature, launches: Sequence[Launch]
) -> tuple[list[Node], list[Lifetime]]:
    nodes: list[Node] = []
    values: list[_Value] = []
    current: dict[SSAValue, list[_Value]] = defaultdict(list)

    def read(regions: Sequence[Region]) -> list[int]:
        found = [
            value for region in regions for value in current[region.buffer] if value.region.overlaps(region)
        ]
        for value in found:
            value.last_use = len(nodes)
        return sorted({writer for value in found for writer in value.writers})

    def write(region: Region, is_partial: bool) -> None:
        held, here = current[region.buffer], len(nodes)
        # A part joins the parts written before it, unless those have been consumed already.
        unread = (
            value for value in held if value.region == region and value.last_use in (*value.writers, here)
        )
        if is_partial and (value := next(unread, None)):
            value.writers.append(here)
            value.last_use = here
            return
        values.append(_Value(region, [here], here))
        held[:] = [value for value in held if not value.region.overlaps(region)] + values[-1:]

    for argument, name, type in zip(function.body.block.args, signature.argument_names, signature.arguments):
        write(Region(argument, None, None), False)
        nodes.append(Node("argument", f"%{name}", str(type)))
    for launch in launches:
        inputs = read(launch.reads)
        for region in (*launch.writes, *launch.updates):
            write(region, region in launch.updates)
        kind: Literal["dispatch", "host"] = "dispatch" if launch.is_dispatch else "host"
        nodes.append(Node(kind, launch.name, launch.summary, inputs))
    assert function.body.block.last_op is not None
    for position, (result, type) in enumerate(zip(function.body.block.last_op.operands, signature.results)):
        nodes.append(
            Node("result", f"result {position}", str(type), read([Region(buffer_of(result), None, None)]))
        )
    return nodes, [lifetime for value in values if (lifetime := _in_workspace(value))]


def _in_workspace(value: _Value) -> Lifetime | None:
    region = value.region
    if not isinstance(region.buffer, OpResult) or region.buffer.op.name != "tw.workspace":
        return None
    if region.offset is None or not region.size:
        return None
    return Lifetime(region.offset, region.size, value.writers[0], value.last_use)
