import mmap
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright
from tilewright import cache, digests, driver
from tilewright.runtime import progress


def source(number: int) -> str:
    return f"func.func @main() -> i32 {{\n%r = arith.constant {number} : i32\nreturn %r : i32 }}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(folder, monkeypatch) -> list[object]:
    """Grows by one for each real compile."""
    seen, build = [], driver._build
    monkeypatch.setattr(
        driver, "_build", lambda *given, **named: seen.append(given) or build(*given, **named)
    )
    return seen


def test_the_key_covers_content_options_and_compiler(builds, monkeypatch):
    attempts = [(1, {}), (2, {}), (1, {"threads": 3}), (1, {"cpu": "generic"}), (1, {"target": "vmvx"})]
    for number, options in attempts * 2:
        assert tilewright.compile(source(number), **options).main() == number
    assert len(builds) == len(attempts)
    monkeypatch.setattr(cache.keys, "_COMPILER", "another release")
    tilewright.compile(source(1))
    assert len(builds) == len(attempts) + 1


def test_without_the_cache_nothing_is_written(folder):
    assert tilewright.compile(source(1), cache=False).main() == 1
    assert not folder.exists()


def test_a_file_changed_behind_its_old_timestamp_is_compiled_again(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SHARE", 14)
    monkeypatch.setattr(digests, "_PIECE", 7)
    path = tmp_path / "m.mlir"
    for number in (1, 2):
        path.write_text(source(number))
        os.utime(path, (0, 0))
        assert [tilewright.compile(path).main() for _ in range(2)] == [number] * 2
    assert len(list(folder.glob("*.twm"))) == 2


def test_a_file_changed_through_a_mapping_is_compiled_again(folder, tmp_path):
    path = tmp_path / "m.mlir"
    path.write_text(source(0))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        for number in (1, 2):  # Only the first write to a page changes the file's timestamps.
            mapping[:] = source(number).encode()
            assert tilewright.compile(path).main() == number


def test_a_file_that_changes_while_it_is_compiled_is_not_cached(folder, tmp_path, monkeypatch):
    path, build = tmp_path / "m.mlir", driver._build

    def meanwhile(*given, **named):
        time.sleep(0.02)
        path.write_text(source(2))
        module = build(*given, **named)
        path.write_text(source(1))
        return module

    path.write_text(source(1))
    with monkeypatch.context() as patch:
        patch.setattr(driver, "_build", meanwhile)
        tilewright.compile(path)
    assert tilewright.compile(path).main() == 1


def test_others_cannot_read_an_entry(folder):
    folder.mkdir(mode=0o755)
    tilewright.compile(source(1))
    assert {path.stat().st_mode & 0o077 for path in folder.iterdir()} == {0}


def test_a_damaged_entry_is_rebuilt(folder, builds):
    tilewright.compile(source(1))
    (entry,) = folder.glob("*.twm")
    whole = entry.read_bytes()
    for damaged in (b"", whole[:500], whole.replace(b"ELF", b"ELK")):
        entry.write_bytes(damaged)
        assert tilewright.compile(source(1)).main() == 1
        assert entry.read_bytes() == whole
    assert len(builds) == 4


def test_an_unusable_directory_is_no_failure(folder):
    folder.write_text("a file")
    assert tilewright.compile(source(1)).main() == 1


def test_the_least_recently_used_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    folder.mkdir()
    old, recent, foreign = folder / f"{'a' * 64}.twm", folder / f"{'b' * 64}.twm", folder / "mine.twm"
    for age, path in enumerate((foreign, old, recent)):
        path.write_bytes(bytes(600_000))
        os.utime(path, (age, age))
    tilewright.compile(source(1))
    assert (old.exists(), recent.exists(), foreign.exists(), len(list(folder.glob("*.twm")))) == (
        False,
        True,
        True,
        3,
    )


def test_several_writers_of_one_entry(folder):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: tilewright.compile(source(5)).main(), range(8))) == [5] * 8
    assert sorted(path.suffix for path in folder.iterdir()) == ["", ".data", ".twm"]


def test_a_long_compile_shows_progress_on_a_terminal(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    screen, keyboard = os.openpty()
    with open(keyboard, "w") as terminal, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", terminal)
        with progress.progress("[bold]m.mlir") as finished:
            finished("fuse", None)
            text = b""
            while b"after fuse" not in text:
                text += shown.read(4096)
            finished("tuning", 0.5)
            while "━".encode() not in text:
                text += shown.read(4096)
    assert b"Compiling [bold]m.mlir" in text
