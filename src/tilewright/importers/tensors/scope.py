"""Where the library's functions put their ops, and how they refuse."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

from tilewright.errors import Error, Location
from tilewright.ir.builder import Builder

_builder: ContextVar[Builder] = ContextVar("builder")


class Unsupported(Error):
    """A valid use of an op that cannot be compiled. The importer adds which op it is, and where."""


def builder() -> Builder:
    return _builder.get()


@contextmanager
def building(inner: Builder) -> Iterator[Builder]:
    token = _builder.set(inner)
    try:
        yield inner
    finally:
        _builder.reset(token)


def locate(place: Location) -> None:
    """Says where in the model the ops made from now on come from."""
    builder().location = FileLineColLoc(StringAttr(place.file), IntAttr(place.line), IntAttr(place.column))
