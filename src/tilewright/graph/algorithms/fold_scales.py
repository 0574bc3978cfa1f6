"""Fold batch normalization, or another constant scale for each channel, into the weights before it.

Before:  %p = conv ins(%x, %w)                       After:  %p = conv ins(%x, %w * %k * %g)
         %r = relu((%p - %mean) * %k * %g + %b)              %r = relu(%p + %shift)

Each term of the sum is then rounded once more, which is harmless unless the program counts on an exact
result. So two things are left alone. Weights of few digits have exact sums, as in `box / 49 >= 1`. And a
shift that a later one takes back is there to round, as in `(x + c) - c`.

A large scale would make terms overflow that did not, and the sum could then end at the wrong infinity. So
its power of two stays outside the sum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from tilewright.dialects.array import Elements
from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.graph.rewriting import constant_like
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_array, constant_attribute, constant_number
from tilewright.ir.linalg.contraction import Contraction, Factor
from tilewright.ir.linalg.generics import GenericPattern, covers, is_elementwise, producer, starts_at_zero
from tilewright.ir.linalg.nest import Access, Nest, generic, loop_indices
from tilewright.ir.passes import decline
from tilewright.ir.surgery import replace_operand
from tilewright.ir.types import element_type, static_shape

_SCALES: dict[str, np.ufunc] = {arith.MulfOp.name: np.multiply, arith.DivfOp.name: np.divide}
_SHIFTS: dict[str, np.ufunc] = {arith.AddfOp.name: np.add, arith.SubfOp.name: np.subtract}
_SMALLEST_SCALE = 1e-20
_LARGEST_SCALE = 8.0
_CANCELLATION = 2.0**-16
"""A shift that leaves less than this share of the one before it has taken that one back."""
_LARGEST_SHIFT = 2.0**7
"""No larger shift is taken for a batch norm's last."""
_SHORT_BITS = 12
"""Weights that span no more bits than this leave the other half of an f32 for exact sums of data."""


class FoldScales(GenericPattern):
    name = "fold-scales"

    def rewrite(self, consumer: GenericOp) -> None:
        for op in filter(None, map(producer, consumer.inputs)):
            if not op.res[0].has_one_use() or (product := Contraction.of(op)) is None:
                continue
            weights = [side for side in (product.rhs, product.lhs) if _is_weight(side)]
            if weights and consumer.parent is not None and starts_at_zero(op):
                _fold(op, weights[0], consumer)


@dataclass(frozen=True)
class _Chain:
    """The steps from a product's result to `end`. Its arrays have one axis for each loop of the product."""

    end: SSAValue
    scales: list[tuple[np.ufunc, Array]]
    shift: Array
    """What the steps make of a zero."""

    def excess(self) -> Array | None:
        """For each channel, the power of two that keeps a large scale from making its terms grow."""
        scale = np.abs(self.scaled(np.ones_like(self.shift)))
        if scale.max() <= _LARGEST_SCALE:
            return None
        powers: Array = np.ldexp(np.float32(1), np.frexp(scale)[1].clip(0, np.finfo(np.float32).maxexp - 1))
        return powers

    def scaled(self, array: Array) -> Array:
        for operation, factor in self.scales:
            array = operation(array, factor)
        return array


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


@np.errstate(all="ignore")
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
            return np.full((1,) * product.rank, number, np.float32)
        access = next((own for argument, own in zip(nest.body.args, nest.inputs) if argument is value), None)
        loops = None if access is None else access.plain_loops()
        if access is None or loops is None or not channels.issuperset(theirs[loop] for loop in loops):
            return None
        array = constant_array(access.value)
        return None if array is None else _spread(array, [theirs[loop] for loop in loops], product.rank)

    chain = _follow(nest.body.args[position], known, product.rank)
    loops = weights.access.plain_loops() or []
    if not chain.scales or (original := constant_array(weights.access.value)) is None or not original.size:
        return
    original = _spread(original, loops, product.rank)
    summed = tuple(loop for loop, reduces in enumerate(product.reductions) if reduces)
    if (reason := _obstacle(original, summed, chain)) is not None:
        decline(op, reason)
        return
    if (excess := chain.excess()) is not None:
        # A lone power of two is what folding leaves behind.
        if len(chain.scales) == 1 and (np.abs(np.frexp(chain.scales[0][1])[0]) == 0.5).all():
            return
        chain = _Chain(chain.end, [*chain.scales, (np.divide, excess)], chain.shift)
    kept = tuple(slice(None) if loop in loops else 0 for loop in range(product.rank))
    order, value = np.argsort(np.argsort(loops)), weights.access.value

    def fill(result: Array, source: Array, *_: Array) -> None:
        result[...] = chain.scaled(source)[kept].transpose(order)

    sources = [Elements.of(array) for array in (original, *(factor for _, factor in chain.scales))]
    steps = "scaled", loops, [operation.__name__ for operation, _ in chain.scales]
    scaled = Elements.derived(steps, fill, sources, static_shape(value.type) or (), original.dtype)
    replace_operand(op, weights.position, Builder.before(op).elements(scaled, value.type))
    _shift_instead(consumer, position, chain, excess, {loop: own for own, loop in theirs.items()})


