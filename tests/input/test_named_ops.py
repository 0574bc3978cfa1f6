"""Every named op of linalg, against `mlir-opt` and NumPy."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from lowering import assert_close, both, floats

from tilewright import Error
from tilewright.dialects.linalg import GenericOp
from tilewright.dialects.linalg.scalars import ARITIES
from tilewright.dialects.linalg.table import TABLE
from tilewright.frontend.generalize import Generalize
from tilewright.frontend.parse import parse
from tilewright.ir.forms.printer import to_text
from tilewright.ir.indexing.index import map_indices
from tilewright.ir.passes import ops_of

MLIR_OPT = shutil.which("mlir-opt-22")
needs_mlir = pytest.mark.skipif(MLIR_OPT is None, reason="mlir-opt-22 is not installed")

NOT_IN_MLIR_22 = re.compile(r"transpose_[ab]|matmul_unsigned|scaled_contract")
MAPS = "indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]"


def function(name: str, op: str, inputs: list[str], output: str, trailer: str | None = None) -> str:
    arguments = ", ".join(f"%a{i}: {type}" for i, type in enumerate([*inputs, output]))
    ins = f"ins({', '.join(f'%a{i}' for i in range(len(inputs)))} : {', '.join(inputs)})"
    outs = f"outs(%a{len(inputs)} : {output})"
    if output.startswith("memref"):
        return f"func.func @{name}({arguments}) {{\n{op} {ins} {outs} {trailer or ''}\nreturn\n}}\n"
    trailer = f"-> {output}" if trailer is None else trailer
    return f"func.func @{name}({arguments}) -> {output} {{\n%r = {op} {ins} {outs} {trailer}\nreturn %r : {output}\n}}\n"


def dynamic(rank: int, element: str, kind: str = "tensor") -> str:
    return f"{kind}<{'?x' * rank}{element}>"


def table_op(name: str, kind: str) -> str:
    """An op of the table, on dynamic shapes, with a cast of its inputs where it allows one."""
    indices = TABLE[name].indices.split(";")[0]
    *inputs, output = [len(operand.replace("*", "ij")) for operand in indices.replace("->", ",").split(",")]
    narrow, wide = ("i8", "i32") if re.search("_q|quantized|unsigned", name) else ("f16", "f32")
    narrow = (
        wide if "*,*->" in indices or name == "select" or (len(inputs) == 1 and name != "copy") else narrow
    )
    types = [dynamic(rank, narrow, kind) if rank else wide for rank in inputs]
    types = ["f64", "f64", "i32"] if name == "fill_rng_2d" else types
    types[0] = dynamic(2, "i1", kind) if name == "select" else types[0]
    options = MAPS if name == "contract" else ""
    if (windows := len(set(re.findall("[DHW]", indices)))) and name.count("_") > 1:
        strides, dilations = ([first + axis for axis in range(windows)] for first in (2, 5))
        options = f"{{strides = dense<{strides}> : vector<{windows}xi64>, dilations = dense<{dilations}> : tensor<{windows}xi64>}}"
    return function(f"{name}_{kind}", f"linalg.{name} {options}", types, dynamic(output, wide, kind))


def every_op() -> str:
    f, i, flag = dynamic(2, "f32"), dynamic(2, "i32"), dynamic(2, "i1")
    kinds = [kind for kind in ARITIES if not re.fullmatch(r"a?(sin|cos|tan)|a.*h|log.+", kind)]
    others = [
        ("linalg.matmul {cast = #linalg.type_fn<cast_unsigned>}", [dynamic(2, "i8")] * 2, f, None),
        ("linalg.matmul", [flag] * 2, flag, None),
        ("linalg.matmul", [f, dynamic(2, "index")], i, None),
        (f"linalg.matmul {MAPS}", [f] * 2, f, None),
        ("linalg.copy {cast = #linalg.type_fn<cast_unsigned>}", [f], i, None),
        ("linalg.max", [i, i], i, None),
        ("linalg.transpose", [dynamic(3, "f32")], dynamic(3, "f32"), "permutation = [1, 2, 0]"),
        ("linalg.broadcast", [f], dynamic(4, "f32"), "dimensions = [0, 2]"),
        ("linalg.reduce { arith.subf }", [dynamic(4, "f32")], f, "dimensions = [1, 2]"),
        ("linalg.map { arith.subi }", [i, i], i, ""),
    ]
    for kind in kinds:
        type = i if "unsigned" in kind and kind != "div_unsigned" else f
        inputs = [flag, f, f] if kind == "select" else [type] * ARITIES[kind]
        if kind != "div_unsigned":
            others.append((f"linalg.elementwise kind=#linalg.elementwise_kind<{kind}>", inputs, type, None))
    names = [name for name in TABLE if not NOT_IN_MLIR_22.search(name)]
    return "".join(
        [
            *(table_op(name, "tensor") for name in names),
            *(table_op(name, "memref") for name in ("matmul", "fill", "dot", "conv_2d_nhwc_hwcf_q")),
            *(function(f"other{number}", *case) for number, case in enumerate(others)),
        ]
    )


def mlir_opt(source: str, *flags: str) -> str:
    done = subprocess.run([str(MLIR_OPT), *flags], input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def meanings(source: str) -> dict[str, object]:
    """For each function: the maps, the iterators and the formula of its one op."""
    module = parse(source)
    Generalize().run(module)

    def formula(value):
        if not hasattr(value, "op"):
            return value.block.parent_op().name, value.index
        return value.op.name, value.type, value.op.properties.get("value"), *map(formula, value.op.operands)

    return {
        op.parent_op().sym_name.data: (
            [map_indices(map) for map in op.maps],
            op.reductions,
            formula(op.body.block.last_op.operands[0]),
        )
        for op in ops_of(module, GenericOp)
    }


@needs_mlir
def test_every_op_means_what_it_means_to_mlir():
    source = every_op()
    ours, theirs = meanings(source), meanings(mlir_opt(source, "--linalg-generalize-named-ops"))
    assert len(ours) == source.count("func.func")
    assert [name for name in ours if ours[name] != theirs[name]] == []


@needs_mlir
def test_both_syntaxes_go_to_mlir_and_back():
    source = every_op()
    module, expected = parse(source), mlir_opt(source)
    assert mlir_opt(to_text(module)) == expected
    assert mlir_opt(to_text(module, generic=True)) == expected
    assert mlir_opt(to_text(parse(mlir_opt(source, "--mlir-print-op-generic")))) == expected


A, B, C = floats(3, 3), floats(3, 3).T * 2, floats(3, 3) + 1
SQUARE = "tensor<3x3xf32>"


@pytest.mark.parametrize(
    ("op", "trailer", "expected"),
    [
        ("linalg.matmul_transpose_a", None, A.T @ B + C),
        ("linalg.matmul_transpose_b", None, A @ B.T + C),
        ("linalg.elemwise_binary {fun = #linalg.binary_fn<sub>}", None, A - B),
        ("linalg.elemwise_binary", None, A + B),
        ("linalg.elementwise <mul>", None, A * B),
        ("linalg.map", "(%x: f32, %y: f32) { %s = arith.subf %y, %x : f32\n linalg.yield %s : f32 }", B - A),
        (
            "linalg.map",
            "(%x: f32, %y: f32, %o: f32) { %s = arith.mulf %y, %x : f32\n linalg.yield %s : f32 }",
            A * B,
        ),
    ],
)
def test_the_spellings_of_other_releases(op, trailer, expected):
    assert_close(both(function("main", op, [SQUARE] * 2, SQUARE, trailer))(A, B, C), expected)


def test_transposed_batch_forms():
    a, b, c = floats(2, 3, 3), floats(2, 3, 3)[::-1].copy(), np.zeros((2, 3, 3), np.float32)
    for side, equation in (("a", "bkm,bkn->bmn"), ("b", "bmk,bnk->bmn")):
        source = function(
            "main", f"linalg.batch_matmul_transpose_{side}", [dynamic(3, "f32")] * 2, dynamic(3, "f32")
        )
        assert_close(both(source)(a, b, c), np.einsum(equation, a, b))


def test_a_unary_function_casts_its_input():
    op = "linalg.elemwise_unary {fun = #linalg.unary_fn<sqrt>, cast = #linalg.type_fn<cast_unsigned>}"
    main = both(function("main", op, ["tensor<2xi8>"], "tensor<2xf32>"))
    assert_close(main(np.int8([-31, 4]), floats(2)), [15, 2])


def test_a_scaled_contraction_has_one_scale_for_each_block():
    results = ["m, k", "m, k floordiv 2", "k, n", "", "m, n"]
    maps = ", ".join(f"affine_map<(m, n, k) -> ({result})>" for result in results)
    types = ["tensor<3x4xi8>", "tensor<3x2xf32>", "tensor<4x3xf32>", "tensor<f32>"]
    main = both(function("main", f"linalg.scaled_contract indexing_maps = [{maps}]", types, SQUARE))
    a, scales, b = np.arange(-6, 6, dtype=np.int8).reshape(3, 4), floats(3, 2), floats(4, 3)
    assert_close(main(a, scales, b, np.array(3, np.float32), C), (a * scales.repeat(2, 1)) @ (b * 3) + C)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "trailer", "message"),
    [
        ("linalg.matmul", ["tensor<3x4xf32>", "tensor<5x3xf32>"], SQUARE, None, r"dimension 0 of operand #1 .* is 5, but .* is 4"),
        ("linalg.matmul", ["tensor<3x0xf32>", "tensor<5x3xf32>"], SQUARE, None, "mismatched shapes"),
        ("linalg.matmul", [SQUARE, "tensor<3xf32>"], SQUARE, None, "must have rank 2"),
        ("linalg.matmul", [SQUARE], SQUARE, None, "expected 2 operands"),
        ("linalg.conv_2d", [SQUARE, SQUARE], SQUARE, None, "reaches 4"),
        ("linalg.conv_1d_nwc_wcf {strides = dense<0> : tensor<1xi64>}", [dynamic(3, "f32")] * 2, dynamic(3, "f32"), None, "positive"),
        ("linalg.matvec {cast = #linalg.type_fn<cast_unsigned>}", [SQUARE, "tensor<3xf32>"], "tensor<3xf32>", None, "takes no cast"),
        ("linalg.contract", [SQUARE, SQUARE], SQUARE, None, "indexing_maps is missing"),
        ("linalg.exp", ["tensor<3xi32>"], "tensor<3xi32>", None, "exp is not defined on i32"),
        ("linalg.add", [SQUARE, SQUARE], "tensor<3x3xf64>", None, "must yield"),
        ("linalg.transpose", [SQUARE], SQUARE, "permutation = [1, 1]", "different numbers"),
        ("linalg.reduce { arith.addf }", [SQUARE], "tensor<4xf32>", "dimensions = [1]", "mismatched shapes"),
        ("linalg.softmax dimension(2)", [SQUARE], SQUARE, None, "no dimension 2"),
    ],
)  # fmt: skip
def test_a_faulty_op_gets_a_located_error(op, inputs, output, trailer, message):
    with pytest.raises(Error, match=message) as caught:
        parse(function("main", op, inputs, output, trailer))
    assert caught.value.location.line == 2
