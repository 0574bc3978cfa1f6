"""Fold batch normalization, or any constant scale and shift for each channel, into the weights before it.

Before:  %p = conv ins(%x, %w)                       After:  %p = conv ins(%x, %w * %scale)
         %r = relu((%p - %mean) * %k * %g + %b)              %r = relu(%p + %shift)

The epilogue is followed for as long as it is `scale * p + shift` with both constant. Both are
worked out in f64. A scale that is zero, or makes a weight overflow or vanish, is left alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.graph.rewriting import constant_like, replace_operand
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_array, constant_attribute, constant_number
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.linalg.contraction import Contraction, Factor
from tilewright.ir.linalg.generics import (
    covers,
    is_elementwise,
    is_functional,
    starts_at_zero,
    tensor_generics,
)
from tilewright.ir.linalg.nest import Access, Nest, generic, loop_indices
from tilewright.ir.passes import Pass, decline
from tilewright.ir.types import element_type

_AFFINE = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
}
_SMALLEST_SCALE = 1e-20


@dataclass(frozen=True)
class FoldScales(Pass):
    name = "fold-scales"

    def run(self, module: ModuleOp) -> None:
        for op in tensor_generics(module):
            if op.parent is None or (product := Contraction.of(op)) is None or not starts_at_zero(op):
                continue
            consumer = op.res[0].get_user_of_unique_use()
            weights = [side for side in (product.rhs, product.lhs) if _is_weight(side)]
            if weights and isinstance(consumer, GenericOp) and is_functional(consumer):
                _fold(op, weights[0], consumer)


def _is_weight(side: Factor) -> bool:
    value = side.access.value
    is_plain = not side.steps and side.access.plain_loops() is not None and element_type(value.type) == f32
    # A shared weight would have to be stored twice.
    return is_plain and constant_attribute(value) is not None and value.has_one_use()


def _spread(array: Array, loops: Sequence[int], rank: int) -> Array:
    """An operand's elements with one axis for each loop, of length 1 where it does not depend on the loop."""
    return np.expand_dims(
        array.transpose(np.argsort(loops)), [loop for loop in range(rank) if loop not in loops]
    )


def _fold(op: GenericOp, weights: Factor, consumer: GenericOp) -> None:
    nest, product = Nest.of(consumer), Nest.of(op)
    position = list(consumer.operands).index(op.res[0])
    if (
        not is_elementwise(nest)
        or position >= len(nest.inputs)
        or not covers(nest.inputs[position], nest.rank)
    ):
        return
    theirs = dict(zip(nest.inputs[position].plain_loops() or [], product.outputs[0].plain_loops() or []))
    channels = weights.access.loops()

    def known(value: SSAValue) -> Array | None:
        """A constant that varies only along loops of the weights, spread over the product's loops."""
        if (number := constant_number(value)) is not None:
            return np.full((1,) * product.rank, number, np.float64)
        access = next((own for argument, own in zip(nest.body.args, nest.inputs) if argument is value), None)
        loops = None if access is None else access.plain_loops()
        if access is None or loops is None or not channels.issuperset(theirs[loop] for loop in loops):
            return None
        array = constant_array(access.value)
        return (
            None
            if array is None
            else _spread(array.astype(np.float64), [theirs[loop] for loop in loops], product.rank)
        )

    end, scale, shift = _follow(nest.body.args[position], known, product.rank)
    original, loops = constant_array(weights.access.value), weights.access.plain_loops() or []
    if original is None or (scale == 1).all():
        return
    with np.errstate(all="ignore"):
        factor = np.squeeze(scale, tuple(n for n in range(product.rank) if n not in loops)).transpose(
            np.argsort(np.argsort(loops))
        )
        scaled = original * factor.astype(np.float32)
        is_safe = (
            np.isfinite(scaled).all()
            and np.isfinite(shift.astype(np.float32)).all()
            and np.abs(scale).min() > _SMALLEST_SCALE
        )
    if not is_safe:
        decline(op, "scaling its weights would overflow or lose them")
        return
    replace_operand(op, weights.position, constant_like(Builder.before(op), scaled, f32))
    _shift_instead(consumer, position, end, shift, {loop: own for own, loop in theirs.items()})


def _follow(
    value: SSAValue, known: Callable[[SSAValue], Array | None], rank: int
) -> tuple[SSAValue, Array, Array]:
    """The last value of the chain that starts at `value`, with its scale and shift."""
    scale, shift = np.ones((1,) * rank), np.zeros((1,) * rank)
    while (use := value.get_unique_use()) is not None and use.operation.name in _AFFINE:
        op = use.operation
        other = known(op.operands[1 - use.index])
        if other is None or (use.index == 1 and op.name in ("arith.subf", "arith.divf")):
            break
        with np.errstate(all="ignore"):
            shift = _AFFINE[op.name](shift, other)
            scale = _AFFINE[op.name](scale, other) if op.name in ("arith.mulf", "arith.divf") else scale
        value = op.results[0]
    return value, scale, shift


def _shift_instead(
    consumer: GenericOp, position: int, end: SSAValue, shift: Array, ours: dict[int, int]
) -> None:
    nest, builder = Nest.of(consumer), Builder.before(consumer)
    varying = [loop for loop, size in enumerate(shift.shape) if size > 1]
    offsets = constant_like(builder, shift.squeeze().astype(np.float32), f32)
    end.replace_all_uses_with(nest.body.args[position])

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        offset, *rest = elements
        if shift.any():
            rest[position] = inner.pure("arith.addf", rest[position], offset)
        return nest.inline(inner, rest, loop_indices(nest.rank))

    inputs = [Access(offsets, loop_indices([ours[loop] for loop in varying])), *nest.inputs]
    new = generic(builder, inputs, nest.outputs, nest.reductions, body)
    remove_unused(new)
    replace(consumer, new.res)
