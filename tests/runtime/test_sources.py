"""The forms in which a program may be given, saved and loaded, and files that are no program."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest

import tilewright

NEGATE = """func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = arith.negf %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""
X = np.float32([[1, 2, 3]])


class Trickle(io.RawIOBase):
    """Cannot seek, and takes a few bytes at a time."""

    data = b""

    def write(self, data):
        self.data += bytes(data[:1000])
        return len(data[:1000])


def test_bytes_and_file_objects(tmp_path):
    module = tilewright.compile(NEGATE.encode())
    module.save(file := Trickle())
    module.save(tmp_path / "m.twm")
    assert file.data == (tmp_path / "m.twm").read_bytes()
    assert tilewright.load(file.data).main(X).tolist() == [[-1, -2, -3]]
    session = tilewright.InferenceSession(file.data)
    assert [(each.name, each.type, each.shape) for each in session.get_outputs()] == [
        ("result0", "tensor(float)", [None, None])
    ]
    assert session.run(None, {"x": [[4]]})[0].tolist() == [[-4]]
    with pytest.raises(tilewright.Error, match="cannot write bytes"):
        module.save(io.StringIO())
    with pytest.raises(tilewright.Error, match="truncated"):
        tilewright.load(file.data[:-30])
    with pytest.raises(tilewright.Error, match=r"open it with `tilewright\.load`"):
        tilewright.compile(file.data)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_shapes_pin_the_arguments_of_any_program(target):
    module = tilewright.compile(NEGATE, target, shapes={"x": (None, 3)})
    assert module.main(X).tolist() == [[-1, -2, -3]]
    with pytest.raises(tilewright.Error, match=r"must be tensor<\?x3xf32>"):
        module.main(X.T)
    assert tilewright.compile(NEGATE, target).main(X.T).shape == (3, 1)
    with pytest.raises(tilewright.Error, match="no such argument"):
        tilewright.compile(NEGATE, target, shapes={"y": (1, 3)})


@pytest.mark.parametrize("name", ["model.onnx", "my models/m.pt2", "m.twm", "m.safetensors"])
def test_a_file_name_is_not_text(name):
    with pytest.raises(tilewright.Error, match=r"pass Path\("):
        tilewright.compile(name)


def zipped(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(member, "{}")
    return file.getvalue()


OTHER_KINDS = {
    "GGUF": b"GGUF\3\0\0\0" + bytes(16),
    "safetensors": (8).to_bytes(8, "little") + b"{}      ",
    "torch.save": zipped("archive/data.pkl"),
    "Keras": zipped("metadata.json"),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(8),
    "ONNX Runtime's own format": b"\x14\0\0\0ORTM" + bytes(8),
    "pickle": pickle.dumps({}),
    "gzip": gzip.compress(b"model", mtime=0),
}


@pytest.mark.parametrize(("kind", "content"), OTHER_KINDS.items(), ids=OTHER_KINDS)
def test_a_file_of_another_kind_is_named(kind, content, tmp_path):
    for name in ("model.bin", "model.onnx"):
        (tmp_path / name).write_bytes(content)
    for source in (content, *tmp_path.iterdir()):
        for opening in (tilewright.compile, tilewright.InferenceSession):
            with pytest.raises(tilewright.Error, match=f" is [^/]*{kind}"):
                opening(source)
