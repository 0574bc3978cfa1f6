"""The forms that the other tests leave out: odd widths, scalars of the host program, and vectors."""

import numpy as np
import pytest
from numerics.accuracy import samples
from numerics.elementwise import Kernel, assert_same
from numerics.test_integers import formulas, kernel

import tilewright
from tilewright.elements import DTYPES


def both(source):
    return [tilewright.compile(source, target, cache=False) for target in ("cpu", "reference")]


@pytest.mark.parametrize(
    ("type", "values"), [("i1", [0, 1]), ("i4", range(-8, 8)), ("index", [0, 1, -1, 7, 64, -(2**63)])]
)
def test_odd_integers(type, values):
    a, b = (grid.ravel().astype(DTYPES[type]) for grid in np.meshgrid(values, values))
    skipped = {"i1": ["arith.addui_extended"], "index": ["arith.addui_extended", "math.ipowi"]}.get(type, [])
    ops = [op for op in formulas(8) if op not in skipped]
    ours, reference = both("\n".join(kernel(op, type).function(f"f{i}", len(a)) for i, op in enumerate(ops)))
    for i, op in enumerate(ops):
        assert ours[f"f{i}"](a, b).tolist() == reference[f"f{i}"](a, b).tolist(), op


def test_a_narrow_constant_is_rounded_to_its_type():
    body = "%k = arith.constant 0.1 : bf16\n%r = arith.mulf %a, %k : bf16"
    ours, reference = both(Kernel(body, ("bf16",), "bf16").function("main", 65536))
    x = samples("bf16", 0)
    assert_same(ours.main(x), reference.main(x), x)


def test_scalars_of_the_host_program():
    ours, reference = both("""
    func.func @main(%x: f64, %h: f16, %n: i32) -> (f64, f64, f16, i32) {
      %sine, %cosine = math.sincos %x : f64
      %root = math.sqrt %h : f16
      %whole = arith.fptosi %x : f64 to i32
      %quotient = arith.divsi %whole, %n : i32
      return %sine, %cosine, %root, %quotient : f64, f64, f16, i32
    }""")
    for arguments in [(0.5, 2.0, 0), (-1e300, 0.1, -1)]:
        np.testing.assert_allclose(ours.main(*arguments), reference.main(*arguments), rtol=1e-15)


def test_vectors_of_the_program():
    ours, reference = both("""
    func.func @main(%x: memref<8xbf16>, %out: memref<8xbf16>) -> bf16 {
      %zero = arith.constant 0 : index
      %two = arith.constant dense<2.0> : vector<8xbf16>
      %v = vector.load %x[%zero] : memref<8xbf16>, vector<8xbf16>
      %sine = math.sin %v : vector<8xbf16>
      %square = math.powf %sine, %two : vector<8xbf16>
      %sum = vector.fma %square, %two, %sine : vector<8xbf16>
      vector.store %sum, %out[%zero] : memref<8xbf16>, vector<8xbf16>
      %most = vector.reduction <maximumf>, %sum : vector<8xbf16> into bf16
      return %most : bf16
    }""")
    x = np.array([0, 1, -2, 3.5, 1e10, -1e30, 100, 0.01], DTYPES["bf16"])
    found, expected = np.empty_like(x), np.empty_like(x)
    assert ours.main(x, found) == reference.main(x, expected)
    assert_same(found, expected, x)
