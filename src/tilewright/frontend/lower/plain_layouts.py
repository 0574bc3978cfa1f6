"""Make a program's strided layouts views of plain row-major buffers.

Before:  func.func @f(%a: memref<4x4xf32, strided<[8, 1]>>) { ... }

After:   func.func @f(%array: memref<4x4xf32>) {
           %buffer = memref.alloc() : memref<28xf32>
           %a = memref.reinterpret_cast %buffer to offset: [0], sizes: [4, 4], strides: [8, 1]
           memref.copy %array, %a
           ...
           memref.copy %a, %array

Callers pass and receive logical row-major arrays, whatever layout a public function declares. An argument is
only cast when its layout allows row-major strides. An allocation with strides becomes a flat one and a view,
and a map that states strides is respelled `strided<...>`. Other layouts are `NormalizeMemrefs`' work.
"""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects import func
from xdsl.dialects.builtin import (
    AffineMapAttr,
    FunctionType,
    MemRefType,
    ModuleOp,
    StridedLayoutAttr,
    StringAttr,
    SymbolRefAttr,
)
from xdsl.dialects.memref import AllocaOp, AllocOp, GlobalOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.frontend.rewriting import cast_memref
from tilewright.ir.builder import Builder, replace, segments
from tilewright.ir.indexing.index import Index, evaluate_map
from tilewright.ir.memrefs.descriptors import VIEWS, spanning
from tilewright.ir.memrefs.layouts import is_identity, strided_layout, type_of
from tilewright.ir.memrefs.scopes import retype
from tilewright.ir.passes import Pass, ops_of, walk
from tilewright.ir.program import is_public
from tilewright.ir.shaped import allocate, dynamic_sizes, fill_shape, reinterpret, sizes_of
from tilewright.ir.types import memref_type, shape_of

_READERS = ("memref.load", "memref.dim", "vector.load", "vector.maskedload", "vector.transfer_read")


class PlainLayouts(Pass):
    name = "plain-layouts"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if isinstance(op, AllocOp | AllocaOp) and _has_strides(op.results[0].type):
                _flatten_allocation(op)
        for op in walk(module):
            retype(op, _respelled)
            if isinstance(op, GlobalOp):
                op.properties["type"] = _respelled(op.properties["type"])
        for function in ops_of(module, func.FuncOp):
            signature = function.function_type
            is_entry = is_public(function) and function.body.blocks
            if is_entry and any(map(_has_strides, (*signature.inputs, *signature.outputs))):
                _adapt_signature(module, function)


def _has_strides(type: Attribute) -> bool:
    return isinstance(type, MemRefType) and not is_identity(type) and strided_layout(type) is not None


def _row_major(type: MemRefType[Attribute]) -> MemRefType[Attribute]:
    return memref_type(shape_of(type), type.element_type, None, type.memory_space)


def _respelled(type: Attribute) -> Attribute:
    if not isinstance(type, MemRefType) or not isinstance(type.layout, AffineMapAttr):
        return type
    if is_identity(type):
        return _row_major(type)
    if (layout := strided_layout(type)) is None:
        return type
    return memref_type(shape_of(type), type.element_type, StridedLayoutAttr(*layout), type.memory_space)


def _flatten_allocation(op: Operation) -> None:
    type = type_of(op.results[0])
    sizes = fill_shape(type, op.operands)
    symbols = [Index.of(symbol) for symbol in op.operands[shape_of(type).count(None) :]]
    if isinstance(layout := type.layout, StridedLayoutAttr):
        values = iter(symbols)  # The offset's comes first.
        stated = (layout.get_offset(), *layout.get_strides())
        offset, *strides = (next(values) if number is None else Index(number) for number in stated)
    else:
        map, axes = cast(AffineMapAttr, layout).data, range(len(sizes))
        corners = ([Index(int(axis == stepped)) for axis in axes] for stepped in (None, *axes))
        offset, *steps = (evaluate_map(map, corner + symbols)[0] for corner in corners)
        strides = [step - offset for step in steps]
    _, view = _strided_buffer(Builder.before(op), op.name, type, offset, sizes, strides)
    replace(op, [view])


