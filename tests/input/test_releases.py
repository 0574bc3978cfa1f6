"""Forms that differ between MLIR's releases, or that only some of its tools print."""

import numpy as np
import pytest

import tilewright
from tilewright import Error

on_both = pytest.mark.parametrize("target", ["reference", "cpu"])


def atomic(kind, type, other=""):
    return f"""func.func @main(%a: {type}, %b: {type}) -> {type} {{
      %m = memref.alloc() : memref<{type}>
      memref.store %a, %m[] : memref<{type}>
      %old = "memref.atomic_rmw"(%b, %m) <{{kind = {kind} : i64}}> : ({type}, memref<{type}>) -> {type}
      %new = memref.load %m[] : memref<{type}>
      {other}
      return %new : {type}
    }}"""


ONLY_OLD = '%x = "memref.atomic_rmw"(%b, %m) <{kind = 6 : i64}> : (f32, memref<f32>) -> f32'
ONLY_NEW = ONLY_OLD.replace("6", "12")


@pytest.mark.parametrize(
    "kind, type, other, expected",
    [
        (0, "f32", "", 8),
        (1, "i32", "", 8),
        (2, "f32", "", 3),  # assign up to MLIR 21; andi after, which takes no floats
        (13, "f32", "", 5),  # maxnumf
        (12, "f32", "", 15),  # mulf from MLIR 22
        (4, "i32", "", 5),  # maxs up to MLIR 21
        (15, "i32", "", 6),
        (9, "f32", ONLY_OLD, 15),
        (9, "f32", ONLY_NEW, 3),
        (9, "f32", '"memref.assume_alignment"(%m) <{alignment = 4 : i32}> : (memref<f32>) -> ()', 15),
    ],
)
def test_an_atomic_kind_is_read_as_the_release_that_the_text_shows(kind, type, other, expected):
    assert tilewright.compile(atomic(kind, type, other), "reference").main(5, 3) == expected


@pytest.mark.parametrize(
    "kind, type, names", [(9, "f32", "'mulf'.*'minnumf'"), (3, "f32", "'maximumf'"), (10, "i32", "'muli'")]
)
def test_an_ambiguous_atomic_kind_is_refused(kind, type, names):
    with pytest.raises(Error, match=f"4:14: error: kind {kind} is {names}.*custom syntax"):
        tilewright.compile(atomic(kind, type))


def test_the_reductions_of_affine_parallel_are_renumbered_too():
    source = """func.func @main(%a: f32) -> (f32, f32) {
      %r:2 = "affine.parallel"() <{lowerBoundsGroups = dense<1> : tensor<1xi32>, lowerBoundsMap = affine_map<() -> (0)>,
          reductions = [9, 6], steps = [1], upperBoundsGroups = dense<1> : tensor<1xi32>, upperBoundsMap = affine_map<() -> (3)>}> ({
      ^bb0(%i: index):
        "affine.yield"(%a, %a) : (f32, f32) -> ()
      }) : () -> (f32, f32)
      return %r#0, %r#1 : f32, f32
    }"""
    assert tilewright.compile(source).main(2.0) == (8, 2)
    with pytest.raises(Error, match="kind 9 is 'mulf'"):
        tilewright.compile(source.replace("[9, 6]", "[9, 0]"))


