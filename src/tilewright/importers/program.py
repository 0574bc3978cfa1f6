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
from tilewright.ir.builder import Builder
from tilewright.ir.constants import array_attribute, splat
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.types import dtype_of, memref_type, shape_of, tensor_type
from tilewright.tensors import complex, sizes, types
from tilewright.tensors.complex import Complex, Numeric
from tilewright.tensors.core import Tensor, as_tensor, conform
from tilewright.tensors.scope import builder, building
from tilewright.tensors.sizes import Size


class Program:
    """While it is entered, the library's functions add to `main`."""

    def __init__(self, module: ModuleOp | None = None, name: str = "main") -> None:
        """A source with several functions has a `Program` for each, and they share a module."""
        self.name = name
        self.named_sizes: dict[str, Size] = {}
        self._inputs: list[tuple[str, Attribute]] = []
        self._stores: dict[Tensor, Callable[[SSAValue], object]] = {}
        self._module, self._block, self._exit = module or ModuleOp([]), Block(), ExitStack()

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

    def complex_input(self, name: str, shape: Sequence[int | str | None], dtype: DTypeLike) -> Complex:
        x = complex.from_interleaved(self.input(name, [*shape, 2], complex.part_type(np.dtype(dtype))))
        self._inputs[-1] = name, _declared(x.real.value.type, x.dtype)
        return x

    def state(self, name: str, initial: Array) -> Tensor:
        """What a tensor that lasts from call to call holds when this call begins."""
        type = tensor_type(initial.shape, types.element_of(initial.dtype))
        if initial.size and not np.ascontiguousarray(initial).reshape(-1).view(np.uint8).any():
            initial = splat(0, initial.shape, initial.dtype)  # An empty cache takes no room in an artifact.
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

    def finish(self, results: Sequence[Numeric]) -> ModuleOp:
        values = [(complex.interleaved(x) if isinstance(x, Complex) else as_tensor(x)).value for x in results]
        builder().op("func.return", values)
        type = FunctionType.from_lists(self._block.arg_types, [value.type for value in values])
        properties: dict[str, Attribute] = {"sym_name": StringAttr(self.name), "function_type": type}
        if any(written := [isinstance(each, MemRefType) for each in self._block.arg_types]):
            apart = [DictionaryAttr({"llvm.noalias": UnitAttr()} if flag else {}) for flag in written]
            properties["arg_attrs"] = ArrayAttr(apart)
        function = Builder(self._module.body.block).op("func.func", [], [], properties, [Region(self._block)])
        declared = FunctionType.from_lists(
            [type for _, type in self._inputs],
            [_declared(complex.parts(x)[0].value.type, x.dtype) for x in results],
        )
        declare(function, declared, [name for name, _ in self._inputs])
        remove_unused(function)
        return self._module


def entropy() -> Tensor:
    """A scalar of 64 random bits from the system, new each time that the program gets here."""
    bits = builder().op("tw.entropy", [], [types.element_of(types.INT64)]).results[0]
    return Tensor(bits, (), np.dtype(np.uint64))


def _declared(type: Attribute, dtype: types.DType) -> Attribute:
    make = memref_type if isinstance(type, MemRefType) else tensor_type
    return make(shape_of(type), types.declared_element(dtype))
