"""The reference's arithmetic against Python's integers and fractions."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import tilewright
from tilewright.elements import DTYPES


def apply(op: str, *arrays: np.ndarray, element: str, result: str | None = None) -> np.ndarray:
    type = f"tensor<?x{element}>"
    out = type if result is None else f"tensor<?x{result}>"
    names = [f"%a{position}" for position in range(len(arrays))]
    spelled = f"{op} {', '.join(names)}" if "%" not in op else op
    types = type if result is None or "cmp" in op else f"{type} to {out}"
    source = f"""func.func @main({", ".join(f"{name}: {type}" for name in names)}) -> {out} {{
      %r = {spelled} : {types}
      return %r : {out}
    }}"""
    return tilewright.compile(source, target="reference").main(*arrays)


def stored(numbers, bits: int) -> np.ndarray:
    dtype = DTYPES[f"i{bits}"]
    return np.array([number % 2**bits for number in numbers], f"u{dtype.itemsize}").view(dtype)


def toward_zero(a: int, b: int) -> int:
    return math.trunc(Fraction(a, b)) if b else 0


def integer_ops(bits: int):
    def u(x: int) -> int:
        return x % 2**bits

    return {
        "arith.addi": lambda a, b: a + b,
        "arith.muli": lambda a, b: a * b,
        "arith.divsi": toward_zero,
        "arith.divui": lambda a, b: toward_zero(u(a), u(b)),
        "arith.floordivsi": lambda a, b: b and a // b,
        "arith.ceildivsi": lambda a, b: b and -(-a // b),
        "arith.ceildivui": lambda a, b: b and -(-u(a) // u(b)),
        "arith.remsi": lambda a, b: b and a - b * toward_zero(a, b),
        "arith.remui": lambda a, b: b and u(a) % u(b),
        "arith.maxsi": max,
        "arith.minui": lambda a, b: min(u(a), u(b)),
        "arith.shli": lambda a, b: a << min(u(b), bits),
        "arith.shrsi": lambda a, b: a >> min(u(b), bits),
        "arith.shrui": lambda a, b: u(a) >> min(u(b), bits),
        "math.ipowi": lambda a, b: pow(a, b, 2**bits) if b >= 0 else a ** (-b % 2) * (abs(a) == 1),
        "math.absi %a0": lambda a, _: abs(a),
        "math.ctlz %a0": lambda a, _: bits - u(a).bit_length(),
        "math.cttz %a0": lambda a, _: (a & -a).bit_length() - 1 if a else bits,
        "math.ctpop %a0": lambda a, _: u(a).bit_count(),
    }


@pytest.mark.parametrize("bits", [1, 4, 8, 32, 64])
def test_integer_ops_at_the_edges(bits):
    low = -(2 ** (bits - 1))
    edges = [
        n for n in {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, bits - 1, bits, -low - 1} if low <= n < -low
    ]
    pairs = list(product(edges, edges))
    left, right = (stored(side, bits) for side in zip(*pairs))
    for name, function in integer_ops(bits).items():
        expected = stored([function(a, b) for a, b in pairs], bits)
        assert apply(name, left, right, element=f"i{bits}").tobytes() == expected.tobytes(), name


def test_maximum_and_minimum_order_zeros_and_treat_nan_as_mlir_says():
    a, b = np.float32([0.0, -0.0, np.nan, 1]), np.float32([-0.0, 0.0, 1, np.nan])
    spelled = {
        op: list(map(str, apply(f"arith.{op}", a, b, element="f32")))
        for op in ("maximumf", "minimumf", "maxnumf")
    }
    assert spelled["maximumf"] == ["0.0", "0.0", "nan", "nan"]
    assert spelled["minimumf"] == ["-0.0", "-0.0", "nan", "nan"]
    assert spelled["maxnumf"][2:] == ["1.0", "1.0"]


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [("one", "1010"), ("ueq", "0101"), ("ule", "1101"), ("ord", "1110"), ("ogt", "0010")],
)
def test_float_comparisons(predicate, expected):
    result = apply(
        f"arith.cmpf {predicate},",
        np.float32([0, 1, 2, np.nan]),
        np.float32([1] * 4),
        element="f32",
        result="i1",
    )
    assert "".join(map(str, result.astype(int))) == expected


def test_floats_saturate_when_they_become_integers():
    x = np.float32([np.nan, np.inf, -np.inf, 2.0**63, -1.9, 300])
    assert apply("arith.fptosi", x, element="f32", result="i64").tolist() == [
        0,
        2**63 - 1,
        -(2**63),
        2**63 - 1,
        -1,
        300,
    ]
    assert apply("arith.fptoui", x, element="f32", result="i8").view(np.uint8).tolist() == [
        0,
        255,
        0,
        255,
        0,
        255,
    ]


def test_narrowing_rounds_once():
    just_over_a_tie = np.float64([1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-8])
    assert apply("arith.truncf", just_over_a_tie, element="f64", result="bf16").tolist() == [1 + 2.0**-7, 1]
    assert apply("arith.sitofp", np.int64([2**60 + 2**52 + 1]), element="i64", result="bf16").tolist() == [
        2.0**60 + 2.0**53
    ]


@pytest.mark.parametrize(
    ("mode", "steps"),
    [("downward", [0, -1]), ("upward", [1, 0]), ("toward_zero", [0, 0]), ("to_nearest_away", [1, -1])],
)
def test_rounding_modes(mode, steps):
    ties = np.float32([1 + 2.0**-11, -1 - 2.0**-11])
    result = apply(f"arith.truncf %a0 {mode}", ties, element="f32", result="f16")
    assert result.tolist() == [1 + steps[0] * 2.0**-10, -1 + steps[1] * 2.0**-10]


def test_fma_keeps_what_the_product_rounds_away():
    a, b = np.random.default_rng(0).random((2, 50))
    expected = [float(Fraction(x) * Fraction(y) - Fraction(x * y)) for x, y in zip(a, b)]
    assert apply("math.fma", a, b, -(a * b), element="f64").tolist() == expected


def test_round_goes_away_from_zero_only_from_a_half():
    x = np.float64([0.5, -2.5, 0.49999999999999994, 2.0**52 + 1])
    assert apply("math.round", x, element="f64").tolist() == [1, -3, 0, 2.0**52 + 1]
