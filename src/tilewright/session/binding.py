"""What stands in for ONNX Runtime's `OrtValue` and `IOBinding`. Its own `OrtValue` is taken as well."""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.session.conversions import type_of

_ELEMENTS = dict(enumerate(["f4", "u1", "i1", "u2", "i2", "i4", "i8", "O", "?", "f2", "f8", "u4", "u8"], 1))
"""By their numbers in ONNX."""


@dataclass(frozen=True, eq=False)
class Value:
    _array: Array

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_of(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)


def _at(address: int, device_type: str, element_type: Any, shape: Sequence[int]) -> Value:
    if device_type != "cpu":
        raise Error(f"only memory of the cpu can be bound, not of {device_type}")
    if element_type is None or shape is None or not (address or 0 in shape):
        raise Error("memory that is bound needs an address, an element type and a shape")
    dtype = np.dtype(_ELEMENTS.get(element_type, element_type))
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return Value(np.frombuffer(memoryview(memory), dtype).reshape(shape))


class IOBinding:
    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, Any] = {}
        """For each bound output, the value that it is copied into, or None."""
        self._outputs: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        self._inputs[name] = _at(buffer_ptr, device_type, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        self._places[name] = None if buffer_ptr is None else _at(buffer_ptr, device_type, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._places[name] = ortvalue

    def get_outputs(self) -> list[Any]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._places, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        if not self._places:
            raise Error("no output is bound")
        outputs = []
        for (name, place), result in zip(self._places.items(), run(list(self._places), self._inputs)):
            if place is not None:
                made, bound = ((each.data_type(), each.shape()) for each in (Value(result), place))
                if made != bound:
                    raise Error(f"the output '{name}' is {made}, but is bound to {bound}")
                _at(place.data_ptr(), place.device_name(), result.dtype, result.shape).numpy()[...] = result
            outputs.append(Value(result) if place is None else place)
        self._outputs = outputs