def _follow(value: SSAValue, known: Callable[[SSAValue], Array | None], rank: int) -> _Chain:
    """The longest chain of a batch norm's form: a bias, a mean, any scales, and one last shift."""
    scales: list[tuple[np.ufunc, Array]] = []
    shift, shifts = np.zeros((1,) * rank, np.float32), 0
    while (use := value.get_unique_use()) is not None:
        op, kind = use.operation, use.operation.name
        if kind not in _SCALES | _SHIFTS or (use.index == 1 and isinstance(op, arith.SubfOp | arith.DivfOp)):
            break
        if (other := known(op.operands[1 - use.index])) is None:
            break
        if kind in _SCALES:
            scales.append((_SCALES[kind], other))
            value, shift = op.results[0], _SCALES[kind](shift, other)
            continue
        # Joined to an earlier shift, a constant that is there to round would round twice.
        if scales and shift.any() and np.abs(other).max() > _LARGEST_SHIFT:
            break
        shifted = _SHIFTS[kind](shift, other)
        # A mean differs from channel to channel. One constant after another is more likely meant to round.
        is_mean = shifts == 1 and (not other.any() or other.min() != other.max())
        if (np.abs(shifted) < _CANCELLATION * np.abs(shift)).any() or not (scales or not shifts or is_mean):
            break
        value, shift, shifts = op.results[0], shifted, shifts + 1
        if scales:
            break
    return _Chain(value, scales, shift)


def _obstacle(weights: Array, summed: tuple[int, ...], chain: _Chain) -> str | None:
    largest = np.maximum(weights.max(summed, keepdims=True), -weights.min(summed, keepdims=True))
    scale = chain.scaled(np.ones_like(chain.shift))
    is_in_range = np.isfinite(chain.scaled(largest)).all() and np.isfinite(chain.shift).all()
    if not (is_in_range and np.abs(scale).min() > _SMALLEST_SCALE):
        return "scaling its weights would overflow or lose them"
    if ((scale < 0) & (chain.shift == 0)).any():
        return "a negative scale gives a zero another sign"
    if all((np.abs(np.frexp(factor)[0]) == 0.5).all() for _, factor in chain.scales):
        return None

    def has_short_channel(part: Array) -> bool:
        digits = np.ldexp(part, _SHORT_BITS - np.frexp(largest)[1])
        return bool(((digits == np.rint(digits)).all(summed, keepdims=True) & (largest > 0)).any())

    # A few weights of each channel settle it for nearly every trained layer.
    few = weights[tuple(slice(4 if loop in summed else None) for loop in range(weights.ndim))]
    if has_short_channel(few) and has_short_channel(weights):
        return "its weights have few digits, so its sums may be exact"
    return None


def _shift_instead(
    consumer: GenericOp, position: int, chain: _Chain, excess: Array | None, ours: dict[int, int]
) -> None:
    nest, builder = Nest.of(consumer), Builder.before(consumer)
    steps = {"arith.mulf": excess, "arith.addf": chain.shift if chain.shift.any() else None}
    tables = {name: table for name, table in steps.items() if table is not None}
    chain.end.replace_all_uses_with(nest.body.args[position])

    def read(table: Array) -> Access:
        varying = [ours[loop] for loop, size in enumerate(table.shape) if size > 1]
        return Access(constant_like(builder, table.squeeze(), f32), loop_indices(varying))

    def body(inner: Builder, elements: Sequence[SSAValue]) -> list[SSAValue]:
        rest = list(elements[len(tables) :])
        for name, element in zip(tables, elements):
            rest[position] = inner.pure(name, rest[position], element)
        return nest.splice(inner, rest, loop_indices(nest.rank))

    new = generic(builder, [*map(read, tables.values()), *nest.inputs], nest.outputs, nest.reductions, body)
    replace(consumer, new.res)
