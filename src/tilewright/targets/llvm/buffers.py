"""Ops that make, describe, copy and free memrefs."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from xdsl.dialects import scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerAttr, MemRefType, NoneAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation

from tilewright.dialects import hal
from tilewright.errors import Error
from tilewright.ir.types import shape_of
from tilewright.runtime.native.memory import LARGEST
from tilewright.runtime.native.subset import LINE, WORD, Record
from tilewright.targets.llvm.accesses import address
from tilewright.targets.llvm.function import CALL, Function, Lowered, Rule
from tilewright.targets.llvm.values import I1, I64, POINTER, Buffer, Value, static_numbers, word
from tilewright.targets.llvm.vectors import integers

STACK_BYTES = 64 << 10
"""What one function's `memref.alloca`s may take of the stack. The rest go to the heap."""


def shaped(function: Function, pointer: Value, type: Attribute, dynamic: Sequence[Value]) -> Buffer:
    """A buffer of a type whose open sizes are `dynamic`. It is row-major where the type does not say."""
    assert isinstance(type, MemRefType)
    rest = iter(dynamic)
    sizes = [next(rest) if size is None else word(size) for size in shape_of(type)]
    buffer = function.dense(pointer, function.llvm.type(type.element_type), sizes)
    if isinstance(type.layout, NoneAttr):
        return buffer
    offset, *numbers = static_numbers(type)
    strides = (
        dense if known is None else word(known) for dense, known in zip(buffer.strides, numbers[len(sizes) :])
    )
    return replace(buffer, offset=word(offset or 0), strides=tuple(strides))


def allocation_bytes(function: Function, op: Operation) -> Value:
    """More than can be allocated if a size is negative or the product overflows."""
    type = op.results[0].type
    assert isinstance(type, MemRefType)
    buffer = shaped(function, CALL, type, function.operands(op))
    factors = buffer.sizes
    if not isinstance(type.layout, NoneAttr):
        extent = function.add(buffer.offset, word(1))
        for size, stride in zip(buffer.sizes, buffer.strides):
            last = function.intrinsic("usub.sat", I64, size, word(1))
            extent = function.add(extent, function.multiply(last, stride))
        factors = (extent,)
    too_large = word(2 * LARGEST)
    static = buffer.element.stored_bytes * prod(int(size.name) for size in factors if size.is_constant)
    total = bound = word(static) if 0 <= static <= LARGEST else too_large
    for size in factors:
        if not size.is_constant:
            total = function.binary("mul", total, size)
            # An empty dimension must not hide a negative or absurd one.
            at_least_one = (function.intrinsic("umax", I64, each, word(1)) for each in (bound, size))
            bound = function.intrinsic("umul.fix.sat", I64, *at_least_one, "i32 0")
    if total.is_constant:
        return total
    total = function.intrinsic("umin", I64, total, too_large)
    return function.select(function.compare("icmp slt", bound, word(0)), too_large, total)


def allocate(function: Function, size: Value) -> Value:
    pointer = function.service("tw_allocate", size)
    with function.rarely(function.make(I1, f"icmp eq {pointer}, null")):
        function.unwind()
    return pointer


def _allocate_until_return(function: Function, size: Value) -> Value:
    """Memory that is freed when the function returns, or when control comes here again."""
    slot, last = function.slot("ptr"), function.fresh()
    function.prologue.append(f"  store ptr null, ptr {slot}")
    function.service("tw_release", function.make(POINTER, f"load ptr, ptr {slot}"))
    function.do(f"store ptr null, ptr {slot}")
    pointer = allocate(function, size)
    function.do(f"store {pointer}, ptr {slot}")
    function.epilogue[f"{last} = load ptr, ptr {slot}\n  call void @tw_release({CALL}, ptr {last})"] = None
    return pointer


def _alloc(function: Function, op: Operation) -> Buffer:
    pointer = function.scratch.get(op) or allocate(function, allocation_bytes(function, op))
    return shaped(function, pointer, op.results[0].type, function.operands(op))


def may_outlive_iteration(op: Operation) -> bool:
    """Whether a loop around `op` carries a memref, which could be the one it makes."""
    parent = op.parent_op()
    if parent is None or isinstance(parent, scf.ParallelOp):
        return False
    carried = [*parent.operands, *parent.results] if isinstance(parent, scf.ForOp | scf.WhileOp) else []
    return any(isinstance(value.type, MemRefType) for value in carried) or may_outlive_iteration(parent)


def _alloca(function: Function, op: Operation) -> Buffer:
    size = allocation_bytes(function, op)
    if may_outlive_iteration(op):
        pointer = allocate(function, size)
    elif size.is_constant and function.stack_bytes + int(size.name) + LINE <= STACK_BYTES:
        function.stack_bytes += int(size.name) + LINE
        pointer = Value(POINTER, function.slot(f"[{size.name} x i8]", LINE))
        if not function.is_kernel:  # LLVM may drop code that branches on what was never written
            function.prologue.append(f"  call void @llvm.memset({pointer}, i8 0, {size}, i1 false)")
    else:
        pointer = _allocate_until_return(function, size)
    return shaped(function, pointer, op.results[0].type, function.operands(op))


