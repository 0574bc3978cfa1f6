"""Models whose ranks, or whose arguments, are known only at the call."""

import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx_models import assert_same, floats, parsed, reported

import tilewright
from tilewright import driver
from tilewright.cli import main

SQUEEZE = "g (float[n, m] x) => (float[] y) { s = Squeeze(x) y = Relu(s) }"
LAST_STEP = """g (float[batch, time, 2] x) => (float[] y) <int64[1] one = {1}> {
    time = Shape<start = 1, end = 2>(x)
    is_one = Equal(time, one)
    z = If(is_one) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                    else_branch = b () => (float[] q) { q = Identity(x) }>
    y = Softmax<axis = 1>(z)
}"""
JOINED = "g (float[n] a, float[n] b) => (float[] y) { y = Concat<axis = 0>(a, b) }"
OVER_ROWS = """g (float[n, m] x, int64[n] counts) => ({outputs})
    <float zero = {{0}}, int64[1] first = {{0}}, int64[1] one = {{1}}, bool yes = {{1}}> {{
    rows = Size(counts)
    none = SequenceEmpty()
    {results} = Loop(rows, yes, {start}) <body = b (int64 i, bool c, carried) => (bool d, {next}) {{
        d = Identity(c)
        row = Gather(x, i)
        {body}
    }}>
    {after}
}}"""
REPEATED = """count = Gather(counts, i) times = Unsqueeze(count, first) shape = Concat<axis = 0>(times, one)
    part = Expand(row, shape) new = SequenceInsert(carried, part)"""
KEPT = """count = Gather(counts, i) end = Unsqueeze(count, first) kept = Slice(row, first, end)
    s = Squeeze(kept) sizes = Shape(s) rank = Size(sizes) t = Cast<to = 1>(rank) new = Add(carried, t)"""
SOME = """count = Gather(counts, i) is_kept = Cast<to = 9>(count) end = Unsqueeze(count, first)
    new = If(is_kept) <then_branch = t () => (p) { kept = Slice(row, first, end) p = SequenceInsert(carried, kept) },
                       else_branch = e () => (q) { q = Identity(carried) }>"""
SQUARES = """count = Gather(counts, i) side = Unsqueeze(count, first) shape = Concat<axis = 0>(side, side)
    sum = ReduceSum(row) part = Expand(sum, shape) new = SequenceInsert(carried, part)"""


def over_rows(outputs, results, start, body, next="new", after=""):
    return OVER_ROWS.format(**locals())


def tables(*counts):
    return [{"x": floats(len(each), 2), "counts": np.int64(each)} for each in counts]


def xs(*shapes):
    return [{"x": floats(*shape)} for shape in shapes]


