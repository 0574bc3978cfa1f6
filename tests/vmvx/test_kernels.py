"""Which micro-kernel each kind of generic becomes, and that it computes what the reference does."""

import numpy as np
import pytest
from vmvx.agreement import arguments_for, assert_agrees, generic, integers, kernels_of

import tilewright
from tilewright.runtime.vm import kernels

COPY = "linalg.yield %a : f32"
ADD = "%s = arith.addf %a, %b : f32\n linalg.yield %s : f32"
MULTIPLY_ADD = "%p = arith.mulf %a, %b : f32\n %s = arith.addf %c, %p : f32\n linalg.yield %s : f32"
MATMUL = "i, j, k; i, k; k, j; i, j"

CASES = {
    "fill": ("fill", "i, j; j, i", "pp", "3x5xf32", "%x = arith.constant 2.5 : f32\n linalg.yield %x : f32"),
    "transpose": ("copy", "i, j; j, i; i, j", "pp", "5x3xf32 3x5xf32", COPY),
    "reverse and broadcast": ("copy", "i, j; 4 - j; i, j", "pp", "5xf32 3x5xf32", COPY),
    "rank 0": ("elementwise", "; ; ", "", "f32 f32", ADD),
    "empty": ("elementwise", "i, j; i, j; i, j", "pp", "0x3xf32 0x3xf32", ADD),
    "pack": ("pack", "i, j, r, c; i * 2 + r, j * 4 + c; j, i, r, c", "pppp", "6x8xf32 2x3x2x4xf32", COPY),
    "unpack": ("unpack", "i, j; j floordiv 4, i, j mod 4; i, j", "pp", "2x3x4xf32 3x7xf32", COPY),
    "repeat": ("elementwise", "i; i floordiv 3; i", "p", "4xf32 12xf32", COPY),
    "matmul": ("matmul", MATMUL, "ppr", "5x7xf32 7x3xf32 5x3xf32", MULTIPLY_ADD),
    "matvec": ("matmul", "i, k; k, i; k; i", "pr", "7x5xf32 7xf32 5xf32", MULTIPLY_ADD),
    "batches": ("matmul", "n, i, j, k; n, i, k; n, j, k; n, j, i", "pppr", "2x5x7xf32 2x3x7xf32 2x3x5xf32", MULTIPLY_ADD),
    "merged rows": ("matmul", "n, i, j, k; n, i, k; k, j; n, i, j", "pppr", "2x5x7xf32 7x3xf32 2x5x3xf32", MULTIPLY_ADD),
    "mmt4d": ("mmt4d", "m, n, k, i, j, l; m, k, i, l; n, k, j, l; m, n, i, j", "pprppr", "2x3x4x2xf32 5x3x3x2xf32 2x5x4x3xf32", MULTIPLY_ADD),
    "convolution": ("mmt4d", "f, y, x, c, r, s; c, y * 2 + r, x + s * 2; f, c, r, s; f, y, x", "ppprrr", "3x9x9xf32 4x3x3x2xf32 4x4x7xf32", MULTIPLY_ADD),
    "depthwise": ("reduce", "c, x, s; c, x + s; c, s; c, x", "ppr", "3x9xf32 3x2xf32 3x8xf32", MULTIPLY_ADD),
    "sum of two axes": ("reduce", "i, j, k; i, j, k; j", "rpr", "7x3x11xf32 3xf32", ADD),
    "sum of a broadcast": ("reduce", "i, j; i; i, j; i", "pr", "3xf32 3x5xf32 3xf32", "%s = arith.addf %a, %c : f32\n linalg.yield %s : f32"),
    "overlapping outputs": ("elementwise", "i, j; i, j; i + j", "rr", "4x3xf32 6xf32", ADD),
    "divided output": ("elementwise", "i, j; i, j; i floordiv 2, j", "rp", "6x3xf32 3x3xf32", ADD),
    "order matters": ("elementwise", "i, j, k; i, j, k; j", "rpr", "2x3x4xf32 3xf32", "%s = arith.subf %a, %b : f32\n linalg.yield %s : f32"),
    "last one wins": ("elementwise", "i, j; i, j; i", "pr", "3x4xf32 3xf32", COPY),
    "argmax": ("elementwise", "i, j; i, j; i; i", "pr", "5x9xf32 5xf32 5xi64", """
        %j = linalg.index 1 : index
        %at = arith.index_cast %j : index to i64
        %wins = arith.cmpf ogt, %a, %b : f32
        %best = arith.select %wins, %a, %b : f32
        %where = arith.select %wins, %at, %c : i64
        linalg.yield %best, %where : f32, i64""", 2),
    "two reductions and a copy": ("reduce", "i, j; i, j; i; j; j, i", "rr", "5x9xf32 5xf32 9xf32 9x5xf32", """
        %s = arith.addf %a, %b : f32
        %m = arith.maximumf %c, %a : f32
        linalg.yield %s, %m, %a : f32, f32, f32""", 3),
    "swap": ("elementwise", "i; i; 6 - i", "p", "7xf32 7xi32", """
        %x = arith.sitofp %b : i32 to f32
        %y = arith.fptosi %a : f32 to i32
        linalg.yield %x, %y : f32, i32""", 2),
    "guarded gather": ("elementwise", "i; i; i", "p", "40xi64 40xi64", """
        %zero = arith.constant 0 : i64
        %inside = arith.cmpi sge, %a, %zero : i64
        %r = scf.if %inside -> i64 {
          cf.assert %inside, "only the lanes that branch here are checked"
          %at = arith.index_cast %a : i64 to index
          %x = memref.load %m0[%at] : memref<40xi64>
          scf.yield %x : i64
        } else {
          scf.yield %b : i64
        }
        linalg.yield %r : i64"""),
    "loops of each lane": ("elementwise", "i, j; i; i, j", "pp", "9xi32 9x8xi32", """
        %one = arith.constant 1 : i32
        %sum = scf.for %k = %a to %b step %one iter_args(%s = %one) -> i32 : i32 {
          %r:2 = scf.while (%x = %k, %n = %s) : (i32, i32) -> (i32, i32) {
            %more = arith.cmpi slt, %x, %one : i32
            %m = arith.addi %n, %n : i32
            scf.condition(%more) %x, %m : i32, i32
          } do {
          ^bb0(%x: i32, %n: i32):
            %y = arith.addi %x, %one : i32
            scf.yield %y, %n : i32, i32
          }
          %t = arith.addi %r#0, %r#1 : i32
          scf.yield %t : i32
        }
        linalg.yield %sum : i32"""),
    "store in the body": ("elementwise", "i; i; i", "p", "6xf32 6xf32", """
        %first = arith.constant 0 : index
        %old = memref.load %m0[%first] : memref<6xf32>
        %new = arith.addf %old, %b : f32
        memref.store %new, %m0[%first] : memref<6xf32>
        linalg.yield %new : f32"""),
}  # fmt: skip


