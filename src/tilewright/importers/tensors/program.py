"""The module that an importer builds: one function, `main`, and the state that it keeps between calls."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Block, Region

from tilewright.elements import Array
from tilewright.frontend.signatures import declare
from tilewright.importers.tensors import sizes, types
from tilewright.importers.tensors.core import Tensor, as_tensor, conform
from tilewright.importers.tensors.scope import builder, building
from tilewright.importers.tensors.sizes import Size
from tilewright.ir.builder import Builder
from tilewright.ir.constants import array_attribute
from tilewright.ir.simplify import remove_unused
from tilewright.ir.types import dtype_of, shape_of, tensor_type


class Program:
    """While it is entered, the library's functions add to `main`."""

    def __init__(self) -> None:
        self.named_sizes: dict[str, Size] = {}
        self._inputs: list[tuple[str, Tensor]] = []
        self._module, self._block, self._exit = ModuleOp([]), Block(), ExitStack()

    def __enter__(self) -> Self:
        self._exit.enter_context(building(Builder(self._block)))
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def input(self, name: str, shape: Sequence[int | str | None], dtype: DTypeLike) -> Tensor:
        """The next argument. A size that is no `int` is dynamic, and those of one name must be equal."""
        dtype = np.dtype(dtype)
        stated = [extent if isinstance(extent, int) else None for extent in shape]
        value = self._block.insert_arg(tensor_type(stated, types.element_of(dtype)), len(self._block.args))
        known = list(Tensor.of(value, dtype).shape)
        for axis, label in enumerate(shape):
            if isinstance(label, str):
                first = self.named_sizes.setdefault(label, known[axis])
                message = f"dimension {axis} of argument '{name}' must equal the other sizes named {label}"
                sizes.require_equal(known[axis], first, message)
                known[axis] = first
        self._inputs.append((name, Tensor.of(value, dtype, known)))
        return self._inputs[-1][1]

    def state(self, name: str, initial: Array) -> Tensor:
        """What a tensor that lasts from call to call holds when this call begins."""
        type = tensor_type(initial.shape, types.element_of(initial.dtype))
        properties = {
            "sym_name": _symbol(name),
            "sym_visibility": StringAttr("private"),
            "type": type,
            "is_mutable": UnitAttr(),
            "initial_value": array_attribute(initial.view(dtype_of(type)), type),
        }
        Builder(self._module.body.block).op("util.global", [], [], properties)
        load = builder().op("util.global.load", [], [type], {"global": SymbolRefAttr(_symbol(name))})
        return Tensor.of(load.results[0], initial.dtype)

    def update(self, name: str, old: Tensor, new: Tensor) -> None:
        """Leaves `new` for the next call, where `state` gave `old`."""
        value = conform(as_tensor(new), old.shape).value
        builder().op("util.global.store", [value], [], {"global": SymbolRefAttr(_symbol(name))})

    def finish(self, results: Sequence[Tensor]) -> ModuleOp:
        results = [as_tensor(result) for result in results]
        builder().op("func.return", [result.value for result in results])
        type = FunctionType.from_lists(self._block.arg_types, [result.value.type for result in results])
        function = Builder(self._module.body.block).op(
            "func.func",
            [],
            [],
            {"sym_name": StringAttr("main"), "function_type": type},
            [Region(self._block)],
        )
        declared = FunctionType.from_lists(
            [_declared(x) for _, x in self._inputs], [*map(_declared, results)]
        )
        declare(function, declared, [name for name, _ in self._inputs])
        remove_unused(function)
        return self._module


def _symbol(name: str) -> StringAttr:
    """Apart from the function's, whatever the name."""
    return StringAttr(f"state.{name}")


def _declared(x: Tensor) -> Attribute:
    return tensor_type(shape_of(x.value.type), types.declared_element(x.dtype))
