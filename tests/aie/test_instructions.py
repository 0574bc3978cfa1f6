"""A core's code holds only what AMD's back end legalizes, and what stands in for the rest is exact."""

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from aie_programs import emit, lowered, matmul

import tilewright
from tilewright.ir.forms.printer import to_text
from tilewright.targets.aie.model.legal_forms import first_illegal

# Written out again from AIE2LegalizerInfo.cpp, and found with LLVM's own parser.
VECTOR_ARITHMETIC = {(op, "<16 x float>") for op in ("fadd", "fsub")} | {
    (op, "<16 x i32>") for op in ("add", "sub", "and", "or")
}
SCALAR_INTRINSICS = {"smin", "smax", "umin", "umax", "abs", "ctlz", "fabs"}

EDGES = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3.5, 0.49999997, 2**23 - 0.5, 2**23, 1e-45, 1e-39, 3.4e38, np.inf])


def floats(count):
    """Edge cases, NaNs with few and with all bits set, ties for bf16, and random bits."""
    rng = np.random.default_rng(0)
    edges = EDGES.astype(np.float32).view(np.uint32)
    odd = np.array([0x7F800001, 0x7FFFFFFF, 0x7F7FFFFF, 0x3F808000, 0x3F818000, 0x3F808001], np.uint32)
    near_one = (rng.standard_normal(count // 4) * 100).astype(np.float32).view(np.uint32)
    known = np.concatenate([edges, odd, edges | 1 << 31, odd | 1 << 31, near_one])
    return np.concatenate([known, rng.integers(0, 2**32, count - known.size, np.uint32)]).view(np.float32)


def on_one_core(source):
    module = tilewright.compile(source, target="aie", cache=False, aie_array=(1, 1))
    assert module._executable.programs and "finishes" not in "".join(module._executable.notes)
    return module


def summing_to(words, rows):
    """Factors of two columns and two rows, whose product has these words in every row."""
    return np.ones((rows, 2), np.int32), np.stack([words.view(np.int32), np.zeros(words.size, np.int32)])


def assert_same(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize(
    ("element", "body", "result"),
    [
        ("f32", "%r = arith.mulf %x, %e0 : f32", "f32"),
        ("f16", "%y = arith.negf %x : f32 %r = arith.truncf %y : f32 to f16", "f16"),
        ("i32", "%y = arith.xori %x, %e0 : i32 %r = arith.maxsi %y, %x : i32", "i32"),
        ("i16", "%r = arith.trunci %x : i32 to i8", "i8"),
        ("i8", "%r = arith.extsi %x : i32 to i64", "i64"),
        ("bf16", "%y = math.powf %x, %e0 : f32 %r = math.round %y : f32", "f32"),
    ],
)
def test_every_type_and_epilogue_is_legal(element, body, result):
    extras = [("n", "f32" if "f" in element else "i32")]
    text = emit(matmul(8, 8, 8, element, extras=extras, body=body, result=result), "llvm", aie_array=(1, 1))
    for function in llvm.parse_assembly(text).functions:
        if function.name.startswith("llvm."):
            assert function.name.split(".")[1] in {"aie2", *SCALAR_INTRINSICS} and ".v8" not in function.name
        for instruction in (each for block in function.blocks for each in block.instructions):
            assert instruction.opcode != "fneg"
            if instruction.type.is_vector and instruction.opcode not in ("load", "bitcast", "phi", "call"):
                assert (instruction.opcode, str(instruction.type)) in VECTOR_ARITHMETIC


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("%v = fmul <16 x float> %a, %b", "fmul on <16 x float>"),
        ("%v = fadd <8 x float> %a, %b", "fadd on <8 x float>"),
        ("%v = lshr <16 x i32> %a, splat (i32 1)", "lshr on <16 x i32>"),
        ("%v = fneg float %a", "fneg on float"),
        ("%v = mul i128 %a, %b", "mul on i128"),
        ("%v = call float @llvm.sqrt.f32(float %a)", "llvm.sqrt on float"),
        ("store <8 x i64> splat (i64 0), ptr %a, align 32", "constant on <8 x i64>"),
        ("%v = and <16 x i32> %a, splat (i32 1)", None),
    ],
)
def test_the_check_names_what_has_no_rule(line, named):
    assert first_illegal(f"define void @f() {{\n  {line}\n  ret void\n}}") == named


def test_a_compile_stops_at_an_illegal_instruction():
    text = to_text(lowered(matmul(8, 8, 8, "f32"), aie_array=(1, 1)))
    with pytest.raises(tilewright.Error, match="has no rule for fmul on <16 x float>"):
        tilewright.compile(text.replace("arith.addf", "arith.mulf"), target="aie", cache=False)


def test_an_f32_product_keeps_every_bit_and_every_infinity():
    rng = np.random.default_rng(0)
    module = on_one_core(matmul(16, 256, 16, "f32"))
    a, b = (rng.standard_normal(shape).astype(np.float32) for shape in ((16, 256), (256, 16)))
    error = np.abs(module.main(a, b) - a.astype(np.float64) @ b) / (np.abs(a) @ np.abs(b))
    assert error.max() < 2**-23
    a *= 10.0 ** rng.integers(-25, 30, a.shape)
    np.testing.assert_array_equal(module.main(a, np.eye(256, 16, dtype=np.float32)), a[:, :16])

    a, b = (rng.integers(-2, 3, shape).astype(np.float32) for shape in (a.shape, b.shape))
    a[0, 0], a[1, 1], b[2, 2], a.view(np.uint32)[3, 3] = np.inf, -np.inf, np.inf, 0x7F800001
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(module.main(a, b), (a[:, :, None] * b).sum(1))


def test_vectors_are_narrowed_to_nearest_even_and_widened():
    body = """%y = arith.bitcast %x : i32 to f32  %z = arith.truncf %y : f32 to bf16
              %r = arith.subf %z, %e0 : bf16"""
    module = on_one_core(matmul(4, 2, 256, "i32", extras=[("m", "bf16")], body=body, result="bf16"))
    assert "vshuffle" in module._executable.programs[0].code.llvm
    x, other = floats(256), np.array([0, 1, -0.37, np.inf], ml_dtypes.bfloat16)
    with np.errstate(all="ignore"):
        expected = x.astype(ml_dtypes.bfloat16) - other[:, None]
    assert_same(module.main(*summing_to(x, 4), other), expected)


def extremum(pick, keeps_nan):
    def apply(a, b):
        zeros = np.where(pick(~np.signbit(a), ~np.signbit(b)), 0.0, -0.0)
        number = np.where((a == 0) & (b == 0), zeros, pick(a, b))
        return number if keeps_nan else np.where(np.isnan(a), b, np.where(np.isnan(b), a, number))

    return apply


FLOAT_OPS = {
    "arith.negf %a": lambda a, _: -a,
    "math.floor %a": lambda a, _: np.floor(a),
    "math.ceil %a": lambda a, _: np.ceil(a),
    "math.trunc %a": lambda a, _: np.trunc(a),
    "math.roundeven %a": lambda a, _: np.rint(a),
    "math.sqrt %a": lambda a, _: np.sqrt(a),
    "math.copysign %a, %b": np.copysign,
    "arith.maximumf %a, %b": extremum(np.maximum, True),
    "arith.minimumf %a, %b": extremum(np.minimum, True),
    "arith.maxnumf %a, %b": extremum(np.maximum, False),
    "arith.minnumf %a, %b": extremum(np.minimum, False),
}


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_float_ops_without_a_rule_are_exact(type):
    """Row i of the result is op i. An f64's upper word is the sum, and its lower word the extra."""
    inputs = {
        "f32": "%first = arith.bitcast %x : i32 to f32  %second = arith.bitcast %e1 : i32 to f32",
        "f64": """%32 = arith.constant 32 : i64
            %u = arith.extui %x : i32 to i64  %l = arith.extui %e1 : i32 to i64
            %uu = arith.shli %u, %32 : i64  %ll = arith.shli %l, %32 : i64  %ul = arith.ori %uu, %l : i64
            %first = arith.bitcast %ul : i64 to f64  %second = arith.bitcast %ll : i64 to f64""",
    }[type]
    rows = "".join(
        f"""%y{n} = {op.replace("%a", "%first").replace("%b", "%second")} : {type}
            %n{n} = arith.constant {n} : i32  %is{n} = arith.cmpi eq, %e0, %n{n} : i32
            {"%r" if n == len(FLOAT_OPS) - 1 else f"%r{n}"} = arith.select %is{n}, %y{n}, %{f"r{n - 1}" if n else "first"} : {type}
        """
        for n, op in enumerate(FLOAT_OPS)
    )
    count, extras = len(FLOAT_OPS), [("m", "i32"), ("n", "i32")]
    module = on_one_core(matmul(count, 2, 256, "i32", extras=extras, body=f"{inputs}\n{rows}", result=type))
    a = floats(256)
    with np.errstate(all="ignore"):
        if type == "f32":
            b = np.where(np.arange(256) % 3, np.roll(a, 20), -a)
            upper, lower = a.view(np.int32), b.view(np.int32)
        else:
            a = np.concatenate([a[:128].astype(np.float64), a[128:].view(np.float64), np.arange(64) * 5e-324])
            lower, upper = a.view(np.int32).reshape(-1, 2).T
            b = (lower.astype(np.int64) << 32).view(np.float64)
        result = module.main(*summing_to(upper, count), np.arange(count, dtype=np.int32), lower)
        for row, function in zip(result, FLOAT_OPS.values()):
            assert_same(row, function(a, b))


def test_bit_counts_without_a_rule_are_exact():
    body = """%narrow = arith.trunci %x : i32 to i8  %zeros8 = math.cttz %narrow : i8
        %zeros32 = arith.extui %zeros8 : i8 to i32  %ones = math.ctpop %x : i32  %64 = arith.constant 64 : i32
        %high = arith.muli %zeros32, %64 : i32  %r = arith.addi %high, %ones : i32"""
    x = floats(64).view(np.uint32)
    result, _ = on_one_core(matmul(2, 2, 64, "i32", body=body)).main(*summing_to(x, 2))
    assert result.tolist() == [
        64 * ((n | 256) & -(n | 256)).bit_length() - 64 + n.bit_count() for n in x.tolist()
    ]
