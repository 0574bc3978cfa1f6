"""`compile` and `load`."""

from pathlib import Path

from tilewright.runtime.module import Module


def compile(source: str | Path) -> Module:
    raise NotImplementedError


def load(path: str | Path) -> Module:
    raise NotImplementedError
