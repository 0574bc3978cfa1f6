"""Each element is as accurate as a sum of its own terms, and exact where every such sum is."""

import re

import numpy as np
import pytest
from programs import Program, convolved, lowered, named, normal, whole_numbers

import tilewright
from tilewright.elements import DTYPES

MULTIPLY, SUM = "%r = arith.mulf %a, %b : f32", "%r = arith.addf %a, %out : f32"


def test_the_difference_of_equal_products_is_zero():
    program = Program()
    a, b = (program.argument(normal(3, 50)) for _ in range(2))
    body = "%p = arith.mulf %a, %a : f32\n%q = arith.mulf %b, %b : f32\n%d = arith.subf %p, %q : f32\n"
    differences = program.generic("ij,ij->ij", [a, b], body + "%r = math.sqrt %d : f32")
    sums = program.generic("ij,ij->i", [a, b], body + "%r = arith.addf %d, %out : f32")
    assert not any(result.any() for result in program.run(differences, sums))


def test_a_product_is_the_same_for_all_its_users():
    x, scale = np.abs(normal(40, 64)), np.linspace(0.55, 1.45, 64, dtype=np.float32)
    program = Program()
    v = program.generic("ij,j->ij", [program.argument(x), program.constant(scale)], MULTIPLY)
    least = program.generic("ij->i", [v], "%r = arith.minimumf %a, %out : f32", start=1e9)
    above = program.generic("ij,i->ij", [v, least], "%r = arith.subf %a, %b : f32")
    np.testing.assert_array_equal(program.run(above), x * scale - (x * scale).min(1, keepdims=True))


def test_a_sum_sees_a_shared_product_rounded():
    x = np.stack([normal(64), -normal(64)])
    program = Program()
    v = program.generic("ij,->ij", [program.argument(x), program.constant(np.array(0.37, "f"))], MULTIPLY)
    sums = program.generic("ij->j", [v], SUM)
    assert not program.run(sums, program.generic("ij->ij", [v], "%r = math.absf %a : f32"))[0].any()


def test_a_huge_feature_with_tiny_weights_costs_no_accuracy():
    weights, x = normal(1024, 1536) / 32, normal(96, 1024)
    weights[5] *= 1e-9
    x[:, 5] = 1.7e9
    program = Program()
    result = program.run(program.matmul(program.argument(x), program.constant(weights)))
    assert (np.abs(result - x.astype(float) @ weights) <= 2e-6 * (np.abs(x) @ np.abs(weights))).all()


@pytest.mark.parametrize("fill", [np.nan, -9999.0, 3e30])
def test_a_fill_value_reaches_only_its_own_windows(fill):
    image, filters = np.abs(normal(1, 32, 34, 34)), normal(32, 32, 3, 3)
    image[0, :, 15, 15], image[0, :, 20:27, 20:27] = fill, 0
    program = Program()
    result = program.run(program.conv(program.argument(image), program.constant(filters)))
    expected, terms = convolved(image, filters), convolved(np.abs(image), np.abs(filters))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    assert not (np.abs(result - expected) > 2e-6 * terms).any()


def after_product(x, weights, *steps):
    """The compiled result of ops with constants after a product, and NumPy's."""
    program = Program()
    result = program.matmul(program.argument(x), program.constant(weights))
    expected = (x.astype(float) @ weights).astype(np.float32)
    functions = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide}
    for name, number in steps:
        other = np.broadcast_to(np.float32(number), weights.shape[1]).copy()
        result = program.generic(
            "ij,j->ij", [result, program.constant(other)], f"%r = arith.{name} %a, %b : f32"
        )
        expected = functions[name](expected, other)
    return program.run(result), expected


@pytest.mark.parametrize(
    "steps", [[("divf", 49)], [("mulf", 0.1)], [("subf", 49), ("mulf", 0.3), ("addf", 1)]]
)
@pytest.mark.parametrize(
    "weights", [np.ones((49, 20), "f"), whole_numbers(49, 20) / 8], ids=["ones", "eighths"]
)
def test_an_exact_sum_is_scaled_as_written(weights, steps):
    x = np.concatenate([np.ones((1, 49), "f"), whole_numbers(30, 49)])
    np.testing.assert_array_equal(*after_product(x, weights, *steps))


BIG = 1.5 * 2**23


