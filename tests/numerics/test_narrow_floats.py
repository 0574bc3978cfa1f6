import ml_dtypes
import numpy as np
import pytest
from numerics.accuracy import samples
from numerics.elementwise import Kernel, assert_same, compile_kernels, every_value

from tilewright.elements import FLOATS

NARROW = [type for type, dtype in FLOATS.items() if dtype.itemsize < 4]


def grid(type):
    """The finite values of a type, ascending, as f64."""
    values = every_value(type).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


def around_ties(type, dtype):
    ties = ((grid(type)[1:] + grid(type)[:-1]) / 2).astype(dtype)
    return np.nextafter(ties, dtype(-np.inf)), ties, np.nextafter(ties, dtype(np.inf))


def test_casts_agree_with_ml_dtypes(cpu):
    types = NARROW if cpu == "host" else ["f16", "bf16"]
    kernels = {("up", type): Kernel.cast("arith.extf", type, "f32") for type in types}
    kernels |= {("down", type): Kernel.cast("arith.truncf", "f32", type) for type in types}
    runs = compile_kernels(kernels, cpu)
    for type in types:
        codes = every_value(type)
        assert_same(runs["up", type](codes), codes.astype(np.float32), codes)
        x = np.concatenate([*around_ties(type, np.float32), codes.astype(np.float32), samples("f32", 20_000)])
        assert_same(runs["down", type](x), x.astype(FLOATS[type]), x)


def test_f64_rounds_once():
    types = ["f16", "bf16", "f8E4M3FN", "f8E5M2FNUZ", "f4E2M1FN"]
    for type, run in compile_kernels({t: Kernel.cast("arith.truncf", "f64", t) for t in types}).items():
        below, ties, above = around_ties(type, np.float64)
        np.testing.assert_array_equal(run(below).astype(np.float64), grid(type)[:-1])
        np.testing.assert_array_equal(run(above).astype(np.float64), grid(type)[1:])
        assert_same(run(ties), ties.astype(FLOATS[type]), ties)


@pytest.mark.parametrize("source", ["i32", "i64"])
def test_wide_integers_round_once(source):
    runs = compile_kernels({op: Kernel.cast(f"arith.{op}", source, "bf16") for op in ("sitofp", "uitofp")})
    width = int(source[1:])
    for op, sign, top in [("sitofp", 1, width - 2), ("sitofp", -1, width - 2), ("uitofp", 1, width - 1)]:
        tie = (1 << top) + (1 << top - 8)
        n = np.array([sign * value % 2**width for value in (tie - 1, tie, tie + 1, 3)], f"uint{width}")
        expected = sign * np.array([2.0**top, 2.0**top, 2.0**top * (1 + 2**-7), 3])
        np.testing.assert_array_equal(runs[op](n.view(f"int{width}")).astype(np.float64), expected)


def test_each_op_rounds_to_its_type():
    types = ["f16", "bf16", "f8E5M2", "f8E4M3FNUZ"]
    bodies = {
        t: f"%p = arith.mulf %a, %b : {t}\n%s = arith.addf %p, %a : {t}\n%r = arith.divf %s, %b : {t}"
        for t in types
    }
    kernels = {("arithmetic", t): Kernel(bodies[t], (t, t), t) for t in types}
    kernels |= {("less", t): Kernel(f"%r = arith.cmpf olt, %a, %b : {t}", (t, t), "i1") for t in types}
    kernels["isnormal"] = Kernel("%r = math.isnormal %a : f16", ("f16",), "i1")
    runs = compile_kernels(kernels)
    for type in types:
        a, b = np.random.default_rng(0).choice(every_value(type), (2, 20_000))
        assert_same(runs["arithmetic", type](a, b), (a * b + a) / b, a, b)
        assert_same(runs["less", type](a, b), a.astype(np.float32) < b.astype(np.float32), a, b)
    x = every_value("f16")
    assert_same(runs["isnormal"](x), np.isfinite(x) & (abs(x) >= 2.0**-14), x)


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_rounding_modes(type):
    modes = ["downward", "upward", "toward_zero", "to_nearest_away"]
    runs = compile_kernels({mode: Kernel.cast("arith.truncf", "f32", type, mode) for mode in modes})
    x = np.concatenate([*around_ties(type, np.float32), samples("f32", 4000)])
    x = x[~np.isnan(x)]
    values = np.concatenate([[-np.inf], grid(type), [np.inf]])
    down, up = values[np.searchsorted(values, x, "right") - 1], values[np.searchsorted(values, x, "left")]
    away = np.where(x - down == up - x, np.where(x < 0, down, up), x.astype(FLOATS[type]).astype(np.float64))
    for mode, expected in zip(modes, [down, up, np.where(x < 0, up, down), away]):
        np.testing.assert_array_equal(runs[mode](x).astype(np.float64), expected, mode)


def test_scaled_casts():
    up = Kernel(
        "%r = arith.scaling_extf %a, %b : f4E2M1FN, f8E8M0FNU to f32", ("f4E2M1FN", "f8E8M0FNU"), "f32"
    )
    down = Kernel("%r = arith.scaling_truncf %a, %b : f32, f32 to f4E2M1FN", ("f32", "f32"), "f4E2M1FN")
    runs = compile_kernels({"up": up, "down": down})
    x, scale = (array.ravel() for array in np.meshgrid(every_value("f4E2M1FN"), every_value("f8E8M0FNU")))
    assert_same(runs["up"](x, scale), x.astype(np.float32) * scale.astype(np.float32), x, scale)
    x = np.linspace(-30, 30, 101, dtype=np.float32)
    # Only the exponent of a scale counts.
    assert_same(runs["down"](x, np.full_like(x, 7.5)), (x / 4).astype(ml_dtypes.float4_e2m1fn), x)
