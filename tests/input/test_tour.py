"""Every form of syntax: it is read, printed and compiled, and means the same however a release prints it."""

import shutil
import subprocess

import numpy as np
import pytest
from lowering import assert_close, interpreted, lowered
from syntax_tour import PROGRAMS

import tilewright
from tilewright.elements import DTYPES, FLOATS
from tilewright.frontend.parse import parse
from tilewright.frontend.signatures import signatures_of
from tilewright.ir.forms.printer import to_text

MLIR_OPT = shutil.which("mlir-opt-22")


def results(module, signatures):
    """Of the one public function, on fixed arguments. A dynamic size is 3, and integers are small."""
    [(name, signature)] = signatures.items()
    rng, arguments = np.random.default_rng(0), []
    for type in signature.arguments:
        shape = [3 if size is None else size for size in type.shape]
        values = (
            rng.standard_normal(shape)
            if type.element in FLOATS
            else rng.integers(1, 7 if shape else 3, shape)
        )
        arguments.append(np.asarray(values).astype(DTYPES[type.element]))
    return module[name](*arguments)


def meaning(source):
    module = parse(source)
    return results(interpreted(module), signatures_of(module))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_parses_back_and_lowers(name):
    module = parse(PROGRAMS[name])
    text = to_text(module)
    assert to_text(parse(text)) == text
    assert to_text(parse(to_text(module, generic=True))) == text
    core = parse(to_text(lowered(text)))
    assert_close(results(interpreted(core), signatures_of(module)), meaning(PROGRAMS[name]))


@pytest.mark.parametrize(
    "name", ["arith.rounding", "arith.odd_widths", "linalg_ext.fft", "linalg_ext.complex_product"]
)
def test_native_code_agrees_with_the_reference(name):
    source = PROGRAMS[name]
    assert_close(
        results(tilewright.compile(source, cache=False), signatures_of(parse(source))), meaning(source)
    )


@pytest.mark.skipif(MLIR_OPT is None, reason="mlir-opt-22 is not installed")
def test_programs_go_to_mlir_and_back():
    def printed(sources, *flags):
        """Empty for those in the syntax of another release, or of IREE."""
        command = [MLIR_OPT, "--split-input-file", "--allow-unregistered-dialect", *flags]
        done = subprocess.run(
            command, input="// -----\n".join(sources), capture_output=True, encoding="utf-8"
        )
        return [part.strip() for part in done.stdout.split("// -----\n")]

    known = {
        source: text
        for source, text in zip(PROGRAMS.values(), printed(PROGRAMS.values()), strict=True)
        if text
    }
    del known[PROGRAMS["arith.sparse"]], known[PROGRAMS["arith.resource"]]  # These we print as `dense`.
    del known[PROGRAMS["control.nested_module"]]
    assert len(known) > 25
    assert printed(to_text(parse(source)) for source in known) == [
        text.replace("func.func public", "func.func") for text in known.values()
    ]
    for source, text in zip(
        known, printed(known, "--mlir-print-op-generic", "--mlir-print-debuginfo"), strict=True
    ):
        assert_close(meaning(text), meaning(source))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"affine.delinearize_index"(%i, %i, %i) : (index, index, index) -> (index, index)', "affine.delinearize_index %i into (%i, %i) : index, index"),
        ('"memref.assume_alignment"(%m) <{alignment = 4 : i32}> : (memref<4xf32, 3>) -> ()', "memref.assume_alignment %m, 4 : memref<4xf32, 3>"),
        ('"vector.constant_mask"() <{mask_dim_sizes = [2]}> : () -> vector<4xi1>', "vector.constant_mask [2] : vector<4xi1>"),
        ("check.expect_almost_eq(%t, %t, 0.5) : tensor<f32>", "check.expect_almost_eq(%t, %t, atol 5.000000e-01) : tensor<f32>"),
    ],
)  # fmt: skip
def test_an_older_form_is_read_as_the_current_one(old, new):
    assert new in to_text(
        parse(f"func.func @f(%i: index, %m: memref<4xf32, 3>, %t: tensor<f32>) {{\n{old}\nreturn\n}}")
    )