@pytest.mark.parametrize(
    "steps",
    [
        [("mulf", 3), ("addf", BIG), ("subf", BIG)],
        [("addf", BIG), ("subf", BIG), ("mulf", 0.3)],
        [("addf", BIG / 256), ("subf", BIG / 256 - 128), ("mulf", 0.3)],
        [("addf", BIG + np.arange(8)), ("subf", BIG + np.arange(8)), ("mulf", 0.3)],
        [("addf", BIG), ("mulf", 0.5), ("subf", BIG / 2)],
    ],
)
def test_a_constant_that_rounds_still_does(steps):
    np.testing.assert_array_equal(*after_product(np.eye(16, dtype="f"), 5 * normal(16, 8), *steps))


@pytest.mark.parametrize("steps", [[("mulf", 255.0)], [("divf", 1e-3), ("addf", 1.0)], [("mulf", 64.0)]])
def test_a_large_scale_sends_a_fill_value_to_the_right_infinity(steps):
    x = np.full((5, 16), np.finfo(np.float32).min)
    x[0] = 0
    ours, expected = after_product(x, normal(16, 8) / 32, *steps)
    assert np.isinf(expected).sum() > 16
    np.testing.assert_allclose(ours, expected, rtol=1e-4)


def test_a_whole_batch_norm_folds():
    program = Program()
    result = program.matmul(program.argument(normal(9, 16)), program.constant(normal(16, 8)))
    for seed, name in enumerate(["addf", "subf", "divf", "mulf", "addf"]):
        other = np.random.default_rng(seed).uniform(0.5, 2, 8).astype(np.float32)
        result = program.generic(
            "ij,j->ij", [result, program.constant(other)], f"%r = arith.{name} %a, %b : f32"
        )
    module = lowered(program.text(result), "graph")
    assert [len(named(module, f"arith.{name}")) for name in ("mulf", "divf", "subf", "addf")] == [1, 0, 0, 2]


@pytest.mark.parametrize(
    ("loops", "shape", "unknown"),
    [
        ("ij->j", (3_000_001, 5), [3_000_001]),
        ("ij->j", (3_000_001, 5), [3_000_001, 5]),
        ("ij->j", (3_000_001, 5), [5]),
        ("ij->j", (50_001, 300), [50_001]),
        ("ij->i", (3, 5_000_001), [3, 5_000_001]),
        ("ijk->k", (1_000_001, 3, 5), [1_000_001, 3]),
        ("ijk->k", (3, 1_000_001, 5), [1_000_001, 3]),
        ("ij,ik->jk", (1_000_001, 5), [1_000_001]),
        ("ij,ik->jk", (1_000_001, 5), []),
    ],
)
def test_a_long_sum_of_any_shape_keeps_its_digits(loops, shape, unknown):
    x = np.full(shape, 100.1, np.float32)
    program = Program()
    inputs = [program.argument(x) for _ in loops.split(",")]
    body = SUM if len(inputs) == 1 else "%p = arith.mulf %a, %b : f32\n%r = arith.addf %p, %out : f32"
    total = program.generic(loops, inputs, body)
    # The start becomes an argument, so that its size may be unknown too.
    start = program.lines.pop(0).split()[0]
    text = program.text(total).replace(") ->", f", {start}: {total.type}) ->", 1)
    for size in unknown:
        text = re.sub(rf"(?<=[<x]){size}x", "?x", text)
    result = tilewright.compile(text).main(*program.arguments, np.zeros(total.shape, np.float32))
    expected = np.einsum(loops, *[x.astype(float)] * len(inputs))
    np.testing.assert_allclose(result, expected, rtol=5e-5)


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_bf16_product_keeps_subnormal_numbers(is_constant):
    a, b = whole_numbers(24, 64, element="bf16"), whole_numbers(64, 40, element="bf16")
    program = Program()
    right = program.constant(b) if is_constant else program.argument(b)
    main = tilewright.compile(program.text(program.matmul(program.argument(a), right, "f32"))).main
    for scale in [1, 2.0**-130, 2.0**-126]:
        tiny = (a.astype(float) * scale).astype(DTYPES["bf16"])
        result = main(tiny) if is_constant else main(b, tiny)
        np.testing.assert_array_equal(result, tiny.astype(float) @ b.astype(float))
    if not is_constant:
        a, b = ((side.astype(float) * 2.0**-70).astype(DTYPES["bf16"]) for side in (a, b))
        np.testing.assert_array_equal(main(b, a), a.astype(float) @ b.astype(float))
