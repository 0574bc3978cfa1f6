"""StableHLO text, with the ops and forms that JAX does not print, against NumPy. It needs no framework."""

import ctypes
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner
from syntax_tour import mutated

import tilewright
from tilewright import Error
from tilewright.cli import main as cli

X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)
M = "tensor<3x4xf32>"
ADD = """({ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
  %s = stablehlo.add %p, %q : tensor<f32>
  stablehlo.return %s : tensor<f32> })"""


def vector(name, *numbers, type="i32"):
    return f"%{name} = stablehlo.constant dense<{list(numbers)}> : tensor<{len(numbers)}x{type}>\n"


def normalized(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5)


def batch_norm_gradient():
    def loss(x):
        return (normalized(x) * X[0] * np.cos(X)).sum()

    steps = np.eye(12).reshape(12, 3, 4) * 1e-6
    return np.reshape([(loss(X + step) - loss(X - step)) / 2e-6 for step in steps], (3, 4))


def partly_scattered():
    result = X.copy()
    result[1, 2:] += X[0, :2]
    result[2, :3] += X[1, 1:]
    return result


ROW = """%first = stablehlo.slice %x [0:1, 0:4] : (tensor<3x4xf32>) -> tensor<1x4xf32>
  %row = stablehlo.reshape %first : (tensor<1x4xf32>) -> tensor<4xf32>
"""
GRAM = """%product = stablehlo.einsum %x, %x, config = "ik,jk->ij" : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x3xf32>
"""
QUANTIZED = "tensor<3x4x!quant.uniform<i8:f32, 0.25:3>>"
BY_ROW = "tensor<3x4x!quant.uniform<u8<0:15>:f32:0, {0.5:8, 0.25:4, 1.0}>>"
SCALES, ZEROS = np.float32([[0.5], [0.25], [1]]), np.float32([[8], [4], [0]])

