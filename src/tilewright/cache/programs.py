"""Whole programs in the cache. Each is an artifact, whose large constants are files that others may share."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tilewright.cache import directory
from tilewright.cache.keys import compiler_state
from tilewright.digests import digest, file_digest, side_by_side
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.runtime import artifact, weights
from tilewright.runtime.contents import Contents
from tilewright.runtime.cpu import host, support
from tilewright.runtime.module import Module

_SUPPORT = "support.o"
"""The member that holds the thread pool's code, which a process would otherwise compile before any call."""


def load(key: str) -> Module | None:
    path = directory.path_of(key, "twm")
    try:
        module = Module(artifact.read(path, mapped=True, complete=_completed))
    except Error:
        return None
    directory.touch(path)
    return module


def store(key: str, module: Module, files: Mapping[str, str | None]) -> None:
    """`files` has the digest of each further file that the program was made from. Loading checks them."""
    limit = directory.limit()
    with suppress(OSError, Error):
        contents = module._contents()
        if contents.size >= limit:
            return
        shared = {
            name: (content, data)
            for name, data in contents.members.items()
            if isinstance(data, np.ndarray) and (content := weights.digest_of(data))
        }
        written = sum(side_by_side(_store_constant, list(dict(shared.values()).items()), contents.size))
        members = {name: data for name, data in contents.members.items() if name not in shared}
        if contents.metadata.get("architecture") == host.architecture():
            members[_SUPPORT] = support.own_object()
        listed = {name: (content, data.nbytes) for name, (content, data) in shared.items()}
        metadata = {"own": contents.metadata, "weights": listed, "files": files}
        with directory.writing(path := directory.path_of(key, "twm")) as file:
            artifact.write(file, replace(contents, metadata=metadata, members=members), module.signatures)
        directory.account(written + path.stat().st_size, limit)


def _completed(contents: Contents) -> Contents:
    if any(file_digest(Path(name)) != known for name, known in contents.metadata["files"].items()):
        raise Error("a file of the program has changed")
    listed: Mapping[str, tuple[str, int]] = contents.metadata["weights"]
    loaded = side_by_side(_load_constant, list(listed.values()), sum(size for _, size in listed.values()))
    members = {**contents.members, **dict(zip(listed, loaded))}
    if _SUPPORT in members:
        support.own_object(bytes(members.pop(_SUPPORT)))
    return replace(contents, metadata=contents.metadata["own"], members=members)


def _path_of_constant(content: str) -> Path:
    """A packed constant is named by its recipe, which another compiler may carry out differently."""
    return directory.path_of(digest(content, compiler_state()), "weights")


def _store_constant(constant: tuple[str, Array]) -> int:
    """Gives the bytes that it wrote."""
    path = _path_of_constant(constant[0])
    return 0 if directory.touch(path) else directory.write(path, constant[1].data)


def _load_constant(constant: tuple[str, int]) -> Array:
    directory.touch(path := _path_of_constant(constant[0]))
    return weights.held(*constant, lambda memory: directory.read_into(path, memory.data))
