"""Runs programs through a door, and judges each element of each result."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from everyday.doors import DOORS, python_lines
from everyday.generate import CALLS


@dataclass
class Verdict:
    faults: dict[int, str] = field(default_factory=dict)
    """By seed."""
    disputes: dict[int, str] = field(default_factory=dict)
    """Where the judge itself is outside the interval."""
    elements: Counter = field(default_factory=Counter)
    """How many were held to one value, held to a range, and left free."""

    def include(self, other):
        self.faults |= other.faults
        self.disputes |= other.disputes
        self.elements += other.elements


def is_right(ours, theirs, allowed):
    """Inside the interval, or no further outside it than the judge is."""
    is_nearer = (np.minimum(theirs, allowed.low) <= ours) & (ours <= np.maximum(theirs, allowed.high))
    return allowed.holds(ours) | is_nearer | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))


def check(programs, door, **options):
    try:
        return _together(programs, door, options)
    except Exception as error:
        verdict = Verdict()
        for program in programs if len(programs) > 1 else ():
            verdict.include(check([program], door, **options))
        if not verdict.faults:
            seeds = [program.seed for program in programs]
            verdict.faults[seeds[0]] = f"seeds {seeds}: {error!r:.600}\n{_listing(programs[0], 0)}"
        return verdict


def _together(programs, door, options):
    judge, compiled = DOORS[door](programs, options)
    verdict = Verdict()
    for call in range(CALLS):
        given = [{name: x for name, (_, x) in program.arguments(call).items()} for program in programs]
        arrays = {name: x for each in given for name, x in each.items()}
        expected = [
            (program, name, allowed)
            for program, own in zip(programs, given)
            for name, allowed in zip(program.results, program.allowed(own))
        ]
        for (program, name, allowed), theirs, ours in zip(
            expected, judge(arrays), compiled(arrays), strict=True
        ):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (
                f"{name} is {ours.dtype}{ours.shape}"
            )
            free, ranged = int(allowed.is_free.sum()), int((allowed.low < allowed.high).sum())
            verdict.elements.update(exact=ours.size - ranged, ranged=ranged - free, free=free)
            for found, wrong in (
                (verdict.faults, ~is_right(ours, theirs, allowed)),
                (verdict.disputes, ~allowed.holds(theirs)),
            ):
                if wrong.any():
                    at = tuple(np.argwhere(wrong)[0].tolist())
                    found[program.seed] = (
                        f"{wrong.sum()} of {wrong.size} elements of {name}. At {at} we give {ours[at]!s} and the "
                        f"judge {theirs[at]!s}; {allowed.low[at]!s} to {allowed.high[at]!s} is allowed\n"
                        + _listing(program, call)
                    )
    return verdict


def _listing(program, call):
    arguments = program.arguments(call)
    lines = [
        f"{name}: {shape} = {arguments[name][1].shape}, {arguments[name][0]}"
        for name, shape in program.inputs
    ]
    lines += [f"{name}: {x.shape}, from {x.flat[:3]}" for name, x in program.constants.items() if x.ndim]
    lines += [*python_lines(program), f"return {', '.join(program.results)}"]
    return "\n".join(f"    {line}" for line in lines).replace(f"_{program.seed}", "")
