"""Turn IREE's `flow.tensor` and `util` ops into those of the tensor dialect.

Before:  %t = flow.tensor.dynamic_constant dense<1.0> : tensor<4xf32> -> tensor<?xf32>
After:   %c = arith.constant dense<1.0> : tensor<4xf32>
         %t = util.optimization_barrier (flow.tensor.reshape %c) : tensor<?xf32>

The barrier hides the sizes as well as the elements.
"""

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.frontend.checks.require import Requirements, equal
from tilewright.frontend.rewriting import (
    Lowering,
    cast_index,
    conform,
    constant,
    load,
    operand_groups,
    tabulate,
)
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.linalg.nest import Access, loop_value
from tilewright.ir.passes import error_at
from tilewright.ir.shaped import Slice, extract_slice, fill_shape, insert_slice, reshape, sizes_of
from tilewright.ir.types import INDEX, bit_width, element_bytes, element_type, integer


def _constant(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return [constant(builder, op.properties["value"])]


def _unfoldable(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    value = conform(builder, constant(builder, op.properties["value"]), op.results[0].type)
    return builder.op("util.optimization_barrier", [value], op.result_types).results


def _same(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    source, *dynamic = op.operands
    Requirements(builder, op).has_sizes(source, fill_shape(source.type, dynamic), "the size stated for it")
    return [source]


def _slice(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (source,), _, starts, lengths, _ = operand_groups(op)
    sizes = Requirements(builder, op).stated([Index.of(length) for length in lengths])
    return [extract_slice(builder, source, Slice.box([Index.of(start) for start in starts], sizes))]


def _update(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (target,), _, starts, (update,), _ = operand_groups(op)
    box = Slice.box([Index.of(start) for start in starts], sizes_of(builder, update))
    return [insert_slice(builder, update, target, box)]


def _load(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (source,), _, position = operand_groups(op)
    return [load(builder, source, position)]


def _store(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    value, target, _, position = operand_groups(op)
    return builder.op("tensor.insert", [*value, *target, *position], op.result_types).results


def _bitcast(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    """The same bits as other elements. The first of several narrow elements is the low end of a wide one."""
    (source,), _, dynamic = operand_groups(op)
    sizes, element = fill_shape(op.results[0].type, dynamic), element_type(op.results[0].type)
    old, new = bit_width(source.type), bit_width(element)
    if max(old, new) % min(old, new) or INDEX in (element, element_type(source.type)):
        raise error_at(op, f"cannot bitcast {element_type(source.type)} to {element}")
    checks, count = Requirements(builder, op), product(sizes_of(builder, source))
    checks.valid_sizes(sizes)
    checks.require("the two shapes do not hold as many bits", equal(count * old, product(sizes) * new))
    word, part = Index.loop(0), Index.loop(1)

    def split(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        shift = cast_index(body, loop_value(body, part * new), integer(old))
        shifted = body.pure("arith.shrui", _as(body, args[0], integer(old)), shift)
        return _as(body, body.pure("arith.trunci", shifted, type=integer(new)), element)

    def join(body: Builder, args: Sequence[SSAValue]) -> SSAValue:
        parts = [body.pure("arith.extui", _as(body, arg, integer(old)), type=integer(new)) for arg in args]
        placed = [
            body.pure("arith.shli", bits, body.constant(i * old, bits.type)) for i, bits in enumerate(parts)
        ]
        return _as(body, reduce(partial(body.pure, "arith.ori"), placed), element)

    flat = reshape(builder, source, [count])
    if old > new:
        result = tabulate(builder, [count, Index(old // new)], element, [Access(flat, (word,))], split)
    else:
        inputs = [Access(flat, (word * (new // old) + i,)) for i in range(new // old)]
        formula = join if old < new else lambda body, args: _as(body, args[0], element)
        result = tabulate(builder, [product(sizes)], element, inputs, formula)
    return [reshape(builder, result, sizes)]


def _as(builder: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """A scalar as another of the same width."""
    if value.type == type:
        return value
    return builder.pure("arith.bitcast", value, type=type)


def _renamed(name: str, builder: Builder, op: Operation) -> Sequence[SSAValue]:
    return builder.op(name, op.operands, op.result_types).results


class LowerFlow(Lowering):
    name = "lower-flow"
    rules = {
        "util.unfoldable_constant": _unfoldable,
        "util.assume.int": lambda builder, op: op.operands,
        "util.sizeof": lambda builder, op: [builder.constant(element_bytes(op.properties["sizedType"]))],
        "flow.tensor.constant": _constant,
        "flow.tensor.dynamic_constant": _unfoldable,
        "flow.tensor.empty": partial(_renamed, "tensor.empty"),
        "flow.tensor.splat": partial(_renamed, "tensor.splat"),
        "flow.tensor.clone": _same,
        "flow.tensor.tie_shape": _same,
        "flow.tensor.slice": _slice,
        "flow.tensor.update": _update,
        "flow.tensor.load": _load,
        "flow.tensor.store": _store,
        "flow.tensor.bitcast": _bitcast,
    }
