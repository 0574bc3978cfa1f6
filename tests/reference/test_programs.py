"""The reference on whole programs, against NumPy."""

import re

import numpy as np
import pytest

import tilewright
from tilewright import reference
from tilewright.dialects.linalg import GenericOp
from tilewright.elements import DTYPES
from tilewright.frontend.parse import parse
from tilewright.ir.passes import ops_of

RANDOM = np.random.default_rng(0)


def run(source: str, *arguments):
    return tilewright.compile(source, target="reference").main(*arguments)


def generic(maps: list[str], kinds: str, inputs: list[str], output: str, body: str) -> str:
    """A function of one generic. Its arguments are %t0, %t1 and so on, and their elements %e0, %e1."""
    loops, types = ", ".join("ijk"[: len(kinds)]), [*inputs, output]
    listed = ", ".join(f"affine_map<({loops}) -> ({map})>" for map in maps)
    iterators = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in kinds)
    elements = [re.sub(r"^([0-9?]+x)*", "", type) for type in types]
    return f"""func.func @main({", ".join(f"%t{i}: tensor<{t}>" for i, t in enumerate(types))}) -> tensor<{output}> {{
      %r = linalg.generic {{indexing_maps = [{listed}], iterator_types = [{iterators}]}}
          ins({", ".join(f"%t{i}" for i in range(len(inputs)))} : {", ".join(f"tensor<{t}>" for t in inputs)})
          outs(%t{len(inputs)} : tensor<{output}>) {{
      ^bb0({", ".join(f"%e{i}: {e}" for i, e in enumerate(elements))}):
        {body}
        linalg.yield %y : {elements[-1]}
      }} -> tensor<{output}>
      return %r : tensor<{output}>
    }}"""


@pytest.mark.parametrize(("narrow", "wide"), [("i8", "i32"), ("i32", "i32"), ("i64", "i64"), ("i16", "i16")])
def test_integer_products_wrap_exactly(narrow, wide):
    info = np.iinfo(DTYPES[narrow])
    a, b = (RANDOM.integers(info.min, info.max, shape, info.dtype) for shape in ((9, 70), (70, 11)))
    c = RANDOM.integers(-9, 9, (9, 11), DTYPES[wide])
    source = f"""func.func @main(%a: tensor<?x?x{narrow}>, %b: tensor<?x?x{narrow}>, %c: tensor<?x?x{wide}>) -> tensor<?x?x{wide}> {{
      %r = linalg.matmul ins(%a, %b : tensor<?x?x{narrow}>, tensor<?x?x{narrow}>) outs(%c : tensor<?x?x{wide}>) -> tensor<?x?x{wide}>
      return %r : tensor<?x?x{wide}>
    }}"""
    np.testing.assert_array_equal(run(source, a, b, c), a.astype(c.dtype) @ b.astype(c.dtype) + c)
    with pytest.raises(tilewright.Error, match="sizes do not match"):
        run(source, a, a, c)


def test_a_convolution_too_large_for_one_box():
    signal, taps = RANDOM.random(9000), RANDOM.random(300)
    body = "%p = arith.mulf %e0, %e1 : f64\n%y = arith.addf %e2, %p : f64"
    source = generic(["2 * i + j", "j", "i"], "pr", ["?xf64", "?xf64"], "?xf64", body)
    np.testing.assert_allclose(run(source, signal, taps, np.zeros(4351)), np.correlate(signal, taps)[::2])
    with pytest.raises(tilewright.Error, match="index 9001 is out of bounds"):
        run(source, signal, taps, np.zeros(4352))


def test_outputs_that_overlap_accumulate():
    a, b = RANDOM.integers(0, 9, 30), RANDOM.integers(0, 9, 200)
    body = "%p = arith.muli %e0, %e1 : i64\n%y = arith.addi %e2, %p : i64"
    source = generic(["i", "j", "i + j"], "pp", ["30xi64", "200xi64"], "229xi64", body)
    np.testing.assert_array_equal(run(source, a, b, np.zeros(229, np.int64)), np.convolve(a, b))


def test_a_reduction_whose_order_matters():
    digits = RANDOM.integers(0, 9, (5, 7))
    body = "%ten = arith.constant 10 : i64\n%p = arith.muli %e1, %ten : i64\n%y = arith.addi %p, %e0 : i64"
    result = run(generic(["i, j", "i"], "pr", ["5x7xi64"], "5xi64", body), digits, np.zeros(5, np.int64))
    assert result.tolist() == [int("".join(map(str, row))) for row in digits]


