"""The module that an importer builds: one function, `main`, and the state that it keeps between calls."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    MemRefType,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import Attribute, Block, Region, SSAValue

from tilewright.elements import Array
from tilewright.frontend import rewriting
from tilewright.frontend.signatures import declare
from tilewright.importers.tensors import sizes, types
from tilewright.importers.tensors.core import Tensor, as_tensor, conform
from tilewright.importers.tensors.scope import builder, building
from tilewright.importers.tensors.sizes import Size
from tilewright.importers.tensors.types import DType
from tilewright.ir.builder import Builder
from tilewright.ir.constants import array_attribute
from tilewright.ir.simplify import remove_unused
from tilewright.ir.types import dtype_of, memref_type, shape_of, tensor_type


class Program:
    """While it is entered, the library's functions add to `main`."""

    def __init__(self) -> None:
        self.named_sizes: dict[str, Size] = {}
        self._inputs: list[tuple[str, Attribute]] = []
        self._stores: dict[Tensor, Callable[[SSAValue], object]] = {}
        self._module, self._block, self._exit = ModuleOp([]), Block(), ExitStack()

    def __enter__(self) -> Self:
        self._exit.enter_context(building(Builder(self._block)))
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def input(
        self, name: str, shape: Sequence[int | str | None], dtype: DTypeLike, written: bool = False
    ) -> Tensor:
        """The next argument. A size that is no `int` is dynamic, and those of one name must be equal.

        One that is `written` is a memref, for `update` to write to.
        """
        dtype = np.dtype(dtype)
        stated, element = (
            [extent if isinstance(extent, int) else None for extent in shape],
            types.element_of(dtype),
        )
        type = (memref_type if written else tensor_type)(stated, element)
        argument = self._block.insert_arg(type, len(self._block.args))
        value = rewriting.as_tensor(builder(), argument)
        known = list(Tensor.of(value, dtype).shape)
        for axis, label in enumerate(shape):
            if isinstance(label, str):
                first = self.named_sizes.setdefault(label, known[axis])
                message = f"dimension {axis} of argument '{name}' must equal the other sizes named {label}"
                sizes.require_equal(known[axis], first, message)
                known[axis] = first
        self._inputs.append((name, _declared(type, dtype)))
        x = Tensor.of(value, dtype, known)
        if written:
            self._stores[x] = lambda new: rewriting.deliver(builder(), new, argument)
        return x

    def state(self, name: str, initial: Array) -> Tensor:
        """What a tensor that lasts from call to call holds when this call begins."""
        type = tensor_type(initial.shape, types.element_of(initial.dtype))
        symbol = StringAttr(f"state.{name}")  # Apart from the function's, whatever the name.
        properties = {
            "sym_name": symbol,
            "sym_visibility": StringAttr("private"),
            "type": type,
            "is_mutable": UnitAttr(),
            "initial_value": array_attribute(initial.view(dtype_of(type)), type),
        }
        Builder(self._module.body.block).op("util.global", [], [], properties)
        reference = {"global": SymbolRefAttr(symbol)}
        x = Tensor.of(builder().op("util.global.load", [], [type], reference).results[0], initial.dtype)
        self._stores[x] = lambda new: builder().op("util.global.store", [new], [], reference)
        return x

    def update(self, old: Tensor, new: Tensor) -> None:
        """Leaves `new` in the state, or the written argument, that gave `old`."""
        self._stores[old](conform(as_tensor(new), old.shape).value)

    def finish(self, results: Sequence[Tensor]) -> ModuleOp:
        results = [as_tensor(result) for result in results]
        builder().op("func.return", [result.value for result in results])
        type = FunctionType.from_lists(self._block.arg_types, [result.value.type for result in results])
        properties: dict[str, Attribute] = {"sym_name": StringAttr("main"), "function_type": type}
        if any(written := [isinstance(each, MemRefType) for each in self._block.arg_types]):
            apart = [DictionaryAttr({"llvm.noalias": UnitAttr()} if flag else {}) for flag in written]
            properties["arg_attrs"] = ArrayAttr(apart)
        function = Builder(self._module.body.block).op("func.func", [], [], properties, [Region(self._block)])
        declared = FunctionType.from_lists(
            [type for _, type in self._inputs], [_declared(x.value.type, x.dtype) for x in results]
        )
        declare(function, declared, [name for name, _ in self._inputs])
        remove_unused(function)
        return self._module


def _declared(type: Attribute, dtype: DType) -> Attribute:
    shaped = memref_type if isinstance(type, MemRefType) else tensor_type
    return shaped(shape_of(type), types.declared_element(dtype))
