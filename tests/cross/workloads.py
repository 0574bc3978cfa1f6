"""Small forms of the benchmark's workloads, on ragged shapes. Each is a program and its arguments."""

import re
from collections.abc import Iterator

import numpy as np

from tilewright import Module
from tilewright.elements import DTYPES, FLOATS, Array

Shapes = list[tuple[int, ...]]


def _tensor(shape: tuple[int, ...], element: str, dynamic: bool = False) -> str:
    return f"tensor<{''.join('?x' if dynamic else f'{size}x' for size in shape)}{element}>"


def named(
    op: str,
    inputs: Shapes,
    output: tuple[int, ...],
    element: str = "f32",
    total: str = "f32",
    dynamic: bool = False,
) -> tuple[str, Shapes]:
    """A linalg op on its arguments, the last of which it writes a copy of. `op` may hold `$` for the operands."""
    types, result = [_tensor(shape, element, dynamic) for shape in inputs], _tensor(output, total, dynamic)
    names = [f"%a{position}" for position in range(len(inputs))]
    operands = f"ins({', '.join(names)} : {', '.join(types)}) outs(%out : {result})"
    arguments = "".join(f"{name}: {type}, " for name, type in zip(names, types))
    line = (op if "$" in op else f"{op} $ -> RESULT").replace("$", operands).replace("RESULT", result)
    return (
        f"func.func @main({arguments}%out: {result}) -> {result} {{\n%r = linalg.{line}\nreturn %r : {result} }}",
        [*inputs, output],
    )


def with_weights(program: tuple[str, Shapes]) -> tuple[str, Shapes]:
    """The same with a constant as the second operand, which the compiler may then pack."""
    text, (first, second, *rest) = program
    type = re.search(r"%a1: (tensor<\w+>), ", text)
    values = np.random.default_rng(1).integers(-3, 4, second).astype(np.float32).tobytes().hex()
    constant = f'%a1 = arith.constant dense<"0x{values}"> : {type[1]}\n%r ='
    return text.replace(type[0], "").replace("%r =", constant), [first, *rest]


def workloads(m: int, n: int, k: int) -> Iterator[tuple[str, tuple[str, Shapes]]]:
    product = [(m, k), (k, n)], (m, n)
    for element, total in [
        ("f32", "f32"),
        ("f64", "f64"),
        ("bf16", "f32"),
        ("f16", "f32"),
        ("i8", "i32"),
        ("i16", "i32"),
        ("i32", "i32"),
    ]:
        yield f"matmul_{element}", named("matmul", *product, element, total)
    yield "matmul_dynamic", named("matmul", *product, dynamic=True)
    yield "matmul_i8_dynamic", named("matmul", *product, "i8", "i32", dynamic=True)
    yield "matmul_weights", with_weights(named("matmul", *product))
    yield "batch_matmul", named("batch_matmul", [(3, m, k), (3, k, n)], (3, m, n))
    yield "matvec", named("matvec", [(m, k), (k,)], (m,))
    yield "vecmat", named("vecmat", [(k,), (k, n)], (n,))
    convolution = named("conv_2d_nchw_fchw", [(1, 5, 11, n + 2), (m, 5, 3, 3)], (1, m, 9, n))
    yield "conv_nchw", convolution
    yield "conv_weights", with_weights(convolution)
    yield (
        "conv_nhwc",
        named(
            "conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}",
            [(1, 9, 13, k), (3, 3, k, n)],
            (1, 4, 6, n),
        ),
    )
    yield (
        "pooling",
        named(
            "pooling_nchw_max {strides = dense<2> : tensor<2xi64>}",
            [(1, 3, 7, 2 * n + 1), (3, 3)],
            (1, 3, 3, n),
        ),
    )
    for dynamic, suffix in ((False, ""), (True, "_dynamic")):
        yield f"softmax{suffix}", named("softmax dimension(1) $ -> RESULT", [(m, n)], (m, n), dynamic=dynamic)
        yield (
            f"transpose{suffix}",
            named("transpose $ permutation = [1, 0]", [(m, n)], (n, m), dynamic=dynamic),
        )
        yield f"tanh{suffix}", named("tanh", [(m, n)], (m, n), dynamic=dynamic)
        yield f"add_i8{suffix}", named("add", [(m, n), (m, n)], (m, n), "i8", "i8", dynamic)
        yield (
            f"column_sums{suffix}",
            named("reduce { arith.addf } $ dimensions = [0]", [(m, n)], (n,), dynamic=dynamic),
        )


def arguments_for(module: Module, shapes: Shapes) -> list[Array]:
    """Floats are small whole numbers, so that a sum is the same in any order."""
    random = np.random.default_rng(0)
    return [
        random.integers(*((-3, 4) if type.element in FLOATS else (-128, 128)), shape).astype(
            DTYPES[type.element]
        )
        for type, shape in zip(module.signatures["main"].arguments, shapes)
    ]


def assert_agrees(actual: Array, expected: Array) -> None:
    np.testing.assert_allclose(
        actual.astype(np.float64),
        expected.astype(np.float64),
        rtol=1e-5 * (actual.dtype.kind != "i"),
        atol=1e-4 * (actual.dtype.kind != "i"),
    )
