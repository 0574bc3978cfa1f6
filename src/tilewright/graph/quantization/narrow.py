"""Store constant weights in fewer bits, because the user asked for it.

Before:  %w = arith.constant : tensor<1536x576xf32>
         linalg.generic ins(%x, %w)

After:   %words  = arith.constant : tensor<1536x18x4xi32>     // int4: blocks of 32 along the sum
         %scales = arith.constant : tensor<1536x18xbf16>
         linalg.generic ins(%x_words, %words, %scales, %x_scales, ...)

All uses of the same memory, such as a table of embeddings and the output layer tied to it, share one copy.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import Operation, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.digests import side_by_side
from tilewright.elements import Array
from tilewright.graph.quantization.bfloat import round_to_bf16
from tilewright.graph.quantization.codes import Codes, rounded
from tilewright.graph.quantization.products import Products, packed_axes
from tilewright.graph.quantization.storage import Store, converted, replace_lookup
from tilewright.graph.quantization.uses import Use, weight_uses
from tilewright.graph.rewriting import drop_if_spent, memory_order
from tilewright.ir.builder import Builder
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.nest import Access, generic, loop_indices, loop_value
from tilewright.ir.passes import Pass, decline
from tilewright.ir.program import functions
from tilewright.ir.shaped import empty_like
from tilewright.ir.surgery import replace_operand
from tilewright.ir.types import shape_of
from tilewright.layout.words import BLOCKS
from tilewright.machine import PORTABLE, Capabilities, Dot


@dataclass(frozen=True)
class NarrowWeights(Pass):
    name = "narrow-weights"

    to: Literal["bf16", "int8", "int4"] = "int8"
    target: Capabilities = PORTABLE
    rows_only: bool = False
    """Whether to leave the products whose other operand is not summed along its rows, as in a convolution."""

    def run(self, module: ModuleOp) -> None:
        for function in functions(module):
            uses = weight_uses(function, self.rows_only)
            if self.to == "bf16":
                round_to_bf16(uses, has_dot=Dot.BF16 in self.target.machine.dots)
            else:
                self._quantize(function, uses)
        remove_unused(module)

    def _quantize(self, function: func.FuncOp, uses: list[Use]) -> None:
        store = Store(function)
        products = (
            Products(store, self.target.machine, may_quantize=True) if self.target.decodes_weights else None
        )
        for use, axis, codes in self._rounded(uses):
            product = use.product and _current(use)
            if isinstance(use.op, tensor.ExtractOp):
                replace_lookup(use.op, store.table(codes))
            elif products and product and isinstance(use.op, GenericOp) and product.rhs.value.type == f32:
                products.rewrite(use.op, product, codes, axis)
            elif product:
                _decode_ahead(use.op, product.rhs.position, store.table(codes).look_up)
            drop_if_spent(use.value)

    def _rounded(self, uses: list[Use]) -> Iterator[tuple[Use, int, Codes]]:
        """Each use with the dimension that its blocks lie along, and its codes."""
        jobs: dict[Hashable, tuple[Array, int]] = {}
        first: dict[Hashable, Hashable] = {}
        planned = []
        for use in uses:
            axes = [use.array.ndim - 1] if use.product is None else packed_axes(use.product)
            axis = max(reversed(axes), key=use.array.shape.__getitem__, default=None)
            memory, order = memory_order(use.array)
            if use.product is None and memory in first:
                planned.append((use, 0, first[memory], order))
            elif axis is None or use.array.shape[axis] < BLOCKS[-1]:
                decline(use.op, "its weights have no dimension that is long enough for blocks")
            else:
                key = memory, order.index(axis)
                jobs[key] = use.array.transpose(order), order.index(axis)
                first.setdefault(memory, key)
                planned.append((use, axis, key, order))

        def work(job: tuple[Array, int]) -> Codes | None:
            block = next((size for size in BLOCKS if job[0].shape[job[1]] % size == 0), BLOCKS[0])
            return rounded(*job, block, 8 if self.to == "int8" else 4)

        size = sum(array.nbytes for array, _ in jobs.values())
        done = dict(zip(jobs, side_by_side(work, list(jobs.values()), size)))
        for use, axis, name, order in planned:
            if (codes := done[name]) is None:
                decline(use.op, "some of its weights are not finite, or nearly so")
            else:
                yield use, axis, codes.transposed(np.argsort(order).tolist())


def _current(use: Use) -> Contraction:
    """The product as it is now: its operands may be results of products that have been rewritten."""
    assert isinstance(use.op, GenericOp) and use.product is not None
    product = Contraction.of(use.op)
    assert product is not None
    return product if product.rhs.position == use.product.rhs.position else product.swapped()


def _decode_ahead(
    op: Operation, position: int, look_up: Callable[[Builder, Sequence[Index]], SSAValue]
) -> None:
    builder, weights = Builder.before(op), op.operands[position]
    output = empty_like(builder, weights)
    assert isinstance(output.owner, Operation)
    like, loops = output.owner, loop_indices(len(shape_of(weights.type)))

    def body(inner: Builder, _: Sequence[SSAValue]) -> list[SSAValue]:
        return [converted(inner, look_up(inner, [Index.of(loop_value(inner, loop)) for loop in loops]), like)]

    replace_operand(
        op, position, generic(builder, [], [Access(output, loops)], [False] * len(loops), body).res[0]
    )
