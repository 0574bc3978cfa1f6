"""Weights in bf16, and the activations that meet them on a machine with a bf16 dot product.

Before:  linalg.generic ins(%x, %w : f32, f32) { mulf, addf }

After:   %rounded = linalg.generic ins(%x) { truncf }        // joins whatever computes %x
         linalg.generic ins(%rounded, %w : bf16, bf16) { extf, extf, mulf, addf }
"""

from collections.abc import Hashable, Sequence

import numpy as np
from xdsl.dialects.builtin import bf16, f32, i16, i32
from xdsl.ir import Operation, SSAValue

from tilewright.elements import FLOATS, Array
from tilewright.graph.quantization.codes import LARGEST_WEIGHT
from tilewright.graph.quantization.early import Conversion
from tilewright.graph.quantization.products import packed_axes
from tilewright.graph.quantization.storage import as_i32
from tilewright.graph.quantization.uses import Use
from tilewright.graph.rewriting import constant_like, drop_if_spent, memory_order
from tilewright.ir.builder import Builder, replace
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.passes import decline
from tilewright.ir.surgery import replace_operand
from tilewright.ir.types import element_type, shape_of


def round_to_bf16(uses: Sequence[Use], has_dot: bool) -> None:
    """`uses` has the products first."""
    arrays: dict[Hashable, Array] = {}
    constants: dict[SSAValue, SSAValue] = {}
    activations = Conversion(bf16, lambda b, x: b.pure("arith.truncf", x, type=bf16))
    paired: set[Hashable] = set()
    for use in uses:
        memory, order = memory_order(use.array)
        if use.array.itemsize <= 2:
            continue
        if memory not in arrays:
            if not max(use.array.max(), -use.array.min()) < LARGEST_WEIGHT:
                decline(use.op, "some of its weights are not finite, or nearly so")
                continue
            arrays[memory] = use.array.transpose(order).astype(FLOATS["bf16"], order="C")
        array = arrays[memory].transpose(np.argsort(order))
        assert isinstance(use.value.owner, Operation)
        ahead = Builder.before(use.value.owner)
        if use.value not in constants:
            constants[use.value] = constant_like(ahead, array, bf16)
        if use.product is not None:
            _widen_in_body(use.op, use.product.rhs.position, constants[use.value])
            if has_dot and _takes_pairs(use.product):
                paired.add(memory)
                left = use.product.lhs.position
                _widen_in_body(use.op, left, activations.of(use.op.operands[left], Builder.before(use.op)))
        else:
            builder, indices = Builder.before(use.op), use.op.operands[1:]
            if memory in paired and array.flags.c_contiguous and array.shape[-1] % 2 == 0:
                weight = _half_of_word(builder, constant_like(ahead, array.view(np.int32), i32), indices)
            else:
                weight = builder.pure("tensor.extract", constants[use.value], *indices, type=bf16)
            replace(use.op, [builder.pure("arith.extf", weight, type=element_type(use.value.type))])
        drop_if_spent(use.value)


def _takes_pairs(product: Contraction) -> bool:
    """A product with one row waits for its weights, so it would gain nothing for the error."""
    lengths = [shape_of(product.rhs.access.value.type)[axis] or 1 for axis in packed_axes(product)]
    is_f32 = not product.lhs.steps and product.lhs.value.type == f32
    return product.reuses_both and is_f32 and any(length % 2 == 0 for length in lengths)


def _half_of_word(builder: Builder, words: SSAValue, indices: Sequence[SSAValue]) -> SSAValue:
    """Reads the table as its product does, so that it is stored once."""
    place, half = Index.of(indices[-1]).divide(2)
    word = builder.pure("tensor.extract", words, *indices[:-1], builder.index(place), type=i32)
    low = builder.pure("arith.shrui", word, as_i32(builder, half * 16))
    return builder.pure("arith.bitcast", builder.pure("arith.trunci", low, type=i16), type=bf16)


def _widen_in_body(op: Operation, position: int, narrow: SSAValue) -> None:
    body = op.regions[0].block
    old, element = body.args[position], body.insert_arg(bf16, position)
    old.replace_all_uses_with(
        Builder(body, body.first_op, op.location).pure("arith.extf", element, type=old.type)
    )
    body.erase_arg(old)
    replace_operand(op, position, narrow)
