"""One graph of a model, compiled with as many of its weights as constants as is safe."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.dialects.func import FuncOp

from tilewright import pipeline
from tilewright.elements import DTYPES, Array
from tilewright.frontend.parse import parse
from tilewright.frontend.signatures import public_functions
from tilewright.ir.builder import Builder
from tilewright.ir.types import dtype_of
from tilewright.options import Options
from tilewright.pytorch.boundary import Input, simplify_inputs, simplify_outputs
from tilewright.pytorch.importer import to_linalg
from tilewright.pytorch.tensors import to_array, to_tensor
from tilewright.pytorch.weights import snapshots
from tilewright.runtime.module import Executable, Module
from tilewright.runtime.progress import progress
from tilewright.targets.reference import ReferenceExecutable

_log = logging.getLogger("tilewright")


@dataclass(frozen=True)
class _Version:
    """The graph compiled for some values of its weights."""

    function: Callable[..., Any]
    arguments: Sequence[tuple[Input, np.dtype[Any]]]
    constants: Mapping[int, torch.Tensor]
    """The snapshot of each weight that is compiled in, by its position."""
    addresses: Sequence[int]


class CompiledGraph:
    _boxed_call = True
    """Tells AOTAutograd to pass the arguments as one list."""

    def __init__(self, graph: torch.fx.GraphModule, weights: Sequence[int], options: Options):
        self.outputs, self.fixed_results = simplify_outputs(graph.graph)
        self.inputs = simplify_inputs(graph.graph)
        self.text = to_linalg(graph) if self.outputs else None
        self.weights = [input.position for input in self.inputs if input.position in weights]
        self.options = options
        self.version: _Version | None = None
        self.has_recompiled = False
        self.lock = threading.Lock()

    def __call__(self, values: list[Any]) -> list[Any]:
        results = list(self.fixed_results)
        if self.text is None:
            return results
        version = self.version
        if version is None or [values[i].const_data_ptr() for i in version.constants] != version.addresses:
            with self.lock:
                version = self.version = self._version_for(values)
        arrays = version.function(
            *[_argument(values[x.position], x, dtype) for x, dtype in version.arguments]
        )
        for output, array in zip(self.outputs, arrays if len(self.outputs) > 1 else [arrays]):
            result = array.item() if output.dtype is None else to_tensor(array, output.dtype)
            results[output.position] = result.permute(output.restore) if output.restore else result
        return results

    def _version_for(self, values: Sequence[Any]) -> _Version:
        if self.version is None:
            return self._compile(snapshots({position: values[position] for position in self.weights}))
        # A weight also moves when it is only read in certain ways, so compare the contents.
        old = self.version.constants
        kept = {
            i: snapshot
            for i, snapshot in old.items()
            if values[i].const_data_ptr() == snapshot.const_data_ptr()
        }
        same = [i for i in old if i not in kept and np.array_equal(to_array(values[i]), to_array(old[i]))]
        kept |= snapshots({position: values[position] for position in same})
        if len(kept) == len(old):
            return replace(self.version, constants=kept, addresses=_addresses(kept))
        # What has changed once may change again. After a second change no weight is trusted, which ends
        # the recompiling.
        version = self._compile({} if self.has_recompiled else kept)
        self.has_recompiled = True
        return version

    def _compile(self, constants: Mapping[int, torch.Tensor]) -> _Version:
        _log.info(
            "compiling a graph with %d of its %d weights as constants", len(constants), len(self.weights)
        )
        assert self.text is not None
        program = parse(self.text, name="<torch.compile>")
        [function] = public_functions(program)
        _bind(function, self.inputs, constants)
        module = Module(_build(program, self.options))
        [signature] = module.signatures.values()
        passed = [input for input in self.inputs if input.position not in constants]
        dtypes = [DTYPES[type.element] for type in signature.arguments]
        return _Version(module[signature.name], list(zip(passed, dtypes)), constants, _addresses(constants))


def _build(program: ModuleOp, options: Options) -> Executable:
    if options.target == "reference":
        return ReferenceExecutable(program)
    with progress("the model") as finished:
        return pipeline.build(program, options, lambda step, *_: finished(step.name))


def _addresses(snapshots: Mapping[int, torch.Tensor]) -> list[int]:
    return [snapshot.const_data_ptr() for snapshot in snapshots.values()]


def _argument(value: Any, input: Input, dtype: np.dtype[Any]) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.array(value, dtype)
    return to_array(value.permute(input.order) if input.order else value, dtype)


def _bind(function: FuncOp, inputs: Sequence[Input], constants: Mapping[int, torch.Tensor]) -> None:
    """Turns arguments into constants that hold the weights' own memory."""
    block = function.body.block
    builder = Builder(block, block.first_op, function.location)
    for argument, input in zip(block.args, inputs, strict=True):
        if input.position in constants:
            array = _argument(constants[input.position], input, dtype_of(argument.type))
            argument.replace_all_uses_with(builder.array(array, argument.type))
            block.erase_arg(argument)
    function.function_type = FunctionType.from_lists(block.arg_types, function.function_type.outputs.data)
