"""Runs each `// RUN: tilewright opt ... | filecheck ...` line of the files in filecheck/, in this process."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options
from passes.harness import assert_valid_upstream

from tilewright.cli import main

RUNS = [
    pytest.param(path, flags, checks, id=f"{path.stem}-{number}")
    for path in sorted((Path(__file__).parent / "filecheck").rglob("*.mlir"))
    for number, (flags, checks) in enumerate(re.findall(r"// RUN: tilewright (.*) \| (.*)", path.read_text()))
]


def words(command: str, path: Path) -> list[str]:
    return [word.replace("%s", str(path)) for word in shlex.split(command)]


@cache
def output_of(path: Path, flags: str) -> str:
    result = CliRunner().invoke(main, words(flags, path), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(("path", "flags", "checks"), RUNS)
def test_output_matches(path, flags, checks, tmp_path):
    output = tmp_path / "output.mlir"
    output.write_text(output_of(path, flags))
    options = parse_argv_options([*words(checks, path), f"--input-file={output}"])
    assert Matcher.from_opts(options).run() == 0


def test_mlir_accepts_the_output():
    parts = [part for run in RUNS for part in output_of(*run.values[:2]).split("// -----")]
    assert_valid_upstream(
        [
            part
            for part in parts
            if not re.search(
                r"\b(aie\.|hal\.|vmvx\.|util\.|flow\.|tw\.attention|tw\.dot|tw\.workspace|tw\.once_per_tile)",
                part,
            )
        ]
    )
