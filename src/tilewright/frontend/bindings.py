"""Turn a dispatch function written by hand into an ordinary function.

Before:  func.func @f() {
           %n = hal.interface.constant.load[0] : index
           %a = hal.interface.binding.subspan binding(0) : !flow.dispatch.tensor<readonly:tensor<4xf32>>
           %b = hal.interface.binding.subspan binding(1) offset(%n) : !flow.dispatch.tensor<writeonly:...>
           ...
After:   func.func @f(%binding0: tensor<4xf32>, %constant0: index) -> tensor<?xf32> { ...

The arguments are the bindings that are read, in order, and then the push constants. The results are the
bindings that are written. A binding that is used with a byte offset, or under several shapes, is flat.
What a function neither reads nor writes of a result is zero. It runs as one workgroup.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from tilewright.dialects import flow, hal
from tilewright.dialects.linalg import StructuredOp
from tilewright.frontend.checks.require import Requirements, equal
from tilewright.frontend.checks.views import VIEWS
from tilewright.frontend.graphs import postorder
from tilewright.frontend.rewriting import (
    apply,
    as_new_memref,
    as_tensor,
    cast_memref,
    deliver,
    filled,
    integer_property,
    release,
)
from tilewright.frontend.signatures import compiled_dispatches
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.effects import is_pure, users
from tilewright.ir.indexing.index import Index, product
from tilewright.ir.passes import Pass, error_at, ops_of, walk
from tilewright.ir.shaped import (
    Slice,
    extract_slice,
    fill_shape,
    kept_dimensions,
    reinterpret,
    reshape,
    row_major_strides,
    subview,
)
from tilewright.ir.types import element_bytes, element_type, memref_type, shape_of, static_layout, tensor_type


class BindingsToArguments(Pass):
    name = "bindings-to-arguments"

    def run(self, module: ModuleOp) -> None:
        compiled = compiled_dispatches(module)
        for function in [op for op in module.ops if isinstance(op, FuncOp) and op not in compiled]:
            interface = [op for op in walk(function) if op.name.startswith("hal.interface.")]
            if not interface:
                continue
            if function.function_type.inputs or function.function_type.outputs:
                raise error_at(
                    interface[0], f"a function that uses '{interface[0].name}' has no arguments or results"
                )
            _convert(function, interface)
            for export in ops_of(module, hal.ExportOp):
                if export.function.root_reference == function.sym_name:
                    erase(export)


def _convert(function: FuncOp, interface: Sequence[Operation]) -> None:
    entry = function.body.blocks[0]
    _take_constants(entry, interface)
    subspans = [op for op in interface if isinstance(op, hal.SubspanOp)]
    builder = _after_setup(entry, subspans)
    by_binding: dict[int, list[hal.SubspanOp]] = defaultdict(list)
    for subspan in subspans:
        by_binding[integer_property(subspan, "binding")].append(subspan)
    bindings = [_Binding(by_binding[number]) for number in sorted(by_binding)]

    order = {op: position for position, op in enumerate(walk(function))}
    arguments = 0
    written: list[SSAValue] = []
    for binding in bindings:
        builder.location = binding.subspans[0].location
        is_read, is_written = binding.accesses(order)
        argument = entry.insert_arg(binding.type, arguments) if is_read else None
        if argument is not None:
            argument.name_hint = f"binding{integer_property(binding.subspans[0], 'binding')}"
            arguments += 1
        if not is_written and argument is not None and binding.is_tensor:
            binding.read_from(builder, argument)
        elif is_written:
            written.append(binding.keep_in_memref(builder, argument))
        else:
            binding.keep_in_memref(builder, argument)

    types = [tensor_type(shape_of(memref.type), element_type(memref.type)) for memref in written]
    for block in function.body.blocks:
        if isinstance(block.last_op, func.ReturnOp):
            block.last_op.operands = [release(Builder.before(block.last_op), memref) for memref in written]
    function.function_type = FunctionType.from_lists(entry.arg_types, types)
    function.sym_visibility = None


def _take_constants(entry: Block, interface: Sequence[Operation]) -> None:
    loads = [op for op in interface if isinstance(op, hal.ConstantLoadOp)]
    arguments: dict[int, SSAValue] = {}
    for load in sorted(loads, key=lambda op: op.ordinal.value.data):
        ordinal = load.ordinal.value.data
        if ordinal not in arguments:
            arguments[ordinal] = entry.insert_arg(load.result.type, len(entry.args))
            arguments[ordinal].name_hint = f"constant{ordinal}"
        if arguments[ordinal].type != load.result.type:
            raise error_at(load, f"push constant {ordinal} is also loaded as {arguments[ordinal].type}")
        replace(load, [arguments[ordinal]])
    for op in interface:
        if op.name.startswith("hal.interface.workgroup."):
            replace(op, [Builder.before(op).constant(0 if op.name.endswith(".id") else 1)])


def _after_setup(entry: Block, subspans: Sequence[hal.SubspanOp]) -> Builder:
    """Moves what computes the subspans' offsets and sizes to the start, and gives a builder after it."""

    def producers(op: Operation) -> list[Operation]:
        if not is_pure(op) or not all(
            isinstance(value, OpResult) or value in entry.args for value in op.operands
        ):
            raise error_at(
                op, "the offset and sizes of a binding must follow from constants and push constants"
            )
        return [value.op for value in op.operands if isinstance(value, OpResult)]

    roots: Sequence[Operation] = subspans
    setup = [op for op in postorder(roots, producers) if op not in subspans]
    for op in setup:
        op.detach()
    # The ops that follow may all be replaced, so the builder needs one of its own to stand before.
    anchor = Builder(entry, entry.first_op).constant(0)
    assert isinstance(anchor, OpResult)
    builder = Builder.before(anchor.op)
    for op in setup:
        builder.insert(op)
    return builder


