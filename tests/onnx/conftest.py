from importlib.util import find_spec

# Without the package, this folder would pass for it.
if not all((spec := find_spec(name)) and spec.origin for name in ("onnx", "onnxruntime")):
    collect_ignore_glob = ["test_*.py"]
