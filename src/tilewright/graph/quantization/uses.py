"""Finds the weights: float constants that a contraction multiplies by or that a body looks up."""

from dataclasses import dataclass

from xdsl.dialects import func, tensor
from xdsl.ir import Operation, SSAValue

from tilewright.elements import Array
from tilewright.graph.quantization.storage import DECODES
from tilewright.ir.constants import constant_array, is_splat
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import tensor_generics
from tilewright.ir.passes import ops_of
from tilewright.ir.types import bit_width, element_name, is_float

_FEWEST_WEIGHTS = 1024


@dataclass(frozen=True)
class Use:
    op: Operation
    value: SSAValue
    array: Array
    product: Contraction | None = None
    """Turned so that the weights are on the right; None for a lookup."""


def weight_uses(function: func.FuncOp, rows_only: bool) -> list[Use]:
    """Products first, since they decide how a table is stored."""
    uses = []
    for op in tensor_generics(function):
        if (product := Contraction.of(op)) is None:
            continue
        for turned in (product, product.swapped()):
            right = turned.rhs
            if (array := _weights(right.access.value)) is None or not product.is_plain:
                continue
            if all(step.name == "arith.extf" for step in right.steps) and right.access.plain_loops():
                if not rows_only or _sums_rows(turned):
                    uses.append(Use(op, right.access.value, array, turned))
                break
    return uses + _lookups(function)


def _lookups(function: func.FuncOp) -> list[Use]:
    """A table with as many rows as one of bytes holds the scales of those codes."""
    lookups = [op for op in ops_of(function, tensor.ExtractOp) if DECODES not in op.attributes]
    tables = [
        (op, array) for op in lookups if (array := constant_array(op.tensor)) is not None and array.ndim > 1
    ]
    coded = {
        len(array)
        for op, array in tables
        if not is_float(op.result.type) and 1 < bit_width(op.result.type) <= 8
    }
    return [
        Use(op, op.tensor, array)
        for op, array in tables
        if _weights(op.tensor) is not None and len(array) not in coded
    ]


def _weights(value: SSAValue) -> Array | None:
    array = constant_array(value)
    if array is None or element_name(value.type) not in ("f64", "f32", "f16", "bf16"):
        return None
    return array if array.size >= _FEWEST_WEIGHTS and not is_splat(array) else None


def _sums_rows(product: Contraction) -> bool:
    left = product.lhs.access
    return left.plain_loops() is not None and left.indices[-1].only_loop in product.k
