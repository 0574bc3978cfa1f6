"""The linalg dialect. `table.py` defines most of its ops."""

from xdsl.ir import Dialect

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
    "Linalg",
    "PackOp",
    "SoftmaxOp",
    "StructuredOp",
    "UnpackOp",
    "YieldOp",
]

Linalg = Dialect(
    "linalg",
    [
        GenericOp,
        IndexOp,
        YieldOp,
        MapOp,
        ReduceOp,
        BroadcastOp,
        TransposeOp,
        SoftmaxOp,
        PackOp,
        UnpackOp,
        *NAMED_OPS,
    ],
    [
        IteratorTypeAttr,
        attributes.CastAttr,
        attributes.UnaryFunctionAttr,
        attributes.BinaryFunctionAttr,
        attributes.KindAttr,
    ],
)
