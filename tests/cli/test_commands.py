"""`run`, `compile` and `check`, as a user types them."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tilewright import pipeline
from tilewright.cli import main
from tilewright.codegen import stage as codegen
from tilewright.ir.builder import Builder, replace
from tilewright.ir.passes import Pass, walk
from tilewright.tools import compare

PRODUCT = """// inputs: 3x5xf32 5x2xf32 3x2xf32
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}
"""
INPUTS = ("--input=2x2xf32=1 2 3 4", "--input=2x1xf32=1 10", "--input=2x1xf32")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("product.mlir").write_text(PRODUCT)


def tilewright(*arguments: str, input: str | None = None, status: int = 0):
    result = CliRunner().invoke(main, arguments, input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_run_prints_writes_and_compares():
    assert tilewright("run", "product.mlir", *INPUTS).stdout == "EXEC @main\nresult[0]: 2x1xf32=[21][43]\n"
    tilewright("run", "product.mlir", *INPUTS, "--output=@r.npy")
    assert np.load("r.npy").tolist() == [[21], [43]]
    assert "[SUCCESS]" in tilewright("run", "product.mlir", *INPUTS, "--expected_output=@r.npy").stdout
    wrong = tilewright("run", "product.mlir", *INPUTS, "--expected_output=2x1xf32=21 43.01", status=1)
    assert "element [1, 0] is 43, expected 43.01" in wrong.stdout


def test_random_inputs_are_seeded_and_take_their_sizes_from_the_first_line():
    first, again, other = (
        tilewright("run", "product.mlir", "--verify", *more) for more in ([], [], ["--seed=1"])
    )
    assert "random inputs (seed 0): 3x5xf32 5x2xf32 3x2xf32" in first.stderr
    assert "match the reference" in first.stdout
    assert first.stdout == again.stdout != other.stdout


def test_a_random_size_follows_the_static_size_that_it_must_equal():
    source = """func.func @main(%a: tensor<?x?xf32>, %b: tensor<7xf32>, %c: tensor<?xf32>) -> tensor<?xf32> {
      %square = arith.mulf %a, %a : tensor<?x?xf32>
      %r = linalg.matvec ins(%square, %b : tensor<?x?xf32>, tensor<7xf32>) outs(%c : tensor<?xf32>) -> tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    assert "48x7xf32 7xf32 48xf32" in tilewright("run", "-", "--target=reference", input=source).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--function=f"], "there is no function @f; the module has main"),
        (INPUTS[:2], "takes 3 arguments, but got 2"),
        ([*INPUTS[:2], "--input=2x1xi32"], "argument 2 (%c)"),
        ([*INPUTS, "--output=-", "--output=-"], "has 1 result, but --output gives 2"),
        ([*INPUTS, "--output=@no/such.npy"], "cannot write no/such.npy"),
    ],
)
def test_a_wrong_flag_is_named(arguments, message):
    assert message in tilewright("run", "product.mlir", *arguments, status=1).stderr


@pytest.mark.parametrize("command", [["run"], ["compile", "--compile-to=input"], ["compile", "--emit=asm"]])
def test_an_error_in_the_program_shows_its_line(command):
    lines = tilewright(*command, "-", input=PRODUCT.replace("ins(%a", "ins(%x"), status=1).stderr.splitlines()
    assert lines[0].startswith("<stdin>:3:") and "error:" in lines[0]
    assert "linalg.matmul" in lines[1]


def test_memref_arguments_are_printed_after_the_run():
    source = """func.func @fill(%m: memref<2xi32>, %x: i32) {
      linalg.fill ins(%x : i32) outs(%m : memref<2xi32>)
      return
    }"""
    assert (
        "argument[0]: 2xi32=7 7"
        in tilewright("run", "-", "--input=2xi32", "--input=7", "--verify", input=source).stdout
    )


