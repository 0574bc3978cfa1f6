"""Reduce the tensor dialect to its core ops.

Before:  %p = tensor.pad %t low[1] high[2] { tensor.yield %zero } : tensor<4xf32> to tensor<7xf32>
After:   %f = linalg.generic outs(tensor.empty()) { linalg.yield %zero } -> tensor<7xf32>
         %p = tensor.insert_slice %t into %f[1] [4] [1]

Each lowering checks the sizes of its own op.
"""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tilewright.frontend.checks.require import Requirements, at_most, within
from tilewright.frontend.rewriting import (
    Lowering,
    all_of,
    filled,
    integer_property,
    operand_groups,
    splice,
    tabulate,
)
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_number
from tilewright.ir.effects import is_pure
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access, loop_indices, loop_value
from tilewright.ir.shaped import (
    Slice,
    empty,
    extract_slice,
    fill_shape,
    insert_slice,
    kept_dimensions,
    reshape,
    sizes_of,
    static_sizes,
    unmix,
)
from tilewright.ir.types import dtype_of, element_type, shape_of, static_shape


def _new_sizes(builder: Builder, op: Operation, dynamic: Sequence[SSAValue]) -> list[Index]:
    sizes = fill_shape(op.results[0].type, dynamic)
    Requirements(builder, op).valid_sizes(sizes)
    return sizes


def _splat(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return [filled(builder, _new_sizes(builder, op, op.operands[1:]), op.operands[0])]


def _position(body: Builder, rank: int) -> list[SSAValue]:
    return [loop_value(body, index) for index in loop_indices(rank)]


def _generate(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    sizes, block = _new_sizes(builder, op, op.operands), op.regions[0].block
    element = element_type(op.results[0].type)
    return [
        tabulate(
            builder, sizes, element, [], lambda body, _: splice(body, block, _position(body, len(sizes)))[0]
        )
    ]


def _from_elements(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    type = op.results[0].type
    shape, numbers = static_shape(type) or (), [constant_number(value) for value in op.operands]
    known = np.array([0 if number is None else number for number in numbers]).astype(dtype_of(type))
    tensor = builder.array(known.reshape(shape), type)
    for position, value, number in zip(np.ndindex(*shape), op.operands, numbers):
        if number is None:
            tensor = builder.op(
                "tensor.insert", [value, tensor, *map(builder.constant, position)], [type]
            ).results[0]
    return [tensor]


def _pad(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (source,), *dynamic = operand_groups(op)
    low, high = (
        unmix(op.properties[name], values) for name, values in zip(("static_low", "static_high"), dynamic)
    )
    checks, inner = Requirements(builder, op), sizes_of(builder, source)
    sizes = [before + size + after for before, size, after in zip(low, inner, high)]

    # A constant negative amount crops.
    cropped = [[Index(max(-(amount.static or 0), 0)) for amount in side] for side in (low, high)]
    low, high = ([amount + crop for amount, crop in zip(*pair)] for pair in zip((low, high), cropped))
    kept = [size - before - after for size, before, after in zip(inner, *cropped)]
    checks.require("a padding amount is negative", *(at_most(0, amount) for amount in (*low, *high, *kept)))
    checks.require("a padding amount is too large", *(at_most(amount, 1 << 48) for amount in (*low, *high)))
    checks.addressable(sizes)
    if kept != inner:
        source = extract_slice(builder, source, Slice.box(cropped[0], kept))

    box, sizes = Slice.box(low, kept), checks.stated(sizes)
    return [insert_slice(builder, source, _padding(builder, op.regions[0].block, sizes, box), box)]


def _padding(builder: Builder, block: Block, sizes: Sequence[Index], box: Slice) -> SSAValue:
    """A tensor that holds what `block` yields, at least outside `box`."""
    *ops, terminator = block.ops
    element = terminator.operands[0].type
    if all(argument.first_use is None for argument in block.args) and all(map(is_pure, ops)):
        return filled(builder, sizes, splice(builder, block, block.args)[0])

    def formula(body: Builder, _: Sequence[SSAValue]) -> SSAValue:
        position = _position(body, len(sizes))
        if all(map(is_pure, ops)):
            return splice(body, block, position)[0]
        # The region may fail a check where it is not meant to run.
        places = zip(position, box.offsets, box.sizes)
        inside = all_of(body, [within(Index.of(at) - start, size).build(body) for at, start, size in places])
        return body.branch(
            inside, lambda side: [side.constant(0, element)], lambda side: splice(side, block, position)
        )[0]

    return tabulate(builder, sizes, element, [], formula)


def _concat(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    dimension, checks = integer_property(op, "dim"), Requirements(builder, op)
    sizes = sizes_of(builder, op.operands[0])
    for part in op.operands[1:]:
        sizes[dimension] = sizes_of(builder, part)[dimension]
        checks.has_sizes(part, sizes, f"that of {checks.name(op.operands[0])}")
    sizes[dimension] = _starts(builder, op.operands, dimension)[-1]
    return [concatenate(builder, op.operands, dimension, checks.stated(sizes))]


def concatenate(
    builder: Builder, parts: Sequence[SSAValue], dimension: int, sizes: Sequence[Index]
) -> SSAValue:
    result, offsets = empty(builder, sizes, element_type(parts[0].type)), [Index(0)] * len(sizes)
    for part, start in zip(parts, _starts(builder, parts, dimension)):
        offsets[dimension] = start
        result = insert_slice(builder, part, result, Slice.box(list(offsets), sizes_of(builder, part)))
    return result


def _starts(builder: Builder, parts: Sequence[SSAValue], dimension: int) -> list[Index]:
    """Returns where each part starts, and then the end. Each sum becomes a value, so none grows long."""
    starts = [Index(0)]
    for part in parts:
        start = starts[-1] + sizes_of(builder, part)[dimension]
        starts.append(Index.of(builder.index(start)) if start.terms else start)
    return starts


def _extract_slice(builder: Builder, op: Operation) -> Sequence[SSAValue] | None:
    slice, type = Slice.of(op), op.results[0].type
    if shape_of(type) == tuple(static_sizes(slice.sizes)):
        return None
    sizes = [slice.sizes[dimension] for dimension in kept_dimensions(op, type)]
    return [reshape(builder, extract_slice(builder, op.operands[0], slice), sizes, type)]


def _insert_slice(builder: Builder, op: Operation) -> Sequence[SSAValue] | None:
    slice, (source, destination) = Slice.of(op), op.operands[:2]
    if shape_of(source.type) == tuple(static_sizes(slice.sizes)):
        return None
    return [insert_slice(builder, reshape(builder, source, slice.sizes), destination, slice)]


def _bitcast(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    source, element = op.operands[0], element_type(op.results[0].type)
    sizes = Requirements(builder, op).stated(sizes_of(builder, source))
    if element == element_type(source.type):
        return [source]
    whole = Access(source, loop_indices(len(sizes)))
    return [
        tabulate(
            builder,
            sizes,
            element,
            [whole],
            lambda body, args: body.pure("arith.bitcast", args[0], type=element),
        )
    ]


class LowerTensors(Lowering):
    name = "lower-tensors"
    rules = {
        "tensor.splat": _splat,
        "tensor.generate": _generate,
        "tensor.from_elements": _from_elements,
        "tensor.pad": _pad,
        "tensor.concat": _concat,
        "tensor.extract_slice": _extract_slice,
        "tensor.insert_slice": _insert_slice,
        "tensor.bitcast": _bitcast,
    }
