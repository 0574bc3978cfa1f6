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


def summing(steps, element="f32"):
    """The ops that fusing leaves of a body that defines %next from %x, %sum and their product %p."""
    type = f"tensor<8x{element}>"
    body = f"""
    %start = tensor.empty() : tensor<{element}>
    %total = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}}
        ins(%a : {type}) outs(%start : tensor<{element}>) {{
    ^bb0(%x: {element}, %sum: {element}):
      %p = arith.mulf %x, %x : {element}
      {steps}
      linalg.yield %next : {element}
    }} -> tensor<{element}>
    %r = tensor.empty() : {type}"""
    return names([FuseMultiplyAdd()], body, type)[2:-2]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("%next = arith.addf %sum, %p : f32", ["fma"]),
        ("%next = arith.addf %p, %sum : f32", ["fma"]),
        ("%d = arith.subf %p, %x : f32\n%next = arith.addf %sum, %d : f32", ["mulf", "subf", "addf"]),
        ("%d = arith.addf %p, %p : f32\n%next = arith.addf %sum, %d : f32", ["mulf", "addf", "addf"]),
    ],
)
def test_only_a_running_sum_fuses(steps, expected):
    assert summing(steps) == expected


def test_a_narrow_product_is_not_fused():
    assert summing("%next = arith.addf %p, %sum : f16", "f16") == ["mulf", "addf"]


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
