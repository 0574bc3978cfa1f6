"""What the legalizing passes leave in the IR."""

from collections import Counter

import pytest
from numerics.accuracy import FUNCTIONS, kernel

from tilewright.codegen import legalize
from tilewright.codegen.legalize import ExpandMath, FuseMultiplyAdd, GuardIntegers
from tilewright.frontend.parse import parse
from tilewright.ir.passes import run_passes, walk
from tilewright.ir.types import bit_width, is_float
from tilewright.options import Options
from tilewright.targets.cpu.description import machine

BASELINE = machine(Options(cpu="x86-64", triple="x86_64-unknown-linux-gnu"))


def after(passes, body, type="f32"):
    module = parse(
        f"func.func @f(%a: {type}, %b: {type}, %c: {type}) -> {type} {{\n{body}\nreturn %r : {type}\n}}"
    )
    run_passes(passes, module)
    module.verify()
    return [op for op in walk(module)[2:-1] if op.name != "arith.constant"]


def names(*arguments):
    return [op.name.partition(".")[2] for op in after(*arguments)]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("%r = arith.addf %c, %p : f32", ["fma"]),
        ("%r = arith.subf %c, %p : f32", ["negf", "fma"]),
        ("%r = arith.addf %p, %p : f32", ["mulf", "addf"]),
        ("%d = arith.subf %p, %c : f32\n%r = math.exp %d : f32", ["mulf", "subf", "exp"]),
    ],
)
def test_fusing(rest, expected):
    assert names([FuseMultiplyAdd()], f"%p = arith.mulf %a, %b : f32\n{rest}") == expected


@pytest.mark.parametrize(("factor", "is_fused"), [("%row", False), ("%x", True)])
def test_a_product_that_leaves_the_inner_loop_is_not_fused(factor, is_fused):
    body = f"""
    %rows = tensor.empty() : tensor<4xf32>
    %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
        iterator_types = ["parallel", "parallel"]}} ins(%a, %rows : tensor<4x8xf32>, tensor<4xf32>) outs(%b : tensor<4x8xf32>) {{
    ^bb0(%x: f32, %row: f32, %out: f32):
      %p = arith.mulf %row, {factor} : f32
      %d = arith.subf %x, %p : f32
      linalg.yield %d : f32
    }} -> tensor<4x8xf32>"""
    assert ("fma" in names([FuseMultiplyAdd()], body, "tensor<4x8xf32>")) == is_fused


def test_a_narrow_product_is_not_fused():
    body = "%p = arith.mulf %a, %b : f16\n%r = arith.addf %p, %c : f16"
    assert names([FuseMultiplyAdd()], body, "f16") == ["mulf", "addf"]


@pytest.mark.parametrize(
    ("op", "number", "is_guarded"),
    [("divsi", 7, False), ("divsi", -1, True), ("remui", 0, True), ("shli", 31, False), ("shli", 32, True)],
)
def test_only_a_harmful_constant_is_guarded(op, number, is_guarded):
    body = f"%n = arith.constant {number} : i32\n%r = arith.{op} %a, %n : i32"
    assert ("select" in names([GuardIntegers()], body, "i32")) == is_guarded


def test_a_square_is_one_multiply():
    assert names([ExpandMath()], "%n = arith.constant 2.0 : f32\n%r = math.powf %a, %n : f32") == ["mulf"]


@pytest.mark.parametrize(("name", "most"), [("exp", 15), ("tanh", 14), ("erf", 16), ("log", 24)])
def test_hot_functions_stay_short(name, most):
    counts = Counter(names([ExpandMath()], f"%r = math.{name} %a : f32"))
    # A bitcast is free, and a compare with its select is a minimum or a masked move.
    assert counts.total() - counts["bitcast"] - counts["cmpf"] <= most


@pytest.mark.parametrize("type", ["f64", "vector<8xbf16>"])
def test_only_the_low_form_remains(type):
    for name in FUNCTIONS:
        for op in after(legalize.passes(BASELINE), kernel(name, type).body, type):
            if op.name.startswith("math."):
                assert op.name in ("math.absf", "math.copysign", "math.sqrt", "math.trunc"), name
            if any(
                is_float(value.type) and bit_width(value.type) < 32 for value in (*op.operands, *op.results)
            ):
                assert op.name == "arith.bitcast", name
