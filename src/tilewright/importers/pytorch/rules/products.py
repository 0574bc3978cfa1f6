"""Matrix products and distances."""

from collections.abc import Callable
from functools import partial

from tilewright.importers.pytorch.rules.pointwise import apply
from tilewright.importers.pytorch.rules.reductions import norm
from tilewright.importers.pytorch.rules.table import Call, rule
from tilewright.tensors import products, shapes, types
from tilewright.tensors.core import Operand, Tensor, cast
from tilewright.tensors.types import DType

rule("mm bmm mv dot vdot _int_mm")(lambda call, x, y, *_: products.matmul(x, y, call.dtype))


def _add_product(
    multiply: Callable[[Tensor, Tensor, DType], Tensor],
    call: Call,
    start: Tensor,
    x: Tensor,
    y: Tensor,
    beta: Operand,
    alpha: Operand,
) -> Tensor:
    """With a `beta` of 0, even a NaN in `start` is ignored."""
    wide = types.working(call.dtype)

    def scaled(term: Tensor, factor: Operand) -> Tensor:
        return cast(term, wide) if factor == 1 else apply(Tensor.__mul__, wide, term, factor)

    result = scaled(multiply(x, y, wide), alpha)
    return result if beta == 0 else result + scaled(start, beta)


rule("addmm.default addmv baddbmm.default")(partial(_add_product, products.matmul))
rule("addbmm")(partial(_add_product, lambda x, y, dtype: products.contract(x, "bmk", y, "bkn", "mn", dtype)))


@rule("_cdist_forward")
def _distances(_: Call, rows: Tensor, others: Tensor, order: float, __: object) -> Tensor:
    differences = shapes.unsqueeze(rows, rows.rank - 1) - shapes.unsqueeze(others, others.rank - 2)
    return norm(differences, order, [differences.rank - 1])
