"""What a pass is, how it reports, and the driver that runs a list of them."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, TypeVar, cast

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Operation

from tilewright.errors import Error, Location
from tilewright.runtime.collection import without_collection

OpT = TypeVar("OpT", bound=Operation)


@dataclass(frozen=True)
class Pass:
    """A rewrite of a module in place. One that has options is a frozen dataclass, with a field for each."""

    name: ClassVar[str]

    def run(self, module: ModuleOp) -> None:
        raise NotImplementedError


Observer = Callable[[Pass, ModuleOp, float], None]
"""Called after each pass, with the seconds it took."""


def run_passes(passes: Iterable[Pass], module: ModuleOp, observer: Observer | None = None) -> None:
    for step in passes:
        start = time.perf_counter()
        with without_collection():
            step.run(module)
        if observer is not None:
            observer(step, module, time.perf_counter() - start)


def ops_of(root: Operation, kind: type[OpT]) -> list[OpT]:
    """The ops of one class under `root`, outermost first, in a list that rewriting leaves alone."""
    ops = walk(root)
    # Op classes are abstract base classes, for which `isinstance` is slow.
    classes = {each for each in set(map(type, ops)) if issubclass(each, kind)}
    return cast(list[OpT], [op for op in ops if type(op) in classes]) if classes else []


def walk(root: Operation) -> list[Operation]:
    """`root` and every op under it, in the order they are printed."""
    found = [root]
    _visit(root, found)
    return found


def _visit(op: Operation, found: list[Operation]) -> None:
    # The fields behind xDSL's properties, which makes this twice as fast.
    for region in op.regions:
        block = region._first_block
        while block is not None:
            child = block._first_op
            while child is not None:
                found.append(child)
                if child.regions:
                    _visit(child, found)
                child = child._next_op
            block = block._next_block


def location_of(op: Operation | None) -> Location | None:
    """Where in the source an op, or failing that the nearest op around it, came from."""
    while op is not None:
        if isinstance(place := op.location, FileLineColLoc):
            return Location(place.filename.data, place.line.data, place.column.data)
        op = op.parent_op()
    return None


def error_at(op: Operation, message: str) -> Error:
    return Error(message, location_of(op))


_listener: ContextVar[Callable[[Operation, str], None] | None] = ContextVar("remarks", default=None)


def decline(op: Operation, reason: str) -> None:
    """Says why an optimisation leaves `op` as it is."""
    if (listener := _listener.get()) is not None:
        listener(op, reason)


@contextmanager
def listening(listener: Callable[[Operation, str], None]) -> Iterator[None]:
    """Sends what passes `decline` to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
