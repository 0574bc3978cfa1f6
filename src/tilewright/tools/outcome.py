"""Everything that one call gives: its results, and what it leaves in its memref arguments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.elements import Array
from tilewright.runtime.module import Module
from tilewright.runtime.signature import Signature


@dataclass(frozen=True)
class Output:
    label: str
    element: str
    array: Array


def outputs_of(module: Module, signature: Signature, arguments: Sequence[Array]) -> list[Output]:
    """Calls a function, with copies of the arguments that it may write."""
    written = [position for position, type in enumerate(signature.arguments) if type.kind == "memref"]
    passed = [np.array(array) if position in written else array for position, array in enumerate(arguments)]
    returned = module[signature.name](*passed)
    results = returned if isinstance(returned, tuple) else (returned,)
    outputs = [
        Output(f"result[{position}]", type.element, np.asarray(array))
        for position, (type, array) in enumerate(zip(signature.results, results))
    ]
    return outputs + [
        Output(f"argument[{position}]", signature.arguments[position].element, passed[position])
        for position in written
    ]
