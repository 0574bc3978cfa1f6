"""Loads a model, and the weights that it keeps in itself or in files beside it."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, SparseTensorProto, TensorProto, external_data_helper, helper, numpy_helper

from tilewright.elements import DTYPES, Array
from tilewright.errors import Error
from tilewright.tensors import types
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.types import DType

_POINTER = b"version https://git-lfs"


def _refuse_pointer(path: Path | str, start: bytes) -> None:
    if start.startswith(_POINTER):
        raise Error(f"{path} is a Git LFS pointer, not the data itself: fetch that with `git lfs pull`")


def load(source: Path | bytes) -> ModelProto:
    name = source if isinstance(source, Path) else "the model"
    try:
        content = source.read_bytes() if isinstance(source, Path) else source
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from None
    _refuse_pointer(name, content)
    try:
        return onnx.load_model_from_string(content)
    except DecodeError:
        raise Error(f"{name} is cut short, damaged or not an ONNX model") from None


def dtype_of(code: int) -> DType:
    """Of a `TensorProto.DataType`."""
    if code not in helper.get_all_tensor_dtypes():
        raise Unsupported(f"the element type number {code} is not known to onnx {onnx.__version__}")
    dtype: DType = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype not in DTYPES.values() or dtype.kind == "c":
        raise Unsupported(f"{TensorProto.DataType.Name(code).lower()} tensors are not supported")
    return dtype


def array_of(tensor: TensorProto | SparseTensorProto, model: Path | None) -> Array:
    """`model` is the file that the tensor was read from."""
    if isinstance(tensor, SparseTensorProto):
        values, places = array_of(tensor.values, model), array_of(tensor.indices, model)
        dense = np.zeros(tensor.dims, values.dtype)
        dense.put(places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape), values)
        return dense
    dtype = dtype_of(tensor.data_type)
    try:
        if not external_data_helper.uses_external_data(tensor):
            return np.asarray(numpy_helper.to_array(tensor))
        bits = 8 if dtype == types.BOOL else types.bits(dtype)
        data = _external_bytes(tensor, model, -(-math.prod(tensor.dims) * bits // 8))
        if bits >= 8:
            return data.view(dtype).reshape(tensor.dims)
        packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
        return np.asarray(numpy_helper.to_array(packed))
    except ValueError as error:
        raise Error(f"the tensor '{tensor.name}' is damaged: {error}") from None


def _external_bytes(tensor: TensorProto, model: Path | None, length: int) -> Array:
    """onnx's own reader refuses links, which model hubs make, and copies each tensor twice."""
    entry = external_data_helper.ExternalDataInfo(tensor)
    subject = f"the tensor '{tensor.name}' has its data in '{entry.location}'"
    if model is None:
        raise Error(f"{subject}: pass the model's Path, or load it with its external data")
    path = model.parent / entry.location
    leaves_folder = os.path.isabs(entry.location) or Path(os.path.normpath(entry.location)).parts[:1] == (
        "..",
    )
    # A hub's cache links both the model and its data to one other folder.
    folders = model.parent.resolve(), model.resolve().parent
    if leaves_folder or not any(map(path.resolve().is_relative_to, folders)):
        raise Error(f"{subject}, which is outside the model's folder")
    if not path.is_file():
        raise Error(f"{subject}, but there is no file {path}")
    if entry.length and entry.length != length:
        raise ValueError(f"its shape needs {length} bytes, but its external data has {entry.length}")
    try:
        with path.open("rb") as file:
            _refuse_pointer(path, file.read(len(_POINTER)))
            if (size := path.stat().st_size) < (end := (entry.offset or 0) + length):
                raise Error(f"{subject}, which is cut short: it has {size} bytes of at least {end}")
            file.seek(entry.offset or 0)
            return np.fromfile(file, np.uint8, length)
    except OSError as error:
        raise Error(f"{subject}, which cannot be read: {error.strerror}") from None
