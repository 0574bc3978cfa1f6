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
from tilewright.importers.sources import Example, Undecided
from tilewright.ir.effects import captures
from tilewright.ir.types import dtype_of
from tilewright.tensors import sizes
from tilewright.tensors.scope import builder, facts
from tilewright.tensors.sizes import Size

EXAMPLE = "example"
"""The key of its values among the facts. A branch or a loop hides them, since it may not run just once."""


def follow(example: Example, arguments: Mapping[SSAValue, Array]) -> None:
    """`arguments` has the example's array for each argument of the function."""
    facts()[Example] = example
    facts()[EXAMPLE] = {value: x.view(dtype_of(value.type)) for value, x in arguments.items()}


@contextmanager
def guessing(is_allowed: bool) -> Iterator[None]:
    """Around a loop whose first round is written out: its nodes may decide as they did in that round."""
    before, facts()["guessing"] = facts().get("guessing"), is_allowed
    try:
        yield
    finally:
        facts()["guessing"] = before


def decided(number: Size, what: str) -> int:
    """`what` names the number in errors, and tells it from the others of its node."""
    example, site = facts().get(Example), ("last decided", builder().location, what)
    if not isinstance(answer := facts().get(("decided", number), sizes.resolved(number)), int):
        if example and facts().get(EXAMPLE) is not None:
            answer = int(_evaluated(sizes.value_of(number), facts()[EXAMPLE]))
        elif example and example.may_guess and facts().get("guessing"):
            answer = facts().get(site, 0)
            example.decisions.append(None)
        else:
            hint = "If the sizes of inputs tell it, pin those with `shapes=` or `--shape`"
            raise Undecided(f"{what} is not known until the model runs. {hint}")
        example.decisions.append(answer)
        sizes.require_equal(number, answer, f"{what} is not what the model was compiled for")
        facts()["decided", number] = answer
    facts()[site] = answer
    return int(answer)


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