class _Binding:
    def __init__(self, subspans: Sequence[hal.SubspanOp]):
        self.subspans = subspans
        first, *others = [_shaped(subspan) for subspan in subspans]
        if any(element_type(other) != element_type(first) for other in others):
            raise error_at(subspans[-1], "the subspans of one binding must have one element type")
        offsets = [subspan.byte_offset for subspan in subspans if subspan.byte_offset is not None]
        self.is_flat = any(constant_integer(offset) != 0 for offset in offsets) or any(
            shape_of(other) != shape_of(first) for other in others
        )
        self.type = tensor_type([None] if self.is_flat else shape_of(first), element_type(first))
        self.is_tensor = all(isinstance(op.result.type, flow.DispatchTensorType) for op in subspans)

    def accesses(self, order: dict[Operation, int]) -> tuple[bool, bool]:
        """Whether the function reads what the binding held, and whether it writes to it."""
        modes = {
            type.access.data
            for op in self.subspans
            if isinstance(type := op.result.type, flow.DispatchTensorType)
        }
        is_read, is_written = bool(modes - {"writeonly"}), bool(modes - {"readonly"})
        for subspan in self.subspans:
            if isinstance(subspan.result.type, MemRefType):
                reads, writes = _memref_accesses(subspan, order)
                is_read, is_written = is_read or reads or not writes, is_written or writes
        return is_read, is_written

    def _place(self, builder: Builder, subspan: hal.SubspanOp) -> tuple[Index, list[Index]]:
        """Returns the element at which a subspan starts, and its sizes."""
        type = _shaped(subspan)
        start, rest = Index.of(subspan.byte_offset or 0).divide(element_bytes(type))
        Requirements(builder, subspan).require(
            "the byte offset is no multiple of the element size", equal(rest, 0)
        )
        return start, fill_shape(type, subspan.dynamic_sizes)

    def read_from(self, builder: Builder, argument: SSAValue) -> None:
        for subspan in self.subspans:
            start, sizes = self._place(builder, subspan)
            if self.is_flat:
                tensor = reshape(
                    builder, extract_slice(builder, argument, Slice.box([start], [product(sizes)])), sizes
                )
            else:
                Requirements(builder, subspan).has_sizes(argument, sizes, "the size of the subspan")
                tensor = argument
            for user in users(subspan.result):
                apply(partial(_transfer, tensor), user)
            erase(subspan)

    def keep_in_memref(self, builder: Builder, argument: SSAValue | None) -> SSAValue:
        places = [self._place(builder, subspan) for subspan in self.subspans]
        if argument is None:
            ends = [builder.index(start + product(sizes)) for start, sizes in places]
            sizes = (
                [Index.of(reduce(partial(builder.pure, "arith.maxsi"), ends))]
                if self.is_flat
                else places[0][1]
            )
            contents = filled(builder, sizes, builder.constant(0, self.type.element_type))
        else:
            contents = argument
        memref = as_new_memref(builder, contents)
        for subspan, (start, sizes) in zip(self.subspans, places):
            if not self.is_flat:
                Requirements(builder, subspan).has_sizes(contents, sizes, "the size of the subspan")
            view = _view(builder, memref, start, sizes, subspan)
            if isinstance(subspan.result.type, MemRefType):
                subspan.result.replace_all_uses_with(view)
            for user in users(subspan.result):
                apply(partial(_transfer, view), user)
            erase(subspan)
        return memref


