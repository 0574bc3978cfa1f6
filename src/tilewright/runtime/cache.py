"""The compile cache: a directory of files, each named by a hash of everything that decides its content.

    KEY.twm       a whole program: an artifact without its large constants
    KEY.weights   one such constant, which any number of programs may use
    KEY.data      the code of one unit, or a trace of PyTorch's
    KEY.digest    the hash of a large source file

Files appear by renaming and are checked when read, so processes can share the directory.
The cache is only ever a shortcut: when it cannot be read or written, the program is compiled.
"""

import hashlib
import os
import re
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.runtime import artifact, weights
from tilewright.runtime.contents import Contents
from tilewright.runtime.digests import digest, side_by_side
from tilewright.runtime.module import Module

DIRECTORY_VARIABLE, LIMIT_VARIABLE = "TILEWRIGHT_CACHE_DIR", "TILEWRIGHT_CACHE_MB"
DEFAULT_MEGABYTES = 4096

_PIECE = 4 << 20
_LARGE_FILE = 8 << 20
_SETTLED_SECONDS = 2
"""A file changed more recently could change again without its timestamps showing it."""
_ABANDONED_SECONDS = 3600
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.(twm|weights|data|digest)|\.[0-9a-f]{16}\.partial")
_USAGE = ".tilewright-usage"
"""Holds about how many bytes the cache has, so that not every write must list the directory."""


def directory() -> Path:
    if chosen := os.environ.get(DIRECTORY_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tilewright"


def _path(key: object, suffix: str) -> Path:
    return directory() / f"{digest(key, _COMPILER)}.{suffix}"


class Entry:
    """The place of one program, compiled under some settings."""

    def __init__(self, key: object):
        self.path = _path(key, "twm")

    def load(self) -> Module | None:
        try:
            module = Module(artifact.read(self.path, in_place=False, complete=_with_weights))
        except Error:
            return None
        _touch(self.path)
        return module

    def store(self, module: Module) -> None:
        limit = _limit()
        with suppress(OSError, Error):
            contents = module._contents()
            if contents.size < limit:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                rest, written = _without_weights(contents)
                with artifact.replacing(self.path, durable=False) as file:
                    artifact.write(file, rest, module.signatures)
                _account(written + self.path.stat().st_size, limit)


def _without_weights(contents: Contents) -> tuple[Contents, int]:
    """Stores the shared constants, and gives what remains and the bytes that it wrote."""
    shared = {
        name: (key, data)
        for name, data in contents.members.items()
        if isinstance(data, np.ndarray) and (key := weights.digest_of(data))
    }

    def store(constant: tuple[str, Array]) -> int:
        path = _path(constant[0], "weights")
        return 0 if _touch(path) else _write(path, constant[1].data)

    written = sum(side_by_side(store, list(dict(shared.values()).items()), contents.size))
    members = {name: data for name, data in contents.members.items() if name not in shared}
    listed = {name: (key, data.nbytes) for name, (key, data) in shared.items()}
    return replace(contents, metadata={"own": contents.metadata, "weights": listed}, members=members), written


def _with_weights(contents: Contents) -> Contents:
    def load(constant: tuple[str, int]) -> Array:
        path = _path(constant[0], "weights")
        _touch(path)
        return weights.held(*constant, lambda memory: _read_into(path, memory.data))

    listed: Mapping[str, tuple[str, int]] = contents.metadata["weights"]
    loaded = side_by_side(load, list(listed.values()), sum(size for _, size in listed.values()))
    members = {**contents.members, **dict(zip(listed, loaded))}
    return replace(contents, metadata=contents.metadata["own"], members=members)


def load(key: str) -> bytes | None:
    path = _path(key, "data")
    with suppress(OSError, ValueError):
        data = bytearray(path.stat().st_size - 4)
        _read_into(path, memoryview(data))
        _touch(path)
        return bytes(data)
    return None


def store(key: str, data: bytes) -> None:
    limit = _limit()
    with suppress(OSError, Error):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        _account(_write(_path(key, "data"), memoryview(data)), limit)


def _write(path: Path, data: memoryview) -> int:
    with artifact.replacing(path, durable=False) as file:
        return file.write(data) + file.write(zlib.crc32(data).to_bytes(4))


def _read_into(path: Path, data: memoryview) -> None:
    with path.open("rb") as file:
        if file.readinto(data) != data.nbytes or file.read(5) != zlib.crc32(data).to_bytes(4):
            path.unlink(missing_ok=True)  # or it would be taken for stored
            raise ValueError(f"{path} is damaged")


def _touch(path: Path) -> bool:
    """Whether the file is there. Eviction takes the least recently used."""
    with suppress(OSError):
        os.utime(path)
        return True
    return False


def stamp(path: str | Path) -> tuple[int, ...]:
    """Changes whenever a file is written."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path) -> str:
    """A large file's is remembered under its stamp."""
    before = stamp(path)
    *_, size, _, changed = before
    note = directory() / f"{digest(before)}.digest"
    is_worth_a_note = size >= _LARGE_FILE and time.time() - changed * 1e-9 > _SETTLED_SECONDS
    with suppress(OSError, ValueError):
        if is_worth_a_note and len(known := note.read_text()) == 64:
            return known
    with path.open("rb") as file:

        def piece(start: int) -> bytes:
            return hashlib.sha256(os.pread(file.fileno(), _PIECE, start)).digest()

        found = digest(side_by_side(piece, range(0, size, _PIECE), size))
    with suppress(OSError, Error):
        if is_worth_a_note and stamp(path) == before:
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with artifact.replacing(note, durable=False) as copy:
                copy.write(found.encode())
    return found


def installed(*packages: str) -> list[object]:
    """Changes when one of the packages is reinstalled."""
    files = [spec.origin for name in packages if (spec := find_spec(name)) and spec.origin]
    return [(file, stamp(file)[2:4]) for file in files]


def _compiler_state() -> str:
    files = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(Path(__file__).parents[1])
        for name in names
        if name.endswith(".py")
    ]
    own = [(file, stamp(file)[2:4]) for file in sorted(files)]
    return digest(own, installed("xdsl", "llvmlite", "numpy", "ml_dtypes"))


_COMPILER = _compiler_state()


def compiler_state() -> str:
    """Changes when any file of Tilewright does, or a library that shapes the code is reinstalled."""
    return _COMPILER


def _limit() -> int:
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise Error(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20


def _account(written: int, limit: int) -> None:
    import fcntl

    with open(os.open(directory() / _USAGE, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        known = file.read(8)
        total = int.from_bytes(known) + written
        if len(known) < 8 or total > limit:
            total = _evict(limit)
        os.pwrite(file.fileno(), total.to_bytes(8), 0)


def _evict(limit: int) -> int:
    """Gives the bytes that remain. It touches only files with our names, in case there are others."""
    files: list[tuple[float, int, str]] = []
    for each in os.scandir(directory()):
        with suppress(FileNotFoundError):  # another process has renamed it
            if _OWN_FILE.fullmatch(each.name):
                status = each.stat()
                if not each.name.endswith(".partial"):
                    files.append((status.st_mtime, status.st_size, each.path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    os.unlink(each.path)
    total = sum(size for _, size, _ in files)
    # A tenth more goes than must, so that the next write need not evict again.
    room = limit if total <= limit else limit * 9 // 10
    for _, size, path in sorted(files):
        if total > room:
            Path(path).unlink(missing_ok=True)
            total -= size
    return total
