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
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp, SymbolRefAttr
from xdsl.ir import Operation

from tilewright import pipeline
from tilewright.elements import Array
from tilewright.errors import Error, Location
from tilewright.frontend.signatures import SIGNATURE
from tilewright.ir.builder import erase
from tilewright.ir.passes import error_at, location_of, walk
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
    """The positions of the check's operands among the function's results."""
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
    """Returns the functions to run, each with the checks that it has given up for us to do."""
    functions = {name: op for name, op in Program(module).symbols.items() if isinstance(op, func.FuncOp)}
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
    function.attributes.pop(SIGNATURE, None)
    return checks
