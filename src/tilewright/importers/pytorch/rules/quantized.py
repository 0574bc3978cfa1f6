"""Products with packed integer weights, as plain dequantization. The graph passes keep the codes small."""

from functools import cache

import torch

from tilewright.importers.pytorch.rules.table import Call, rule
from tilewright.tensors import products, shapes
from tilewright.tensors.core import Tensor, cast
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import FLOAT32


@rule("_weight_int8pack_mm")
def _int8_product(_: Call, x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    weights = cast(codes, FLOAT32) * shapes.unsqueeze(cast(scales, FLOAT32), 1)
    return products.contract(x, "mk", weights, "nk", "mn", FLOAT32)


@rule("_weight_int4pack_mm_for_cpu")
def _int4_product(_: Call, x: Tensor, packed: Tensor, group: Size, numbers: Tensor) -> Tensor:
    """`numbers[group, column]` holds a scale, and the value of the code 8."""
    columns = packed.shape[0]
    if not (isinstance(columns, int) and isinstance(group, int) and isinstance(packed.shape[1], int)):
        raise Unsupported("the sizes of packed weights are not constant")
    depth = 2 * packed.shape[1]
    codes = shapes.reshape(_unpacked(packed, columns, depth), [depth // group, group, columns])
    scale, offset = (shapes.unsqueeze(cast(shapes.select(numbers, 2, n), FLOAT32), 1) for n in range(2))
    weights = shapes.reshape((cast(codes, FLOAT32) - 8) * scale + offset, [depth, columns])
    return products.matmul(x, weights, FLOAT32)


def _unpacked(packed: Tensor, columns: int, depth: int) -> Tensor:
    """The codes by row and column. PyTorch stores panels of columns, two columns to a byte.

    With AVX2 or AVX-512, a whole panel's bytes pair its first half with its second.
    Any other panel pairs neighbours.
    """
    width, flat = _panel_width(), shapes.flatten(packed)
    whole = columns // width * width
    pairs_halves = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    parts = []
    for start, count, own in ((0, whole // width, width), (whole, 1, columns - whole)):
        if count * own:
            data = shapes.narrow(flat, 0, start * depth // 2, count * own * depth // 2)
            data = shapes.transpose(shapes.reshape(data, [count, depth, own // 2]), [1, 0, 2])
            codes = shapes.stack([data & 15, data >> 4], 2 if pairs_halves and own == width else 3)
            parts.append(shapes.reshape(codes, [depth, count * own]))
    return shapes.concatenate(parts, 1) if parts[1:] else parts[0]


@cache
def _panel_width() -> int:
    """It follows the vectors that PyTorch uses on this machine, so PyTorch is asked to pack a marked row."""
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        marked = torch.zeros(256, 2, dtype=torch.int32)
        marked[:, 0] = 1
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(marked, 1)
        return 2 * int(packed.flatten().tolist().index(0))
