"""Writes a file whole or not at all, and lets nobody read it who could not read the one before."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tilewright.errors import Error

_ACCESS_LIST = "system.posix_acl_access"


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise Error(f"{path!r:.80} is not a path")
    return Path(os.fsdecode(path))


@contextmanager
def replacing(path: Path, durable: bool = True, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is whole, and if `durable`, on the disk.

    It has the permissions of the file that it replaces. If there is none, it has `mode`, less the umask.
    """
    try:
        if path.exists() and not path.is_file():  # A device must not be replaced.
            with path.open("wb") as device, io.BytesIO() as whole:
                yield whole
                device.write(whole.getvalue())
            return
        target = Path(os.path.realpath(path))
        temporary, replaces = target.with_name(f".{os.urandom(8).hex()}.partial"), target.exists()
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if replaces else mode)
        try:
            with open(descriptor, "wb") as file:
                if replaces:
                    _copy_permissions(target, descriptor)
                yield file
                file.flush()
                if durable:
                    os.fsync(descriptor)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


def _copy_permissions(old: Path, new: int) -> None:
    """Where a step is refused, the rest are left out, and the new file stays private to its owner."""
    with suppress(OSError):
        status = old.stat()
        with suppress(PermissionError):  # Only root may give a file away.
            os.fchown(new, status.st_uid, -1)
        os.fchown(new, -1, status.st_gid)
        if _has_access_list(old):
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
        elif _has_access_list(new):  # It was inherited from the directory.
            os.removexattr(new, _ACCESS_LIST)
        os.fchmod(new, status.st_mode & 0o777)


def _has_access_list(file: Path | int) -> bool:
    with suppress(OSError, AttributeError):  # Not every system has extended attributes.
        return _ACCESS_LIST in os.listxattr(file)
    return False
