"""The cache's directory, whose files are named by keys.

    KEY.twm       a whole program, without its large constants
    KEY.weights   one such constant
    KEY.data      the code of one unit, a tuned schedule, a trace of PyTorch's, or a model's variants

Files appear by renaming and are checked when read, so processes can share the directory.
"""

import fcntl
import os
import re
import time
import zlib
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from tilewright.errors import Error
from tilewright.runtime.files import replacing

DIRECTORY_VARIABLE, LIMIT_VARIABLE = "TILEWRIGHT_CACHE_DIR", "TILEWRIGHT_CACHE_MB"
DEFAULT_MEGABYTES = 4096

_ABANDONED_SECONDS = 3600
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.(twm|weights|data|digest)|\.[0-9a-f]{16}\.partial")
_USAGE = ".tilewright-usage"
"""Holds about how many bytes the cache has, so that not every write must list the directory."""


def _directory() -> Path:
    if chosen := os.environ.get(DIRECTORY_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tilewright"


def path_of(key: str, suffix: str) -> Path:
    return _directory() / f"{key}.{suffix}"


def load(key: str) -> bytes | None:
    path = path_of(key, "data")
    with suppress(OSError, ValueError):
        data = bytearray(path.stat().st_size - 4)
        read_into(path, memoryview(data))
        touch(path)
        return bytes(data)
    return None


def store(key: str, data: bytes) -> None:
    most = limit()
    with suppress(OSError, Error):
        account(write(path_of(key, "data"), memoryview(data)), most)


def writing(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Only its owner may read the file, since the model that it comes from may be private."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return replacing(path, durable=False, mode=0o600)


def write(path: Path, data: memoryview) -> int:
    """Writes the data and its checksum, and gives the size of the file."""
    with writing(path) as file:
        return file.write(data) + file.write(zlib.crc32(data).to_bytes(4))


def read_into(path: Path, data: memoryview) -> None:
    with path.open("rb") as file:
        if file.readinto(data) != data.nbytes or file.read(5) != zlib.crc32(data).to_bytes(4):
            path.unlink(missing_ok=True)  # Otherwise it would count as stored, and never be mended.
            raise ValueError(f"{path} is damaged")


def touch(path: Path) -> bool:
    """Marks a file as used, which protects it from eviction. Gives whether it is there."""
    with suppress(OSError):
        os.utime(path)
        return True
    return False


def limit() -> int:
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise Error(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20


def account(written: int, limit: int) -> None:
    """Counts bytes that were written, and evicts files if the cache has outgrown its limit."""
    with open(os.open(_directory() / _USAGE, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        known = file.read(8)
        total = int.from_bytes(known) + written
        if len(known) < 8 or total > limit:
            total = _evict(limit)
        os.pwrite(file.fileno(), total.to_bytes(8), 0)


def _evict(limit: int) -> int:
    """Gives the bytes that remain. It touches only files with our names, in case there are others."""
    files: list[tuple[float, int, str]] = []
    for each in os.scandir(_directory()):
        with suppress(FileNotFoundError):  # Another process has renamed it.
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
