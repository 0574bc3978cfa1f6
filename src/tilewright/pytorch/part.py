"""One part of a graph, compiled with as many of its weights as constants as is safe."""

import logging
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from xdsl.dialects.builtin import FunctionType
from xdsl.dialects.func import FuncOp

from tilewright import api
from tilewright.elements import DTYPES, Array
from tilewright.frontend.signatures import declare, declared, public_functions
from tilewright.importers.pytorch import layouts
from tilewright.importers.pytorch.arrays import to_array, to_tensor
from tilewright.importers.pytorch.nodes import example_of
from tilewright.ir.builder import Builder
from tilewright.ir.types import dtype_of
from tilewright.options import Options
from tilewright.pytorch.boundary import Part
from tilewright.pytorch.weights import snapshots

_log = logging.getLogger("tilewright")


@dataclass(frozen=True)
class _Version:
    """The part compiled for some values of its weights."""

    function: Callable[..., Any]
    arguments: Sequence[tuple[int, np.dtype[Any]]]
    """The position and the dtype of each value that is passed."""
    constants: Mapping[int, torch.Tensor]
    """The snapshot of each weight that is compiled in, by its position."""
    addresses: Sequence[int]


class CompiledPart:
    __name__ = "compiled_part"
    """What `torch.fx` calls it."""

    def __init__(self, part: Part, weights: Collection[Node], options: Options):
        self.program, self.inputs, self.options = part.program, part.inputs, options
        self.orders = [_unless_plain(each.order) for each in part.inputs]
        self.outputs = [
            (getattr(example_of(each.node), "dtype", None), _unless_plain(layouts.inverse(each.order or ())))
            for each in part.outputs
        ]
        self.weights = [position for position, each in enumerate(part.inputs) if each.node in weights]
        self.version: _Version | None = None
        self.has_recompiled = False
        self.lock = threading.Lock()

    def __call__(self, *values: Any) -> list[Any]:
        version = self.version
        if version is None or [values[i].const_data_ptr() for i in version.constants] != version.addresses:
            with self.lock:
                version = self.version = self._version_for(values)
        arrays = version.function(
            *[_argument(values[i], self.orders[i], dtype) for i, dtype in version.arguments]
        )
        results = []
        for (dtype, order), array in zip(self.outputs, [arrays] if len(self.outputs) == 1 else arrays):
            results.append(
                array.item()
                if dtype is None
                else to_tensor(array.transpose(order) if order else array, dtype)
            )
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
        program = self.program.clone()
        self._bind(*public_functions(program), constants)
        module = api.compile_with(program, self.options, name="the model")
        passed = [position for position in range(len(self.inputs)) if position not in constants]
        dtypes = [DTYPES[type.element] for type in module.signatures["main"].arguments]
        return _Version(module.main, list(zip(passed, dtypes)), constants, _addresses(constants))

    def _bind(self, function: FuncOp, constants: Mapping[int, torch.Tensor]) -> None:
        """Turns arguments into constants that hold the weights' own memory."""
        block, (type, names) = function.body.block, declared(function)
        builder = Builder(block, block.first_op, function.location)
        for position, argument in enumerate(block.args):
            if position in constants:
                array = _argument(constants[position], self.orders[position], dtype_of(argument.type))
                argument.replace_all_uses_with(builder.array(array, argument.type))
                block.erase_arg(argument)
        function.function_type = FunctionType.from_lists(block.arg_types, function.function_type.outputs.data)
        kept = [position for position in range(len(names)) if position not in constants]
        type = FunctionType.from_lists([type.inputs.data[position] for position in kept], type.outputs.data)
        declare(function, type, [names[position] for position in kept])


def _unless_plain(order: layouts.Order | None) -> layouts.Order | None:
    return order if order and list(order) != sorted(order) else None


def _addresses(snapshots: Mapping[int, torch.Tensor]) -> list[int]:
    return [snapshot.const_data_ptr() for snapshot in snapshots.values()]


def _argument(value: Any, order: layouts.Order | None, dtype: np.dtype[Any]) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.array(value, dtype)
    return to_array(value.permute(order) if order else value, dtype)