PROGRAMS = {
    "dot and broadcast": (
        ROW + """%d = stablehlo.dot %x, %row, precision = [HIGHEST, DEFAULT] : (tensor<3x4xf32>, tensor<4xf32>) -> tensor<3xf32>
        %r = stablehlo.broadcast %d, sizes = [2] : (tensor<3xf32>) -> tensor<2x3xf32>""",
        np.stack([X @ X[0]] * 2),
    ),
    "cholesky and triangular_solve": (
        GRAM + """%u = stablehlo.cholesky %product, lower = false : tensor<3x3xf32>
        %r = "stablehlo.triangular_solve"(%u, %x) <{left_side = true, lower = false, unit_diagonal = false,
          transpose_a = #stablehlo<transpose TRANSPOSE>}> : (tensor<3x3xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>""",
        np.linalg.solve(np.linalg.cholesky(X @ X.T), X),
    ),
    "map and tuples": (
        f"""%token = stablehlo.create_token : !stablehlo.token
        %t = stablehlo.tuple %token, %x : tuple<!stablehlo.token, {M}>
        %y = stablehlo.get_tuple_element %t[1] : (tuple<!stablehlo.token, {M}>) -> {M}
        %r = "stablehlo.map"(%x, %y) {ADD} {{dimensions = dense<[0, 1]> : tensor<2xi64>}} : ({M}, {M}) -> {M}""",
        2 * X,
    ),
    "batch_norm_training": (
        ROW + f"""%r, %mean, %variance = "stablehlo.batch_norm_training"(%x, %row, %row) <{{epsilon = 0.5 : f32, feature_index = 1}}>
          : ({M}, tensor<4xf32>, tensor<4xf32>) -> ({M}, tensor<4xf32>, tensor<4xf32>)""",
        normalized(X) * X[0] + X[0],
    ),
    "batch_norm_grad": (
        ROW + f"""%n:3 = "stablehlo.batch_norm_training"(%x, %row, %row) <{{epsilon = 0.5 : f32, feature_index = 1}}>
          : ({M}, tensor<4xf32>, tensor<4xf32>) -> ({M}, tensor<4xf32>, tensor<4xf32>)
        %g = stablehlo.cosine %x : {M}
        %r, %a, %b = "stablehlo.batch_norm_grad"(%x, %row, %n#1, %n#2, %g) <{{epsilon = 0.5 : f32, feature_index = 1}}>
          : ({M}, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, {M}) -> ({M}, tensor<4xf32>, tensor<4xf32>)""",
        batch_norm_gradient().astype("f"),
    ),
    "dynamic_pad and real_dynamic_slice": (
        vector("low", 1, -1) + vector("gaps", 0, 1) + vector("end", 4, 6) + vector("steps", 2, 1)
        + f"""%zero = stablehlo.constant dense<9.0> : tensor<f32>
        %p = stablehlo.dynamic_pad %x, %zero, %low, %gaps, %gaps : ({M}, tensor<f32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x?xf32>
        %r = stablehlo.real_dynamic_slice %p, %gaps, %end, %steps : (tensor<?x?xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x5xf32>""",
        np.float32([[9] * 5, [X[1, 1], 9, X[1, 2], 9, X[1, 3]]]),
    ),
    "a reversed kernel": (
        f"""%y = stablehlo.reshape %x : ({M}) -> tensor<1x12x1xf32>
        %k = stablehlo.constant dense<[[[1.0, 2.0, 4.0]]]> : tensor<1x1x3xf32>
        %r = stablehlo.convolution(%y, %k) dim_numbers = [b, 0, f]x[i, o, 0]->[f, b, 0], window = {{stride = [2], reverse = [true]}}
          {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}} : (tensor<1x12x1xf32>, tensor<1x1x3xf32>) -> tensor<1x1x5xf32>""",
        np.convolve(X.ravel(), np.float32([1, 2, 4]), "valid")[None, None, ::2],
    ),
    "only the elements of an update that are outside are dropped": (
        f"""%i = stablehlo.constant dense<[[1, 2], [2, -1], [3, 0]]> : tensor<3x2xi64>
        %r = "stablehlo.scatter"(%x, %i, %x) <{{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1>}}> {ADD}
          : ({M}, tensor<3x2xi64>, {M}) -> {M}""",
        partly_scattered(),
    ),
    "a scatter of two tensors": (
        vector("i", 2, 2, 7) + f"""%y = stablehlo.negate %x : {M}
        %other, %r = "stablehlo.scatter"(%x, %y, %i, %x, %x) <{{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}> ({{
        ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
          %s = stablehlo.add %a, %b : tensor<f32>
          stablehlo.return %c, %s : tensor<f32>, tensor<f32>
        }}) : ({M}, {M}, tensor<3xi32>, {M}, {M}) -> ({M}, {M})""",
        np.stack([-X[0], -X[1], X[0]]),
    ),
    "a window whose start is not neutral": (
        ROW + f"""%one = stablehlo.constant dense<1.0> : tensor<f32>
        %r = "stablehlo.reduce_window"(%row, %one) <{{window_dimensions = array<i64: 4>, padding = dense<[[3, 0]]> : tensor<1x2xi64>}}>
          {ADD} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>""",
        np.cumsum(X[0]) + np.float32([4, 3, 2, 1]),
    ),
    "total order": (
        """%a = stablehlo.constant dense<[0xFFC00000, 0xFF800000, -1.0, -0.0, 0.0, 0x7F800000]> : tensor<6xf32>
        %b = stablehlo.constant dense<[0xFF800000, -1.0, -2.0, 0.0, -0.0, 0x7FC00000]> : tensor<6xf32>
        %r = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xi1>""",
        np.array([True, True, False, True, False, True]),
    ),
    "broadcasting ops": (
        vector("c", 1.0, 2.0, 3.0, type="f32") + ROW
        + f"""%a = chlo.broadcast_multiply %x, %c {{broadcast_dimensions = array<i64: 0>}} : ({M}, tensor<3xf32>) -> {M}
        %half = "chlo.constant_like"(%row) <{{value = 0.5 : f32}}> : (tensor<4xf32>) -> tensor<4xf32>
        %r = chlo.broadcast_compare %a, %half {{comparison_direction = #chlo<comparison_direction GT>}} : ({M}, tensor<4xf32>) -> tensor<3x4xi1>""",
        X * np.float32([[1], [2], [3]]) > 0.5,
    ),
    "one device": (
        f"""%r = "stablehlo.all_reduce"(%x) <{{replica_groups = dense<0> : tensor<1x1xi64>}}> {ADD} : ({M}) -> {M}""",
        X,
    ),
    "quantized ops": (
        f"""%q = stablehlo.uniform_quantize %x : ({M}) -> {QUANTIZED}
        %s = stablehlo.multiply %q, %q : ({QUANTIZED}, {QUANTIZED}) -> {BY_ROW}
        %r = stablehlo.uniform_dequantize %s : ({BY_ROW}) -> {M}""",
        (np.clip((np.round(X * 4) / 4) ** 2 / SCALES + ZEROS, 0, 15).round() - ZEROS) * SCALES,
    ),
    "a case that is out of range": (
        f"""%least = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %top = stablehlo.reduce(%x init: %least) applies stablehlo.maximum across dimensions = [0, 1] : ({M}, tensor<f32>) -> tensor<f32>
        %minus = stablehlo.negate %top : tensor<f32>
        %n = stablehlo.convert %minus : (tensor<f32>) -> tensor<i32>
        %r = "stablehlo.case"(%n) ({{ stablehlo.return %top : tensor<f32> }}, {{ stablehlo.return %minus : tensor<f32> }}) : (tensor<i32>) -> tensor<f32>""",
        -X.max(),
    ),
}  # fmt: skip


