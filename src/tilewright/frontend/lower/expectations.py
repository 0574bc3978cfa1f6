"""Turn each `check.expect_*` into an assertion.

Before:  check.expect_eq(%a, %b) : tensor<4xi32>
After:   %all = the conjunction of %a[i] == %b[i]
         cf.assert %all, "check.expect_eq failed"
"""

from typing import cast

from xdsl.dialects.builtin import FloatAttr, IntegerType, ModuleOp, f64, i1
from xdsl.ir import Operation, SSAValue

from tilewright.frontend.rewriting import constant, retyped
from tilewright.ir import shaped
from tilewright.ir.builder import Builder, erase
from tilewright.ir.linalg import nest
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import SHAPED, bit_width, element_type, integer, is_float, shape_of, with_element


class AssertExpectations(Pass):
    name = "assert-expectations"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if op.name.startswith("check.expect_"):
                _assert_in_place(op)


def _assert_in_place(op: Operation) -> None:
    builder = Builder.before(op)
    operands = list(op.operands)
    if op.name.endswith("_const"):
        operands.append(constant(builder, op.properties["value"]))
    operands = [_signless(builder, value) for value in operands]
    if isinstance(operands[0].type, SHAPED):
        identity = nest.loop_indices(len(shape_of(operands[0].type)))
        start = nest.fill(builder, builder.constant(1, i1), shaped.empty(builder, [], i1)).results[0]
        everywhere = nest.generic(
            builder,
            [nest.Access(value, identity) for value in operands],
            [nest.Access(start, ())],
            [True] * len(identity),
            lambda b, elements: [b.pure("arith.andi", elements[-1], _holds(b, op, *elements[:-1]))],
        )
        holds = builder.pure("tensor.extract", everywhere.results[0], type=i1)
    else:
        holds = _holds(builder, op, *operands)
    builder.require(holds, f"{op.name} failed")
    erase(op)


def _signless(builder: Builder, value: SSAValue) -> SSAValue:
    type = with_element(value.type, integer(bit_width(value.type)))
    return retyped(builder, value, type) if isinstance(element_type(value.type), IntegerType) else value


def _holds(builder: Builder, op: Operation, actual: SSAValue, expected: SSAValue | None = None) -> SSAValue:
    """Whether one element passes a check: `tools.compare.difference`, as ops."""
    if expected is None:
        predicate = "une" if is_float(actual.type) else "eq" if op.name == "check.expect_false" else "ne"
        return builder.compare(predicate, actual, builder.constant(0, actual.type))
    if not is_float(actual.type):
        return builder.compare("eq", actual, expected)
    both_nan = builder.pure("arith.andi", *(builder.compare("uno", x, x) for x in (actual, expected)))
    if "almost" not in op.name:
        bits = integer(bit_width(actual.type))
        same = builder.compare(
            "eq", *(builder.pure("arith.bitcast", x, type=bits) for x in (actual, expected))
        )
        return builder.pure("arith.ori", same, both_nan)
    actual, expected = (
        x if x.type == f64 else builder.pure("arith.extf", x, type=f64) for x in (actual, expected)
    )
    absolute, relative = (cast(FloatAttr, op.properties[name]).value.data for name in ("atol", "rtol"))
    size = builder.pure("math.absf", expected)
    allowed = builder.pure("arith.mulf", size, builder.constant(relative, f64))
    allowed = builder.pure("arith.addf", allowed, builder.constant(absolute, f64))
    distance = builder.pure("math.absf", builder.pure("arith.subf", actual, expected))
    is_finite = builder.compare("olt", size, builder.constant(float("inf"), f64))
    is_near = builder.pure("arith.andi", is_finite, builder.compare("ole", distance, allowed))
    return builder.pure(
        "arith.ori", builder.pure("arith.ori", is_near, both_nan), builder.compare("oeq", actual, expected)
    )
