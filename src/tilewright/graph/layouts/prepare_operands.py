"""Take the casts out of a matrix product's inner loop, and use dot-product instructions where there are any.

Before:  %r = linalg.generic ins(%a, %b : i8) { extsi, extsi, muli, addi }

After:   %a4 = linalg.generic ins(%a) {tw.panel}    // four elements along k in each i32
         %b4 = linalg.generic ins(%b) {tw.panel}
         %r = linalg.generic ins(%a4, %b4 : i32) { tw.dot }

With its operands as words, a dot product is one more lane-wise op, and nothing later treats it
specially. An intermediate that is summed along its rows is words already, and is only bitcast.
Without such an instruction, each operand is converted once for each block rather than for each use.

An unsigned-by-signed instruction takes a signed left operand as `a + 128`; `128 * sum(b)` is then
subtracted from the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import StringAttr, UnitAttr, i32
from xdsl.ir import Attribute, SSAValue

from tilewright.cost.register_tile import oriented
from tilewright.cost.sizes import known_volume, volume
from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.graph.layouts.guard_subnormals import meets_subnormals
from tilewright.graph.rewriting import constant_like, padded, shape_donors
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.constants import constant_array
from tilewright.ir.effects import is_unused
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction, Factor
from tilewright.ir.linalg.generics import GenericPattern
from tilewright.ir.linalg.nest import Access, elementwise, fill, generic, loop_indices
from tilewright.ir.program import PANEL
from tilewright.ir.shaped import bitcast, empty, empty_like, reshape, sizes_of
from tilewright.ir.types import bit_width, dtype_of, element_type, integer, is_float
from tilewright.layout.words import FEWEST_REUSES, grouping, is_constant
from tilewright.machine import Dot, Machine

_FEWEST_ROWS_TO_WIDEN_WEIGHTS = 64


@dataclass(frozen=True)
class PrepareOperands(GenericPattern):
    name = "prepare-operands"

    machine: Machine
    may_flush: bool = False
    """Whether subnormal bf16 numbers may count as zero, as when the user asks for rounded weights."""

    def rewrite(self, op: GenericOp) -> None:
        if (product := oriented(op)) is None or not (product.lhs.steps or product.rhs.steps):
            return
        if (found := grouping(product, self.machine)) is None:
            _convert_ahead(op, product)
            return
        is_guarded = found[0] == Dot.BF16 and not self.may_flush
        guard = [meets_subnormals(Builder.before(op), product, self.machine)] if is_guarded else []
        _use_dot(op, product, *found, guard)


def _convert_ahead(op: GenericOp, product: Contraction) -> None:
    nest, builder, extents = product.nest, Builder.before(op), product.nest.static_extents()
    sides = [
        side
        for side, others in ((product.lhs, product.n), (product.rhs, product.m))
        if side.steps and side.is_lanewise and side.element.has_one_use()
        if volume(extents, others) >= FEWEST_REUSES and not (side is product.rhs and _is_decoded(product))
    ]
    for side in sides:
        nest.inputs[side.position] = _converted(builder, side)
        element = nest.body.insert_arg(side.value.type, side.position)
        side.value.replace_all_uses_with(element)
        for step in reversed(side.steps):
            if is_unused(step):
                erase(step)
        nest.body.erase_arg(nest.body.args[side.position + 1])
    if sides:
        replace(op, nest.build(builder).res)


def _is_decoded(product: Contraction) -> bool:
    """Whether narrow weights are widened in registers. For a few rows, a wide copy costs too much."""
    rows = known_volume(product.nest.static_extents()[loop] for loop in product.m)
    return is_constant(product.rhs) and (product.subtotal is not None or rows < _FEWEST_ROWS_TO_WIDEN_WEIGHTS)


def _converted(builder: Builder, side: Factor) -> Access:
    output = empty_like(builder, side.access.value, side.value.type)
    converted = elementwise(builder, [side.access.value], output, lambda b, x: side.compute(b, x[0]))
    return _as_panel(converted, side.access)


def _product(
    builder: Builder,
    product: Contraction,
    inputs: list[Access],
    extents: list[Index],
    body: Callable[[Builder, Sequence[SSAValue]], SSAValue],
) -> SSAValue:
    inputs = inputs + shape_donors(builder, [*inputs, product.output], extents)
    op = generic(builder, inputs, [product.output], product.nest.reductions, lambda b, x: [body(b, x)])
    return op.res[0]


def _as_panel(prepared: GenericOp, access: Access) -> Access:
    """A convolution's windows overlap, so its input is prepared once, whole, in a dispatch of its own."""
    if access.plain_loops() is not None:
        prepared.attributes[PANEL] = UnitAttr()
    return Access(prepared.res[0], access.indices)


