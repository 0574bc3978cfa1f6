"""Saving over a file lets nobody read it who could not before."""

import os
import struct

import pytest
from click.testing import CliRunner

import tilewright
from tilewright.cli import main
from tilewright.runtime.files import replacing

SOURCE = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }"
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"


def mode_of(path):
    return path.stat().st_mode & 0o777


def command(*flags):
    def save(path):
        assert CliRunner().invoke(main, [*flags, "-", "-o", str(path)], input=SOURCE).exit_code == 0

    return save


WRITERS = {
    "save": lambda path: tilewright.compile(SOURCE).save(path),
    "compile": command("compile"),
    "listing": command("compile", "--emit=asm"),
    "opt": command("opt"),
}


@pytest.mark.parametrize("save", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("name", ["file", "link"])
def test_permissions_stay(save, name, tmp_path):
    (file := tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(file)
    for mode in (0o600, 0o640, 0o755):
        file.write_bytes(b"")
        file.chmod(mode)
        save(tmp_path / name)
        assert mode_of(file) == mode and file.stat().st_size and (tmp_path / "link").is_symlink()


def test_the_temporary_file_is_as_private(tmp_path):
    (tmp_path / "file").touch(0o600)
    with replacing(tmp_path / "file"):
        assert [mode_of(path) for path in tmp_path.iterdir()] == [0o600] * 2


def test_the_group_stays_or_loses_its_rights(tmp_path, monkeypatch):
    if os.geteuid():
        pytest.skip("only root may choose any owner")
    (file := tmp_path / "file").touch(0o640)
    os.chown(file, 1234, 5678)
    WRITERS["save"](file)
    assert (file.stat().st_uid, file.stat().st_gid, mode_of(file)) == (1234, 5678, 0o640)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", refuse)
    WRITERS["save"](file)
    assert mode_of(file) == 0o600


def test_access_lists(tmp_path):
    # The owner may read and write, and one other user may read. The group and the rest may not.
    entries = (1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    rights = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    listed, plain = tmp_path / "listed", tmp_path / "plain"
    listed.touch()
    plain.touch(0o640)
    try:
        os.setxattr(listed, ACCESS, rights)
    except OSError:
        pytest.skip("this file system has no access lists")
    WRITERS["save"](listed)
    os.setxattr(tmp_path, DEFAULT, rights)
    WRITERS["save"](plain)
    assert os.getxattr(listed, ACCESS) == rights and ACCESS not in os.listxattr(plain)
