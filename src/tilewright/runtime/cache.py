"""The compile cache: a directory of artifacts, named by a hash of everything that decides their content.

Entries appear by renaming and are checked when read, so processes share the directory without locks.
The cache is only ever a shortcut: when it cannot be read or written, the program is compiled.
"""

import hashlib
import os
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tilewright.errors import Error
from tilewright.runtime import artifact
from tilewright.runtime.cpu import host
from tilewright.runtime.module import Module

DIRECTORY_VARIABLE, LIMIT_VARIABLE = "TILEWRIGHT_CACHE_DIR", "TILEWRIGHT_CACHE_MB"
DEFAULT_MEGABYTES = 4096

_PIECE = 4 << 20
_LARGE_FILE = 8 << 20
_SETTLED_SECONDS = 2
"""A file changed more recently could change again without its timestamps showing it."""
_ABANDONED_SECONDS = 3600
_HEX = "[0-9a-f]"


def directory() -> Path:
    if chosen := os.environ.get(DIRECTORY_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tilewright"


class Entry:
    """The place of one program, compiled under some settings."""

    def __init__(self, source: str | Path, settings: object):
        self._source = source
        self._stamp = _stamp(source) if isinstance(source, Path) else None
        content = _file_digest(source) if isinstance(source, Path) else _digest(source)
        self.path = directory() / f"{_digest(repr((content, settings, _COMPILER)))}.twm"

    def load(self) -> Module | None:
        try:
            module = Module(artifact.read(self.path, in_place=False))
        except Error:
            return None
        with suppress(OSError):
            os.utime(self.path)  # eviction takes the least recently used
        return module

    def store(self, module: Module) -> None:
        limit = _limit()
        with suppress(OSError, Error):
            if isinstance(self._source, Path) and _stamp(self._source) != self._stamp:
                return  # what was compiled may not be what was hashed
            contents = module._contents()
            if contents.size < limit:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with artifact.replacing(self.path, durable=False) as file:
                    artifact.write(file, contents, module.signatures)
            _evict(limit)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _stamp(path: str | Path) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _file_digest(path: Path) -> str:
    """A large file's is remembered under its inode and timestamps, which every write changes."""
    stamp = _stamp(path)
    *_, size, _, changed = stamp
    note = directory() / f"{_digest(repr(stamp))}.digest"
    is_worth_a_note = size >= _LARGE_FILE and time.time() - changed * 1e-9 > _SETTLED_SECONDS
    with suppress(OSError, ValueError):
        if is_worth_a_note and len(digest := note.read_text()) == 64:
            return digest
    digest = _hash_pieces(path, size)
    with suppress(OSError, Error):
        if is_worth_a_note and _stamp(path) == stamp:
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with artifact.replacing(note, durable=False) as copy:
                copy.write(digest.encode())
    return digest


def _hash_pieces(path: Path, size: int) -> str:
    def piece(start: int) -> str:
        return hashlib.sha256(os.pread(file.fileno(), _PIECE, start)).hexdigest()

    with path.open("rb") as file:
        if size <= _PIECE:
            return piece(0)
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(min(host.thread_count(), 8)) as pool:
            return _digest("".join(pool.map(piece, range(0, size, _PIECE))))


def _compiler_state() -> str:
    """Changes when any file of Tilewright does, or a library that shapes the code is reinstalled."""
    files = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(Path(__file__).parents[1])
        for name in names
        if name.endswith(".py")
    ]
    files += [
        spec.origin for name in ("xdsl", "llvmlite", "numpy") if (spec := find_spec(name)) and spec.origin
    ]
    return _digest(repr([(file, _stamp(file)[2:4]) for file in sorted(files)]))


_COMPILER = _compiler_state()


def _limit() -> int:
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise Error(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20


def _evict(limit: int) -> None:
    """Touches only files with names that the cache gives, in case the directory holds others."""
    entries: list[tuple[float, int, Path]] = []
    for pattern in (f"{_HEX * 64}.twm", f"{_HEX * 64}.digest", f".{_HEX * 16}.partial"):
        for path in directory().glob(pattern):
            with suppress(FileNotFoundError):  # another process is evicting too
                status = path.stat()
                if path.suffix != ".partial":
                    entries.append((status.st_mtime, status.st_size, path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