def function(body, result=M, arguments=f"%x: {M}"):
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def program(name):
    body, expected = PROGRAMS[name]
    element = "i1" if expected.dtype == bool else "f32"
    return function(body, f"tensor<{''.join(f'{size}x' for size in expected.shape)}{element}>")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_numpy(name):
    np.testing.assert_allclose(
        tilewright.compile(program(name)).main(X), PROGRAMS[name][1], 1e-5, 1e-5, strict=True
    )


def test_a_dynamic_size_of_one_is_broadcast():
    body = "%r = stablehlo.dynamic_broadcast_in_dim %x, %n, dims = [0] : (tensor<?xf32>, tensor<1xi64>) -> tensor<?xf32>"
    main = tilewright.compile(function(body, "tensor<?xf32>", "%x: tensor<?xf32>, %n: tensor<1xi64>")).main
    assert main(X[0, :1], np.int64([3])).tolist() == [X[0, 0]] * 3
    assert main(X[0], np.int64([4])).tolist() == X[0].tolist()
    with pytest.raises(Error, match="cannot be broadcast"):
        main(X[0, :2], np.int64([3]))


@pytest.mark.parametrize("distribution, mean, deviation", [("UNIFORM", 2.5, 12**-0.5), ("NORMAL", 2, 3)])
def test_rng_draws_anew_on_each_call(distribution, mean, deviation):
    body = f"""{vector("shape", 20000, type="i64")}
      %r = stablehlo.rng %a, %b, %shape, distribution = {distribution} : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<20000xf32>"""
    text = function(body, "tensor<20000xf32>", "%a: tensor<f32>, %b: tensor<f32>")
    main = tilewright.compile(text, "reference").main
    first, second = main(2, 3), main(2, 3)
    assert not np.array_equal(first, tilewright.compile(text, "reference").main(2, 3))
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.03 * deviation)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


SQUARE = function(
    "%r = stablehlo.multiply %z, %z : tensor<?xcomplex<f64>>",
    "tensor<?xcomplex<f64>>",
    "%z: tensor<?xcomplex<f64>>",
)


@pytest.mark.parametrize("target", ["cpu", "vmvx", "reference"])
def test_complex_arguments_and_results(target, tmp_path):
    tilewright.compile(SQUARE, target).save(tmp_path / "m.twm")
    z = np.array([1 + 2j, 9, -3j, 9, 0.5])[::2]
    np.testing.assert_array_equal(tilewright.load(tmp_path / "m.twm").main(z=z), z * z, strict=True)


def run(tmp_path, text, command, *flags):
    (tmp_path / "m.mlir").write_text(text)
    return CliRunner().invoke(cli, [command, str(tmp_path / "m.mlir"), *flags])


