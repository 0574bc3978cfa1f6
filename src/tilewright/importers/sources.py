"""Which importer reads a source. A framework is imported only when one of its models turns up."""

from __future__ import annotations

import mmap
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.errors import Error

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


@dataclass(frozen=True)
class _Importer:
    package: str
    """In `importers/`. Its `read(source)` takes a `Path` or a model in memory, and gives a `ModuleOp`."""
    needs: str
    """The framework's package, and our extra that installs it."""
    suffix: str | None
    classes: tuple[str, ...]
    """By name, so that asking imports nothing."""


_IMPORTERS = (
    _Importer("pytorch", "torch", ".pt2", ("ExportedProgram",)),
    _Importer("onnx", "onnx", ".onnx", ("ModelProto",)),
    _Importer("stablehlo", "jax", None, ("Lowered", "Exported")),
)

_ONNX_LOCATION = re.compile(rb"\x08location(?:\x12([\x80-\xff]?[\x00-\x7f]))?")
"""The key under which a tensor names its file, and then the length of that name, as protobuf stores them."""


_ONNX_START = b"\x08"
"""The tag of a model's first field, its version. No text starts so."""


def start_of(source: object) -> bytes:
    """The first bytes of a file or of data. A pipe is left alone, since it can be read only once."""
    with suppress(OSError, ValueError):
        if isinstance(source, Path) and source.is_file():
            with source.open("rb") as file:
                return file.read(128)
    return source[:128] if isinstance(source, bytes) else b""


def _importer_of(source: object) -> _Importer | None:
    names = {kind.__name__ for kind in type(source).__mro__}
    suffix = source.suffix.lower() if isinstance(source, Path) else ""
    if suffix not in (".onnx", ".pt2") and start_of(source).startswith(_ONNX_START):
        suffix = ".onnx"
    return next((each for each in _IMPORTERS if suffix == each.suffix or names & set(each.classes)), None)


def is_model(source: object) -> bool:
    """Whether it is a framework's model, in a file or in memory, as against MLIR."""
    return _importer_of(source) is not None


def frameworks(source: object) -> list[str]:
    """The packages that take part in reading it."""
    return [] if (importer := _importer_of(source)) is None else [importer.needs]


def other_files(path: Path) -> list[Path] | None:
    """Every file in which a model may keep weights, or None if that is not certain."""
    if frameworks(path) != ["onnx"]:
        return []
    names = set()
    with suppress(OSError, ValueError), path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for found in _ONNX_LOCATION.finditer(data):
            if found[1] is None:
                return None
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
            names.add(os.fsdecode(data[found.end() : found.end() + length]))
        # A file elsewhere is refused by the importer, and must not be read here either.
        files, folders = (
            [path.parent / name for name in names],
            (path.parent.resolve(), path.resolve().parent),
        )
        return files if all(any(map(each.resolve().is_relative_to, folders)) for each in files) else None
    return None


def _is_stablehlo(text: str) -> bool:
    """Whether it has an op of that dialect: not a comment, a string or an attribute that mentions it."""
    name = r"(?:stablehlo|chlo)\.[\w-]++"
    custom, generic = rf"(?<![\w#!@%.]){name}(?!\s*[=,}}])", rf'"{name}"\s*\('
    return "hlo." in text and any(re.findall(rf'//.*|({custom}|{generic})|"[^"\n]*"', text))


def read(source: object, name: str | None = None) -> ModuleOp:
    """Any source as a module. `name` is what errors call MLIR text."""
    if (importer := _importer_of(source)) is None:
        from tilewright.frontend.parse import load, parse_loaded

        assert isinstance(source, str | Path)
        text, strings = load(source, name)
        if not _is_stablehlo(text.text):
            return parse_loaded(text, strings)
        from tilewright.importers.stablehlo import read_text

        return read_text(text, strings)
    if find_spec(importer.needs) is None:
        raise Error(f"reading the model needs {importer.needs}: install tilewright[{importer.needs}]")
    module: ModuleOp = import_module(f"tilewright.importers.{importer.package}").read(source)
    return module
