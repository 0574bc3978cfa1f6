"""Other shapes of the workloads' operations, drawn from a seed, to find cliffs that fixed shapes hide."""

import random
from collections.abc import Sequence

from harness.cache import CACHE, writing
from harness.cases import HERE, Case, digest

ACCUMULATORS = {"bf16": "f32", "i8": "i32"}


def tensor(shape: Sequence[object], element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def text_case(
    name: str, operation: str, text: str, shapes: Sequence[Sequence[int]], **fields: object
) -> Case:
    path = CACHE / "programs" / f"{name}_{digest(text)[:8]}.mlir"
    if not path.exists():
        with writing(path) as partial:
            partial.write_text(text)
    return Case(name, operation, path, tuple(map(tuple, shapes)), **fields)


def _contraction(op: str, left: str, right: str, result: str, element: str) -> str:
    return f"""func.func @main(%a: {left}, %b: {right}) -> {result} {{
  %zero = arith.constant {"0" if element == "i32" else "0.0"} : {element}
  %empty = tensor.empty() : {result}
  %init = linalg.fill ins(%zero : {element}) outs(%empty : {result}) -> {result}
  %result = {op} ins(%a, %b : {left}, {right}) outs(%init : {result}) -> {result}
  return %result : {result}
}}
"""


def matmul(family: str, *sizes: int, element: str = "f32") -> Case:
    """The sizes are the batch, if any, and then M, N and K. An N of 1 makes a matvec."""
    *batch, m, n, k = sizes
    wide = ACCUMULATORS.get(element, element)
    columns = [n] if n > 1 else []
    shapes = [*batch, m, k], [*batch, k, *columns]
    op = "linalg.batch_matmul" if batch else "linalg.matmul" if columns else "linalg.matvec"
    types = *(tensor(shape, element) for shape in shapes), tensor([*batch, m, *columns], wide)
    name = f"{family}_{element}_{'x'.join(map(str, sizes))}"
    return text_case(
        name, "matmul", _contraction(op, *types, wide), shapes, element=element, result_element=wide
    )


def dynamic_matmul(m: int, n: int, k: int) -> Case:
    return Case(
        f"dynamic_f32_{m}x{n}x{k}", "matmul", HERE / "workloads/matmul_f32_dynamic.mlir", ((m, k), (k, n))
    )


def conv(batch: int, channels: int, filters: int, size: int, window: int, stride: int) -> Case:
    """`size` is the height and width of the result."""
    side = (size - 1) * stride + window
    shapes = [batch, channels, side, side], [filters, channels, window, window]
    op = (
        "linalg.conv_2d_nchw_fchw "
        f"{{dilations = dense<1> : vector<2xi64>, strides = dense<{stride}> : vector<2xi64>}}"
    )
    text = _contraction(op, *map(tensor, shapes), tensor([batch, filters, size, size]), "f32")
    name = f"conv{window}x{window}_stride{stride}_{batch}x{channels}x{size}x{size}_to_{filters}"
    return text_case(name, "conv", text, shapes, stride=stride)


def _resized(operation: str, sizes: dict[str, object], shapes: Sequence[Sequence[int]], file: str) -> Case:
    """A workload with some of its text replaced, in order."""
    text = (HERE / "workloads" / file).read_text().partition("\n")[2]
    for position, old in enumerate(sizes):
        text = text.replace(old, f"${position}$")
    for position, new in enumerate(sizes.values()):
        text = text.replace(f"${position}$", str(new))
    name = f"{operation}_f32_{'_by_'.join('x'.join(map(str, shape)) for shape in shapes[:2])}"
    return text_case(name, operation, text, shapes)


def dense(m: int, n: int, k: int) -> Case:
    return _resized("dense", {"128": m, "3072": n, "768": k}, [[m, k], [k, n], [n]], "dense_tanh_f32.mlir")


def softmax(rows: int, length: int) -> Case:
    return _resized("softmax", {"1024x1024": f"{rows}x{length}"}, [[rows, length]], "softmax_f32.mlir")


def layernorm(rows: int, length: int) -> Case:
    return _resized("layernorm", {"1024": rows, "768": length}, [[rows, length]], "layernorm_f32.mlir")


def transpose(rows: int, columns: int) -> Case:
    source, result = tensor([rows, columns]), tensor([columns, rows])
    text = f"""func.func @main(%x: {source}) -> {result} {{
  %empty = tensor.empty() : {result}
  %result = linalg.transpose ins(%x : {source}) outs(%empty : {result}) permutation = [1, 0]
  return %result : {result}
}}
"""
    return text_case(f"transpose_f32_{rows}x{columns}", "transpose", text, [[rows, columns]])


def add(*shape: int) -> Case:
    type = tensor(shape)
    text = f"""func.func @main(%a: {type}, %b: {type}) -> {type} {{
  %sum = arith.addf %a, %b : {type}
  return %sum : {type}
}}
"""
    return text_case(f"add_f32_{'x'.join(map(str, shape))}", "add", text, [shape, shape])


def sweep(seed: int) -> list[Case]:
    generator = random.Random(seed)
    size, pick = generator.randint, generator.choice

    def odd(low: int, high: int) -> int:
        return size(low, high) | 1

    return [
        matmul("odd", odd(60, 200), odd(60, 200), odd(60, 200)),
        matmul("odd", odd(300, 900), odd(300, 900), odd(300, 900)),
        matmul("odd", odd(200, 600), odd(200, 600), odd(200, 600), element="f64"),
        matmul("odd", odd(200, 700), odd(200, 700), odd(200, 900), element="bf16"),
        matmul("odd", odd(200, 700), odd(200, 700), odd(200, 900), element="i8"),
        matmul("odd", odd(100, 300), odd(100, 300), odd(100, 300), element="i32"),
        matmul("skinny", 1, size(1000, 3000), size(500, 2000)),
        matmul("skinny", size(2, 8), size(1000, 3000), size(500, 2000)),
        matmul("skinny", size(12, 40), size(1000, 3000), size(500, 2000)),
        matmul("skinny", size(2, 16), size(1000, 3000), size(500, 2000), element="i8"),
        matmul("tall", size(4000, 12000), size(2, 12), size(100, 500)),
        matmul("tall", size(4000, 12000), size(20, 100), size(20, 100)),
        matmul("deep", size(8, 64), size(8, 64), size(8000, 30000)),
        matmul("shallow", size(500, 1500), size(500, 1500), size(2, 16)),
        matmul("small", size(2, 12), size(2, 12), size(2, 12)),
        matmul("small", size(16, 48), size(16, 48), size(16, 48)),
        matmul("batched", size(200, 1000), size(3, 12), size(3, 12), size(3, 12)),
        matmul("batched", size(4, 24), odd(30, 200), odd(30, 200), pick([32, 64, 80])),
        matmul("matvec", size(300, 1500), 1, size(300, 1500)),
        matmul("matvec", size(10000, 40000), 1, size(8, 60)),
        dynamic_matmul(size(20, 100), size(20, 100), size(20, 100)),
        dynamic_matmul(size(1, 8), size(500, 2000), size(500, 2000)),
        dynamic_matmul(size(2000, 6000), size(4, 24), size(100, 500)),
        dense(size(8, 200), size(200, 1500), size(200, 1000)),
        conv(1, pick([64, 128, 256]), pick([64, 128, 256]), pick([14, 28, 56]), 1, 1),
        conv(1, pick([128, 256]), pick([256, 512]), pick([7, 14, 28]), 1, 2),
        conv(1, pick([128, 256]), pick([128, 256]), pick([7, 14]), 3, 1),
        conv(size(2, 4), odd(8, 40), odd(8, 60), odd(15, 45), 3, 1),
        conv(1, pick([32, 64, 128]), pick([64, 128]), pick([14, 28]), 3, 2),
        conv(1, 3, 64, pick([56, 112]), 7, 2),
        conv(1, pick([16, 32]), pick([16, 32]), size(20, 40), 7, 1),
        softmax(size(10000, 40000), size(4, 20)),
        softmax(size(500, 2000), odd(60, 300)),
        softmax(size(1, 8), size(30000, 100000)),
        layernorm(size(10000, 40000), size(8, 32)),
        layernorm(size(50, 400), odd(300, 1200)),
        layernorm(size(1, 8), size(30000, 100000)),
        transpose(odd(500, 2000), odd(500, 2000)),
        transpose(size(30000, 100000), size(3, 12)),
        transpose(size(30, 200), size(30, 200)),
    ]
