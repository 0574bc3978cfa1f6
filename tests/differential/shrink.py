"""Makes a failing function smaller while it fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from differential.compare import values_of
from differential.program import Function, Statement


def shrink(function: Function, fails: Callable[[Function], bool]) -> Function:
    while (smaller := next(filter(fails, _smaller(function)), None)) is not None:
        function = smaller
    return function


def _is_worth_cutting(statement: Statement) -> bool:
    is_tensor = statement.results and statement.results[0].shape is not None
    return bool(is_tensor) and "tensor.empty" not in statement.text.partition("\n")[0]


def _smaller(function: Function) -> Iterator[Function]:
    """The boldest cuts come first."""
    steps = list(filter(_is_worth_cutting, function.statements))
    for statement in steps:
        if "linalg.fill" not in statement.text and "arith.constant dense" not in statement.text:
            stopped = replace(function, results=statement.results).pruned()
            if len(stopped.statements) < len(function.statements):
                yield stopped
    for store in (statement for statement in function.statements if not statement.results):
        yield replace(function, statements=tuple(s for s in function.statements if s is not store)).pruned()
    for dropped in range(len(function.results)) if len(function.results) > 1 else ():
        yield replace(function, results=function.results[:dropped] + function.results[dropped + 1 :]).pruned()
    for statement in reversed(steps):
        if not set(function.results) <= set(statement.results):
            arguments = (*function.arguments, *zip(statement.results, values_of(function, statement.results)))
            others = tuple(other for other in function.statements if other is not statement)
            yield replace(function, arguments=arguments, statements=others).pruned()
