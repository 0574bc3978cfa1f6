"""Reductions whose order does not matter, contractions among them, without a loop in Python.

Each output must be `combiner(output, term)`, where the term does not depend on any output.
A sum of products goes through `matmul`: floats in f64, integers exactly.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilewright.elements import FLOATS, Array
from tilewright.ir.passes import walk
from tilewright.ir.types import bit_width
from tilewright.reference import combiners, space
from tilewright.reference.interpreter import Frame, Value, attribute, implements
from tilewright.reference.numbers import bits_of, signed
from tilewright.reference.space import Access

_ELEMENTS = 1 << 20
"""The most elements in a temporary."""

_IN_ORDER, _STEPS = 4096, 512
"""An f32 or f64 sum within these many iterations, and terms, is cheap enough to round as the program says."""

_DOT_ELEMENTS: dict[str, tuple[Any, Any]] = {
    "bf16x2": (FLOATS["bf16"], FLOATS["bf16"]),
    "i16x2": (np.int16, np.int16),
    "i8x4": (np.int8, np.int8),
    "u8i8x4": (np.uint8, np.int8),
    "u8i7x4": (np.uint8, np.int8),
    "i16i8x2": (np.int16, np.int8),
    "u4i8x4": (np.uint8, np.int8),
}


def _unpacked(op: Operation, words: Sequence[Array]) -> list[tuple[Array, ...]]:
    """The pairs of narrow elements that a `tw.dot` multiplies."""
    sides = [
        np.moveaxis(np.array(bits_of(word))[..., None].view(dtype), -1, 0)
        for word, dtype in zip(words, _DOT_ELEMENTS[attribute(op, "kind").data])
    ]
    return list(zip(*sides))


@implements("tw.dot")
def _dot(frame: Frame, op: Operation, left: Array, right: Array, total: Array, *_: Array) -> Value:
    if attribute(op, "kind").data == "u4i8x4":
        products = [a.astype(np.int32) * b for a, b in _unpacked(op, [left, right])]
        low, high = total + products[0] + products[1], (total >> 16) + products[2] + products[3]
        return low & 0xFFFF | high << 16
    for a, b in _unpacked(op, [left, right]):
        total = total + a.astype(total.dtype) * b.astype(total.dtype)
    return total


def indexed_loops(ops: Iterable[Operation]) -> set[int]:
    """The loops whose `linalg.index` some ops take."""
    return {attribute(i, "dim").value.data for op in ops for i in walk(op) if i.name == "linalg.index"}


@dataclass(frozen=True)
class _Reduction:
    kind: str
    factors: Sequence[SSAValue]
    """The term, or the two values whose product it is."""
    ops: Sequence[Operation]
    """The ops of the body that this stands for, the combiner first."""


def _match(result: SSAValue, accumulator: SSAValue, block: Block) -> _Reduction | None:
    def is_private(value: SSAValue) -> bool:
        return isinstance(value, OpResult) and value.op.parent is block and value.has_one_use()

    if not (isinstance(result, OpResult) and is_private(result) and accumulator.has_one_use()):
        return None
    op, kind = result.op, result.op.name.removeprefix("arith.")
    if op.name == "tw.dot" and attribute(op, "kind").data == "u4i8x4":
        return None  # Its halves wrap apart.
    if op.name in ("tw.dot", "math.fma") and op.operands[2] is accumulator:
        is_float = op.name == "math.fma" or attribute(op, "kind").data == "bf16x2"
        return _Reduction("addf" if is_float else "addi", op.operands[:2], [op])
    if kind not in combiners.KINDS or accumulator not in op.operands:
        return None
    (term,) = (operand for operand in op.operands if operand is not accumulator)
    is_product = isinstance(term, OpResult) and isinstance(term.op, arith.MulfOp | arith.MuliOp)
    if kind in ("addf", "addi") and isinstance(term, OpResult) and is_product and is_private(term):
        return _Reduction(kind, term.op.operands, [op, term.op])
    return _Reduction(kind, [term], [op])


def run(frame: Frame, block: Block, extents: Sequence[int], accesses: Sequence[Access], inputs: int) -> bool:
    """Updates the outputs in place, or returns False if the body is not of this form."""
    assert block.last_op is not None
    outputs, accumulators = accesses[inputs:], block.args[inputs:]
    matches = [_match(result, total, block) for result, total in zip(block.last_op.operands, accumulators)]
    found = [match for match in matches if match is not None]
    if len(found) < len(matches) or not all(output.is_one_to_one for output in outputs):
        return False
    axes = [
        [loop for loop, n in enumerate(extents) if n > 1 and loop not in output.loops] for output in outputs
    ]
    if not all(axes):
        return False
    is_short = prod(extents) <= _IN_ORDER and all(prod(extents[i] for i in loops) <= _STEPS for loops in axes)
    if is_short and any(m.kind in ("addf", "mulf") and o.array.itemsize >= 4 for m, o in zip(found, outputs)):
        return False
    others = [op for op in list(block.ops)[:-1] if not any(op in match.ops for match in found)]
    loops = _loops_of_values(block, accesses, others)
    footprints = [*loops.values(), *(output.loops for output in outputs)]
    footprints += [
        {*loops.get(f, ()), *reduced} for match, reduced in zip(found, axes) for f in match.factors
    ]

    everything = space.whole(extents)
    totals = [
        np.array(combiners.opened(match.kind, total.type, output.read(everything)))
        for match, total, output in zip(found, accumulators, outputs)
    ]
    for box in space.boxes(extents, footprints, _ELEMENTS):
        frame.loops = space.loop_indices(box)
        frame.update((a, access.read(box)) for a, access in zip(block.args[:inputs], accesses) if a.first_use)
        for op in others:
            frame.step(op)
        for match, total, reduced in zip(found, totals, axes):
            shape = [part.stop - part.start if loop in reduced else 1 for loop, part in enumerate(box)]
            factors = [frame[factor] for factor in match.factors]
            factors = [np.broadcast_to(f, np.broadcast_shapes(f.shape, shape)) for f in factors]
            target = space.part(total, box)
            for partial in _partials(match, factors, reduced):
                target[...] = combiners.join(match.kind, target, partial.astype(total.dtype, copy=False))
    for match, accumulator, total, output in zip(found, accumulators, totals, outputs):
        output.write(everything, combiners.closed(match.kind, accumulator.type, total))
    return True


def _loops_of_values(
    block: Block, accesses: Sequence[Access], ops: Sequence[Operation]
) -> dict[SSAValue, set[int]]:
    """The loops along which each value of the body can vary."""
    loops: dict[SSAValue, set[int]] = {
        a: access.loops for a, access in zip(block.args, accesses) if a.first_use
    }
    for op in ops:
        used = indexed_loops([op]).union(*(loops.get(v, ()) for inner in walk(op) for v in inner.operands))
        loops.update(dict.fromkeys(op.results, used))
    return loops


def _partials(match: _Reduction, factors: Sequence[Array], axes: Sequence[int]) -> list[Array]:
    combiner = match.ops[0]
    type = combiner.results[0].type
    if len(factors) == 1:
        return [combiners.fold(match.kind, combiners.opened(match.kind, type, factors[0]), axes)]
    pairs: Sequence[Sequence[Array]] = [factors]
    if combiner.name == "tw.dot":
        pairs = _unpacked(combiner, factors)
    elif match.kind == "addi":
        pairs = [[signed(factor, bit_width(type)) for factor in factors]]
    if match.kind == "addf":
        return [_contract(left, right, axes) for left, right in pairs]
    return [_contract_integers(left, right, axes, bit_width(type)) for left, right in pairs]


def _contract(left: Array, right: Array, axes: Sequence[int]) -> Array:
    """The sum of `left * right` along some axes, in f64."""
    kept = [axis for axis in range(left.ndim) if axis not in axes]
    batch = [axis for axis in kept if left.shape[axis] == right.shape[axis]]
    rows = [axis for axis in kept if left.shape[axis] > right.shape[axis]]
    columns = [axis for axis in kept if left.shape[axis] < right.shape[axis]]
    sizes = np.broadcast_shapes(left.shape, right.shape)

    def matrices(array: Array, down: Sequence[int], across: Sequence[int], unused: Sequence[int]) -> Array:
        ordered = array.transpose([*batch, *down, *across, *unused]).astype(np.float64, order="C")
        return ordered.reshape([prod(sizes[axis] for axis in group) for group in (batch, down, across)])

    result: Array = matrices(left, rows, axes, columns) @ matrices(right, axes, columns, rows)
    order = [*batch, *rows, *columns, *axes]
    return result.reshape([1 if axis in axes else sizes[axis] for axis in order]).transpose(np.argsort(order))


def _contract_integers(left: Array, right: Array, axes: Sequence[int], width: int) -> Array:
    """The same modulo 2^width. f64 sums 2^20 products of 16-bit digits exactly."""
    total: Any = np.uint64(0)
    right_digits = _digits(right)
    for left_shift, left_digit in _digits(left):
        for right_shift, right_digit in right_digits:
            if (shift := left_shift + right_shift) < width:
                total = total + (
                    _contract(left_digit, right_digit, axes).astype(np.int64).view(np.uint64) << shift
                )
    return np.asarray(total)


def _digits(number: Array) -> list[tuple[int, Array]]:
    """Splits numbers into as few base-2^16 digits as they need, each with its shift. The last is signed."""
    digits: list[tuple[int, Array]] = []
    while max(-int(number.min()), int(number.max())) >= 1 << 16:
        digits.append((16 * len(digits), number & 0xFFFF))
        number = number >> 16
    return [*digits, (16 * len(digits), number)]