@pytest.mark.parametrize("lanes", [4, kernels.LANES])
@pytest.mark.parametrize("name", CASES)
def test_kernel(name, lanes, monkeypatch):
    monkeypatch.setattr(kernels, "LANES", lanes)
    kernel, *description = CASES[name]
    source = generic(*description)
    assert kernels_of(source) == [kernel]
    assert_agrees(source, *arguments_for(description[2]))


@pytest.mark.parametrize(("narrow", "wide"), [("i8", "i32"), ("i16", "i32"), ("i32", "i64"), ("i8", "i16")])
def test_integer_products_are_exact_and_wrap(narrow, wide):
    body = f"""%x = arith.extsi %a : {narrow} to {wide}
               %y = arith.extsi %b : {narrow} to {wide}
               %p = arith.muli %x, %y : {wide}
               %s = arith.addi %c, %p : {wide}
               linalg.yield %s : {wide}"""
    source = generic(MATMUL, "ppr", f"?x?x{narrow} ?x?x{narrow} ?x?x{wide}", body)
    limits, random = np.iinfo(f"int{narrow[1:]}"), np.random.default_rng(0)
    a, b = (random.integers(limits.min, limits.max, shape, limits.dtype) for shape in [(5, 99), (99, 4)])
    assert kernels_of(source) == ["matmul"]
    assert_agrees(source, a, b, integers(5, 4, dtype=f"int{wide[1:]}"))


def test_a_short_sum_keeps_its_order():
    terms, total = np.random.default_rng(0).lognormal(0, 5, 300).astype(np.float32), np.zeros((), np.float32)
    tilewright.compile(generic("i; i; ", "r", "300xf32 f32", ADD), target="vmvx").main(terms, total)
    assert total == np.cumsum(terms)[-1]
