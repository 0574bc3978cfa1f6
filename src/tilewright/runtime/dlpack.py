"""Views other libraries' tensors as NumPy arrays, also those whose element types NumPy cannot import."""

import ctypes
from typing import Any

import numpy as np

from tilewright.elements import FLOATS, Array
from tilewright.errors import Error

_UNSIGNED = 1
_CODES = {
    4: "bf16",
    7: "f8E3M4",
    8: "f8E4M3",
    9: "f8E4M3B11FNUZ",
    10: "f8E4M3FN",
    11: "f8E4M3FNUZ",
    12: "f8E5M2",
    13: "f8E5M2FNUZ",
    14: "f8E8M0FNU",
}
"""`DLDataTypeCode` in dlpack.h."""
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Of `dl_tensor.dtype.code`, in each kind of capsule."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsUnsigned:
    """Exports a tensor with narrow floats relabelled as unsigned integers, and remembers what they were."""

    def __init__(self, tensor: Any):
        self.tensor = tensor
        self.element: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])
        if code.value in _CODES:
            self.element, code.value = _CODES[code.value], _UNSIGNED
        return capsule


def from_dlpack(tensor: Any) -> Array:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    if hasattr(tensor, "resolve_neg"):
        tensor = tensor.resolve_neg()  # PyTorch negates lazily, and DLPack cannot say so
    exporter = _AsUnsigned(tensor)
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError, KeyError) as error:
        raise Error(f"cannot be read through DLPack: {error}") from error
    return array if exporter.element is None else array.view(FLOATS[exporter.element])
