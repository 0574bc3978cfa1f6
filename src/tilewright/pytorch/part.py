"""One part of a graph, compiled with as many of its weights as constants as is safe."""

from __future__ import annotations

import logging
import pickle
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.fx import Node

from tilewright import api
from tilewright.elements import DTYPES, Array
from tilewright.importers.pytorch.arrays import to_array, to_tensor, to_written_array
from tilewright.options import Options
from tilewright.pytorch.weights import snapshots
from tilewright.runtime.cpu.executable import CpuExecutable
from tilewright.runtime.digests import array_digests, unchanging

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from tilewright.ir.forms.snapshot import Snapshot
    from tilewright.pytorch.boundary import Part

_Order = Sequence[int] | None
"""How to permute a tensor's dimensions, if at all."""

_log = logging.getLogger("tilewright")


@dataclass(frozen=True)
class Settings:
    options: Options
    fallback: bool
    cache: bool


@dataclass(frozen=True)
class _Version:
    """The part compiled for some values of its weights."""

    function: Callable[..., Any]
    arguments: Sequence[tuple[int, np.dtype[Any], bool]]
    """The position and the dtype of each value that is passed, and whether the part writes it."""
    constants: Mapping[int, torch.Tensor]
    """The snapshot of each weight that is compiled in, by its position."""
    addresses: Sequence[int]


@dataclass(eq=False)
class CompiledPart:
    """It can be pickled, and then needs the compiler only if the cache lacks its code for some weights."""

    program: Snapshot | bytes
    """The weights are still arguments."""
    digest: str
    orders: Sequence[_Order]
    outputs: Sequence[tuple[torch.dtype | None, _Order]]
    weights: Sequence[int]
    settings: Settings
    version: _Version | None = None
    has_recompiled: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    __name__ = "compiled_part"
    """What `torch.fx` calls it."""

    @staticmethod
    def of(part: Part, weights: Collection[Node], settings: Settings) -> CompiledPart:
        from tilewright.importers.pytorch.layouts import inverse
        from tilewright.importers.pytorch.nodes import example_of
        from tilewright.ir.forms.snapshot import Snapshot

        program = Snapshot.of_program(part.program)
        outputs = [
            (getattr(example_of(each.node), "dtype", None), _unless_plain(inverse(each.order or ())))
            for each in part.outputs
        ]
        orders = [_unless_plain(each.order) for each in part.inputs]
        positions = [position for position, each in enumerate(part.inputs) if each.node in weights]
        return CompiledPart(program, program.digest, orders, outputs, positions, settings)

    def __reduce__(self) -> tuple[Any, ...]:
        program = self.program if isinstance(self.program, bytes) else pickle.dumps(self.program)
        return CompiledPart, (program, self.digest, self.orders, self.outputs, self.weights, self.settings)

    def __call__(self, *values: Any) -> list[Any]:
        version = self.version
        if version is None or [values[i].const_data_ptr() for i in version.constants] != version.addresses:
            with self.lock:
                version = self.version = self._version_for(values)
        arrays = version.function(
            *[_argument(values[i], self.orders[i], dtype, writes) for i, dtype, writes in version.arguments]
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
        arrays = {i: _argument(weight, self.orders[i], None) for i, weight in constants.items()}
        options, name = self.settings.options, "the model"
        if self.settings.cache:
            with unchanging():
                key = self.digest, list(arrays), array_digests(arrays.values())
                module = api.compile_known(key, lambda: self._with_constants(arrays), options, name)
        else:
            module = api.compile_with(self._with_constants(arrays), options, cache=False, name=name)
        if isinstance(module._executable, CpuExecutable):
            module._executable.uses_openmp_threads = True
        passed = [position for position in range(len(self.orders)) if position not in constants]
        types = module.signatures["main"].arguments
        arguments = [(i, DTYPES[type.element], type.kind == "memref") for i, type in zip(passed, types)]
        return _Version(module.main, arguments, constants, _addresses(constants))

    def _with_constants(self, arrays: Mapping[int, Array]) -> ModuleOp:
        from tilewright.pytorch.boundary import bind

        program = (pickle.loads(self.program) if isinstance(self.program, bytes) else self.program).module()
        bind(program, arrays)
        return program


def _unless_plain(order: _Order) -> _Order:
    return order if order and list(order) != sorted(order) else None


def _addresses(snapshots: Mapping[int, torch.Tensor]) -> list[int]:
    return [snapshot.const_data_ptr() for snapshot in snapshots.values()]


def _argument(value: Any, order: _Order, dtype: np.dtype[Any] | None, writes: bool = False) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.array(value, dtype)
    tensor = value.permute(order) if order else value
    return to_written_array(tensor, dtype) if writes and dtype is not None else to_array(tensor, dtype)
