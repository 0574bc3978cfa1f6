"""Numbers that decide ranks, and that only a call can tell.

    Squeeze(x[n, 3])    is    x[n, 3] after a check that n is not 1,    or    x[3] after a check that it is

The importer works such a number out for an example call, and the program checks that its own call agrees.
Without an example the model is `Undecided`, and `variants.py` imports it again when it is called.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from xdsl.ir import OpResult, SSAValue

from tilewright import reference
from tilewright.elements import Array
from tilewright.importers.sources import Undecided
from tilewright.importers.tensors import sizes
from tilewright.importers.tensors.scope import facts
from tilewright.importers.tensors.sizes import Size
from tilewright.ir.effects import captures
from tilewright.ir.types import dtype_of

EXAMPLE = "example"
"""Its key among the facts. A branch or a loop hides it, since the example need not get there just once."""


def follow(arguments: Mapping[SSAValue, Array], decisions: list[int]) -> None:
    """Takes these arguments as the example, and adds each decision to the list."""
    facts()[EXAMPLE] = {value: x.view(dtype_of(value.type)) for value, x in arguments.items()}, decisions


@contextmanager
def guessing(is_allowed: bool) -> Iterator[None]:
    """Around a loop whose first round has been written out: what is still open may differ in each round."""
    before, facts()["guessing"] = facts().get("guessing"), is_allowed
    try:
        yield
    finally:
        facts()["guessing"] = before


def decided(number: Size, what: str, guess: int | None = None) -> int:
    if isinstance(known := facts().get(("decided", number), sizes.resolved(number)), int):
        return known
    if facts().get(EXAMPLE):
        values, decisions = facts()[EXAMPLE]
        decisions.append(guess := int(_evaluated(sizes.value_of(number), values)))
    elif guess is None or not facts().get("guessing"):
        hint = "If the sizes of inputs tell it, pin those with `shapes=` or `--shape`"
        raise Undecided(f"{what} is not known until the model runs. {hint}")
    sizes.require_equal(number, guess, f"{what} is not what the model was compiled for")
    facts()["decided", number] = guess
    return guess


def _evaluated(wanted: SSAValue, values: dict[SSAValue, Array]) -> Array:
    """Runs only the ops that it depends on. For a size, these are a few scalar ones."""
    pending = [wanted]
    while pending:
        if (value := pending.pop()) in values:
            continue
        assert isinstance(value, OpResult)
        op, captured = value.op, captures(value.op)
        if missing := [each for each in (*op.operands, *captured) if each not in values]:
            pending += [value, *missing]
        else:
            operands = [values[each] for each in op.operands]
            values.update(zip(op.results, reference.evaluate(op, operands, {x: values[x] for x in captured})))
    return values[wanted]
