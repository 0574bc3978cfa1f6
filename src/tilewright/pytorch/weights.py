"""Snapshots of weights, which tell in constant time that a weight has not been written since.

A snapshot is a copy-on-write clone, so it takes no memory. PyTorch moves a tensor to new memory before it
hands out any way to write to it: an in-place op, `.data`, `.numpy()`, DLPack or `data_ptr()`. A weight that
is still at the address of its snapshot therefore has the snapshot's contents. Version counters would not
do, since all but the first of those bypass them.
"""

import ctypes
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

_OWN_REFERENCES = 2
"""To a storage: from the tensor, and from the Python object through which we ask."""
_PRIVATE_FILE = re.compile(r"^(\w+)-(\w+) r..p 0+ \S+ [1-9]", re.MULTILINE)
"""A line of /proc/self/maps for a readable, private mapping of a file from its start."""


def snapshots(weights: Mapping[int, torch.Tensor]) -> dict[int, torch.Tensor]:
    """Of each weight that nothing else can already write to."""
    mappings = _private_mappings()
    taken = {key: _snapshot(weight, mappings) for key, weight in weights.items()}
    return {key: snapshot for key, snapshot in taken.items() if snapshot is not None}


def _snapshot(weight: torch.Tensor, mappings: Sequence[range]) -> torch.Tensor | None:
    if _is_viewed(weight) or not weight.numel():
        return None
    # Hugging Face models leave their weights in the mapped checkpoint, and only memory that PyTorch
    # allocated can be shared copy-on-write.
    address = weight.const_data_ptr()
    if any(address in mapping and _is_safetensors(mapping) for mapping in mappings):
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.detach().clone()
    try:
        return torch._lazy_clone(weight.detach())
    except RuntimeError:  # The memory is NumPy's, or shared with another process.
        return None


def _is_viewed(weight: torch.Tensor) -> bool:
    """A view holds the storage, but DLPack's holds the tensor itself."""
    holders = []
    if weight._use_count() > 1 and weight.requires_grad and not weight.is_inference():
        # So does the node that sums its gradient, which a loss keeps alive. Holding that, we know of it.
        with torch.inference_mode(False):
            holders.append(torch.autograd.graph.get_gradient_edge(weight))
    is_lent = weight._use_count() > 1 + len(holders)
    return bool(is_lent or torch._C._storage_Use_Count(weight.untyped_storage()._cdata) > _OWN_REFERENCES)


def _private_mappings() -> list[range]:
    maps = Path("/proc/self/maps")
    found = _PRIVATE_FILE.findall(maps.read_text(errors="replace")) if maps.exists() else []
    return [range(int(start, 16), int(end, 16)) for start, end in found]


def _is_safetensors(mapping: range) -> bool:
    """Such a file starts with the length of its JSON header, and then the header."""
    return ctypes.string_at(mapping.start + 8, 2) == b'{"'