def _workspace(function: Function, op: Operation) -> Buffer:
    (size,) = function.operands(op)
    return shaped(function, _allocate_until_return(function, size), op.results[0].type, [size])


def _dealloc(function: Function, op: Operation) -> None:
    function.service("tw_release", function.buffer(op.operands[0]).pointer)


def content_bytes(function: Function, buffer: Buffer) -> Value:
    return function.product([word(buffer.element.stored_bytes), *buffer.sizes])


def _copy(function: Function, op: Operation) -> None:
    """Both sides are contiguous: `ExpandStridedCopies` has made loops of the other copies."""
    source, target = (function.buffer(operand) for operand in op.operands)
    origin, destination = (address(function, side, inside=False) for side in (source, target))
    function.do(
        f"call void @llvm.memmove({destination}, {origin}, {content_bytes(function, source)}, i1 false)"
    )


def _view(function: Function, op: Operation) -> Buffer:
    shift, *sizes = function.operands(op, 1)
    start = address(function, function.buffer(op.operands[0]))
    return shaped(function, function.advance(start, shift), op.results[0].type, sizes)


def _reinterpret_cast(function: Function, op: Operation) -> Buffer:
    dynamic = iter(function.operands(op, 1))
    (offset,), sizes, strides = (
        tuple(
            next(dynamic) if n == DYNAMIC_INDEX else word(n)
            for n in integers(op.properties[f"static_{part}"])
        )
        for part in ("offsets", "sizes", "strides")
    )
    return replace(function.buffer(op.operands[0]), offset=offset, sizes=sizes, strides=strides)


def _metadata(function: Function, op: Operation) -> list[Lowered]:
    buffer = function.buffer(op.operands[0])
    return [function.dense(buffer.pointer, buffer.element, ()), *buffer.numbers]


def _dim(function: Function, op: Operation) -> Value:
    sizes, index = function.buffer(op.operands[0]).sizes, function.value(op.operands[1])
    if index.is_constant and 0 <= int(index.name) < len(sizes):
        return sizes[int(index.name)]
    chosen = word(0)
    for dimension, size in enumerate(sizes):
        chosen = function.select(function.compare("icmp eq", index, word(dimension)), size, chosen)
    return chosen


def _get_global(function: Function, op: Operation) -> Buffer:
    name, globals = op.properties["name"], function.llvm.globals
    assert isinstance(name, SymbolRefAttr)
    pointer = CALL
    for offset in (
        Record.offsets["globals"],
        WORD * globals.setdefault(name.root_reference.data, len(globals)),
    ):
        place = function.advance(pointer, word(offset))
        pointer = function.make(POINTER, f"load ptr, {place}, !invariant.load {function.llvm.EMPTY}")
    return shaped(function, pointer, op.results[0].type, ())


def _subspan(function: Function, op: Operation) -> Buffer:
    """The base is the start of the binding if the type has a dynamic offset, and of the subspan otherwise."""
    assert isinstance(op, hal.SubspanOp)
    type = op.result.type
    if not isinstance(type, MemRefType):
        raise Error(f"the cpu target needs a binding as a memref, not as {type}")
    shift = word(0) if op.byte_offset is None else function.value(op.byte_offset)
    sizes = [function.value(size) for size in op.dynamic_sizes]
    buffer = shaped(function, function.bindings[op.binding.value.data], type, sizes)
    element_bytes = buffer.element.stored_bytes
    if static_numbers(type)[0] is None:
        return replace(buffer, offset=function.binary("udiv exact", shift, word(element_bytes)))
    start = function.add(shift, word(-int(buffer.offset.name) * element_bytes))
    return replace(buffer, pointer=function.advance(buffer.pointer, start))


def _push_constant(function: Function, op: Operation) -> Value:
    ordinal = op.properties["ordinal"]
    assert isinstance(ordinal, IntegerAttr)
    value, type = function.push_constants[ordinal.value.data], function.result_type(op)
    return (
        function.cast("bitcast", value, type)
        if value.type.bits == type.bits
        else function.resize(value, type)
    )


def _same_buffer(function: Function, op: Operation) -> list[Lowered]:
    return [function.buffer(op.operands[0])] * len(op.results)


RULES: dict[str, Rule] = {
    "memref.alloc": _alloc,
    "memref.alloca": _alloca,
    "memref.dealloc": _dealloc,
    "memref.copy": _copy,
    "memref.view": _view,
    "memref.reinterpret_cast": _reinterpret_cast,
    "memref.extract_strided_metadata": _metadata,
    "memref.dim": _dim,
    "memref.get_global": _get_global,
    "memref.cast": _same_buffer,
    "memref.memory_space_cast": _same_buffer,
    "memref.assume_alignment": _same_buffer,
    "tw.workspace": _workspace,
    "hal.interface.binding.subspan": _subspan,
    "hal.interface.constant.load": _push_constant,
}