CASES = {
    "squeeze": (SQUEEZE, xs((2, 3), (1, 3), (4, 5), (1, 7), (0, 2), (1, 1), (3, 2)), 3),
    "sides of two ranks": (LAST_STEP, xs((2, 1, 2), (3, 4, 2), (5, 1, 2), (1, 2, 2)), 2),
    "no rank": ("g (float[] x) => (float[] y) { y = Neg(x) }", xs((2,), (2, 3), (5,), (), (1, 1)), 3),
    "a rank from data": (
        """g (float[n] x) => (int64[] y) <float zero = {0}> {
            kept = Greater(x, zero) places = NonZero(kept) y = Squeeze(places) }""",
        [{"x": x} for x in ([1, 0, 1], [0, 1, 0], [1, 1, 1], [0, 0, 0], [1], [0, 0, 1])],
        2,
    ),
    "a shape of any length": (
        "g (float[n] x, int64[k] shape) => (float[] y) { y = Reshape(x, shape) }",
        [{"x": floats(6), "shape": shape} for shape in ([2, 3], [1, 3, 2], [-1, 2])],
        2,
    ),
    "one name for two sizes": (JOINED, [{"a": floats(n), "b": floats(2)} for n in (2, 3, 1, 2)], 2),
    "an initializer": (
        "g (float[2] x, float[k] w) => (float[] y) <float[2] w = {1, 2}> { y = Concat<axis = 0>(x, w) }",
        [{"x": floats(2), **more} for more in ({}, {"w": floats(3)}, {"w": None}, {"w": floats(1)})],
        2,
    ),
    "an optional": (
        """g (optional(float[n]) x) => (bool h, optional(float[n]) y) {
            h = OptionalHasElement(x) y = Identity(x) }""",
        [{}, {"x": floats(2)}, {"x": None}],
        2,
    ),
    "a sequence": (
        """g (seq(float[]) x) => (seq(float[]) y) {
            y = SequenceMap(x) <body = b (float[] a) => (float[] r) { r = Neg(a) }> }""",
        [{"x": x} for x in ([floats(2), floats(1, 3)], [floats(5), floats(2, 2)], [])],
        2,
    ),
    "parts": (
        """g (float[2, n] x, int64[k] sizes) => (seq(float[]) y, seq(float[]) z, seq(float[]) rows)
            <int64 two = {2}> {
            y = SplitToSequence<axis = 1>(x, sizes)
            z = SplitToSequence<axis = 1>(x, two)
            rows = SplitToSequence<axis = 1, keepdims = 0>(x) }""",
        [{"x": floats(2, sum(each)), "sizes": each} for each in ([1, 4], [2, 0, 1, 3])],
        1,
    ),
    "a ragged sequence in a loop": (
        over_rows(
            "float[?, ?] y, seq(float[]) s",
            "s",
            "none",
            REPEATED,
            after="y = ConcatFromSequence<axis = 0>(s)",
        ),
        tables([2, 1, 3], [1], [0, 4, 2, 2]),
        1,
    ),
    "a sum that starts from a scalar": (
        over_rows(
            "float[] y, float[] all", "y, all", "zero", "new = Add(carried, row) copy = Neg(new)", "new, copy"
        ),
        tables([1] * 3, [1], [1] * 300),
        1,
    ),
    "a squeeze in a loop": (
        over_rows(
            "float[] y", "y", "zero", "s = Squeeze(row) t = ReduceSum<keepdims = 0>(s) new = Add(carried, t)"
        ),
        [*tables([1] * 3, [1] * 300, []), {"x": floats(4, 1), "counts": [1] * 4}],
        3,
    ),
    "a squeeze that each round decides": (
        over_rows("float[] y", "y", "zero", KEPT),
        tables([1] * 3, [1] * 300, [2, 2], [1, 2, 1], [1, 1]),
        3,
    ),
    "a sequence that only some rounds add to": (
        over_rows("seq(float[]) s", "s", "none", SOME),
        tables([1, 0, 2], [0, 0], [0, 3, 0, 1], [2] * 300),
        1,
    ),
    "sizes that only the join shows to be equal": (
        over_rows("float[?, ?] y", "s", "none", SQUARES, after="y = ConcatFromSequence<axis = -1>(s)"),
        tables([2, 2], [3] * 300),
        1,
    ),
    "sizes that only the stack shows to be equal": (
        over_rows(
            "float[?, ?, ?] y",
            "s",
            "none",
            SQUARES,
            after="y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
        ),
        tables([2, 2], [3] * 300),
        1,
    ),
    "tensors that differ in two sizes": (
        over_rows("seq(float[]) s", "s", "none", SQUARES),
        tables([2, 1], [1, 3], [1]),
        2,
    ),
    "unbind": (
        """g (float[n, 2] x) => (seq(float[]) y) <int64 one = {1}> {
            y = SplitToSequence<keepdims = 0>(x, one) }""",
        xs((3, 2), (1, 2)),
        1,
    ),
    "a squeeze in a scan": (
        """g (float[n, m] x) => (float[] y) {
            y = Scan(x) <num_scan_inputs = 1, body = b (row) => (float t) { s = Squeeze(row) t = ReduceSum<keepdims = 0>(s) }> }""",
        xs((3, 2), (4, 1), (5, 3)),
        2,
    ),
}


@pytest.fixture
def builds(monkeypatch):
    """The programs that the compiler has finished."""
    finished, build = [], driver._build
    monkeypatch.setattr(
        driver, "_build", lambda *given, **named: finished.append(made := build(*given, **named)) or made
    )
    return finished


def peer(content):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        3,
    )
    return onnxruntime.InferenceSession(content, options)


@pytest.mark.parametrize(("text", "feeds", "count"), CASES.values(), ids=CASES)
def test_one_variant_serves_all_sizes(text, feeds, count, builds):
    content = parsed(text).SerializeToString()
    ours, theirs = tilewright.InferenceSession(tilewright.compile(content, cache=False)), peer(content)
    assert reported(ours) == reported(theirs)
    for feed in feeds * 2:
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    assert len(builds) == count


