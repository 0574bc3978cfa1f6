"""Where the library's functions put their ops, and how they refuse."""

from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

from tilewright.errors import Error, Location
from tilewright.ir.builder import Builder
from tilewright.ir.prover import Facts, Values

_builder: ContextVar[Builder] = ContextVar("builder")
_facts: ContextVar[ChainMap[Hashable, Any]] = ContextVar("facts")


class Unsupported(Error):
    """A valid use of an op that cannot be compiled. The importer adds which op it is, and where."""


def builder() -> Builder:
    return _builder.get()


def facts() -> ChainMap[Hashable, Any]:
    """What is known at this point of the program. What is added in a branch or a loop ends with it."""
    return _facts.get()


def prover() -> Facts:
    """What can be proved of sizes at this point of the program."""
    known: Facts = facts()[Facts]
    return known


@contextmanager
def building(inner: Builder) -> Iterator[Builder]:
    token, outer = _builder.set(inner), _facts.set(_facts.get(ChainMap()).new_child())
    facts()[Facts] = prover().nested() if Facts in facts() else Facts(Values(may_wrap=True))
    try:
        yield inner
    finally:
        _builder.reset(token)
        _facts.reset(outer)


def locate(place: Location) -> None:
    """Says where in the model the ops made from now on come from."""
    builder().location = FileLineColLoc(StringAttr(place.file), IntAttr(place.line), IntAttr(place.column))
