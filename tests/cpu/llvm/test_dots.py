"""`tw.dot`. Instructions that this machine lacks are replaced by definitions written from Intel's pseudocode."""

import re

import ml_dtypes
import numpy as np
import pytest
from cross import emulator, pretend
from low_form import assembly, build, executable

from tilewright import Module

FACTORS = {
    "bf16x2": (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    "i16x2": (np.int16, np.int16),
    "i8x4": (np.int8, np.int8),
    "u8i8x4": (np.uint8, np.int8),
}


def program(kind: str, lanes: int) -> str:
    total = "f32" if kind == "bf16x2" else "i32"
    words, sums = f"{lanes}xi32", f"{lanes}x{total}"
    second = f"{lanes}xi16" if kind == "i16i8x2" else words
    return f"""
    func.func @dot(%x: memref<{words}>, %y: memref<{second}>, %z: memref<{sums}>) {{
      %c0 = arith.constant 0 : index
      %a = vector.load %x[%c0] : memref<{words}>, vector<{words}>
      %b = vector.load %y[%c0] : memref<{second}>, vector<{second}>
      %c = vector.load %z[%c0] : memref<{sums}>, vector<{sums}>
      %r = tw.dot "{kind}" %a, %b, %c : vector<{words}>, vector<{second}>, vector<{sums}> -> vector<{sums}>
      vector.store %r, %z[%c0] : memref<{sums}>, vector<{sums}>
      return
    }}"""


def check(module: Module, kind: str, lanes: int) -> None:
    random = np.random.default_rng(0)
    shape = lanes, int(kind[-1])
    if kind == "bf16x2":
        a, b = (random.integers(-100, 100, shape).astype(dtype) for dtype in FACTORS[kind])
    else:
        a, b = (
            random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)
            for dtype in FACTORS[kind]
        )
        a[0], b[0] = (
            np.iinfo(a.dtype).min or 255,
            np.iinfo(b.dtype).min,
        )  # where a saturating instruction differs
    total = random.integers(-1000, 1000, lanes).astype(np.float32 if kind == "bf16x2" else np.int32)
    expected = (a.astype(np.int64) * b.astype(np.int64)).sum(1) + total.astype(np.int64)
    module.dot(a.view(np.int32).ravel(), b.view(np.int32).ravel(), total)
    np.testing.assert_array_equal(total, expected.astype(total.dtype))


@pytest.mark.parametrize("cpu", ["host", "x86-64"])
@pytest.mark.parametrize("kind", FACTORS)
def test_any_kind_works_on_any_cpu_and_length(cpu, kind):
    check(build(program(kind, 31), cpu=cpu), kind, 31)


@pytest.mark.parametrize("cpu", ["host", "x86-64"])
@pytest.mark.parametrize("kind", ["u8i7x4", "u4i8x4", "i16i8x2"])
def test_narrower_kinds_are_exact_at_the_ends_of_their_ranges(cpu, kind):
    ends = {"u8i7x4": (255, 64, -64), "u4i8x4": (15, 127, -128), "i16i8x2": (-32768, 127, -128)}[kind]
    random, shape = np.random.default_rng(0), (31, int(kind[-1]))
    a = random.choice([ends[0], ends[0], 3], shape).astype(np.int16 if kind[0] == "i" else np.uint8)
    b, total = random.choice(ends[1:], shape).astype(np.int8), np.full(31, -1, np.int32)
    products = a.astype(int) * b
    halves = (products.reshape(31, 2, -1).sum(2) - 1).astype(np.int16).view(np.int32).ravel()
    second = b.view(f"i{shape[1]}").ravel()
    build(program(kind, 31), cpu=cpu).dot(a.view(np.int32).ravel(), second, total)
    np.testing.assert_array_equal(total, halves if kind == "u4i8x4" else products.sum(1) - 1)


def test_sdot(tmp_path):
    if not emulator.is_available("neoverse-n1"):
        pytest.skip("needs qemu-user and a cross compiler")
    check(
        Module(emulator.Emulated(executable(program("i8x4", 7), cpu="neoverse-n1"), "neoverse-n1", tmp_path)),
        "i8x4",
        7,
    )


@pytest.mark.parametrize(
    ("cpu", "kind", "lanes", "pattern"),
    [
        ("znver4", "bf16x2", 16, r"vdpbf16ps.*zmm"),
        ("sapphirerapids", "bf16x2", 8, r"vdpbf16ps.*ymm"),
        ("cascadelake", "i16x2", 16, r"vpdpwssd.*zmm"),
        ("alderlake", "i16x2", 8, r"\{vex\}\s+vpdpwssd.*ymm"),
        ("haswell", "i16x2", 8, r"vpmaddwd.*ymm"),
        ("neoverse-n1", "i8x4", 4, r"sdot\s+v\d+\.4s"),
        # Only the signed operand may be in memory, and that must be the second argument, in %rdx.
        ("cascadelake", "u8i8x4", 16, r"vpdpbusd\s+\(%rdx\), %zmm"),
        ("alderlake", "u8i8x4", 8, r"\{vex\}\s+vpdpbusd\s+\(%rdx\), %ymm"),
    ],
)
def test_the_instruction_is_selected(cpu, kind, lanes, pattern):
    assert re.search(pattern, assembly(program(kind, lanes), cpu=cpu))


@pytest.mark.parametrize("cpu", ["znver4", "skylake-avx512"])
@pytest.mark.parametrize("kind", ["bf16x2", "i16x2", "u8i8x4"])
def test_operands_reach_the_intrinsic_in_its_order(cpu, kind):
    with pretend.processor(cpu):
        check(build(program(kind, 16)), kind, 16)
