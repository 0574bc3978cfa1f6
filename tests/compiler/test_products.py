"""Matrix products and convolutions against NumPy, on the host and on the plainest CPU of its kind."""

import numpy as np
import pytest
from programs import WORKLOADS, Program, convolved, lowered, named, normal, softmax, whole_numbers

import tilewright

WIDE = {"bf16": "f32", "f16": "f32", "i8": "i32", "i16": "i32"}


@pytest.mark.parametrize("cpu", ["host", "generic"])
@pytest.mark.parametrize("element", ["f32", "f64", "f16", "bf16", "i8", "i16", "i32", "i64"])
def test_every_type_on_a_ragged_shape(element, cpu):
    limit = 128 if element[0] == "i" else 8
    a, b = (
        whole_numbers(37, 67, element=element, limit=limit),
        whole_numbers(67, 83, element=element, limit=limit),
    )
    program = Program()
    product = program.matmul(program.argument(a), program.argument(b), WIDE.get(element, element))
    np.testing.assert_array_equal(program.run(product, cpu=cpu), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 131, 257), (3, 700, 300), (301, 5, 7), (13, 17, 9001), (149, 271, 1201)]
)
def test_shapes_that_take_different_strategies(m, n, k, is_constant):
    a, b = whole_numbers(m, k), whole_numbers(k, n)
    program = Program()
    product = program.matmul(program.argument(a), (program.constant if is_constant else program.argument)(b))
    np.testing.assert_array_equal(program.run(product, threads=3), a @ b)


def test_one_dynamic_kernel_serves_every_size():
    main = tilewright.compile(WORKLOADS / "matmul_f32_dynamic.mlir").main
    sizes = [(m, 50, 9) for m in range(20)] + [(7, n, 5) for n in (0, 1, 15, 16, 17, 63, 65, 401)]
    for m, n, k in [*sizes, (4, 4, 0), (1031, 211, 1409)]:
        a, b = whole_numbers(m, k), whole_numbers(k, n)
        np.testing.assert_array_equal(main(a, b), a @ b)


@pytest.mark.parametrize("loops", ["km,kn->mn", "mk,nk->mn", "km,nk->nm"])
def test_transposed_operands(loops):
    sizes = {"m": 70, "n": 150, "k": 190}
    arrays = [whole_numbers(*map(sizes.get, own)) for own in loops.split("->")[0].split(",")]
    program = Program()
    body = "%p = arith.mulf %a, %b : f32\n%r = arith.addf %out, %p : f32"
    product = program.generic(loops, list(map(program.argument, arrays)), body)
    np.testing.assert_array_equal(program.run(product), np.einsum(loops, *arrays))


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("channels", "taps", "stride"), [(3, 7, 2), (19, 3, 1), (24, 3, 2), (40, 1, 2), (5, 2, 1)]
)
def test_convolutions(channels, taps, stride, is_constant):
    image, filters = whole_numbers(2, channels, 15, 17), whole_numbers(37, channels, taps, taps)
    program = Program()
    weights = (program.constant if is_constant else program.argument)(filters)
    result = program.run(program.conv(program.argument(image), weights, stride))
    np.testing.assert_array_equal(result, convolved(image, filters, stride))


def test_attention():
    q, k, v = normal(3, 101, 24), normal(3, 24, 77), normal(3, 77, 40)
    program = Program()
    scores = program.softmax(program.matmul(program.argument(q), program.argument(k)))
    result = program.run(program.matmul(scores, program.argument(v)))
    np.testing.assert_allclose(result, softmax(q @ k) @ v, atol=2e-5)


def test_an_epilogue_with_a_branch_writes_one_element_for_each_sum():
    x = whole_numbers(30, 64, element="f64")
    program = Program()
    sums = program.generic("ij->i", [program.argument(x)], "%r = arith.addf %a, %out : f64")
    whole = program.insert(
        program.generic("i->i", [sums], "%r = math.cos %a : f64"), program.full([48], "f64", 7), [0]
    )
    np.testing.assert_allclose(program.run(whole), [*np.cos(x.sum(1)), *[7] * 18])


@pytest.mark.parametrize("element", ["f32", "i8"])
@pytest.mark.parametrize(
    "loops", ["mk,kab->mab", "mk,bka->mab", "kab,mk->mab", "cmk,ckab->cmab", "mk,kcab->mcab"]
)
def test_columns_in_small_groups_are_one_loop(loops, element):
    sizes, sources = {"m": 9, "k": 200, "a": 3, "b": 2, "c": 5}, loops.split("->")[0].split(",")
    arrays = [whole_numbers(*map(sizes.get, own), element=element) for own in sources]
    program = Program()
    operands = [(program.argument if "m" in own else program.constant)(x) for own, x in zip(sources, arrays)]
    body = {
        "f32": "%p = arith.mulf %a, %b : f32\n%r = arith.addf %out, %p : f32",
        "i8": """%x = arith.extsi %a : i8 to i32
                 %y = arith.extsi %b : i8 to i32
                 %p = arith.muli %x, %y : i32
                 %r = arith.addi %out, %p : i32""",
    }
    product = program.generic(loops, operands, body[element], WIDE.get(element), start=3)
    np.testing.assert_array_equal(program.run(product), np.einsum(loops, *arrays, dtype=float) + 3)
    generics = named(lowered(program.text(product), "graph", cpu="znver3"), "linalg.generic")
    widths = [op.res[0].type.get_shape()[-1] for op in generics if any(op.reductions)]
    assert widths and all(width % 6 == 0 for width in widths)