def test_complex_numbers_on_the_command_line(tmp_path):
    result = run(tmp_path, SQUARE, "run", "--input=2xcomplex<f64>=1+2j 3", "--verify")
    assert result.exit_code == 0 and "2xcomplex<f64>=-3+4j 9+0j" in result.output


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_complex_numbers_in_a_c_library(tmp_path):
    assert run(tmp_path, SQUARE, "compile", "--emit=shared", "-o", tmp_path / "libm2.so").exit_code == 0
    result, count = ctypes.POINTER(ctypes.c_double)(), ctypes.c_int64()
    arguments = (
        (ctypes.c_double * 4)(1, 2, 3, 0),
        ctypes.c_int64(2),
        ctypes.byref(result),
        ctypes.byref(count),
    )
    assert ctypes.CDLL(tmp_path / "libm2.so").m2_main(*arguments) == 0
    assert (result[:4], count.value) == ([-3, 4, 9, 0], 2)


@pytest.mark.parametrize(
    "call, type, expected, passes",
    [
        ("expect_eq", "ui8", "[200, 6]", True),
        ("expect_eq", "ui8", "[200, 7]", False),
        ("expect_eq", "f32", "[200.00002, 6.0]", False),
        ("expect_close", "f32", "[200.00005, 6.0]", True),
        ("expect_close", "f32", "[200.0, 6.0002]", False),
        ("expect_close", "f64", "[200.0, 6.00000001]", False),
        ("expect_almost_eq", "f32", "[200.0, 6.0009]", True),
        ("expect_almost_eq", "f32", "[200.0, 6.002]", False),
        ("expect_close", "complex<f32>", "[(200.0, 0.0), (6.0, 0.01)]", False),
    ],
)
def test_the_checks_of_stablehlos_suite(call, type, expected, passes, tmp_path):
    type = f"tensor<2x{type}>"
    body = f"""{vector("n", 100, 3)}%x = stablehlo.convert %n : (tensor<2xi32>) -> {type}
      %r = stablehlo.add %x, %x : {type}
      %e = stablehlo.constant dense<{expected}> : {type}
      stablehlo.custom_call @check.{call}(%r, %e) {{has_side_effect = true}} : ({type}, {type}) -> ()"""
    for command in ("check", "run"):
        result = run(tmp_path, function(body, type, ""), command, "--target=reference")
        assert (result.exit_code == 0) == passes and ("m.mlir:6:7" in result.output) != passes


@pytest.mark.parametrize(
    "body, message",
    [
        (f"%r = stablehlo.custom_call @my_kernel(%x) : ({M}) -> {M}", "2:6: .*the custom call '@my_kernel'"),
        (f"%r = stablehlo.frobnicate %x : {M}", "2:6: .*'stablehlo.frobnicate'.* not supported"),
        (f"%r = stablehlo.add %x, %y : {M}", "%y is not defined"),
        (f"%r = stablehlo.transpose %x, dims = [1, 0] : ({M}) -> {M}", r"stated to be tensor<3x4xf32>, but is float32\[4, 3\]"),
        (f"%r = stablehlo.reverse %x, dims = [2] : {M}", "distinct dimensions below 2"),
        (f"%r = stablehlo.slice %x [1:4, 0:4] : ({M}) -> {M}", "out of bounds"),
        (f"%y = stablehlo.abs %x : {M}\n%r = call @main(%y) : ({M}) -> {M}", "@main calls itself"),
        (PROGRAMS["one device"][0].replace("dense<0> : tensor<1x1", "dense<[[0, 1]]> : tensor<1x2"), "one device"),
        (f'%r = stablehlo.abs %y : {M} loc(callsite("f"("model.py":7:2 to :9) at "main.py":1:0))', "^model.py:7:3: "),
    ],
)  # fmt: skip
def test_refusals(body, message):
    with pytest.raises(Error, match=message):
        tilewright.compile(function(body))


def test_a_mention_of_stablehlo_does_not_make_a_program_one():
    body = f"""// %r = stablehlo.abs %x
      %r = arith.negf %x {{stablehlo.note = "stablehlo.abs %x", stablehlo.unit}} : {M}"""
    np.testing.assert_array_equal(tilewright.compile(function(body), "reference").main(X), -X)


def test_a_damaged_program_gives_a_module_or_an_error():
    rng = random.Random(0)
    for _ in range(300):
        with suppress(Error):
            tilewright.compile(mutated(program(rng.choice(list(PROGRAMS))), rng), "reference")
