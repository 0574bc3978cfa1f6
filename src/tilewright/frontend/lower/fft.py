"""Turn a stage of `iree_linalg_ext.fft` into one generic, in which each element finds its own butterfly.

Before:  %r:2 = iree_linalg_ext.fft ins(%stage, %w_real, %w_imaginary) outs(%real, %imaginary)
After:   %half = 1 << (%stage - 1)
         %r[..., p] = a[p & ~half] ± w[p & (half - 1)] * a[p | half],  with - where p & half is set
"""

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilewright.frontend.checks.require import Requirements, equal, within
from tilewright.frontend.rewriting import Lowering, as_tensor, deliver, load, operand_groups
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Access, generic, loop_indices, loop_value
from tilewright.ir.shaped import empty, sizes_of
from tilewright.ir.types import dtype_of, element_type
from tilewright.tensors import complex
from tilewright.tensors.complex import Complex
from tilewright.tensors.core import Tensor, scalar
from tilewright.tensors.elementwise import cos, sin
from tilewright.tensors.scope import building
from tilewright.tensors.types import BOOL

_STAGES = 48


def _stage(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    (stage, *roots), outputs = operand_groups(op)
    checks, sizes, type = (
        Requirements(builder, op),
        sizes_of(builder, outputs[0]),
        element_type(outputs[0].type),
    )
    checks.require("there is no such stage", within(Index.of(stage) - 1, Index(_STAGES)))
    half = builder.pure("arith.shli", builder.constant(1), builder.index(Index.of(stage) - 1))
    rest = builder.pure("arith.andi", builder.index(sizes[-1]), builder.index(Index.of(half) * 2 - 1))
    checks.require("the length is no multiple of 2 to the power of the stage", equal(Index.of(rest), 0))
    checks.same_shape(*outputs)
    for part in roots:
        checks.has_sizes(part, [Index.of(half)], "the number of roots that the stage needs")
    parts, roots = ([as_tensor(builder, value) for value in values] for values in (outputs, roots))
    low_bits, whole = builder.index(Index.of(half) - 1), loop_indices(len(sizes))
    dtype = dtype_of(type)

    def number(body: Builder, pair: Sequence[SSAValue], *at: SSAValue) -> Complex:
        return Complex(*(Tensor(load(body, part, at), (), dtype) for part in pair))

    def root(body: Builder, place: SSAValue) -> Complex:
        if roots:
            return number(body, roots, place)
        angle = scalar(Index.of(place), dtype) / scalar(Index.of(half), dtype) * -math.pi
        return Complex(cos(angle), sin(angle))

    def butterfly(body: Builder, _: Sequence[SSAValue]) -> Sequence[SSAValue]:
        *batch, position = (loop_value(body, index) for index in whole)
        upper = body.pure("arith.ori", position, half)
        with building(body):
            first = number(body, parts, *batch, body.pure("arith.xori", upper, half))
            turned = root(body, body.pure("arith.andi", position, low_bits)) * number(
                body, parts, *batch, upper
            )
            is_upper = Tensor(body.compare("eq", position, upper), (), BOOL)
            return [
                part.value for part in complex.parts(complex.where(is_upper, first - turned, first + turned))
            ]

    accesses = [Access(empty(builder, sizes, type), whole) for _ in outputs]
    results = generic(builder, [], accesses, [False] * len(sizes), butterfly).results
    return [value for result, output in zip(results, outputs) for value in deliver(builder, result, output)]


class LowerFfts(Lowering):
    name = "lower-ffts"
    rules = {"iree_linalg_ext.fft": _stage}