def test_a_warm_cache_needs_neither_onnx_nor_the_compiler(tmp_path):
    onnx.save(parsed(SQUEEZE), path := tmp_path / "m.onnx")
    session = tilewright.InferenceSession(path)
    for feed in xs((2, 3), (1, 3)):
        session.run(None, feed)
    script = f"""
import sys, tilewright
session = tilewright.InferenceSession({str(path)!r})
print(*(session.run(None, {{"x": x}})[0].shape for x in ([[1, 2]], [[1] * 4] * 5)), session.get_inputs()[0].shape)
print(sorted({{"onnx", "onnxruntime", "xdsl", "tilewright.pipeline"}} & set(sys.modules)))"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "(2,) (5, 4) ['n', 'm']\n[]\n"


def test_threads_compile_a_variant_once(builds):
    module = tilewright.compile(parsed(SQUEEZE), cache=False)
    with ThreadPoolExecutor(4) as pool:
        shapes = pool.map(lambda n: module.main(floats(1 + n % 2, 3)).shape, range(8))
    assert (list(shapes), len(builds)) == ([(3,), (2, 3)] * 4, 2)


@pytest.mark.parametrize("text", [SQUEEZE, JOINED])
def test_the_file_may_go_and_the_module_may_be_copied(text, tmp_path):
    onnx.save(parsed(text), path := tmp_path / "m.onnx")
    module = tilewright.compile(path, target="reference")
    path.unlink()
    arguments = [floats(1, 3)] if text is SQUEEZE else [floats(1), floats(2)]
    for main_ in (
        module.main,
        pickle.loads(pickle.dumps(module)).main,
        pickle.loads(pickle.dumps(module.main)),
    ):
        assert main_(*arguments).shape == (3,)


@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_variants_are_not_made_of_another_model(name, tmp_path):
    model = parsed(JOINED.replace("(a, b)", "(a, b, w)"), w=floats(400))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    module = tilewright.compile(tmp_path / "m.onnx", target="reference")
    (tmp_path / name).write_bytes(bytes(1600))
    with pytest.raises(tilewright.Error, match=f"{name} has changed"):
        module.main(floats(1), floats(2))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([], {}, "%x of @main is missing"),
        ([floats(2)], {}, r"must be tensor<\?x\?xf32>, but has shape"),
        ([floats(2, 2)], {"x": 1}, "each once"),
        ([floats(2, 2)], {"z": 1}, "no argument named 'z'"),
    ],
)
def test_a_wrong_call_compiles_nothing(arguments, keywords, message, builds):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(parsed(SQUEEZE)).main(*arguments, **keywords)
    assert not builds


def test_a_variant_reports_its_own_errors(builds):
    model = parsed("g (float[n, m] x, int64 i) => (float[] y) { s = Squeeze(x) y = Gather(s, i) }")
    module = tilewright.compile(model, target="reference")
    assert (module.main(floats(2, 3), 0).shape, module.main(floats(1, 3), 0).shape) == ((3,), ())
    for rows in (1, 2):
        with pytest.raises(tilewright.Error, match=r"node 'y'.*out of bounds"):
            module.main(floats(rows, 3), 7)
    assert len(builds) == 2


def test_saving_needs_the_sizes_that_decide():
    with pytest.raises(tilewright.Error, match=r"cannot be saved\n.*node 'z'.*`shapes=` or `--shape`"):
        tilewright.compile(parsed(LAST_STEP)).save(io.BytesIO())
    tilewright.compile(parsed(LAST_STEP), shapes={"x": (None, 1, None)}).save(file := io.BytesIO())
    module = tilewright.load(file.getvalue())
    assert module.signatures["main"].named_shapes["x"] == ("batch", 1, 2)
    assert module.main(floats(3, 1, 2)).shape == (3, 2)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [({"a": (2,)}, [(2,), (2,)]), ({"a": (2,), "b": [3]}, [(2,), (3,)]), ({"b": ("k",)}, [("n",), ("k",)])],
)
def test_pinning_a_named_size(shapes, expected):
    named = tilewright.compile(parsed(JOINED), "reference", shapes=shapes).signatures["main"].named_shapes
    assert [named["a"], named["b"]] == expected


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": (1,)}, "names 'z'"),
        ({"x": (1, 1)}, "cannot be pinned"),
        ({"x": (1, 1, 3)}, "cannot be pinned"),
        ({"x": (-1, 1, 2)}, "tuples of sizes"),
        ([1, 1, 2], "tuples of sizes"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(parsed(LAST_STEP), shapes=shapes)


def test_commands(tmp_path):
    def command(name, *flags):
        return CliRunner().invoke(main, [name, str(path), *flags]).output

    onnx.save(parsed(SQUEEZE), path := tmp_path / "m.onnx")
    assert "result[0]: 2xf32=3 3" in command("run", "--input=1x2xf32=3")
    for flags in (
        ["-o", f"{tmp_path}/m.twm"],
        ["--emit=shared", "-o", f"{tmp_path}/libm.so"],
        ["--emit=asm"],
    ):
        assert "--shape" in command("compile", *flags)
    assert "SUCCESS" in command("run", "--shape=x=1x4", "--verify")
    command("compile", "--shape", "x=1x4", "-o", f"{tmp_path}/m.twm")
    assert tilewright.load(tmp_path / "m.twm").main(floats(1, 4)).shape == (4,)
