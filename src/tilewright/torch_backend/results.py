"""Makes an ordinary tensor of a result, where possible with no copy.

PyTorch can adopt foreign memory, but only into a storage that refuses to grow. A storage that may grow
differs in a flag and in the allocator for its next memory, and no function sets those. So we find both in a
storage of PyTorch's own, and write them.
"""

import ctypes
from contextlib import suppress
from functools import cache

import numpy as np
import torch

from tilewright.elements import Array

_HEAD = 88
"""The two fields are among the first so many bytes of a `c10::StorageImpl`."""


def to_tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    # PyTorch does not know the types of ml_dtypes.
    tensor = torch.from_numpy(array if array.dtype.isbuiltin == 1 else array.view(f"i{array.itemsize}"))
    tensor = tensor if tensor.dtype is dtype else tensor.view(dtype)
    if (fields := _growth_fields()) is None:
        return tensor.clone()
    flag, slot, allocator = fields
    address = tensor.untyped_storage()._cdata
    ctypes.c_size_t.from_address(address + slot).value = allocator
    ctypes.c_bool.from_address(address + flag).value = True
    return tensor


@cache
def _growth_fields() -> tuple[int, int, int] | None:
    """The offsets of the flag and the allocator, and the allocator's address, if just one place fits each."""

    def head(storage: torch.UntypedStorage) -> Array:
        return np.frombuffer(ctypes.string_at(storage._cdata, _HEAD), np.uint8)

    with suppress(AttributeError, ValueError):
        tensors = torch.empty(1, device="cpu"), torch.empty(2, device="cpu"), torch.from_numpy(np.empty(1))
        storages = [each.untyped_storage() for each in tensors]
        own, other, foreign = map(head, storages)
        tensors[0].numpy()  # This clears the flag.
        [flag] = np.flatnonzero((own == 1) & (head(storages[0]) == 0) & (foreign == 0))
        own, other, foreign = (each.view(np.uint64) for each in (own, other, foreign))
        [slot] = [i for i in np.flatnonzero((own == other) & (own != 0) & (foreign == 0)) if i != flag // 8]
        return int(flag), int(slot) * 8, int(own[slot])
    return None