def _use_dot(op: GenericOp, product: Contraction, dot: Dot, loop: int, guard: list[SSAValue]) -> None:
    builder = Builder.before(op)
    extents = product.nest.extents(builder)
    extents[loop] = extents[loop].ceil_div(dot.group)
    is_offset = dot.is_unsigned and product.lhs.steps[0].name == "arith.extsi"
    words = [
        _words(
            builder,
            side,
            loop,
            extents[loop],
            dot,
            is_offset and side is product.lhs,
            16 if dot == Dot.I16_I8 and side is product.rhs else 32,
        )
        for side in (product.lhs, product.rhs)
    ]
    kind = {"kind": StringAttr(dot.value)}
    result = _product(
        builder,
        product,
        words,
        extents,
        lambda b, x: b.pure("tw.dot", x[0], x[1], x[-1], *guard, type=x[-1].type, properties=kind),
    )
    replace(op, [_without_offset(builder, product, result) if is_offset else result])


def _words(
    builder: Builder, side: Factor, loop: int, count: Index, dot: Dot, is_offset: bool, word_bits: int
) -> Access:
    value, dimension = side.access.value, side.access.indices.index(Index.loop(loop))
    sizes, element, bits = sizes_of(builder, value), element_type(value.type), word_bits // dot.group
    type = integer(word_bits)

    def resized(*parts: Index) -> list[Index]:
        return [*sizes[:dimension], *parts, *sizes[dimension + 1 :]]

    value = padded(builder, value, dimension, dot.group)
    if bit_width(element) == bits and not is_offset:
        if (array := constant_array(value)) is not None:
            return Access(
                constant_like(builder, _array_words(array, dimension, type), type), side.access.indices
            )
        if dimension == len(sizes) - 1 and _is_aligned(value):
            return Access(bitcast(builder, value, resized(count), type), side.access.indices)
    grouped = reshape(builder, value, resized(count, Index(dot.group)))
    loops = loop_indices(len(sizes))
    parts = [
        Access(grouped, (*loops[: dimension + 1], Index(part), *loops[dimension + 1 :]))
        for part in range(dot.group)
    ]

    def pack(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        word = elements[-1]
        for part, narrow in enumerate(elements[:-1]):
            if is_float(element) or bit_width(element) < bits:
                narrow = inner.pure(
                    "arith.bitcast" if is_float(element) else side.steps[0].name, narrow, type=integer(bits)
                )
            placed = inner.pure(
                "arith.shli", inner.pure("arith.extui", narrow, type=type), inner.constant(part * bits, type)
            )
            word = placed if part == 0 else inner.pure("arith.ori", word, placed)
        return [inner.pure("arith.xori", word, inner.constant(0x80808080, i32)) if is_offset else word]

    output = Access(empty(builder, resized(count), type), loops)
    return _as_panel(generic(builder, parts, [output], [False] * len(loops), pack), side.access)


def _is_aligned(value: SSAValue) -> bool:
    """Whether it fills a buffer of our own. An argument is aligned only as its elements are."""
    while isinstance(value.owner, flow.ReshapeOp):
        value = value.owner.source
    return isinstance(value.owner, GenericOp | tensor.InsertSliceOp)


def _array_words(array: Array, dimension: int, type: Attribute) -> Array:
    """A view where the array allows it, which keeps a tied table in one piece."""
    moved = np.moveaxis(array, dimension, -1)
    moved = moved if moved.strides[-1] == moved.itemsize else np.ascontiguousarray(moved)
    return np.moveaxis(moved.view(dtype_of(type)), -1, dimension)


def _without_offset(builder: Builder, product: Contraction, result: SSAValue) -> SSAValue:
    right, nest = product.rhs.access, product.nest
    loops, sizes = right.plain_loops() or [], sizes_of(builder, right.value)
    kept = [dimension for dimension, loop in enumerate(loops) if not nest.reductions[loop]]
    zeros = fill(
        builder, builder.constant(0, i32), empty(builder, [sizes[dimension] for dimension in kept], i32)
    )
    sums = generic(
        builder,
        [Access(right.value, loop_indices(len(loops)))],
        [Access(zeros.res[0], loop_indices(kept))],
        [nest.reductions[loop] for loop in loops],
        lambda b, x: [b.pure("arith.addi", x[1], b.pure("arith.extsi", x[0], type=i32))],
    )
    written = product.output.plain_loops() or []
    identity = loop_indices(len(written))
    inputs = [
        Access(result, identity),
        Access(sums.res[0], loop_indices([written.index(loops[place]) for place in kept])),
    ]
    return generic(
        builder,
        inputs,
        [Access(empty_like(builder, result), identity)],
        [False] * len(written),
        lambda b, x: [b.pure("arith.subi", x[0], b.pure("arith.muli", x[1], b.constant(128, i32)))],
    ).res[0]
