"""Tilewright, called as a user would call it."""

from collections.abc import Iterator

import numpy as np
from cases import Case

import tilewright
from sides import Way


def ways(case: Case, inputs: list[np.ndarray], **options: object) -> Iterator[Way]:
    yield Way("compiled", tilewright.compile(case.program, cache=False, **options).main, tuple(inputs))
