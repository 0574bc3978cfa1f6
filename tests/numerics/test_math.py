import math
from fractions import Fraction

import numpy as np
import pytest
from numerics.accuracy import FUNCTIONS, edge_values, kernel, samples, ulp_errors, worst_error
from numerics.elementwise import Kernel, assert_same, compile_kernels

from tilewright.elements import FLOATS

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a float wider than f64")

WIDE = ["f32", "f64"]


def all_pairs(type, count=4000):
    left, right = (grid.ravel() for grid in np.meshgrid(edge_values(type), edge_values(type)))
    x = samples(type, count)
    return np.concatenate([left, x]), np.concatenate([right, np.random.default_rng(1).permutation(x)])


@pytest.mark.parametrize("type", WIDE)
def test_every_function_keeps_its_bound(cpu, type):
    # These use every building block that depends on the fused multiply-add.
    names = FUNCTIONS if cpu == "host" else ["exp", "powf", "sin", "tanh", "erf"]
    for name, run in compile_kernels({name: kernel(name, type) for name in names}, cpu).items():
        error, arguments = worst_error(run, name, type, 8000)
        assert error <= FUNCTIONS[name][1 + WIDE.index(type)], (name, arguments)


def test_narrow_functions_round_almost_correctly():
    cases = [(name, type) for name in ("exp", "log", "tanh", "erf") for type in ("f16", "bf16", "f8E4M3FN")]
    for case, run in compile_kernels({case: kernel(*case) for case in cases}).items():
        error, arguments = worst_error(run, *case, 0)
        assert error <= 0.501, (case, arguments)


@pytest.mark.parametrize("type", WIDE)
def test_results_that_the_type_can_hold_are_exact(type):
    runs = compile_kernels({name: kernel(name, type) for name in ("exp2", "log2", "log10", "cbrt", "powf")})
    info, n = np.finfo(FLOATS[type]), np.arange(1, 11, dtype=FLOATS[type])
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(info.dtype.type(1), exponents)
    assert_same(runs["exp2"](exponents.astype(n.dtype)), powers)
    assert_same(runs["log2"](powers), exponents.astype(n.dtype))
    assert_same(runs["log10"](np.cumprod(np.full_like(n, 10))), n)
    assert_same(runs["cbrt"](-n * n * n), -n)
    base, exponent = (grid.ravel() for grid in np.meshgrid(np.arange(-10, 11), np.arange(8)))
    assert_same(
        runs["powf"](base.astype(n.dtype), exponent.astype(n.dtype)), (base**exponent).astype(n.dtype)
    )


@pytest.mark.parametrize("type", WIDE)
def test_exact_ops(cpu, type):
    def round_away(x):
        return np.where(abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x))

    info = np.finfo(FLOATS[type])
    roundings = {
        "floor": np.floor,
        "ceil": np.ceil,
        "trunc": np.trunc,
        "roundeven": np.rint,
        "round": round_away,
    }
    classes = {"isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite}
    classes["isnormal"] = lambda x: np.isfinite(x) & (abs(x) >= info.smallest_normal)
    kernels = {name: Kernel.of(f"math.{name}", type) for name in roundings}
    kernels |= {name: Kernel(f"%r = math.{name} %a : {type}", (type,), "i1") for name in classes}
    kernels["remf"] = Kernel.of("arith.remf", type, 2)
    kernels["clampf"] = Kernel(f"%r = math.clampf %a to [%b, %c] : {type}", (type,) * 3, type)
    runs = compile_kernels(kernels, cpu)
    x, y = all_pairs(type)
    halves = np.array([0.5 - info.epsneg / 2, 2.0**info.nmant - 0.5, 2.0**info.nmant + 1], x.dtype)
    values = np.concatenate([x, halves, -halves])
    for name, function in (roundings | classes).items():
        assert_same(runs[name](values), function(values), values)
    assert_same(runs["remf"](x, y), np.fmod(x, y), x, y)
    assert_same(runs["clampf"](x, np.full_like(x, -1), np.full_like(x, 2)), np.clip(x, -1, 2), x)


@pytest.mark.parametrize("type", WIDE)
def test_fma_rounds_once(cpu, type):
    run = compile_kernels({"fma": Kernel.of("math.fma", type, 3)}, cpu)["fma"]
    a, b = all_pairs(type, 1000)
    for c in (-(a * b), np.roll(a, 7)):
        finite = np.isfinite(a) & np.isfinite(b) & np.isfinite(c)
        found = run(a, b, c)
        assert_same(found[~finite], (a.astype(np.longdouble) * b + c).astype(a.dtype)[~finite])
        normal = np.isfinite(found) & (abs(found) >= np.finfo(a.dtype).smallest_normal)
        for x, y, z, result in zip(*(array[normal] for array in (a, b, c, found))):
            exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
            assert abs(Fraction(float(result)) - exact) <= Fraction(float(np.spacing(abs(result) / 2))), (
                x,
                y,
                z,
            )


@pytest.mark.parametrize("type", WIDE)
def test_constant_exponents(type):
    def with_constant(op, number, kind):
        types = type if kind == type else f"{type}, {kind}"
        return Kernel(f"%y = arith.constant {number} : {kind}\n%r = {op} %a, %y : {types}", (type,), type)

    kernels = {
        y: with_constant("math.powf", y, type)
        for y in (0.0, 1.0, 2.0, 3.0, 4.0, -1.0, -2.0, 0.5, -0.5, 1.5, 7.0)
    }
    kernels |= {n: with_constant("math.fpowi", n, "i32") for n in (5, -33)}
    x = samples(type, 4000)
    for y, run in compile_kernels(kernels).items():
        errors = ulp_errors(run(x), np.power, [x, np.full_like(x, y)])
        assert errors.max() <= 3, (y, x[errors.argmax()])


def test_an_integer_exponent_keeps_its_parity():
    run = compile_kernels({0: Kernel("%r = math.fpowi %a, %b : f64, i64", ("f64", "i64"), "f64")})[0]
    x, n = np.array([-1, -1, -2, -0.0, math.nan]), np.array([2**60 + 1, 2**60, -3, -1, 0])
    assert_same(run(x, n), np.array([-1, 1, -0.125, -math.inf, 1]))


def test_saturating_functions_never_pass_one(cpu):
    x = np.linspace(3, 12, 100_000, dtype=np.float32)
    for run in compile_kernels({name: kernel(name, "f32") for name in ("tanh", "erf")}, cpu).values():
        assert run(x).max() == 1
        assert (run(-x[x > 9.1]) == -1).all()


def test_slow_paths_work_in_a_ragged_end():
    runs = compile_kernels({"sin": kernel("sin", "f32"), "remf": Kernel.of("arith.remf", "f32", 2)}, size=19)
    x, y = all_pairs("f32", 400)
    assert ulp_errors(runs["sin"](x), np.sin, [x]).max() <= 2
    assert_same(runs["remf"](x, y), np.fmod(x, y), x, y)
