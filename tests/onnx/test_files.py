"""Files as they are saved, moved and damaged, and the commands on them."""

import json
import re
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper, numpy_helper
from onnx_models import agree, floats, parsed

import tilewright
from tilewright.cli import main

X, W = floats(2, 40), floats(40, 30)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"


def layer(weights=W):
    return parsed("g (float[n, 40] x) => (float[n, 30] y) { p = MatMul(x, w) y = Relu(p) }", w=weights)


def saved(folder, model=None):
    folder.mkdir(exist_ok=True)
    onnx.save(
        model or layer(), folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
    )
    return folder / "m.onnx"


def check(source, weights=W):
    np.testing.assert_allclose(tilewright.compile(source).main(x=X), np.maximum(X @ weights, 0), 1e-4, 1e-4)


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("is_external", [False, True], ids=["one file", "external data"])
def test_a_warm_start_imports_neither_onnx_nor_the_compiler(is_external, tmp_path):
    path = saved(tmp_path)
    if not is_external:
        onnx.save(layer(), path)
    tilewright.compile(path)
    script = """import pathlib, sys, tilewright
tilewright.compile(pathlib.Path(sys.argv[1])).main
print({"onnx", "xdsl"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"


def test_the_cache_sees_external_data_change(tmp_path):
    check(path := saved(tmp_path))
    (tmp_path / "m.data").write_bytes((-W).tobytes())
    check(path, -W)


def test_a_model_hub_links_both_files_to_another_folder(tmp_path):
    blobs, snapshot = saved(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, digest in (("m.onnx", "1f"), ("m.data", "2e")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / digest))
    check(snapshot / "m.onnx")


def test_data_beyond_4_gigabytes_into_its_file(tmp_path):
    path = saved(tmp_path)
    model = onnx.load(path, load_external_data=False)
    next(each for each in model.graph.initializer[0].external_data if each.key == "offset").value = str(
        2**32 + 1
    )
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "m.data").open("wb") as file:
        file.seek(2**32 + 1)
        file.write(W.tobytes())
    check(path)


def test_external_data_of_four_bits(tmp_path):
    codes = np.arange(-7, 8).astype(ml_dtypes.int4)
    model = parsed("g (float s) => (float[] y) { y = DequantizeLinear(w, s) }", 21, w=codes)
    agree(saved(tmp_path, model), [np.array(0.5, np.float32)])


def test_untidy_graphs():
    """Weights listed as inputs or stored sparsely, nodes out of order, and an unknown op that nothing uses."""
    model, sparse = layer(), np.where(W > 1, W, 0)
    model.graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape))
    model.graph.node.reverse()
    model.graph.node.append(helper.make_node("Unheard", ["x"], ["unused"]))
    check(model)
    del model.graph.initializer[:]
    parts = numpy_helper.from_array(W[W > 1], "w"), numpy_helper.from_array(np.flatnonzero(sparse))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, W.shape))
    check(model, sparse)


@pytest.mark.parametrize(
    ("name", "is_shared"), [("batch", True), ("?", False), ("None", False), ("-1", False)]
)
def test_sizes_of_one_name_are_equal_in_an_artifact(name, is_shared, tmp_path):
    model = parsed("g (float[n] a, float[n] b) => (float[] y) { y = Concat<axis = 0>(a, b) }")
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[0].dim_param = name
    module = tilewright.compile(model, target="reference")
    assert module.main(floats(2), floats(3)).shape == (5,)
    module.save(tmp_path / "m.twm")
    call = tilewright.load(tmp_path / "m.twm").main
    if is_shared:
        with pytest.raises(tilewright.Error, match="other sizes named batch"):
            call(floats(2), floats(3))
    else:
        assert call(floats(2), floats(3)).shape == (5,)


def link_outside(path, data):
    data.symlink_to(data.rename(path.parent.parent / "elsewhere"))


DAMAGE = {
    "missing": (lambda path, _: path.unlink(), "cannot read .*m.onnx"),
    "pointer": (lambda path, _: path.write_bytes(POINTER), "m.onnx is a Git LFS pointer"),
    "page": (lambda path, _: path.write_text("<!DOCTYPE html><html>"), "not an ONNX model"),
    "no data": (lambda _, data: data.unlink(), "'w' has its data in 'm.data', but there is no file"),
    "short data": (
        lambda _, data: data.write_bytes(bytes(99)),
        "cut short: it has 99 bytes of at least 4800",
    ),
    "data pointer": (lambda _, data: data.write_bytes(POINTER), "m.data is a Git LFS pointer"),
    "parent": (lambda path, _: relocate(path, "a/../../m.data"), "outside the model's folder"),
    "absolute": (lambda path, data: relocate(path, str(data)), "outside the model's folder"),
    "link": (link_outside, "outside the model's folder"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_named(damage, message, tmp_path):
    path = saved(tmp_path / "model")
    damage(path, path.with_suffix(".data"))
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    model = layer(W[:, :1])
    del model.opset_import[1:]
    content, path = model.SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(tilewright.Error, match="cut short"):
            tilewright.compile(path, cache=False)


def test_a_model_in_memory_needs_its_data(tmp_path):
    with pytest.raises(tilewright.Error, match="pass the model's Path"):
        tilewright.compile(onnx.load(saved(tmp_path), load_external_data=False))


NAMES = ["input.1", "input_1", 'a/b:0 */ "</script>é\n']
NODE = "</script><b>[red]dense/MatMul"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    model = parsed(
        "g (float[n, 40] a, int64[n] b, float[30] c) => (float[] y) { p = MatMul(a, w) t = Gather(kinds, b) y = Sum(p, t, c) }",
        w=W,
        kinds=floats(2, 30),
    )
    renamed = dict(zip("abc", NAMES))
    for each in model.graph.input:
        each.name = renamed[each.name]
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    model.graph.node[0].name = NODE
    return saved(tmp_path_factory.mktemp("awkward"), model)


def command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_run_verifies_and_an_artifact_keeps_the_names(awkward, tmp_path):
    assert "match the reference" in command("run", awkward, "--verify", "--output=")
    command("compile", awkward, "-o", tmp_path / "m.twm")
    inputs = [X, np.array([1, 0]), floats(30)]
    expected = agree(awkward, inputs).main(*inputs)
    np.testing.assert_array_equal(
        tilewright.load(tmp_path / "m.twm").main(**dict(zip(NAMES, inputs))), expected
    )


def test_the_ir_prints_and_compiles_again(awkward):
    module = tilewright.compile(command("compile", awkward, "--compile-to=input"), target="reference")
    assert list(module.signatures["main"].argument_names) == NAMES


def test_profiles_name_the_node(awkward, tmp_path):
    assert f"node '{NODE}' (MatMul" in command("bench", awkward, "--seconds=0")
    command("explain", awkward, "--seconds=0", "--target=vmvx", "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert NODE not in page and json.dumps(NODE).replace("<", "\\u003c")[1:-1] in page


@pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")
def test_a_c_program_calls_the_library(awkward, tmp_path):
    command("compile", awkward, "--emit=shared", "-o", tmp_path / "libm1.so")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "m1.h"
        int main(void) {
            float a[40] = {2}, c[30] = {0}, *y;
            int64_t b[1] = {1}, rows;
            if (m1_main(a, 1, b, 1, c, &y, &rows)) return 1;
            b[0] = 2;
            printf("%f %s", y[0], m1_error(m1_main(a, 1, b, 1, c, &y, &rows)));
        }""")
    subprocess.run(
        ["cc", "-Werror", "main.c", "libm1.so", "-Wl,-rpath,.", "-o", "main"], cwd=tmp_path, check=True
    )
    printed = subprocess.run(["./main"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    number, message = printed.split(" ", 1)
    kinds = numpy_helper.to_array(onnx.load(awkward).graph.initializer[1])
    assert float(number) == pytest.approx(2 * W[0, 0] + kinds[1, 0], abs=1e-5)
    assert re.search(r"node 't' \(Gather.*out of bounds", message)
