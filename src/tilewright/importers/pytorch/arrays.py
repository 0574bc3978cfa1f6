"""PyTorch tensors as NumPy arrays and back, sharing their memory."""

from typing import Any

import numpy as np
import torch

from tilewright.elements import DTYPES, Array

# PyTorch's types of less than a byte are only names, with no ops.
DTYPE_OF = {
    getattr(torch, dtype.name): dtype
    for element, dtype in DTYPES.items()
    if hasattr(torch, dtype.name) and element not in ("i2", "i4", "ui2", "ui4")
}
_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)} | {16: np.dtype(np.complex128)}


def dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in DTYPE_OF:
        from tilewright.importers.tensors.scope import Unsupported  # Calling needs no xDSL.

        raise Unsupported(f"tensors of {dtype} are not supported")
    return DTYPE_OF[dtype]


class _Borrowed:
    """Lends a tensor's memory, by default only for reading, and keeps it alive.

    `Tensor.numpy` and DLPack ask for writable memory, which ends a copy-on-write sharing; the first also
    forbids resizing the tensor ever after.
    """

    def __init__(self, tensor: torch.Tensor, is_written: bool = False):
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False) if is_written else (tensor.const_data_ptr(), True),
            "strides": tuple(step * tensor.itemsize for step in tensor.stride()) if is_written else None,
            "shape": tensor.shape,
            "typestr": _BITS[tensor.itemsize].str,
        }


def to_array(tensor: torch.Tensor, dtype: np.dtype[Any] | None = None) -> Array:
    """A read-only view, or a copy if the tensor is not contiguous. Without a `dtype`, the elements' bits."""
    if not tensor.is_contiguous() or tensor.is_neg() or tensor.is_conj():
        tensor = tensor.detach().resolve_neg().resolve_conj().contiguous()
    if not tensor.numel():
        return np.empty(tensor.shape, dtype or _BITS[tensor.itemsize])
    bits = np.asarray(_Borrowed(tensor))
    return bits if dtype is None else bits.view(dtype)


def to_written_array(tensor: torch.Tensor, dtype: np.dtype[Any]) -> Array:
    """A writable view, with the tensor's own strides."""
    return (
        np.asarray(_Borrowed(tensor, True)).view(dtype) if tensor.numel() else np.empty(tensor.shape, dtype)
    )


def to_tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    # PyTorch does not know the types of ml_dtypes.
    tensor = torch.from_numpy(array if array.dtype.isbuiltin == 1 else array.view(_BITS[array.itemsize]))
    return tensor if tensor.dtype is dtype else tensor.view(dtype)
