"""`--verify`: compares what a target gave with what the reference interpreter gives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr

from tilewright import pipeline, reference
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.frontend.signatures import public_functions, signatures_of
from tilewright.ir.passes import walk
from tilewright.ir.types import dtype_of, is_float
from tilewright.options import Options
from tilewright.runtime.module import Module
from tilewright.runtime.signature import Signature
from tilewright.tools import compare
from tilewright.tools.outcome import Output, outputs_of
from tilewright.tools.verify_dispatches import first_wrong_dispatch

_ROUNDING = ("arith.add", "arith.sub", "arith.mul", "arith.div", "arith.truncf", "math.", "vector.")
_ROUNDING_WHOLE = ("linalg.softmax", "tm_tensor.attention")
_WEIGHT_ALLOWANCES: dict[str | None, float] = {"bf16": 0.01, "int8": 0.03, "int4": 0.4}
"""About five times what rounding the weights does to one product."""


def verify_outputs(
    parse: Callable[[], ModuleOp],
    options: Options,
    signature: Signature,
    arguments: Sequence[Array],
    outputs: Sequence[Output],
) -> str:
    """Says how close the outputs are. If they differ, raises an error that says where the fault begins."""
    module = parse()
    interpreted = reference.executable(module, signatures_of(module))
    expected = outputs_of(Module(interpreted), signature, arguments)
    sums = interpreted.program.longest_sums
    allowance = compare.rounding_allowance(
        {t: sums.get(t, 1) for t in _rounded_types(module, signature.name)}
    )
    allowance = max(allowance, _WEIGHT_ALLOWANCES.get(options.weights, 0.0))
    if not (failures := _differences(outputs, expected, allowance)):
        pairs = [(a.array, e.array) for a, e in zip(outputs, expected) if compare.is_float(a.array)]
        error = max((compare.largest_error(*pair) for pair in pairs), default=0.0)
        closeness = (
            f"largest difference {error:.2g}, relative tolerance {allowance:.2g}" if error else "exactly"
        )
        return f"[SUCCESS] the results match the reference ({closeness})."

    heading = "\n  ".join(["the results differ from the reference", *failures])
    if options.weights:
        raise Error(
            f"{heading}\nthey may only be sensitive to --weights={options.weights}; verify without it to see"
        )
    for stage in ("input", "graph", "dispatch"):
        module = parse()
        pipeline.lower(module, options, until=stage)
        try:
            staged = outputs_of(
                Module(reference.executable(module, signatures_of(module))), signature, arguments
            )
        except Error as error:
            raise Error(f"{heading}\nthe program fails after the {stage} stage: {error.message}") from None
        if _differences(staged, expected, allowance):
            raise Error(f"{heading}\nthe program differs already after the {stage} stage")
    culprit = first_wrong_dispatch(module, options, signature, arguments, allowance)
    raise Error(
        f"{heading}\n{culprit}"
        if culprit
        else f"{heading}\neach dispatch agrees alone: rounding errors add up, or the host program is wrong"
    )


def _differences(outputs: Sequence[Output], expected: Sequence[Output], allowance: float) -> list[str]:
    return [
        f"{output.label}: {found}"
        for output, wanted in zip(outputs, expected)
        if (
            found := compare.difference(
                output.array, wanted.array, compare.scaled_tolerance(wanted.array, allowance)
            )
        )
    ]


def _rounded_types(module: ModuleOp, name: str) -> set[np.dtype[Any]]:
    """The float types that a function computes in. One that is only read or copied adds no error."""
    others = [
        f
        for f in public_functions(module)
        if f.sym_name.data != name and not _is_called(module, f.sym_name.data)
    ]
    ops = [op for top in module.ops if top not in others for op in walk(top)]
    return {
        dtype_of(value.type)
        for op in ops
        for value in (
            op.operands[:1]
            if op.name in _ROUNDING_WHOLE
            else op.results
            if op.name.startswith(_ROUNDING)
            else ()
        )
        if is_float(value.type)
    }


def _is_called(module: ModuleOp, name: str) -> bool:
    return any(
        isinstance(op, func.CallOp) and op.properties["callee"] == SymbolRefAttr(name) for op in walk(module)
    )
