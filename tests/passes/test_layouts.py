"""Whatever layouts a program uses, its callers pass and receive logical row-major arrays."""

import numpy as np
import pytest
from passes.harness import assert_same, compiled

LAYOUTS = [
    ("3x4", "strided<[8, 1], offset: 5>"),
    ("3x4", "strided<[-4, 1], offset: 8>"),
    ("?x?", "strided<[?, ?], offset: ?>"),
    ("?x?", "strided<[?, 2], offset: ?>"),
    ("?x4", "affine_map<(i, j)[s] -> (i * 16 + j + s)>"),
    ("3x4", "affine_map<(i, j) -> (j, i)>"),
    ("?x?", "affine_map<(i, j) -> (i floordiv 2, j floordiv 3, i mod 2, j mod 3)>"),
]


@pytest.mark.parametrize(("shape", "layout"), LAYOUTS)
def test_a_public_signature(shape, layout):
    source = f"""
    !A = memref<{shape}xf32, {layout}>
    func.func @main(%a: !A, %b: !A) -> !A {{
      affine.for %i = 0 to 3 {{
        affine.for %j = 0 to 4 {{
          %x = affine.load %a[2 - %i, %j] : !A
          affine.store %x, %b[%i, %j] : !A
        }}
      }}
      return %b : !A
    }}"""
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert_same(compiled(source, [a, np.zeros_like(a)]), [a[::-1], a, a[::-1]], source)


@pytest.mark.parametrize(
    ("layout", "symbols"),
    [
        ("strided<[?, 1], offset: ?>", "[%n, %n]"),
        ("affine_map<(i, j)[s] -> (i + j * s)>", "[%n]"),
        ("affine_map<(i, j) -> (j floordiv 3, i, j mod 3)>", ""),
        ("affine_map<(i, j)[s] -> (j floordiv s, i, j mod s)>", "[%n]"),
    ],
)
def test_an_allocation_whose_uses_cannot_be_normalized(layout, symbols):
    source = f"""
    !T = memref<3x4xf32, {layout}>
    func.func @main(%a: memref<3x4xf32>, %b: memref<3x4xf32>, %n: index) {{
      %c0 = arith.constant 0 : index
      %pad = arith.constant 0.0 : f32
      %t = memref.alloc(){symbols} : !T
      memref.copy %a, %t : memref<3x4xf32> to !T
      %v = vector.transfer_read %t[%c0, %c0], %pad : !T, vector<3x4xf32>
      vector.transfer_write %v, %t[%c0, %c0] : vector<3x4xf32>, !T
      linalg.add ins(%t, %t : !T, !T) outs(%b : memref<3x4xf32>)
      memref.dealloc %t : !T
      return
    }}"""
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert_same(compiled(source, [a, np.zeros_like(a), np.int64(9)]), [a, 2 * a, 9], source)