def test_the_index_dialect():
    a, b, wrap = -7, 3, 2**64
    expected = {
        "add": -4, "sub": -10, "mul": -21, "divs": -2, "divu": (wrap - 7) // 3, "ceildivs": -2,
        "ceildivu": -(-(wrap - 7) // 3), "floordivs": -3, "rems": -1, "remu": (wrap - 7) % 3, "maxs": 3, "maxu": -7,
        "mins": -7, "minu": 3, "shl": -56, "shrs": -1, "shru": (wrap - 7) >> 3, "and": 1, "or": -5, "xor": -6,
    }  # fmt: skip
    types = ", ".join(["index"] * (len(expected) + 3) + ["i1"] * 3)
    source = f"""func.func @main(%a: index, %narrow: i8) -> ({types}) {{
      %b = index.constant {b}
      {" ".join(f"%{name} = index.{name} %a, %b" for name in expected)}
      %signed = index.casts %narrow : i8 to index
      %unsigned = index.castu %narrow : i8 to index
      %bits = index.sizeof
      %less = index.cmp slt(%a, %b)
      %below = "index.cmp"(%a, %b) <{{pred = #index<cmp_predicate ult>}}> : (index, index) -> i1
      %true = index.bool.constant true
      return %{", %".join(expected)}, %signed, %unsigned, %bits, %less, %below, %true : {types}
    }}"""
    assert list(map(int, tilewright.compile(source).main(a, -1))) == [
        *expected.values(),
        -1,
        255,
        64,
        1,
        0,
        1,
    ]
    with pytest.raises(Error, match="index"):
        tilewright.compile('func.func @f(%a: i8) { %r = "index.add"(%a, %a) : (i8, i8) -> i8 return }')


@pytest.mark.parametrize(
    "bits, digits, expected",
    [
        (24, "010000FEFFFF563412", [1, -2, 0x123456]),
        (24, "FEFFFF", [-2] * 3),
        (33, "0000000001" * 3, [-(2**32)] * 3),
    ],
)
def test_a_hexadecimal_constant_has_whole_bytes_for_each_element(bits, digits, expected):
    source = f"""func.func @main() -> tensor<3xi64> {{
      %c = arith.constant dense<"0x{digits}"> : tensor<3xi{bits}>
      %r = arith.extsi %c : tensor<3xi{bits}> to tensor<3xi64>
      return %r : tensor<3xi64>
    }}"""
    assert tilewright.compile(source).main().tolist() == expected


@on_both
def test_the_newest_flags(target):
    source = """func.func @main(%m: memref<2x2xf32>, %low: index, %high: index) -> (f32, f32, f32, index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %a = memref.load %m[%c0, %c1] alignment(4) invariant(true) : memref<2x2xf32>
      %b = "memref.load"(%m, %c1, %c0) <{invariant = true}> : (memref<2x2xf32>, index, index) -> f32
      %v = vector.load %m[%c0, %c0] : memref<2x2xf32>, vector<2x2xf32>
      %s = vector.multi_reduction <add>, %v, %a fastmath<fast> [0, 1] : vector<2x2xf32> to f32
      %t = "vector.multi_reduction"(%v, %s) <{fastmath = #arith.fastmath<none>, kind = #vector.kind<add>,
          reduction_dims = array<i64: 0, 1>}> : (vector<2x2xf32>, f32) -> f32
      %last = scf.parallel unsigned (%i) = (%low) to (%high) step (%c1) init (%c0) -> index {
        scf.reduce(%i : index) {
        ^bb0(%x: index, %y: index):
          %z = arith.maxui %x, %y : index
          scf.reduce.return %z : index
        }
      }
      return %a, %b, %t, %last : f32, f32, f32, index
    }"""
    main, m = tilewright.compile(source, target).main, np.float32([[1, 2], [3, 4]])
    assert main(m, 2**63 - 2, -(2**63) + 2) == (2, 3, 22, -(2**63) + 1)
    assert main(m, -1, 5)[-1] == 0


@pytest.mark.parametrize("part", ["func.func @main() { return }", "module { func.func @main() { return } }"])
def test_separators_are_named_when_the_parts_clash(part):
    with pytest.raises(Error, match="'// -----' separators"):
        tilewright.compile(f"{part}\r\n// -----\r\n{part}")


@on_both
def test_collapsing_a_view_whose_sizes_are_1_only_at_run_time(target):
    view = "memref<?x?x?xf32, strided<[?, ?, 1]>>"
    source = f"""func.func @main(%m: memref<?x?x?xf32>, %a: index, %b: index, %c: index) -> tensor<?xf32> {{
      %part = memref.subview %m[0, 0, 0] [%a, %b, %c] [1, 1, 1] : memref<?x?x?xf32> to {view}
      %flat = memref.collapse_shape %part [[0, 1, 2]] : {view} into memref<?xf32, strided<[?]>>
      %r = bufferization.to_tensor %flat : memref<?xf32, strided<[?]>> to tensor<?xf32>
      return %r : tensor<?xf32>
    }}"""
    main, m = tilewright.compile(source, target).main, np.arange(24, dtype="f").reshape(2, 3, 4)
    for a, b, c in [(2, 1, 1), (1, 3, 1), (2, 3, 1), (1, 1, 3), (1, 2, 4), (2, 3, 4), (0, 2, 2)]:
        np.testing.assert_array_equal(main(m, a, b, c), m[:a, :b, :c].ravel())
    for sizes in [(2, 1, 4), (2, 2, 1), (1, 2, 3)]:
        with pytest.raises(Error, match="not contiguous"):
            main(m, *sizes)