def test_an_artifact_and_a_cached_module_run_without_xdsl():
    tilewright("compile", "product.mlir", "-o", "product.bin")
    script = f"""import sys
from tilewright.cli import main
for file in ("product.bin", "product.mlir"):
    main(["run", file, *{INPUTS}], standalone_mode=False)
assert "xdsl" not in sys.modules"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (output.returncode, output.stdout.count("[21][43]")) == (0, 2), output.stderr


def test_compile_prints_a_stage_or_code_and_spares_its_input():
    assert "hal.dispatch" in tilewright("compile", "product.mlir", "--compile-to=dispatch").stdout
    tilewright("compile", "product.mlir", "--emit=llvm", "-o", "product.ll")
    assert "define " in Path("product.ll").read_text()
    tilewright("compile", "product.mlir", "-o", "./product.mlir", status=1)
    assert Path("product.mlir").read_text() == PRODUCT


@dataclass(frozen=True)
class _MaximumForMinimum(Pass):
    name = "planted-fault"

    def run(self, module):
        for op in walk(module):
            if op.name == "arith.minimumf":
                replace(op, [Builder.before(op).pure("arith.maximumf", *op.operands)])


@pytest.mark.parametrize(
    ("owner", "stage", "message"),
    [
        (codegen, "unit_passes", "the first dispatch that differs is @main_dispatch_1"),
        (pipeline, "graph_passes", "after the graph stage"),
    ],
)
def test_verify_says_where_a_mismatch_begins(owner, stage, message, monkeypatch):
    type = "tensor<8x8xf32>"
    source = f"""func.func @main(%a: {type}, %b: {type}) -> {type} {{
      %0 = linalg.matmul ins(%a, %b : {type}, {type}) outs(%a : {type}) -> {type}
      %1 = linalg.matmul ins(%0, %0 : {type}, {type}) outs(%b : {type}) -> {type}
      %2 = arith.minimumf %1, %a : {type}
      %3 = linalg.matmul ins(%2, %2 : {type}, {type}) outs(%b : {type}) -> {type}
      return %3 : {type}
    }}"""
    monkeypatch.setenv("TILEWRIGHT_JOBS", "1")  # A worker left by an earlier test would not have the fault.
    passes = getattr(owner, stage)
    monkeypatch.setattr(owner, stage, lambda *given: [_MaximumForMinimum(), *passes(*given)])
    assert message in tilewright("run", "-", "--verify", "--no-cache", input=source, status=1).stderr


@pytest.mark.parametrize("element", [np.float32, np.float64])
def test_the_tolerance_allows_another_order_but_not_a_missing_term(element):
    terms = np.random.default_rng(0).uniform(-1, 1, (200, 4096)).astype(element)
    expected = terms.sum(1, np.longdouble).astype(element)
    tolerance = compare.scaled_tolerance(expected, compare.rounding_allowance({expected.dtype: 4096}))
    running = terms.cumsum(1)
    assert compare.difference(running[:, -1], expected, tolerance) is None
    assert compare.difference(running[:, -2], expected, tolerance) is not None


def checks(body: str, nested: bool) -> str:
    if nested:
        body = f"scf.if %true {{\n{body}\n}}"
    return f"""func.func @test() {{
      %x = util.unfoldable_constant dense<[1.0, 0x7FC00000, 0x7F800000]> : tensor<3xf32>
      %n = util.unfoldable_constant dense<[1, 200]> : tensor<2xui8>
      %true = util.unfoldable_constant 1 : i1
      {body}
      return
    }}"""


_PASSING = """check.expect_almost_eq_const(%x, dense<[1.00005, 0x7FC00001, 0x7F800000]> : tensor<3xf32>) : tensor<3xf32>
    check.expect_almost_eq_const(%x, dense<[1.1, 0x7FC00000, 0x7F800000]> : tensor<3xf32>, rtol 0.1) : tensor<3xf32>
    check.expect_eq(%x, %x) : tensor<3xf32>
    check.expect_all_true(%n) : tensor<2xui8>
    check.expect_true(%true) : i1"""
_FAILING = (
    "check.expect_almost_eq_const(%x, dense<[1.0002, 0x7FC00000, 0x7F800000]> : tensor<3xf32>) : tensor<3xf32>",
    "check.expect_almost_eq_const(%x, dense<[1.0, 2.0, 0x7F800000]> : tensor<3xf32>) : tensor<3xf32>",
    "check.expect_almost_eq_const(%x, dense<[0x7F800000, 0x7FC00000, 0x7F800000]> : tensor<3xf32>, rtol 0.1) : tensor<3xf32>",
    "check.expect_eq_const(%n, dense<[1, 201]> : tensor<2xui8>) : tensor<2xui8>",
    "check.expect_false(%true) : i1",
)


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("nested", [False, True])
def test_check_counts_files(target, nested):
    for position, body in enumerate([_PASSING, *_FAILING]):
        Path(f"{position}.mlir").write_text(checks(body, nested))
    Path("broken.mlir").write_text("func.func @")
    lines = tilewright("check", ".", "--target", target, status=1).stdout.splitlines()
    assert lines[0] == "PASS 0.mlir"
    assert lines[-1] == f"1 passed, {len(_FAILING) + 2} failed"
    assert sum(" failed" in line and "error: @test: check.expect" in line for line in lines) == len(_FAILING)
    assert "error: no function holds a check.expect_* op" in lines
    assert nested or any("element [1] is 200, expected 201" in line for line in lines)
    assert tilewright("check", "0.mlir", "--target", target).stdout.endswith("1 passed, 0 failed\n")
