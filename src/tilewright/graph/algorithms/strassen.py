"""Multiply by large constant weights with one level of Strassen's method: 7 half-sized products for 8.

Before:  %y = matmul ins(%x : tensor<64x768xf32>, %w)

After:   %top = the largest magnitude in each row of %x
         %s = 7 sums of the quarters of %x, each row scaled by its %top  : tensor<7x32x384xf32>
         %t = 7 sums of the quarters of %w, a constant                   : tensor<7x384x1536xf32>
         %p = a matrix product for each                                  : tensor<7x32x1536xf32>
         %y = 4 sums of those, scaled back                               : tensor<32x2x2x1536xf32>

The sums mix each row with its neighbour. Scaling by a power of two keeps a large row's rounding errors from
swamping a small one, and a row with a NaN or an infinity takes part as zeros and comes out as NaN.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.ir import SSAValue

from tilewright.cost.register_tile import oriented
from tilewright.cost.work import product_cycles, transform_cycles
from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.graph.algorithms.mixtures import MOST_STORED_BYTES, mixed, selected
from tilewright.graph.rewriting import constant_like, drop_if_spent, padded, replace_results
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_array, constant_attribute
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import starts_at_zero, tensor_generics
from tilewright.ir.linalg.nest import Access, fill, generic, loop_indices
from tilewright.ir.passes import Pass, decline
from tilewright.ir.shaped import Slice, empty, empty_like, extract_slice, reshape, sizes_of
from tilewright.ir.types import element_type
from tilewright.machine import Machine

# Quarters are in the order 11, 12, 21, 22.
_LEFT = ((1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (-1, 0, 1, 0), (0, 1, 0, -1))
_RIGHT = ((1, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, -1), (-1, 0, 1, 0), (0, 0, 0, 1), (1, 1, 0, 0), (0, 0, 1, 1))
_RESULT = ((1, 0, 0, 1, -1, 0, 1), (0, 0, 1, 0, 1, 0, 0), (0, 1, 0, 1, 0, 0, 0), (1, -1, 1, 0, 0, 1, 0))
_PRODUCTS = len(_LEFT)
_GROWTH = _PRODUCTS / 4

_LEAST_GAIN = 0.06
_SAMPLED_ROWS = 32
_WIDEST_RANGE = 1 << 10
"""Of the largest weight over the typical one of a column."""

_MAGNITUDE, _NAN, _EXPONENT, _ONE, _LEAST_NORMAL = 0x7FFFFFFF, 0x7FC00000, 0x7F800000, 0x3F800000, 0x00800000


@dataclass(frozen=True)
class _Product:
    op: GenericOp
    position: int
    """Of the left operand, whose rows are contiguous."""
    weights: Access
    is_transposed: bool
    rows: int
    depth: int
    columns: int

    @property
    def left(self) -> SSAValue:
        return self.op.operands[self.position]

    @staticmethod
    def of(op: GenericOp) -> "_Product | None":
        product = oriented(op)
        if product is None or constant_attribute(product.rhs.access.value) is None or not product.is_plain:
            return None
        left, right, extents = product.lhs, product.rhs, product.nest.static_extents()
        order = right.access.plain_loops() or []
        if (
            any(side.steps or element_type(side.access.value.type) != f32 for side in (left, right))
            or (len(product.batch), len(product.k), len(product.n)) != (0, 1, 1)
            or left.access.plain_loops() != [*product.m, *product.k]
            or sorted(order) != sorted([*product.k, *product.n])
            or None in extents
            or not starts_at_zero(op)
        ):
            return None
        sizes = (math.prod(extents[n] or 0 for n in loops) for loops in (product.m, product.k, product.n))
        return _Product(op, left.position, right.access, order[0] in product.n, *sizes)

    def matrix(self) -> Array:
        array = constant_array(self.weights.value)
        assert array is not None
        return array.T if self.is_transposed else array

    def gain(self, sharers: int, machine: Machine) -> float:
        """The share of its time that is saved, if so many products have its left operand."""
        rows, size = math.ceil(self.rows / 2), self.depth * self.columns
        # An odd size is padded by a copy, and the result is cut by another.
        is_odd = any(extent % 2 for extent in (self.rows, self.depth, self.columns))
        passes = 1 + _GROWTH + 2 * is_odd
        cycles = (
            transform_cycles(self.rows * self.depth * passes, machine) / sharers
            + product_cycles(rows, int(size * _GROWTH), machine)
            + transform_cycles(self.rows * self.columns * passes, machine)
        )
        return 1 - cycles / product_cycles(self.rows, size, machine)


@dataclass(frozen=True)
class Strassen(Pass):
    name = "strassen"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        products = [found for op in tensor_generics(module) if (found := _Product.of(op))]
        sharers, room = Counter(found.left for found in products), MOST_STORED_BYTES
        gains = [found.gain(sharers[found.left], self.machine) for found in products]
        lefts: dict[Hashable, tuple[SSAValue, SSAValue]] = {}
        rights: dict[Hashable, SSAValue] = {}
        for found, gain in zip(products, gains):
            left, right = (
                (found.left, found.op.parent),
                (found.weights.value, found.is_transposed, found.op.parent),
            )
            size = 0 if right in rights else int(4 * found.depth * found.columns * _GROWTH)
            if gain < _LEAST_GAIN:
                decline(found.op, "the sums would take about as long as the eighth product")
            elif size > room:
                decline(found.op, "the weights have grown as much as they may")
            elif not _is_even(found.matrix()):
                decline(found.op, "some of its weights are far smaller than others")
            else:
                room -= size
                if left not in lefts:
                    lefts[left] = _prepare_left(found)
                if right not in rights:
                    rights[right] = constant_like(Builder.before(found.op), _combined(found.matrix()), f32)
                _rewrite(found, *lefts[left], rights[right])


def _is_even(weights: Array) -> bool:
    """A small result that comes of zeros or tiny weights would be lost in the errors of the large ones."""
    largest = max(weights.max(), -weights.min())
    sample = np.abs(weights[:: max(1, len(weights) // _SAMPLED_ROWS)])
    is_typical = sample > largest / _WIDEST_RANGE
    return bool(
        2.0**-64 < largest < 2.0**64 and is_typical.mean(0).min() >= 0.25 and (sample > 0).mean() > 0.9
    )


def _prepare_left(found: _Product) -> tuple[SSAValue, SSAValue]:
    """The seven sums, and what to scale each row back by."""
    builder = Builder.before(found.op)
    left = reshape(builder, found.left, [Index(found.rows), Index(found.depth)])
    left = padded(builder, padded(builder, left, 0, 2), 1, 2)
    rows, depth = (size // 2 for size in sizes_of(builder, left))
    left = reshape(builder, left, [rows, Index(2), Index(2), depth])
    masks, inverses, scales = _scales(builder, _largest_magnitudes(builder, left))
    return _left_sums(builder, left, masks, inverses), scales


def _rewrite(found: _Product, left: SSAValue, scales: SSAValue, right: SSAValue) -> None:
    builder = Builder.before(found.op)
    rows, columns = sizes_of(builder, left)[1], sizes_of(builder, right)[2]

    part, row, column, summed = loop_indices(4)
    zeros = fill(builder, builder.constant(0, f32), empty(builder, [Index(_PRODUCTS), rows, columns], f32))
    products = generic(
        builder,
        [Access(left, (part, row, summed)), Access(right, (part, summed, column))],
        [Access(zeros.res[0], (part, row, column))],
        [False, False, False, True],
        lambda b, x: [b.pure("arith.addf", x[2], b.pure("arith.mulf", x[0], x[1]))],
    )
    result = reshape(builder, _result(builder, products.res[0], scales), [rows * 2, columns * 2])
    result = extract_slice(builder, result, Slice.whole([Index(found.rows), Index(found.columns)]))
    replace_results(builder, found.op, [result])
    drop_if_spent(found.weights.value)


def _combined(weights: Array) -> Array:
    if any(size % 2 for size in weights.shape):
        weights = np.pad(weights, [(0, size % 2) for size in weights.shape])
    quarters = [quarter for half in np.vsplit(weights, 2) for quarter in np.hsplit(half, 2)]
    depth, columns = quarters[0].shape
    # Laid out like the source, which is then read in order.
    if weights.strides[0] < weights.strides[1]:
        sums = np.empty((_PRODUCTS, columns, depth), np.float32).swapaxes(1, 2)
    else:
        sums = np.empty((_PRODUCTS, depth, columns), np.float32)
    for total, factors in zip(sums, _RIGHT):
        first, *second = [
            quarter for sign in (1, -1) for factor, quarter in zip(factors, quarters) if factor == sign
        ]
        (np.subtract if -1 in factors else np.add)(first, second[0] if second else 0, out=total)
    return sums


def _largest_magnitudes(builder: Builder, left: SSAValue) -> SSAValue:
    """As the bits of floats, in whose order a NaN is above infinity."""

    def body(inner: Builder, x: Sequence[SSAValue]) -> list[SSAValue]:
        bits = inner.pure("arith.bitcast", x[0], type=i32)
        return [
            inner.pure("arith.maxsi", x[1], inner.pure("arith.andi", bits, inner.constant(_MAGNITUDE, i32)))
        ]

    zeros = fill(builder, builder.constant(0, i32), empty(builder, sizes_of(builder, left)[:2], i32))
    output = Access(zeros.res[0], loop_indices(2))
    return generic(builder, [Access(left, loop_indices(4))], [output], [False, False, True, True], body).res[
        0
    ]


def _scales(builder: Builder, tops: SSAValue) -> Sequence[SSAValue]:
    """For each row: the bits to keep of its elements, what to multiply them by, and what undoes that."""

    def body(inner: Builder, x: Sequence[SSAValue]) -> list[SSAValue]:
        def bits(number: int) -> SSAValue:
            return inner.constant(number, i32)

        top, is_finite = x[0], inner.compare("slt", x[0], bits(_EXPONENT))
        # A power of two near the top, which is normal and whose reciprocal is too.
        power = inner.pure("arith.maxsi", inner.pure("arith.andi", top, bits(_EXPONENT)), bits(_LEAST_NORMAL))
        power = inner.pure("arith.minsi", power, bits(2 * _ONE - _LEAST_NORMAL))
        inverse = inner.pure("arith.subi", bits(2 * _ONE), power)
        scale = inner.select(
            inner.compare("eq", top, bits(0)), top, inner.select(is_finite, power, bits(_NAN))
        )
        floats = (inner.pure("arith.bitcast", each, type=f32) for each in (inverse, scale))
        return [inner.select(is_finite, bits(-1), bits(0)), *floats]

    outputs = [Access(empty_like(builder, tops, type), loop_indices(2)) for type in (i32, f32, f32)]
    return generic(builder, [Access(tops, loop_indices(2))], outputs, [False] * 2, body).res


def _left_sums(builder: Builder, left: SSAValue, masks: SSAValue, inverses: SSAValue) -> SSAValue:
    def scaled(inner: Builder, element: SSAValue, mask: SSAValue, inverse: SSAValue) -> SSAValue:
        kept = inner.pure("arith.andi", inner.pure("arith.bitcast", element, type=i32), mask)
        return inner.pure("arith.mulf", inner.pure("arith.bitcast", kept, type=f32), inverse)

    def body(inner: Builder, x: Sequence[SSAValue]) -> list[SSAValue]:
        quarters = [scaled(inner, x[place], x[4 + place // 2], x[6 + place // 2]) for place in range(4)]
        return [selected(inner, 0, [mixed(inner, factors, quarters) for factors in _LEFT])]

    (rows, _, _, depth), (_, row, column) = sizes_of(builder, left), loop_indices(3)
    inputs = [Access(left, (row, Index(i), Index(j), column)) for i in (0, 1) for j in (0, 1)]
    inputs += [Access(each, (row, Index(i))) for each in (masks, inverses) for i in (0, 1)]
    output = Access(empty(builder, [Index(_PRODUCTS), rows, depth], f32), loop_indices(3))
    return generic(builder, inputs, [output], [False] * 3, body).res[0]


def _result(builder: Builder, products: SSAValue, scales: SSAValue) -> SSAValue:
    """`[pair of rows, row in it, half, column in it]`."""

    def body(inner: Builder, x: Sequence[SSAValue]) -> list[SSAValue]:
        sums = [mixed(inner, factors, x) for factors in _RESULT]
        total = selected(inner, 1, [selected(inner, 2, sums[:2]), selected(inner, 2, sums[2:])])
        return [inner.pure("arith.mulf", total, x[_PRODUCTS])]

    (_, rows, columns), (row, within, _, column) = sizes_of(builder, products), loop_indices(4)
    inputs = [Access(products, (Index(part), row, column)) for part in range(_PRODUCTS)]
    output = Access(empty(builder, [rows, Index(2), Index(2), columns], f32), loop_indices(4))
    return generic(builder, [*inputs, Access(scales, (row, within))], [output], [False] * 4, body).res[0]
