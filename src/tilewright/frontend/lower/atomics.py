"""The kinds of update that `memref.atomic_rmw` and the reductions of `affine.parallel` name by a number."""

from xdsl.ir import Attribute, SSAValue

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.ir.builder import Builder
from tilewright.ir.linalg.reduction import Combiner


def _op_name(kind: int) -> str:
    name = ATOMIC_KINDS[kind]
    return f"arith.{name}i" if name in ("maxs", "maxu", "mins", "minu") else f"arith.{name}"


def combine(builder: Builder, kind: int, old: SSAValue, new: SSAValue) -> SSAValue:
    return new if ATOMIC_KINDS[kind] == "assign" else builder.pure(_op_name(kind), old, new)


def neutral(builder: Builder, kind: int, type: Attribute) -> SSAValue:
    """What a reduction starts from. MLIR starts a float sum from +0.0."""
    starts_at_zero = ATOMIC_KINDS[kind] in ("assign", "addf")
    return builder.constant(0 if starts_at_zero else Combiner(_op_name(kind)).neutral(type), type)
