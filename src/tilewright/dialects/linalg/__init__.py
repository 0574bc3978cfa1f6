"""The linalg dialect."""

from xdsl.ir import Dialect

from tilewright.dialects.linalg.generic import GenericOp, IndexOp, IteratorTypeAttr, YieldOp

__all__ = ["GenericOp", "IndexOp", "IteratorTypeAttr", "Linalg", "YieldOp"]

Linalg = Dialect("linalg", [GenericOp, IndexOp, YieldOp], [IteratorTypeAttr])