def _strided_buffer(
    builder: Builder,
    allocator: str,
    type: MemRefType[Attribute],
    offset: Index,
    sizes: Sequence[Index],
    strides: Sequence[Index],
) -> tuple[SSAValue, SSAValue]:
    """A new flat buffer, and the view of it that has `type`."""
    length = spanning(builder.constant(0), offset, sizes, strides).extent
    if length.bounds()[0] < 0:
        length = Index.atom(builder.pure("arith.maxsi", builder.index(length), builder.constant(0)))
    flat = memref_type([length.static], type.element_type, None, type.memory_space)
    dynamic = dynamic_sizes(builder, flat, [length])
    [buffer] = builder.op(allocator, dynamic, [flat], segments(len(dynamic), 0)).results
    return buffer, cast_memref(builder, reinterpret(builder, buffer, offset, sizes, strides), type)


def _adapt_signature(module: ModuleOp, function: func.FuncOp) -> None:
    calls = [
        call
        for call in ops_of(module, func.CallOp)
        if call.callee.root_reference.data == function.sym_name.data
    ]
    if calls:
        # Calls from inside the module keep the declared layouts, and go to a private copy.
        twin = function.clone()
        twin.properties["sym_name"] = name = StringAttr(f"{function.sym_name.data}.strided")
        twin.properties["sym_visibility"] = StringAttr("private")
        twin.attributes.pop("tw.signature", None)
        Builder.after(function).insert(twin)
        for call in calls + ops_of(twin, func.CallOp):
            if call.callee.root_reference.data == function.sym_name.data:
                call.properties["callee"] = SymbolRefAttr(name)
    block = function.body.block
    terminator = cast(Operation, block.last_op)
    exit = Builder.before(terminator)
    terminator.operands = [
        _row_major_copy(exit, v) if _has_strides(v.type) else v for v in terminator.operands
    ]
    entry = Builder(block, block.first_op, function.location)
    for argument in list(block.args):
        if _has_strides(argument.type):
            _adapt_argument(entry, exit, argument)
    function.function_type = FunctionType.from_lists(block.arg_types, terminator.operand_types)


def _row_major_copy(builder: Builder, memref: SSAValue) -> SSAValue:
    type = type_of(memref)
    copy = allocate(builder, sizes_of(builder, memref), type.element_type, None, type.memory_space)
    builder.op("memref.copy", [memref, copy])
    return cast_memref(builder, copy, _row_major(type))


def _adapt_argument(entry: Builder, exit: Builder, argument: SSAValue) -> None:
    declared, uses, is_written = type_of(argument), list(argument.uses), _may_be_written(argument)
    array = Rewriter.replace_value_with_new_type(argument, _row_major(declared))
    sizes = sizes_of(entry, array)
    stated, offset = cast(tuple[Sequence[int | None], int | None], strided_layout(declared))
    # A stride that the type leaves open steps over everything that the others reach.
    reach = sum(((size - 1) * abs(step) for size, step in zip(sizes, stated) if step is not None), Index(1))
    strides: list[Index] = []
    for size, step in zip(reversed(sizes), reversed(stated)):
        strides.insert(0, reach if step is None else Index(step))
        reach = reach * size if step is None else reach
    if offset is None:
        backward = ((size - 1) * -step for size, step in zip(sizes, stated) if step is not None and step < 0)
        start = sum(backward, Index(0))
    else:
        start = Index(offset)
    if spanning(array, start, sizes, strides).is_contiguous and start == 0:
        view = cast_memref(entry, reinterpret(entry, array, 0, sizes, strides), declared)
    else:
        buffer, view = _strided_buffer(entry, "memref.alloc", declared, start, sizes, strides)
        entry.op("memref.copy", [array, view])
        if is_written:
            exit.op("memref.copy", [view, array])
        exit.op("memref.dealloc", [buffer])
    for use in uses:
        use.operation.operands[use.index] = view


def _may_be_written(memref: SSAValue) -> bool:
    return any(
        _may_be_written(op.results[0]) if (op := use.operation).name in VIEWS else op.name not in _READERS
        for use in memref.uses
    )
