"""The conventions of `tilewright opt`."""

import re

import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright.options import Options
from tilewright.tools.opt import registry

MATMUL = """func.func @f(%a: memref<8x8xf32>) {
  %unused = arith.constant 1 : i32
  linalg.matmul ins(%a, %a : memref<8x8xf32>, memref<8x8xf32>) outs(%a : memref<8x8xf32>)
  return
}
"""


def opt(*flags: str, source: str = MATMUL):
    return CliRunner().invoke(main, ["opt", *flags], input=source, catch_exceptions=False)


def test_passes_run_in_the_order_of_their_flags():
    tile, promote = "--linalg-tile=tile-sizes=2,2,2", "--linalg-promote-subviews"
    assert "memref.view" in opt(tile, promote).stdout
    assert "memref.view" not in opt(promote, tile).stdout
    assert opt(tile, "--linalg-tile=tile-sizes=1").stdout.count("scf.for") == 4


def test_every_spelling_of_a_pipeline_gives_the_same():
    expected = opt(
        "--cse", "--linalg-tile=tile-sizes=2,4", "--linalg-promote-subviews=operands=0,1 dynamic-buffers=true"
    ).stdout
    pipeline = "builtin.module(func.func(cse, linalg-tile{tile-sizes={2,4}}), linalg-promote-subviews{ dynamic-buffers operands=0,1 })"
    assert "memref<?xi8>" in expected
    assert opt(f"--pass-pipeline={pipeline}").stdout == expected
    assert opt("-pass-pipeline", pipeline, "-").stdout == expected
    assert (
        opt(
            "-cse", "-linalg-tile=tile-sizes=2,4", "-linalg-promote-subviews=dynamic-buffers operands=0,1"
        ).stdout
        == expected
    )


@pytest.mark.parametrize(
    ("pipeline", "left"),
    [
        ("builtin.module(cse)", []),
        ("builtin.module(func.func(cse))", ["top", "inner"]),
        ("builtin.module(builtin.module(func.func(cse)))", ["top", "outer"]),
        ("builtin.module(any(cse))", ["top"]),
    ],
)
def test_a_nested_pass_runs_only_under_its_anchor(pipeline, left):
    top, outer, inner = (f"%{name} = arith.constant 1 : i32" for name in ("top", "outer", "inner"))
    source = f"{top} func.func @f() {{ {outer} return }} module {{ func.func @g() {{ {inner} return }} }}"
    assert re.findall(r"%([a-z]+) =", opt(f"--pass-pipeline={pipeline}", source=source).stdout) == left


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--coalese-loops", "did you mean --coalesce-loops?"),
        ("--linalg-tile=sizes=2", "no option 'sizes'; it has tile-sizes"),
        ("--linalg-tile=tile-sizes=two", "tile-sizes must be INTEGER,..., not 'two'"),
        ("--linalg-tile=tile-sizes=-2", "cannot be negative"),
        ("--outline-compute=strategy=some", "must be none|all|balanced"),
        ("--linalg-promote-subviews=alignment=3", "power of two"),
        ("--pass-pipeline=builtin.module(cse", "closing parenthesis"),
        ("--pass-pipeline=cse cse", "cannot be read from 'cse' on"),
        ("--pass-pipeline=gpu.module(cse)", "cannot nest passes under 'gpu.module'"),
        ("missing.mlir", "cannot read missing.mlir"),
    ],
)
def test_a_wrong_flag_is_named(flag, message):
    result = opt(flag)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_part_that_fails_is_located_in_the_file_and_the_others_still_run(tmp_path):
    source = f"{MATMUL}// -----\nfunc.func @g() {{\n  return %nothing : i32\n}}\n// -----\n{MATMUL}"
    result = opt("--split-input-file", source=source)
    assert result.exit_code == 1
    assert re.match(r"<stdin>:8:\d+: error: .*\n  return %nothing : i32\n +\^", result.stderr)
    assert ["linalg.matmul" in part for part in result.stdout.split("// -----\n")] == [True, False, True]
    assert opt("--split-input-file", "-o", str(tmp_path / "out.mlir"), source=source).exit_code == 1
    assert not (tmp_path / "out.mlir").exists()


def test_an_expected_diagnostic_must_appear_and_no_other():
    missing = opt("--verify-diagnostics", source="// expected-error @+1 {{trouble}}\n" + MATMUL)
    assert (missing.exit_code, 'expected error "trouble" was not produced' in missing.stderr) == (1, True)
    surprise = opt("--verify-diagnostics", source='"other.op"() : () -> ()')
    assert (surprise.exit_code, "unexpected error" in surprise.stderr) == (1, True)
    assert opt("--verify-diagnostics=only-expected", source='"other.op"() : () -> ()').exit_code == 0


def test_the_generic_form_goes_to_a_file_and_reads_back(tmp_path):
    path = tmp_path / "out.mlir"
    assert opt("--mlir-print-op-generic", "-o", str(path)).stdout == ""
    assert '"linalg.matmul"(' in path.read_text()
    assert opt(str(path)).stdout == opt().stdout


def test_dumps_timings_and_remarks_go_to_standard_error():
    result = opt("--cse", "--outline-compute", "--mlir-print-ir-after-all", "--mlir-timing", "--remarks")
    assert re.findall(r"IR Dump After \w+ \((.*)\)", result.stderr) == ["cse", "outline-compute"]
    assert re.search(r"Execution time report[\s\S]*%\)  outline-compute", result.stderr)
    assert "<stdin>:3:3: remark: outline-compute leaves linalg.matmul as it is: no other op" in result.stderr
    assert result.stdout == opt("--cse").stdout


def test_every_pass_has_its_own_name_is_listed_and_can_be_made():
    names, help = [kind.name for kind in registry.all_passes()], opt("--help").stdout
    assert len(set(names)) == len(names)
    for name in names:
        assert f"--{name}" in help
        assert registry.create(name, {}, Options()).name == name
