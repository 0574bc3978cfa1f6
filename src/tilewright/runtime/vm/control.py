"""Branches and loops.

In a kernel's body a condition may differ from lane to lane. Then each side runs for the lanes that take it,
and a loop runs until its last lane is done. Arithmetic is harmless in the other lanes, so only loads, stores
and assertions look at `Frame.active`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.runtime.vm.memory import Memref
from tilewright.runtime.vm.numbers import Value, signed, wrap

Values: TypeAlias = Sequence[Value]


@dataclass(slots=True)
class Frame:
    registers: list[Value]
    bindings: Sequence[Memref] = ()
    push_constants: Values = ()
    active: Array | None = None
    """The lanes that are running, of which there is at least one. None stands for all."""


Runner: TypeAlias = Callable[[Frame, Values], Values]
"""Runs a block, from its parameters to its results."""


def _run_where(lanes: Value, block: Runner, frame: Frame, arguments: Values) -> Values | None:
    """Returns None if no lane is left to run."""
    outer = frame.active
    lanes = lanes if outer is None else lanes & outer
    if not lanes.any():
        return None
    frame.active = lanes if lanes.ndim else None
    results = block(frame, arguments)
    frame.active = outer
    return results


def _merge(lanes: Value, chosen: Values | None, others: Values | None) -> Values:
    if chosen is None or others is None or not lanes.ndim:
        return (others if chosen is None else chosen) or ()
    return [np.where(lanes, new, old) for new, old in zip(chosen, others)]


def branch(then: Runner, otherwise: Runner, frame: Frame, condition: Value) -> Values:
    if not condition.ndim:
        return (then if condition else otherwise)(frame, ())
    return _merge(
        condition, _run_where(condition, then, frame, ()), _run_where(~condition, otherwise, frame, ())
    )


def count(body: Runner, bits: int, frame: Frame, *operands: Value) -> Values:
    position, upper, step = (signed(x, bits).astype(np.int64) for x in operands[:3])
    carried: Values = operands[3:]
    running = (position < upper) & (True if frame.active is None else frame.active)
    if (running & (step <= 0)).any():
        raise Error("the step of a loop is not positive")
    if not (position.ndim or upper.ndim or step.ndim):
        for value in range(position, upper, step) if running.any() else ():
            carried = body(frame, [wrap(np.int64(value), bits), *carried])
        return carried
    while (values := _run_where(running, body, frame, [wrap(position, bits), *carried])) is not None:
        carried, previous, position = _merge(running, values, carried), position, position + step
        running = running & (previous < position) & (position < upper)
    return carried


def repeat(before: Runner, after: Runner, frame: Frame, *operands: Value) -> Values:
    running, *results = before(frame, operands)
    while (carried := _run_where(running, after, frame, results)) is not None:
        again, *values = _run_where(running, before, frame, carried) or ()
        results, running = list(_merge(running, values, results)), running & again
    return results
