"""Each op of the low form, on scalars and vectors, against NumPy and Python's integers."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from cross import emulator
from low_form import assembly, build, executable

from tilewright import Error, Module
from tilewright.elements import DTYPES

CPUS = ["host", "x86-64", "haswell", "cortex-a72"]
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.5,
    2.5,
    0.5,
    -0.5,
    -0.3,
    8388607.5,
    -3e20,
    1e-40,
    np.inf,
    -np.inf,
    np.nan,
    7.75,
    3.5,
]


def mapped(name: str, body: str, element: str, lanes: int, result: str | None = None) -> str:
    """A function that computes %r from %a and %b over 256 elements. In `body`, T and R are their types."""
    result = result or element
    types = [f"vector<{lanes}x{each}>" if lanes else each for each in (element, result)]
    load, store = ("vector.load", "vector.store") if lanes else ("memref.load", "memref.store")
    source, target = (
        f"memref<256x{each}>" + f", {type}" * bool(lanes) for each, type in zip((element, result), types)
    )
    return f"""
    func.func @{name}(%x: memref<256x{element}>, %y: memref<256x{element}>) -> memref<256x{result}> {{
      %c0 = arith.constant 0 : index
      %end = arith.constant 256 : index
      %step = arith.constant {lanes or 1} : index
      %out = memref.alloc() : memref<256x{result}>
      scf.for %i = %c0 to %end step %step {{
        %a = {load} %x[%i] : {source}
        %b = {load} %y[%i] : {source}
        {body.replace("T", types[0]).replace("R", types[1])}
        {store} %r, %out[%i] : {target}
      }}
      return %out : memref<256x{result}>
    }}"""


def runnable(text: str, cpu: str, folder) -> Module:
    if cpu != "cortex-a72":
        return build(text, cpu=cpu)
    if not emulator.is_available(cpu):
        pytest.skip("needs qemu-user and a cross compiler")
    return Module(emulator.Emulated(executable(text, cpu=cpu), cpu, folder))


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values))).astype(dtype).T.copy()


def assert_same(actual, expected, label):
    np.testing.assert_array_equal(actual, expected, label)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]), label)


def maximum(a, b):
    return np.where((a == 0) & (b == 0), np.where(np.signbit(a), b, a), np.maximum(a, b))


def minimum(a, b):
    return -maximum(-a, -b)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("element", "lanes"), [("f32", 16), ("f64", 8), ("f32", 0)])
def test_floats_keep_nan_and_the_sign_of_zero(cpu, element, lanes, tmp_path):
    cases = {
        "%r = arith.maximumf %a, %b : T": maximum,
        "%r = arith.minimumf %a, %b : T": minimum,
        "%r = math.floor %a : T": lambda a, b: np.floor(a),
        "%r = math.ceil %a : T": lambda a, b: np.ceil(a),
        "%r = math.trunc %a : T": lambda a, b: np.trunc(a),
        "%r = math.roundeven %a : T": lambda a, b: np.rint(a),
        "%r = math.copysign %a, %b : T": np.copysign,
    }
    for (op, formula), bound in itertools.product(
        {"maximumf": maximum, "minimumf": minimum}.items(), (0.0, -0.0, 2.5)
    ):
        constant = f"dense<{bound}>" if lanes else bound
        body = f"%k = arith.constant {constant} : T\n%r = arith.{op} %a, %k : T"
        cases[body] = lambda a, b, formula=formula, bound=bound: formula(a, np.full_like(a, bound))
    # One function, so that an emulator starts once.
    text = "".join(mapped(f"f{i}", body, element, lanes) for i, body in enumerate(cases))
    type = f"memref<256x{element}>"
    types = ", ".join([type] * len(cases))
    calls = "\n".join(
        f"%{i} = func.call @f{i}(%x, %y) : ({type}, {type}) -> {type}" for i in range(len(cases))
    )
    results = ", ".join(f"%{i}" for i in range(len(cases)))
    text = text.replace("func.func", "func.func private")
    text += f"func.func @all(%x: {type}, %y: {type}) -> ({types}) {{\n{calls}\nreturn {results} : {types} }}"
    a, b = pairs(SPECIAL, DTYPES[element])
    for actual, (body, formula) in zip(runnable(text, cpu, tmp_path).all(a, b), cases.items()):
        assert_same(actual, formula(a, b), body)


@pytest.mark.parametrize(("element", "lanes"), [("i8", 32), ("i4", 8), ("i4", 0), ("i64", 4)])
def test_integers(element, lanes):
    bits = int(element[1:])
    mask = (1 << bits) - 1
    cases = {
        "arith.floordivsi %a, %b": lambda a, b: a // b,
        "arith.ceildivsi %a, %b": lambda a, b: -(-a // b),
        "arith.ceildivui %a, %b": lambda a, b: -(-(a & mask) // (b & mask)),
        "arith.remsi %a, %b": lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1),
        "arith.muli %a, %b": lambda a, b: a * b,
        "arith.maxui %a, %b": lambda a, b: max(a & mask, b & mask),
        "arith.minsi %a, %b": min,
        "math.ctlz %a": lambda a, b: bits - (a & mask).bit_length(),
        "math.ctpop %a": lambda a, b: (a & mask).bit_count(),
    }
    module = build("".join(mapped(f"f{i}", f"%r = {op} : T", element, lanes) for i, op in enumerate(cases)))
    a, b = pairs([*range(-7, 0), *range(1, 8), 5, -2], np.int64)
    dtype = DTYPES[element]
    for index, (op, formula) in enumerate(cases.items()):
        actual = module[f"f{index}"](a.astype(dtype), b.astype(dtype)).view(f"u{dtype.itemsize}")
        assert actual.tolist() == [formula(x, y) & mask for x, y in zip(a.tolist(), b.tolist())], op


def test_truth_values_take_a_byte_each():
    module = build(
        mapped("less", "%r = arith.cmpf olt, %a, %b : T", "f32", 16, "i1")
        + mapped("both", "%r = arith.andi %a, %b : T", "i1", 16)
    )
    a, b = pairs(SPECIAL, np.float32)
    assert module.less(a, b).view(np.uint8).tolist() == (a < b).astype(int).tolist()
    loose = np.arange(256, dtype=np.uint8).view(bool)
    assert module.both(loose, np.ones(256, bool)).view(np.uint8).tolist() == [0] + [1] * 255


def test_narrow_floats_are_bits_and_f16_converts():
    text = mapped("narrow", "%r = arith.truncf %a : T to R", "f32", 8, "f16")
    text += mapped("widen", "%r = arith.extf %a : T to R", "f16", 8, "f32")
    text += mapped("constant", "%r = arith.constant dense<-1.5> : R", "f32", 8, "bf16")
    module = build(text, cpu="haswell")
    a, _ = pairs(SPECIAL, np.float32)
    with np.errstate(over="ignore"):
        half = a.astype(np.float16)
    assert_same(module.narrow(a, a), half, "truncf")
    assert_same(module.widen(half, half), half.astype(np.float32), "extf")
    assert (module.constant(a, a) == ml_dtypes.bfloat16(-1.5)).all()


def test_relu_takes_two_instructions_on_full_vectors():
    body = "%k = arith.constant dense<0.0> : T\n%r = arith.maximumf %a, %k : T"
    text = assembly(mapped("relu", body, "f32", 16), cpu="skylake-avx512")
    assert text.count("vcmp") == 1 and "zmm" in text and "ymm" not in text


def test_an_op_outside_the_low_form_is_a_located_error():
    with pytest.raises(Error, match=r"low.mlir:10:\d+: error: .*math.exp"):
        build(mapped("f", "%r = math.exp %a : T", "f32", 0))
