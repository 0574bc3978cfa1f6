"""The way into a public function: `void entry(Call *, int64 *arguments, int64 *results)`.

Each argument and result is the address of its row-major elements, followed by all its sizes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from tilewright.runtime.native.subset import WORD
from tilewright.runtime.signature import Signature
from tilewright.targets.llvm.accesses import address, load, store
from tilewright.targets.llvm.buffers import allocate, content_bytes, shaped
from tilewright.targets.llvm.calls import call
from tilewright.targets.llvm.control import Join, require
from tilewright.targets.llvm.function import CALL, Function, Lowered
from tilewright.targets.llvm.module import LlvmModule
from tilewright.targets.llvm.values import I64, POINTER, Buffer, Type, Value, word


def define_entry(llvm: LlvmModule, signature: Signature) -> str:
    op = llvm.graph.functions[signature.name]
    function = Function(llvm, signature.name, {}, is_kernel=False)
    arguments = op.body.block.args

    places = count(0, WORD)
    for argument, declared, name in zip(
        arguments, signature.arguments, signature.argument_names, strict=True
    ):
        pointer, *sizes = (
            function.make(
                type, f"load {type}, {function.advance(Value(POINTER, '%arguments'), word(next(places)))}"
            )
            for type in (POINTER, *[I64] * len(declared.shape))
        )
        sizes = [size if known is None else word(known) for size, known in zip(sizes, declared.shape)]
        function.values[argument] = _argument(function, op, name, argument.type, pointer, sizes)

    results = call(function, signature.name, function.parts(arguments))
    places = count(0, WORD)
    for result, type, declared in zip(results, op.function_type.outputs, signature.results, strict=True):
        buffer = _result(function, result, type)
        sizes = [
            buffer.sizes[at] if known is None else word(known) for at, known in enumerate(declared.shape)
        ]
        owned = function.service("tw_result", address(function, buffer), content_bytes(function, buffer))
        for value in (owned, *sizes):
            function.do(f"store {value}, {function.advance(Value(POINTER, '%results'), word(next(places)))}")
    function.leave()
    function.do("ret void")
    symbol = llvm.symbol("entry", signature.name)
    llvm.definitions.append(function.definition(f"void @{symbol}({CALL}, ptr %arguments, ptr %results) #0"))
    return symbol


def _argument(
    function: Function, op: FuncOp, name: str, type: Attribute, pointer: Value, sizes: Sequence[Value]
) -> Lowered:
    if not isinstance(type, MemRefType):
        return load(function, pointer, function.llvm.type(type))
    buffer = shaped(function, pointer, type, [size for size in sizes if not size.is_constant])
    if isinstance(type.layout, NoneAttr):
        return buffer
    for size, stated, actual in zip(
        sizes, buffer.strides, function.dense(pointer, buffer.element, sizes).strides
    ):
        is_unused = function.compare("icmp sle", size, word(1))
        agrees = function.binary("or", function.compare("icmp eq", stated, actual), is_unused)
        require(function, op, agrees, f"%{name} is passed row-major, which its type {type} rules out")
    before = word(-int(buffer.offset.name) * buffer.element.stored_bytes)
    return replace(buffer, pointer=function.advance(pointer, before))


def _result(function: Function, result: Lowered, type: Attribute) -> Buffer:
    """The result as a contiguous buffer."""
    if isinstance(result, Value):
        pointer = allocate(function, word(result.type.stored_bytes))
        store(function, pointer, result)
        return function.dense(pointer, result.type, ())
    assert isinstance(type, MemRefType)
    if isinstance(type.layout, NoneAttr):
        return result
    copy = function.dense(allocate(function, content_bytes(function, result)), result.element, result.sizes)
    _copy_elements(function, result, copy, result.element, [])
    return copy


def _copy_elements(
    function: Function, source: Buffer, target: Buffer, type: Type, indices: list[Value]
) -> None:
    if len(indices) == len(source.sizes):
        store(
            function,
            address(function, target, indices),
            load(function, address(function, source, indices), type),
        )
        return
    head, body, end = Join(function, "copy", [I64]), function.fresh("do"), function.fresh("end")
    function.jump(head.pass_on([word(0)]))
    (index,) = head.start()
    function.branch(function.compare("icmp slt", index, source.sizes[len(indices)]).name, body, end)
    function.start(body)
    _copy_elements(function, source, target, type, [*indices, index])
    function.jump(head.pass_on([function.add(index, word(1))]))
    function.start(end)