def _shaped(subspan: hal.SubspanOp) -> Attribute:
    type = subspan.result.type
    return type.tensor if isinstance(type, flow.DispatchTensorType) else type


def _view(
    builder: Builder, memref: SSAValue, start: Index, sizes: Sequence[Index], subspan: hal.SubspanOp
) -> SSAValue:
    """The part of a binding's memref that a subspan is."""
    type = subspan.result.type
    if not isinstance(type, MemRefType):
        return reinterpret(builder, memref, start, sizes)
    stated, offset = static_layout(type) or ((), 0)
    if offset is not None and start != offset:
        raise error_at(
            subspan, f"a subspan with a byte offset needs a layout with `offset: ?`, unlike {type}"
        )
    strides = [
        dense if stride is None else Index(stride) for stride, dense in zip(stated, row_major_strides(sizes))
    ]
    view = reinterpret(builder, memref, start, sizes, strides)
    assert isinstance(view.type, MemRefType)
    if view.type.memory_space != type.memory_space:
        spaced = memref_type(shape_of(view.type), type.element_type, view.type.layout, type.memory_space)
        view = builder.pure("memref.memory_space_cast", view, type=spaced)
    return cast_memref(builder, view, type)


def _transfer(whole: SSAValue, builder: Builder, op: Operation) -> Sequence[SSAValue]:
    """A load from or a store to a dispatch tensor, which `whole` now is."""
    if not isinstance(op, flow.LoadOp | flow.StoreOp):
        raise error_at(op, f"'{op.name}' cannot take a dispatch tensor")
    slice = Slice.of(op)
    is_memref = isinstance(whole.type, MemRefType)
    part = subview(builder, whole, slice) if is_memref else extract_slice(builder, whole, slice)
    if isinstance(op, flow.StoreOp):
        return deliver(builder, reshape(builder, op.value, slice.sizes), part)
    sizes = [slice.sizes[dimension] for dimension in kept_dimensions(op, op.result.type)]
    return [reshape(builder, as_tensor(builder, part), sizes)]


def _memref_accesses(subspan: hal.SubspanOp, order: dict[Operation, int]) -> tuple[bool, bool]:
    """Whether a memref is read before all of it is written, and whether it is written at all."""
    views: list[SSAValue] = [subspan.result]
    accesses: list[tuple[int, str]] = []
    for view in views:
        for use in view.uses:
            op = use.operation
            if op.name in VIEWS:
                views.append(op.results[0])
            elif op.name not in ("memref.dim", "memref.assume_alignment"):
                mode = _mode(op, use.index)
                is_whole = (
                    view is subspan.result and op.parent is subspan.parent and not op.name.endswith("store")
                )
                accesses.append((order.get(op, 0), "replace" if mode == "write" and is_whole else mode))
    modes = [mode for _, mode in sorted(accesses, key=lambda access: (access[0], access[1] == "replace"))]
    before = modes[: modes.index("replace")] if "replace" in modes else modes
    return any(mode != "write" for mode in before), subspan.read_only is None and any(
        mode != "read" for mode in modes
    )


def _mode(op: Operation, position: int) -> str:
    """What an op does to its operand: read, write, or update, which is both."""
    if isinstance(op, StructuredOp):
        if position < op.input_count:
            return "read"
        return "write" if op.body.block.args[position].first_use is None else "update"
    if op.name.endswith(("load", "transfer_read", "to_tensor", "gather")):
        return "read"
    if op.name.endswith(("store", "transfer_write", "materialize_in_destination")):
        return "write"
    return ("read", "write")[position] if op.name in ("memref.copy", "linalg.softmax") else "update"
