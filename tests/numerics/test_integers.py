import itertools
import math

import numpy as np
import pytest
from numerics.accuracy import samples
from numerics.elementwise import Kernel, compile_kernels


def toward_zero(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def formulas(width):
    """Each op on Python's integers, with whether it reads its operands as signed."""

    def dividing(function):
        return lambda a, b: function(a, b) if b else 0

    def power(a, b):
        return pow(a, b, 2**width) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0

    return {
        "arith.divsi": (True, dividing(toward_zero)),
        "arith.remsi": (True, dividing(lambda a, b: a - toward_zero(a, b) * b)),
        "arith.floordivsi": (True, dividing(lambda a, b: a // b)),
        "arith.ceildivsi": (True, dividing(lambda a, b: -(-a // b))),
        "arith.divui": (False, dividing(lambda a, b: a // b)),
        "arith.remui": (False, dividing(lambda a, b: a % b)),
        "arith.ceildivui": (False, dividing(lambda a, b: -(-a // b))),
        "arith.shli": (False, lambda a, b: a << min(b, width)),
        "arith.shrui": (False, lambda a, b: a >> min(b, width)),
        "arith.shrsi": (True, lambda a, b: a >> min(b % 2**width, width)),
        "arith.mulsi_extended": (True, lambda a, b: a * b >> width),
        "arith.mului_extended": (False, lambda a, b: a * b >> width),
        "arith.addui_extended": (False, lambda a, b: a + b >> width),
        "math.ipowi": (True, power),
    }


def kernel(op, type):
    if op == "arith.addui_extended":
        return Kernel(
            f"%sum, %carry = {op} %a, %b : {type}, i1\n%r = arith.extui %carry : i1 to {type}",
            (type, type),
            type,
        )
    if op.endswith("extended"):
        return Kernel(f"%low, %r = {op} %a, %b : {type}", (type, type), type)
    return Kernel.of(op, type, 2)


@pytest.mark.parametrize("width", [16, 32, 64])
def test_every_input_has_its_defined_result(width):
    runs = compile_kernels({op: kernel(op, f"i{width}") for op in formulas(width)})
    half = 2 ** (width - 1)
    edges = [0, 1, -1, 2, -2, 3, 7, -7, width - 1, width, width + 1, half - 1, -half, 1 - half]
    values = edges + np.random.default_rng(0).integers(-half, half, 16).tolist()
    pairs = list(itertools.product(values, values))
    a, b = np.array(pairs, f"int{width}").T
    for op, (signed, formula) in formulas(width).items():
        expected = [formula(*(n if signed else n % 2**width for n in pair)) % 2**width for pair in pairs]
        assert runs[op](a, b).view(f"uint{width}").tolist() == expected, op


def test_float_to_integer_saturates(cpu):
    cases = list(itertools.product(["fptosi", "fptoui"], ["f16", "f32", "f64"], [8, 32, 64]))
    kernels = {(op, type, width): Kernel.cast(f"arith.{op}", type, f"i{width}") for op, type, width in cases}
    for (op, type, width), run in compile_kernels(kernels, cpu).items():
        limits = np.iinfo(f"{'u' if op == 'fptoui' else ''}int{width}")
        x = samples(type, 400)[:: 97 if type == "f16" else 1]
        ends = np.array([limits.min, limits.max, -np.inf, np.inf], float).astype(x.dtype)
        x = np.concatenate([x, ends, np.nextafter(ends, x.dtype.type(0))])
        expected = [0 if math.isnan(n) else int(max(limits.min, min(limits.max, n))) for n in x.tolist()]
        assert run(x).view(limits.dtype).tolist() == expected, (op, type, width)
