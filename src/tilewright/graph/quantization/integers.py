"""Multiply two quantized operands as integers, and apply their zero points and scales to the result.

Before:  %y = sum over k of ((%a - %za) * %sa) * ((%w - %zw) * %sw)

After:   %p = sum over k of %a * %w                  // bytes, summed in i32
         %y = (%p - %za * (sum %w - K * %zw) - %zw * sum %a) * %sa * %sw

The sums are exact, and those of constant weights fold away. Codes change between signed and unsigned, with
their zero points, to suit the machine's dot-product instruction.
"""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import f32, i8, i32
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.graph.quantization.early import Conversion
from tilewright.graph.quantization.evaluation import Evaluation
from tilewright.graph.quantization.formulas import apply
from tilewright.graph.quantization.levels import Levels
from tilewright.graph.quantization.storage import as_i32
from tilewright.graph.rewriting import replace_results, shape_donors
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import starts_at_zero
from tilewright.ir.linalg.nest import Access, fill, generic, loop_indices
from tilewright.ir.shaped import empty, empty_like
from tilewright.ir.types import element_type, is_float
from tilewright.layout.words import fits_seven_bits
from tilewright.machine import Dot, Machine

_LONGEST_SUM = (1 << 31) // 255**2
"""A float sum does not wrap, so the integer one must not either."""


def obstacle(contraction: Contraction, sides: Sequence[Levels]) -> str | None:
    summed, extents = set(contraction.k), contraction.nest.static_extents()
    if any(element_type(side.codes.value.type) != i8 or not side.codes.loops() >= summed for side in sides):
        return "its operands are not both bytes"
    if any(side.offset or any(access.loops() & summed for access in side.numbers) for side in sides):
        return "a scale or zero point changes along the sum"
    if is_float(contraction.output.value.type):
        depth = product(Index(extents[loop] or _LONGEST_SUM + 1) for loop in summed).constant
        if depth > _LONGEST_SUM or not all(side.zero_is_code for side in sides):
            return "its sum might not fit in 32 bits"
    return None


def multiply_codes(
    op: GenericOp,
    contraction: Contraction,
    left: Levels,
    right: Levels,
    constants: Evaluation,
    machine: Machine,
) -> None:
    """`right` are the weights, if either side is."""
    builder, dots = Builder.before(op), machine.dots
    right = _with_sign(builder, right, True, constants)
    wants_unsigned = Dot.U8_I8 in dots or (
        Dot.U8_I7 in dots and fits_seven_bits(constants.array(right.codes.value))
    )
    left = _with_sign(builder, left, Dot.I8 in dots or (left.is_signed and not wants_unsigned), constants)
    extents = contraction.nest.extents(builder)
    written = contraction.output.plain_loops() or []

    def total(*sides: Levels) -> Access:
        kept = [loop for loop in written if any(loop in side.codes.loops() for side in sides)]
        loops = [*kept, *contraction.k]
        at = [Index.loop(loops.index(loop)) if loop in loops else Index(0) for loop in range(len(extents))]
        zeros = fill(builder, builder.constant(0, i32), empty(builder, [extents[n] for n in kept], i32))
        inputs, output = [side.codes.at(at) for side in sides], Access(zeros.res[0], loop_indices(len(kept)))
        inputs += shape_donors(builder, [*inputs, output], [extents[loop] for loop in loops])

        def body(inner: Builder, x: Sequence[SSAValue]) -> list[SSAValue]:
            wide = [
                inner.pure(f"arith.ext{'s' if side.is_signed else 'u'}i", code, type=i32)
                for side, code in zip(sides, x)
            ]
            return [inner.pure("arith.addi", x[-1], inner.pure("arith.muli", *wide) if wide[1:] else wide[0])]

        reductions = [loop not in kept for loop in loops]
        return Access(generic(builder, inputs, [output], reductions, body).res[0], loop_indices(kept))

    def combine(name: str, first: Access, second: Access) -> Access:
        return apply(builder, [first, second], element_type(first.value.type), lambda b, x: b.pure(name, *x))

    result = total(left, right)
    if left.zero:
        columns = total(right)
        if right.zero:
            depth = as_i32(builder, product(extents[loop] for loop in contraction.k))
            zeros = apply(builder, [right.zero], i32, lambda b, x: b.pure("arith.muli", x[0], depth))
            columns = combine("arith.subi", columns, zeros)
        result = combine("arith.subi", result, combine("arith.muli", left.zero, columns))
    if right.zero:
        result = combine("arith.subi", result, combine("arith.muli", total(left), right.zero))
    if is_real := is_float(contraction.output.value.type):
        result = apply(builder, [result], f32, lambda b, x: b.pure("arith.sitofp", x[0], type=f32))
        scales = [side.scale for side in (left, right) if side.scale]
        for scale in [combine("arith.mulf", *scales)] if len(scales) == 2 else scales:
            result = combine("arith.mulf", result, scale)
    start, identity = op.outputs[0], loop_indices(len(written))
    at = [Index.loop(written.index(loop)) if loop in written else Index(0) for loop in range(len(extents))]
    inputs = [result.at(at), *([] if starts_at_zero(op) else [Access(start, identity)])]
    finished = generic(
        builder,
        inputs,
        [Access(empty_like(builder, start), identity)],
        [False] * len(written),
        lambda b, x: [b.pure("arith.addf" if is_real else "arith.addi", *x[:2]) if inputs[1:] else x[0]],
    )
    replace_results(builder, op, finished.res)


def _with_sign(builder: Builder, levels: Levels, is_signed: bool, constants: Evaluation) -> Levels:
    """Flipping the top bit moves a byte by 128. A zero point that is then known to be 0 is dropped."""
    if levels.is_signed != is_signed:
        flip = Conversion(i8, lambda b, x: b.pure("arith.xori", x, b.constant(128, i8)))
        flipped = flip.of(levels.codes.value, builder)

        def moved(inner: Builder, x: Sequence[SSAValue]) -> SSAValue:
            step = inner.constant(-128 if is_signed else 128, i32)
            return inner.pure("arith.addi", x[0], step) if x else step

        zero = apply(builder, [levels.zero] if levels.zero else [], i32, moved)
        levels = replace(levels, codes=Access(flipped, levels.codes.indices), is_signed=is_signed, zero=zero)
    numbers = constants.array(levels.zero.value) if levels.zero else None
    return levels if numbers is None or numbers.any() else replace(levels, zero=None)
