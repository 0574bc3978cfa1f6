"""Bodies that write one of several sums of their inputs, as Winograd's and Strassen's transforms do.

A body selects its sum by a loop's counter. Such loops get unrolled, which leaves only the arithmetic.
"""

from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import loop_value

MOST_STORED_BYTES = 1 << 30
"""The limit on the weights that one method stores transformed, and so larger."""


def mixed(
    builder: Builder, factors: Sequence[float], values: Sequence[SSAValue], has_fma: bool = False
) -> SSAValue:
    """The sum of each value times its factor."""

    def times(factor: float, value: SSAValue) -> SSAValue:
        return (
            value if factor == 1 else builder.pure("arith.mulf", value, builder.constant(factor, value.type))
        )

    def add(total: SSAValue, term: tuple[float, SSAValue]) -> SSAValue:
        factor, value = term
        if factor == -1:
            return builder.pure("arith.subf", total, value)
        if has_fma and factor != 1:
            return builder.pure("math.fma", value, builder.constant(factor, value.type), total)
        return builder.pure("arith.addf", total, times(factor, value))

    # A plain term goes first, so that every multiply can fuse with an add.
    first, *rest = sorted((term for term in zip(factors, values) if term[0]), key=lambda term: term[0] != 1)
    return reduce(add, rest, times(*first))


def selected(builder: Builder, loop: int, options: Sequence[SSAValue]) -> SSAValue:
    counter, value = loop_value(builder, Index.loop(loop)), options[0]
    for number, option in enumerate(options[1:], start=1):
        value = builder.select(builder.compare("eq", counter, builder.constant(number)), option, value)
    return value
