"""Runs IREE's `check.expect_*` programs.

Before:  func.func @f() {                         After:  func.func @f() -> (tensor<4xf32>, tensor<4xf32>) {
           check.expect_eq(%a, %b) : ...                    return %a, %b
           return                                         }
         }

The new results are compared here, so a failure can show the element that differs. A check that is in a
loop, a branch or a function that others call becomes a compiled `cf.assert` instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import FunctionType, IntegerType, ModuleOp, SymbolRefAttr, f64, i1
from xdsl.ir import Operation, SSAValue

from tilewright import pipeline
from tilewright.elements import Array
from tilewright.errors import Error, Location
from tilewright.ir import nest, shaped
from tilewright.ir.builder import Builder, erase
from tilewright.ir.passes import error_at, location_of, walk
from tilewright.ir.types import SHAPED, bit_width, element_type, integer, is_float, shape_of, with_element
from tilewright.options import Options
from tilewright.reference.interpreter import Program, attribute
from tilewright.reference.numbers import constant
from tilewright.targets import target_of
from tilewright.targets.reference import ReferenceExecutable
from tilewright.tools.compare import Tolerance, difference


@dataclass(frozen=True)
class _Check:
    name: str
    location: Location | None
    results: slice
    """Where its operands are among the function's results."""
    stated: Array | None
    """The expected value, if the op holds it."""
    tolerance: Tolerance | None

    def failure(self, results: Sequence[Array]) -> str | None:
        actual, *others = results[self.results]
        if self.stated is not None or others:
            return difference(actual, others[0] if self.stated is None else self.stated, self.tolerance)
        return difference(actual != 0, np.full(actual.shape, self.name != "check.expect_false"))


def run_checks(module: ModuleOp, options: Options) -> list[Error]:
    """Compiles a module, which it changes, and returns the checks that fail."""
    tests = _prepare(module)
    if not tests:
        raise Error("no function holds a check.expect_* op")
    is_interpreted = target_of(options).is_interpreted
    executable = ReferenceExecutable(module) if is_interpreted else pipeline.build(module, options)
    failures = []
    for name, checks in tests.items():
        try:
            results = executable.invoke(name, [])
        except Error as error:
            failures.append(Error(f"@{name}: {error.message}", error.location))
            continue
        for check in checks:
            if found := check.failure(results):
                failures.append(Error(f"@{name}: {check.name} failed: {found}", check.location))
    return failures


def _prepare(module: ModuleOp) -> dict[str, list[_Check]]:
    """Removes every check op. Returns the functions to run, each with the checks that are left to do."""
    functions = {name: op for name, op in Program(module).symbols.items() if op.name == "func.func"}
    callees = {
        name: {
            callee.root_reference.data
            for op in walk(function)
            if isinstance(callee := attribute(op, "callee"), SymbolRefAttr)
        }
        for name, function in functions.items()
    }
    called = set().union(*callees.values())
    holding = {name for name, function in functions.items() if _checks_in(function)}
    while callers := {name for name in functions if name not in holding and callees[name] & holding}:
        holding |= callers

    tests = {}
    for name, function in functions.items():
        if name in holding and name not in called:
            if function.regions[0].blocks[0].args:
                raise error_at(function, f"@{name} holds checks but takes arguments, so it cannot be run")
            function.properties.pop("sym_visibility", None)
            tests[name] = _return_operands(function)
    for op in _checks_in(module):
        _assert_in_place(op)
    return tests


def _checks_in(root: Operation) -> list[Operation]:
    return [op for op in walk(root) if op.name.startswith("check.expect_")]


def _tolerance(op: Operation) -> Tolerance | None:
    if "almost" not in op.name:
        return None
    return Tolerance(attribute(op, "atol").value.data, attribute(op, "rtol").value.data)


def _stated(op: Operation) -> Array | None:
    return constant(attribute(op, "value"), op.operands[0].type) if op.name.endswith("_const") else None


def _return_operands(function: Operation) -> list[_Check]:
    first, *others = function.regions[0].blocks
    if others or first.last_op is None:
        return []
    checks, returned = [], list(first.last_op.operands)
    for op in _checks_in(function):
        if op.parent is first:
            results = slice(len(returned), len(returned) + len(op.operands))
            checks.append(_Check(op.name, location_of(op), results, _stated(op), _tolerance(op)))
            returned += op.operands
            erase(op)
    first.last_op.operands = returned
    function.properties["function_type"] = FunctionType.from_lists([], [value.type for value in returned])
    function.properties.pop("res_attrs", None)
    return checks


def _assert_in_place(op: Operation) -> None:
    builder = Builder.before(op)
    operands = list(op.operands)
    if (stated := _stated(op)) is not None:
        operands.append(builder.array(stated, operands[0].type))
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
    if not isinstance(element_type(value.type), IntegerType) or type == value.type:
        return value
    return builder.pure("builtin.unrealized_conversion_cast", value, type=type)


def _holds(builder: Builder, op: Operation, actual: SSAValue, expected: SSAValue | None = None) -> SSAValue:
    """Whether one element passes a check: `compare.difference`, as ops."""
    if expected is None:
        predicate = "une" if is_float(actual.type) else "eq" if op.name == "check.expect_false" else "ne"
        return builder.compare(predicate, actual, builder.constant(0, actual.type))
    if not is_float(actual.type):
        return builder.compare("eq", actual, expected)
    both_nan = builder.pure("arith.andi", *(builder.compare("uno", x, x) for x in (actual, expected)))
    tolerance = _tolerance(op)
    if tolerance is None:
        bits = integer(bit_width(actual.type))
        same = builder.compare(
            "eq", *(builder.pure("arith.bitcast", x, type=bits) for x in (actual, expected))
        )
        return builder.pure("arith.ori", same, both_nan)
    actual, expected = (
        x if x.type == f64 else builder.pure("arith.extf", x, type=f64) for x in (actual, expected)
    )
    size = builder.pure("math.absf", expected)
    allowed = builder.pure("arith.mulf", size, builder.constant(tolerance.relative, f64))
    allowed = builder.pure("arith.addf", allowed, builder.constant(tolerance.absolute, f64))
    distance = builder.pure("math.absf", builder.pure("arith.subf", actual, expected))
    is_finite = builder.compare("olt", size, builder.constant(float("inf"), f64))
    is_near = builder.pure("arith.andi", is_finite, builder.compare("ole", distance, allowed))
    return builder.pure(
        "arith.ori", builder.pure("arith.ori", is_near, both_nan), builder.compare("oeq", actual, expected)
    )
