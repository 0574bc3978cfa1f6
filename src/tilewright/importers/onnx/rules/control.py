"""`If`. Where its sides give different ranks, only the one that a call takes is compiled."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xdsl.ir import Block

from tilewright.errors import Error
from tilewright.importers.onnx.decisions import EXAMPLE, decided
from tilewright.importers.onnx.nodes import Graph, rule
from tilewright.importers.onnx.rules.sequences import form_of, held_in, held_like
from tilewright.importers.onnx.values import (
    Value,
    numbers_of,
    scalar_of,
)
from tilewright.importers.sources import Undecided
from tilewright.tensors import control
from tilewright.tensors.core import as_size
from tilewright.tensors.scope import Unsupported, builder, building, facts
from tilewright.tensors.sizes import Size

SIZING = "sizing"
"""A fact while a loop is rehearsed to see what it adds to a sequence. An `If` takes the side that adds."""


@rule("If")
def branch(condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Any]:
    def taken(number: Size) -> list[Any]:
        return (
            then_branch if decided(number, "which side is taken, which decides a rank,") else else_branch
        )()

    if (known := numbers_of(condition)) is not None:
        return taken(int(known[0]))
    truth = scalar_of(condition)
    sides, failures = [], []
    with suppress(Undecided):
        for side, is_avoided in ((then_branch, ~truth), (else_branch, truth)):
            try:
                sides.append(_prepared(side))
            except (Unsupported, Undecided):
                raise
            except Error as error:
                failures.append((is_avoided, error))
        if not sides:
            raise failures[-1][1]
        # A side may be invalid for these shapes, and guarded by the condition for that very reason.
        for is_avoided, failure in failures:
            control.require(is_avoided, f"the branch that was taken fails: {failure}")
            return sides[0][1]()
        (first, then), (second, otherwise) = sides
        if [*map(form_of, first)] == [*map(form_of, second)]:
            return held_like(
                first, control.branch(truth, lambda: held_in(then()), lambda: held_in(otherwise()))
            )
        if facts().get(SIZING) and (added := _length(first) - _length(second)):
            return then() if added > 0 else otherwise()
    return taken(as_size(truth))


def _length(values: list[Any]) -> int:
    return sum(len(x) for x in values if isinstance(x, tuple))


def _prepared(side: Graph) -> tuple[list[Any], Callable[[], list[Any]]]:
    """Builds a side apart from the program. Gives its results, and a function that moves its ops in."""
    block = Block()
    try:
        with building(builder().inside(block)):
            facts()[EXAMPLE] = None
            results, learned = side(), facts().maps[0]
            del learned[EXAMPLE]
    except Error:
        block.drop_all_references()
        raise

    def place() -> list[Any]:
        for op in list(block.ops):
            op.detach()
            builder().block.add_op(op)
        facts().update(learned)
        return results

    return results, place
