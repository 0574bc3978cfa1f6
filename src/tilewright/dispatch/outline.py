"""Builds the function of one dispatch, and the op that calls it.

Tensors from outside become bindings and scalars become push constants. Every binding gets its
byte offset from a push constant of the same number; `bind` later fills those in.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilewright.dialects import flow, hal
from tilewright.dispatch.bind import BOUND_BY_NUMBER
from tilewright.dispatch.liveness import DISPATCH
from tilewright.ir.builder import Builder, integer_attribute, segments
from tilewright.ir.constants import constant_attribute
from tilewright.ir.effects import captures
from tilewright.ir.indexing.index import Index
from tilewright.ir.memo import by_identity
from tilewright.ir.shaped import Slice, dynamic_sizes, static_sizes
from tilewright.ir.types import INDEX, element_type, shape_of, tensor_type

_Binding = tuple[list[SSAValue], list[SSAValue]]
"""A subspan and its dynamic sizes, as a load or a store takes them."""


@dataclass(frozen=True)
class Place:
    """Where a tensor's elements are: all of a buffer seen with `sizes`, or a slice of that."""

    buffer: SSAValue
    sizes: list[Index]
    slice: Slice | None = None


@by_identity
def _binding_types(whole: TensorType[Attribute]) -> dict[str, Attribute]:
    accesses = ("readonly", "writeonly", "readwrite")
    return {access: flow.DispatchTensorType(StringAttr(access), whole) for access in accesses}


class Outliner:
    def __init__(self, host: Builder):
        self.host = host
        self.builder = Builder(Block(), None, host.location)
        """Puts bindings, loads and scalars before the first generic."""
        self.end = Builder(self.builder.block, None, host.location)
        self.bindings: list[SSAValue] = []
        self.constants: list[SSAValue] = []
        self.values: dict[SSAValue, SSAValue] = {}
        self.updated: dict[int, _Binding] = {}
        self.loads: list[Operation] = []
        self.offsets: list[Operation] = []

    def copy_in(
        self, op: Operation, place_of: Callable[[SSAValue], Place | None], updated: Mapping[int, Place]
    ) -> None:
        """`place_of` says where a tensor from outside is; None for a scalar.

        `updated` gives, by position, the destinations whose place is also that of their result.
        """
        for value in (*(v for n, v in enumerate(op.operands) if n not in updated), *captures(op)):
            if value in self.values:
                continue
            if isinstance(value.owner, tensor.EmptyOp):
                sizes = [self._scalar(size) for size in value.owner.operands]
                self.values[value] = self.builder.op("tensor.empty", sizes, [value.type]).results[0]
            elif (place := place_of(value)) is None:
                self._scalar(value)
            else:
                self.values[value] = self._load(value, place, self._bind(value, place, "readonly"))
        copy = op.clone(self.values)
        del copy.attributes[DISPATCH]
        for position, place in updated.items():
            self.updated[id(place)] = binding = self._bind(op.operands[position], place, "readwrite")
            copy.operands[position] = self._load(op.operands[position], place, binding)
        self.end.insert(copy)
        self.builder.next_op = self.builder.next_op or copy

    def store(self, result: SSAValue, place: Place) -> None:
        binding = self.updated.get(id(place)) or self._bind(
            result, place, "writeonly" if place.slice is None else "readwrite"
        )
        self._slice(place).op(self.end, "flow.dispatch.tensor.store", [[self.values[result]], *binding], [])

    def finish(self, name: str) -> list[Operation]:
        """Calls the dispatch from the host, and returns its export and function for the module."""
        for ordinal, load in enumerate(self.offsets + self.loads):
            load.properties["ordinal"] = integer_attribute(ordinal)
        self.end.op("func.return")
        constants = [self.host.constant(0)] * len(self.bindings) + self.constants
        symbol = {"function": SymbolRefAttr(name)}
        properties = {**symbol, **segments(len(self.bindings), len(constants))}
        self.host.op("hal.dispatch", self.bindings + constants, [], properties).attributes[
            BOUND_BY_NUMBER
        ] = UnitAttr()
        counts = {
            "binding_count": integer_attribute(len(self.bindings)),
            "constant_count": integer_attribute(len(constants)),
        }
        function = func.FuncOp(name, ((), ()), Region(self.builder.block), "private")
        function.location = self.host.location or function.location
        return [hal.ExportOp.create(properties=symbol | counts, location=function.location), function]

    def _push_constant(self, type: Attribute, among: list[Operation]) -> SSAValue:
        among.append(
            self.builder.op("hal.interface.constant.load", [], [type], {"ordinal": integer_attribute(0)})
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

    def _load(self, value: SSAValue, place: Place, binding: _Binding) -> SSAValue:
        type = tensor_type(shape_of(value.type), element_type(value.type))
        return self._slice(place).op(self.builder, "flow.dispatch.tensor.load", binding, [type]).results[0]

    def _bind(self, value: SSAValue, place: Place, access: str) -> _Binding:
        sizes = self._indices(place.sizes)
        whole = tensor_type(static_sizes(sizes), element_type(value.type))
        dims = dynamic_sizes(self.builder, whole, sizes)
        properties: dict[str, Attribute] = {
            "binding": integer_attribute(len(self.bindings)),
            **segments(1, len(dims)),
        }
        if access == "readonly":
            properties["read_only"] = UnitAttr()
        self.bindings.append(place.buffer)
        operands = [self._push_constant(INDEX, self.offsets), *dims]
        type = _binding_types(whole)[access]
        subspan = self.builder.op("hal.interface.binding.subspan", operands, [type], properties).results[0]
        return [subspan], dims

    def _slice(self, place: Place) -> Slice:
        part = place.slice or Slice.whole(place.sizes)
        # Even a constant offset is pushed, so that the pieces of a concatenation can share one dispatch.
        offsets = [
            offset if size == whole and offset == 0 else self._pushed(offset)
            for offset, size, whole in zip(part.offsets, part.sizes, place.sizes)
        ]
        return Slice(offsets, self._indices(part.sizes), self._indices(part.strides))

    def _pushed(self, index: Index) -> Index:
        if index.static is None:
            return self._indices([index])[0]
        self.constants.append(self.host.constant(index.static))
        return Index.atom(self._push_constant(INDEX, self.loads))
