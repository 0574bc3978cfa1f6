"""Functions, dispatches and calls to them.

Every function takes the `abi.Call` first. One that fails sets its status and returns, and its
caller checks the status and does the same.
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tilewright.dialects import hal
from tilewright.errors import Error
from tilewright.targets.llvm.accesses import address
from tilewright.targets.llvm.call_graph import callee_of
from tilewright.targets.llvm.function import CALL, Function, Lowered, Rule
from tilewright.targets.llvm.module import LlvmModule
from tilewright.targets.llvm.values import POINTER, Type, Value, listed, word


def _returned(types: Sequence[Type]) -> str:
    return "void" if not types else str(types[0]) if len(types) == 1 else f"{{{listed(types)}}}"


def define_function(llvm: LlvmModule, name: str, rules: Mapping[str, Rule]) -> None:
    op, graph = llvm.graph.functions[name], llvm.graph
    function = Function(llvm, name, rules, is_kernel=name in graph.kernels)
    parameters = _dispatch_parameters(function) if name in graph.dispatches else _parameters(function, op)
    if name in graph.recursive:
        function.service("tw_check_stack")
        function.unwind_if_failed()
    if name in graph.dispatches:
        function.service("tw_lap", word(-1))
    results = function.parts(function.translate(op.body.block).operands)
    if name in graph.dispatches:
        function.service("tw_lap", word(graph.dispatches[name]))
    _return(function, results)

    is_separate = (
        name in graph.dispatches or name in graph.recursive or "no_inline" in {*op.attributes, *op.properties}
    )
    returned = _returned([value.type for value in results])
    heading = f"internal {returned} @{llvm.symbol('fn', name)}({listed([CALL, *parameters])})"
    llvm.definitions.append(function.definition(f"{heading}{' noinline' * is_separate} #0"))


def _parameters(function: Function, op: FuncOp) -> list[str]:
    parameters: list[str] = []
    for position, argument in enumerate(op.body.block.args):
        parts = [Value(type, function.fresh()) for type in function.part_types([argument.type])]
        (function.values[argument],) = function.assemble([argument.type], parts)
        attributes = op.arg_attrs.data[position].data if op.arg_attrs else {}
        is_alone = isinstance(argument.type, MemRefType) and "llvm.noalias" in attributes
        parameters += [f"ptr noalias {parts[0].name}" if is_alone else str(parts[0]), *map(str, parts[1:])]
    return parameters


def _dispatch_parameters(function: Function) -> list[str]:
    site = function.llvm.graph.dispatch_sites[function.name]
    assert isinstance(site, hal.DispatchOp)
    function.bindings = [Value(POINTER, f"%binding{index}") for index in range(len(site.bindings))]
    function.push_constants = [
        Value(function.llvm.type(value.type), f"%constant{index}")
        for index, value in enumerate(site.constants)
    ]
    return [str(value) for value in (*function.bindings, *function.push_constants)]


def _return(function: Function, results: Sequence[Value]) -> None:
    """The results pass through a stack slot, which a failure leaves unwritten."""
    type = _returned([value.type for value in results])
    if not results:
        function.leave()
        function.do("ret void")
        return
    packed = results[0].name
    if len(results) > 1:
        packed = "poison"
        for position, value in enumerate(results):
            packed = function.let(f"insertvalue {type} {packed}, {value}, {position}")
    slot = function.slot(type)
    function.do(f"store {type} {packed}, ptr {slot}, align 8")
    function.leave()
    function.do(f"ret {type} {function.let(f'load {type}, ptr {slot}, align 8')}")


def call(function: Function, name: str, arguments: Sequence[Value]) -> list[Lowered]:
    llvm = function.llvm
    callee = llvm.graph.functions[name]
    outputs = callee.function_type.outputs.data
    types = function.part_types(outputs)
    returned = _returned(types)
    if callee.body.blocks:
        symbol, arguments = llvm.symbol("fn", name), [CALL, *arguments]
    else:
        if len(types) > 1 or any(value.type.lanes for value in arguments):
            raise Error(
                f"@{name} has no body, and a C function takes no vectors and gives at most one result"
            )
        symbol = llvm.externals[name] = llvm.symbol("external", name)
        llvm.declarations[symbol] = (
            f"declare {returned} @{symbol}({listed(value.type for value in arguments)})"
        )

    text = f"call {returned} @{symbol}({listed(arguments)})"
    if not types:
        function.do(text)
    parts = [function.make(types[0], text)] if len(types) == 1 else []
    if len(types) > 1:
        packed = function.let(text)
        parts = [
            function.make(type, f"extractvalue {returned} {packed}, {at}") for at, type in enumerate(types)
        ]
    if llvm.graph.may_fail(name):
        function.unwind_if_failed()
    return function.assemble(outputs, parts)


def _call(function: Function, op: Operation) -> list[Lowered]:
    return call(function, callee_of(op) or "", function.parts(op.operands))


def _dispatch(function: Function, op: Operation) -> None:
    assert isinstance(op, hal.DispatchOp)
    bindings = [address(function, function.buffer(binding), inside=False) for binding in op.bindings]
    call(function, callee_of(op) or "", [*bindings, *map(function.value, op.constants)])


RULES: dict[str, Rule] = {"func.call": _call, "hal.dispatch": _dispatch}