def test_a_gather_fails_only_in_the_lanes_that_reach_it():
    body = """%c = arith.constant 0 : index
        %ok = arith.cmpi sge, %e0, %c : index
        %y = scf.if %ok -> index {
          %v = tensor.extract %t0[%e0] : tensor<4xindex>
          scf.yield %v : index
        } else { scf.yield %c : index }"""
    source = generic(["i", "i"], "p", ["4xindex"], "4xindex", body)
    assert run(source, np.int64([3, -5, 0, 2]), np.zeros(4, np.int64)).tolist() == [2, 0, 3, 0]
    with pytest.raises(tilewright.Error, match="index 4 is out of bounds for dimension 0 of size 4"):
        run(source, np.int64([3, -5, 4, 2]), np.zeros(4, np.int64))


def test_each_lane_loops_for_as_long_as_it_needs():
    body = """%zero = arith.constant 0 : i64
        %one = arith.constant 1 : i64
        %sum = scf.for %n = %zero to %e0 step %one iter_args(%t = %zero) -> i64 : i64 {
          %u = arith.addi %t, %n : i64
          scf.yield %u : i64
        }
        %y, %rest = scf.while (%a = %sum, %b = %e1) : (i64, i64) -> (i64, i64) {
          %more = arith.cmpi ne, %b, %zero : i64
          scf.condition(%more) %a, %b : i64, i64
        } do {
        ^bb0(%a: i64, %b: i64):
          %m = arith.remsi %a, %b : i64
          scf.yield %b, %m : i64, i64
        }"""
    n, other = RANDOM.integers(0, 30, (2, 40))
    result = run(generic(["i", "i"], "p", ["40xi64"], "40xi64", body), n, other)
    np.testing.assert_array_equal(result, np.gcd(n * (n - 1) // 2, other))


def test_folding_a_transpose_copies_nothing():
    source = generic(["j, i", "i, j"], "pp", ["3x5xf32"], "5x3xf32", "").replace("yield %y", "yield %e0")
    weight = RANDOM.random((3, 5), np.float32)
    (result,) = reference.evaluate(
        ops_of(parse(source), GenericOp)[0], [weight, np.zeros((5, 3), np.float32)]
    )
    np.testing.assert_array_equal(result, weight.T)
    assert np.shares_memory(result, weight)


@pytest.mark.parametrize("count", [1, 2, 7, 16, 37])
def test_sort_is_stable(count):
    source = """func.func @main(%k: tensor<2x?xi64>, %v: tensor<2x?xi64>) -> tensor<2x?xi64> {
      %r:2 = tm_tensor.sort dimension(1) outs(%k, %v : tensor<2x?xi64>, tensor<2x?xi64>) {
      ^bb0(%a: i64, %b: i64, %c: i64, %d: i64):
        %less = arith.cmpi sle, %a, %b : i64
        tm_tensor.yield %less : i1
      } -> tensor<2x?xi64>, tensor<2x?xi64>
      return %r#1 : tensor<2x?xi64>
    }"""
    keys = RANDOM.integers(0, 6, (2, count))
    np.testing.assert_array_equal(
        run(source, keys, np.indices(keys.shape)[1]), np.argsort(keys, kind="stable")
    )


def test_a_subview_writes_through_to_the_argument():
    source = """func.func @main(%m: memref<6x8xf32>, %row: index) -> index {
      %s = memref.subview %m[%row, 1] [2, 3] [2, 3] : memref<6x8xf32> to memref<2x3xf32, strided<[16, 3], offset: ?>>
      %one = arith.constant 1.0 : f32
      linalg.fill ins(%one : f32) outs(%s : memref<2x3xf32, strided<[16, 3], offset: ?>>)
      %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %s : memref<2x3xf32, strided<[16, 3], offset: ?>> -> memref<f32>, index, index, index, index, index
      return %offset : index
    }"""
    memory, expected = np.zeros((2, 6, 8), np.float32)
    expected[3::2, 1::3] = 1
    assert run(source, memory, 3) == 25
    np.testing.assert_array_equal(memory, expected)
    with pytest.raises(tilewright.Error, match="out of bounds for dimension 0"):
        run(source, memory, 4)


def test_freed_memory_cannot_be_read():
    source = """func.func @main() -> f32 {
      %m = memref.alloc() : memref<f32>
      memref.dealloc %m : memref<f32>
      %x = memref.load %m[] : memref<f32>
      return %x : f32
    }"""
    with pytest.raises(tilewright.Error, match=r":4:.*used after its dealloc"):
        run(source)


def test_one_array_may_be_passed_as_two_memrefs():
    source = """func.func @main(%a: memref<i64>, %b: memref<i64>) -> i64 {
      %seven = arith.constant 7 : i64
      memref.store %seven, %a[] : memref<i64>
      %x = memref.load %b[] : memref<i64>
      return %x : i64
    }"""
    memory = np.zeros((), np.int64)
    assert run(source, memory, memory) == memory == 7
