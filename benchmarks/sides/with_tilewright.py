"""Tilewright, called as a user would call it."""

from collections.abc import Iterator

import numpy as np
from harness.cases import Case

import tilewright
from sides import Way


def ways(case: Case, inputs: list[np.ndarray], **options: object) -> Iterator[Way]:
    is_exported = case.operation == "model" and case.program.suffix == ".mlir"  # That text is for IREE.
    source = case.program.with_suffix(".pt2") if is_exported else case.program
    yield Way("compiled", tilewright.compile(source, **options).main, tuple(inputs))
