"""Builds the function of one dispatch, and the op that calls it.

Tensors from outside become bindings and scalars become push constants. Every binding gets its
byte offset from a push constant of the same number; `bind` later fills those in.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import IntegerAttr, StringAttr, SymbolRefAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilewright.dialects import flow, hal
from tilewright.dialects.linalg import GenericOp
from tilewright.dispatch.bind import BOUND_BY_NUMBER
from tilewright.dispatch.form import DISPATCH
from tilewright.ir.builder import Builder, segments
from tilewright.ir.constants import constant_attribute
from tilewright.ir.effects import captures
from tilewright.ir.index import Index
from tilewright.ir.shaped import Slice, dynamic_sizes, static_sizes
from tilewright.ir.types import INDEX, element_type, shape_of, tensor_type


@dataclass(frozen=True)
class Place:
    """Where a tensor's elements are: all of a buffer seen with `sizes`, or a slice of that."""

    buffer: SSAValue
    sizes: list[Index]
    slice: Slice | None = None


class Outliner:
    def __init__(self, host: Builder):
        self.host = host
        self.builder = Builder(Block(), None, host.location)
        """Puts bindings, loads and scalars before the first generic."""
        self.end = Builder(self.builder.block, None, host.location)
        self.bindings: list[SSAValue] = []
        self.constants: list[SSAValue] = []
        self.values: dict[SSAValue, SSAValue] = {}
        self.loads: list[Operation] = []
        self.offsets: list[Operation] = []

    def copy_in(self, op: GenericOp, place_of: Callable[[SSAValue], Place | None]) -> None:
        """`place_of` says where a tensor from outside is; None for a scalar."""
        for value in (*op.operands, *captures(op)):
            if value in self.values:
                continue
            if isinstance(value.owner, tensor.EmptyOp):
                sizes = [self._scalar(size) for size in value.owner.operands]
                self.values[value] = self.builder.op("tensor.empty", sizes, [value.type]).results[0]
            elif (place := place_of(value)) is None:
                self._scalar(value)
            else:
                load = self._access(
                    "flow.dispatch.tensor.load",
                    place,
                    "readonly",
                    [],
                    [tensor_type(shape_of(value.type), element_type(value.type))],
                )
                self.values[value] = load.results[0]
        copy = self.end.insert(op.clone(self.values))
        del copy.attributes[DISPATCH]
        self.builder.next_op = self.builder.next_op or copy

    def store(self, result: SSAValue, place: Place) -> None:
        access = "writeonly" if place.slice is None else "readwrite"
        self._access("flow.dispatch.tensor.store", place, access, [[self.values[result]]], [])

    def finish(self, name: str) -> list[Operation]:
        """Calls the dispatch from the host, and returns its export and function for the module."""
        for ordinal, load in enumerate(self.offsets + self.loads):
            load.properties["ordinal"] = IntegerAttr(ordinal, i64)
        self.end.op("func.return")
        constants = [self.host.constant(0)] * len(self.bindings) + self.constants
        symbol = {"function": SymbolRefAttr(name)}
        properties = {**symbol, **segments(len(self.bindings), len(constants))}
        self.host.op("hal.dispatch", self.bindings + constants, [], properties).attributes[
            BOUND_BY_NUMBER
        ] = UnitAttr()
        counts = {
            "binding_count": IntegerAttr(len(self.bindings), i64),
            "constant_count": IntegerAttr(len(constants), i64),
        }
        function = func.FuncOp(name, ((), ()), Region(self.builder.block), "private")
        function.location = self.host.location or function.location
        return [hal.ExportOp.create(properties=symbol | counts, location=function.location), function]

    def _push_constant(self, type: Attribute, among: list[Operation]) -> SSAValue:
        among.append(
            self.builder.op("hal.interface.constant.load", [], [type], {"ordinal": IntegerAttr(0, i64)})
        )
        return among[-1].results[0]

    def _scalar(self, value: SSAValue) -> SSAValue:
        if value not in self.values:
            if (attribute := constant_attribute(value)) is not None:
                self.values[value] = self.builder.pure(
                    "arith.constant", type=value.type, properties={"value": attribute}
                )
            else:
                self.constants.append(value)
                self.values[value] = self._push_constant(value.type, self.loads)
        return self.values[value]

    def _indices(self, indices: Sequence[Index]) -> list[Index]:
        return [
            index if index.static is not None else Index.atom(self._scalar(self.host.index(index)))
            for index in indices
        ]

    def _access(
        self, name: str, place: Place, access: str, leading: list[list[SSAValue]], types: list[Attribute]
    ) -> Operation:
        sizes = self._indices(place.sizes)
        whole = tensor_type(static_sizes(sizes), element_type(place.buffer.type))
        dims = dynamic_sizes(self.builder, whole, sizes)
        properties: dict[str, Attribute] = {
            "binding": IntegerAttr(len(self.bindings), i64),
            **segments(1, len(dims)),
        }
        if access == "readonly":
            properties["read_only"] = UnitAttr()
        self.bindings.append(place.buffer)
        operands = [self._push_constant(INDEX, self.offsets), *dims]
        type = flow.DispatchTensorType(StringAttr(access), whole)
        subspan = self.builder.op("hal.interface.binding.subspan", operands, [type], properties).results[0]
        part = place.slice or Slice.whole(place.sizes)
        slice = Slice(*(self._indices(indices) for indices in (part.offsets, part.sizes, part.strides)))
        return slice.op(self.builder if types else self.end, name, [*leading, [subspan], dims], types)
