"""The linalg dialect. `table.py` defines most of its ops."""

from typing import Any

from tilewright.dialects.linalg import attributes
from tilewright.dialects.linalg.attributes import IteratorTypeAttr
from tilewright.dialects.linalg.generic import GenericOp, IndexOp, YieldOp
from tilewright.dialects.linalg.named import NAMED_OPS
from tilewright.dialects.linalg.pack import PackOp, UnpackOp
from tilewright.dialects.linalg.shorthands import BroadcastOp, MapOp, ReduceOp, TransposeOp
from tilewright.dialects.linalg.softmax import SoftmaxOp
from tilewright.dialects.linalg.structured import StructuredOp

__all__ = [
    "GenericOp",
    "IndexOp",
    "IteratorTypeAttr",
    "PackOp",
    "SoftmaxOp",
    "StructuredOp",
    "UnpackOp",
    "YieldOp",
]

STRUCTURED_OPS: list[Any] = [GenericOp, MapOp, ReduceOp, BroadcastOp, TransposeOp, *NAMED_OPS]
OPS = [*STRUCTURED_OPS, IndexOp, YieldOp, SoftmaxOp, PackOp, UnpackOp]
ATTRIBUTES = [
    IteratorTypeAttr,
    attributes.CastAttr,
    attributes.UnaryFunctionAttr,
    attributes.BinaryFunctionAttr,
    attributes.KindAttr,
]
