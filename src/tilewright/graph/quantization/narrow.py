"""Store constant weights in fewer bits, because the user asked for it.

Before:  %w = arith.constant : tensor<1536x576xf32>
         linalg.generic ins(%x, %w)

After:   %words  = arith.constant : tensor<1536x18x4xi32>     // int4: blocks of 32 along the sum
         %scales = arith.constant : tensor<1536x18xbf16>
         linalg.generic ins(%x_words, %words, %scales, %x_scales, ...)

A weight is a float constant that a contraction multiplies by or that a body looks up. All uses of the same
memory, such as a table of embeddings and the output layer tied to it, share one copy.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import ModuleOp, bf16, f32
from xdsl.ir import Operation, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.elements import FLOATS, Array
from tilewright.graph.quantization.codes import LARGEST_WEIGHT, Codes, rounded
from tilewright.graph.quantization.products import BLOCKS, Products, packed_axes
from tilewright.graph.quantization.storage import DECODES, Store, converted, replace_lookup
from tilewright.graph.rewriting import constant_like, drop_if_spent, memory_order, replace_operand
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_array, is_splat
from tilewright.ir.contraction import Contraction
from tilewright.ir.generics import tensor_generics
from tilewright.ir.index import Index
from tilewright.ir.nest import Access, generic, loop_indices, loop_value
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.program import functions
from tilewright.ir.shaped import empty_like
from tilewright.ir.simplify import remove_unused
from tilewright.ir.types import bit_width, element_name, element_type, is_float, shape_of
from tilewright.machine import Machine
from tilewright.runtime.digests import side_by_side

_FEWEST_WEIGHTS = 1024


@dataclass(frozen=True)
class _Use:
    op: Operation
    value: SSAValue
    array: Array
    product: Contraction | None = None
    """Turned so that the weights are on the right; None for a lookup."""


@dataclass(frozen=True)
class NarrowWeights(Pass):
    name = "narrow-weights"

    to: Literal["bf16", "int8", "int4"] = "int8"
    machine: Machine | None = None
    """With none, weights are decoded whole before their product."""
    rows_only: bool = False
    """Whether to leave the products whose other operand is not summed along its rows, as in a convolution."""

    def run(self, module: ModuleOp) -> None:
        for function in functions(module):
            uses = self._uses(function)
            if self.to == "bf16":
                _round_to_bf16(uses)
            else:
                self._quantize(function, uses)
        remove_unused(module)

    def _uses(self, function: func.FuncOp) -> list[_Use]:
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
                    if not self.rows_only or _sums_rows(turned):
                        uses.append(_Use(op, right.access.value, array, turned))
                    break
        return uses + _lookups(function)

    def _quantize(self, function: func.FuncOp, uses: list[_Use]) -> None:
        store = Store(function)
        products = self.machine and Products(store, self.machine, may_quantize=True)
        for use, axis, codes in self._rounded(uses):
            product = use.product and _current(use)
            if isinstance(use.op, tensor.ExtractOp):
                replace_lookup(use.op, store.table(codes))
            elif products and product and isinstance(use.op, GenericOp) and product.rhs.value.type == f32:
                products.rewrite(use.op, product, codes, axis)
            elif product:
                _decode_ahead(use.op, product.rhs.position, store.table(codes).look_up)
            drop_if_spent(use.value)

    def _rounded(self, uses: list[_Use]) -> Iterator[tuple[_Use, int, Codes]]:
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


def _lookups(function: func.FuncOp) -> list[_Use]:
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
        _Use(op, op.tensor, array)
        for op, array in tables
        if _weights(op.tensor) is not None and len(array) not in coded
    ]


def _current(use: _Use) -> Contraction:
    """The product as it is now: its operands may be results of products that have been rewritten."""
    assert isinstance(use.op, GenericOp) and use.product is not None
    product = Contraction.of(use.op)
    assert product is not None
    return product if product.rhs.position == use.product.rhs.position else product.swapped()


def _weights(value: SSAValue) -> Array | None:
    array = constant_array(value)
    if array is None or element_name(value.type) not in ("f64", "f32", "f16", "bf16"):
        return None
    return array if array.size >= _FEWEST_WEIGHTS and not is_splat(array) else None


def _sums_rows(product: Contraction) -> bool:
    left = product.lhs.access
    return left.plain_loops() is not None and left.indices[-1].only_loop in product.k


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


def _round_to_bf16(uses: list[_Use]) -> None:
    known: dict[Hashable, Array] = {}
    constants: dict[SSAValue, SSAValue] = {}
    for use in uses:
        wide = element_type(use.value.type)
        if bit_width(wide) <= 16:
            continue
        memory, order = memory_order(use.array)
        if memory not in known:
            if not max(use.array.max(), -use.array.min()) < LARGEST_WEIGHT:
                decline(use.op, "some of its weights are not finite, or nearly so")
                continue
            known[memory] = use.array.transpose(order).astype(FLOATS["bf16"], order="C")
        if use.value not in constants:
            assert isinstance(use.value.owner, Operation)
            array = known[memory].transpose(np.argsort(order))
            constants[use.value] = constant_like(Builder.before(use.value.owner), array, bf16)
        builder, narrow = Builder.before(use.op), constants[use.value]
        if use.product is None:
            weight = builder.pure("tensor.extract", narrow, *use.op.operands[1:], type=bf16)
            replace(use.op, [builder.pure("arith.extf", weight, type=wide)])
        else:
            _widen_in_body(use.op, use.product.rhs.position, narrow)
        drop_if_spent(use.value)


def _widen_in_body(op: Operation, position: int, narrow: SSAValue) -> None:
    body = op.regions[0].block
    old, element = body.args[position], body.insert_arg(bf16, position)
    old.replace_all_uses_with(
        Builder(body, body.first_op, op.location).pure("arith.extf", element, type=old.type)
    )
    body.erase_arg(old)
    op.operands[position] = narrow
