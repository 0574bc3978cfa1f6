"""`If`. Where its sides give different ranks or sequences, only the one that a call takes is compiled."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xdsl.ir import Block

from tilewright.errors import Error
from tilewright.importers.onnx.decisions import EXAMPLE, decided
from tilewright.importers.onnx.nodes import Graph, rule
from tilewright.importers.onnx.values import (
    Known,
    Value,
    numbers_of,
    scalar_of,
    tensor_of,
)
from tilewright.importers.sources import Undecided
from tilewright.importers.tensors import control
from tilewright.importers.tensors.core import Tensor, as_size
from tilewright.importers.tensors.scope import Unsupported, builder, building, facts
from tilewright.importers.tensors.sizes import Size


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
        pairs = list(zip(first, second, strict=True))
        if all(
            isinstance(a, Tensor | Known) and isinstance(b, Tensor | Known) and a.rank == b.rank
            for a, b in pairs
        ):
            return control.branch(
                truth, lambda: [*map(tensor_of, then())], lambda: [*map(tensor_of, otherwise())]
            )
    return taken(as_size(truth))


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
