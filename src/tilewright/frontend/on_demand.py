"""Runs a pass, and even imports it, only if the module holds something that it is for."""

import re
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp

from tilewright.frontend.verify import types_in
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import type_key

BLOCKS = "^"
"""Stands among the names of ops for a region of several blocks."""


class _Contents:
    def __init__(self, module: ModuleOp):
        self._ops = walk(module)
        self.names = {op.name for op in self._ops}
        if any(each.first_block is not each.last_block for op in self._ops for each in op.regions):
            self.names.add(BLOCKS)

    @cached_property
    def types(self) -> set[str]:
        defined = [type for op in self._ops if op.regions or not op.results for type in types_in(op)]
        defined += [result.type for op in self._ops for result in op.results]
        return set(map(type_key, {id(type): type for type in defined}.values()))


class OnDemand(Pass):
    def __init__(self, name: str, inner: str | Pass, ops: str = "", types: str = ""):
        """`inner` is a pass, or the path of its class below `frontend`. It runs if the name of an op starts
        with one of the words in `ops`, or the text of a type has a match for the expression `types`.
        """
        self.name = name  # type: ignore[misc]
        self.inner, self.prefixes, self.types = inner, tuple(ops.split()), types
        self.following: OnDemand | None = None
        self._contents: _Contents | None = None

    def load(self) -> Pass:
        if not isinstance(self.inner, str):
            return self.inner
        module, _, name = self.inner.rpartition(".")
        return getattr(import_module(f"tilewright.frontend.{module}"), name)()  # type: ignore[no-any-return]

    def run(self, module: ModuleOp) -> None:
        contents, self._contents = self._contents or _Contents(module), None
        if any(name.startswith(self.prefixes) for name in contents.names) or (
            self.types and any(re.search(self.types, type) for type in contents.types)
        ):
            self.load().run(module)
        elif self.following is not None:
            self.following._contents = contents


def chained(passes: Sequence[Pass]) -> list[Pass]:
    """Lets a pass that has nothing to do hand the next one what it found, which saves that one a walk."""
    for first, second in pairwise(passes):
        if isinstance(first, OnDemand) and isinstance(second, OnDemand):
            first.following = second
    return list(passes)
