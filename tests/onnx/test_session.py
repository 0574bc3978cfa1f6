"""`InferenceSession` beside ONNX Runtime's own."""

import io
import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnx_models import assert_same, floats, parsed, reported

import tilewright

TEXT = 'a/b:0 */ "</script>é\n\\ %s {0}'


def layer():
    model = parsed(
        """g (float[batch, 3] x, int64[?] i) => (float[?, ?] y, int64[count] j, float[] both) {
            y = MatMul(x, w)
            j = Neg(i)
            both = Concat<axis = 0>(x, x)
        }""",
        w=np.float32([[1, 2], [3, 4], [5, 6]]),
    )
    model.producer_name, model.doc_string, model.model_version = "maker", TEXT, 7
    helper.set_model_props(model, {"alphabet": "一\n二\0", TEXT: TEXT})
    return model.SerializeToString()


def sessions(content):
    return tilewright.InferenceSession(content), onnxruntime.InferenceSession(content)


FEED = {"i": np.array([1, 2]), "x": floats(2, 3)}


def test_a_path_bytes_an_artifact_and_a_copy_are_alike(tmp_path):
    ours, theirs = sessions(layer())
    (path := tmp_path / "model.bin").write_bytes(layer())
    tilewright.compile(layer()).save(file := io.BytesIO())
    (saved := tmp_path / "model.twm").write_bytes(file.getvalue())
    others = map(tilewright.InferenceSession, [path, str(path), saved, file.getvalue()])
    for session in [ours, *others, pickle.loads(pickle.dumps(ours))]:
        assert reported(session) == reported(theirs)
        assert_same(session.run(None, FEED), theirs.run(None, FEED))


def test_modules_keep_names_and_metadata():
    tilewright.compile(layer()).save(file := io.BytesIO())
    module = tilewright.load(file.getvalue())
    assert module.metadata == {"alphabet": "一\n二\0", TEXT: TEXT}
    assert module.signatures["main"].result_names == ("y", "j", "both")
    assert module.signatures["main"].named_shapes["y"] == ("batch", 2)


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        ([], FEED),
        (("j", "y", "j"), FEED),
        (None, {"x": [[1, 2, 3]], "i": [1.5, True]}),
        (None, {"x": [floats(3, dtype=np.float64)], "i": [], "other": None}),
        (None, {**FEED, "x": floats(3, 4).T}),
        (None, {**FEED, "x": onnxruntime.OrtValue.ortvalue_from_numpy(FEED["x"])}),
    ],
)
def test_feeds(names, feed):
    assert_same(*(session.run(names, feed) for session in sessions(layer())))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"x": FEED["x"]}, r"lacks the inputs \['i'\]"),
        (None, {**FEED, "z": FEED["x"]}, "no input 'z'"),
        (None, {**FEED, "x": np.ones((2, 3))}, "float64"),
        (None, {**FEED, "i": np.ones(2, np.uint64)}, r"must be a tensor\(int64\), not a tensor\(uint64\)"),
        (None, {**FEED, "x": floats(3)}, r"%x.*has shape \(3,\)"),
        (None, {**FEED, "x": [[1, 2, 3], [4]]}, "'x' cannot be made"),
        (None, {**FEED, "x": "text"}, "not an array"),
        (None, [FEED["x"]], "must be a dictionary"),
        (["x"], FEED, "not a list of the model's outputs"),
        ("y", FEED, "not a list of the model's outputs"),
    ],
)
def test_what_onnx_runtime_refuses_is_an_error(names, feed, message):
    ours, theirs = sessions(layer())
    with pytest.raises(Exception):  # noqa: B017
        theirs.run(names, feed)
    with pytest.raises(tilewright.Error, match=message):
        ours.run(names, feed)


def test_options_and_providers():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 3, False
    tilewright.compile(layer(), threads=1).save(file := io.BytesIO())
    for content in (layer(), file.getvalue()):
        providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        session = tilewright.InferenceSession(content, sess_options=options, providers=providers)
        assert session.get_session_options() is options
        assert session._module._executable.program.threads == 3
        assert pickle.loads(pickle.dumps(session)).get_session_options().intra_op_num_threads == 3


def test_runs_from_several_threads_and_in_the_background():
    ours, theirs = sessions(layer())
    feeds = [{**FEED, "x": floats(rows, 3)} for rows in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(
            [*pool.map(lambda feed: ours.run(None, feed), feeds)], [theirs.run(None, x) for x in feeds]
        )
    done = queue.Queue()
    ours.run_async(["y"], FEED, lambda *given: done.put(given), "mine")
    outputs, *rest = done.get(timeout=60)
    assert_same(outputs, theirs.run(["y"], FEED))
    assert rest == ["mine", ""]
    ours.run_async(None, {**FEED, "x": floats(3)}, lambda *given: done.put(given), None)
    assert "has shape (3,)" in done.get(timeout=60)[2]


def test_ort_values_and_bindings():
    def used(session):
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in FEED.items()}
        [y] = session.run_with_ort_values(["y"], values)
        binding, j = session.io_binding(), np.zeros(2, np.int64)
        both = onnxruntime.OrtValue.ortvalue_from_shape_and_type([4, 3], np.float32)
        binding.bind_cpu_input("i", FEED["i"])
        binding.bind_input("x", "cpu", 0, np.float32, [2, 3], FEED["x"].ctypes.data)
        binding.bind_output("j", "cpu", 0, np.int64, [2], j.ctypes.data)
        binding.bind_output("y")
        binding.bind_ortvalue_output("both", both)
        session.run_with_iobinding(binding)
        assert (y.shape(), y.data_type(), y.device_name()) == ([2, 2], "tensor(float)", "cpu")
        return [
            y.numpy(),
            j,
            both.numpy().copy(),
            binding.get_outputs()[1].numpy().copy(),
            *binding.copy_outputs_to_cpu(),
        ]

    assert_same(*map(used, sessions(layer())))


def test_names_that_are_not_utf8_are_kept_as_their_repr():
    model = parsed("g (float[2] xQ) => (float[2] yQ) { yQ = Neg(xQ) }")
    session = tilewright.InferenceSession(model.SerializeToString().replace(b"Q", b"\xff"))
    assert session.run([repr(b"y\xff")], {repr(b"x\xff"): [1, 2]})[0].tolist() == [-1, -2]
