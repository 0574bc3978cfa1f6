"""Views PyTorch's tensors as NumPy arrays."""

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
        from tilewright.tensors.scope import Unsupported  # Calling needs no xDSL.

        raise Unsupported(f"tensors of {dtype} are not supported")
    return DTYPE_OF[dtype]


class _Borrowed:
    """Lends a tensor's memory, by default only for reading, and keeps it alive.

    `Tensor.numpy` would forbid resizing the tensor ever after.
    """

    def __init__(self, tensor: torch.Tensor, is_written: bool = False, is_strided: bool = False):
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False) if is_written else (tensor.const_data_ptr(), True),
            "strides": tuple(step * tensor.itemsize for step in tensor.stride()) if is_strided else None,
            "shape": tensor.shape,
            "typestr": _BITS[tensor.itemsize].str,
        }


def span_of(tensor: torch.Tensor) -> range:
    """The addresses from its first element to the end of its last. It is empty if there are none."""
    if tensor.layout != torch.strided or tensor.is_nested or not (start := tensor.const_data_ptr()):
        return range(0)
    if tensor.is_contiguous():
        return range(start, start + tensor.nbytes)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return range(start, start + (last + 1) * tensor.itemsize)


def to_array(tensor: torch.Tensor, dtype: np.dtype[Any] | None = None) -> Array:
    """A read-only view, or a copy if the tensor is not contiguous. Without a `dtype`, the elements' bits."""
    if not tensor.is_contiguous() or tensor.is_neg() or tensor.is_conj():
        tensor = tensor.detach().resolve_neg().resolve_conj().contiguous()
    if not tensor.numel():
        return np.empty(tensor.shape, dtype or _BITS[tensor.itemsize])
    bits = np.asarray(_Borrowed(tensor))
    return bits if dtype is None else bits.view(dtype)


def to_view(tensor: torch.Tensor, is_written: bool = False) -> Array:
    """The bits of the elements where they lie, with the tensor's own strides."""
    if not tensor.numel():
        return np.empty(tensor.shape, _BITS[tensor.itemsize])
    return np.asarray(_Borrowed(tensor, is_written, is_strided=True))
