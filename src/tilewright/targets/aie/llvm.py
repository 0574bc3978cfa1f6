"""A core's code as LLVM IR for Peano, AMD's `aie2` back end.

Arithmetic, loops and addresses are translated by the shared rules. What differs is here: buffers are
external globals that a linker script places, vectors are aligned, and there are intrinsics.
"""

from functools import partial

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation

from tilewright.dialects.aie import IntrinsicOp
from tilewright.ir.memrefs.aliasing import NOALIAS
from tilewright.ir.passes import ops_of
from tilewright.ir.program import functions
from tilewright.ir.types import element_name, shape_of
from tilewright.runtime.aie.device import Device
from tilewright.targets.llvm import accesses, arithmetic, buffers, control, vectors
from tilewright.targets.llvm.call_graph import callee_of
from tilewright.targets.llvm.function import Function, Lowered, Rule
from tilewright.targets.llvm.instruction_set import InstructionSet
from tilewright.targets.llvm.module import LlvmModule
from tilewright.targets.llvm.values import POINTER, Buffer, Type, Value, listed

_HEADING = """\
target datalayout = "e-m:e-p:20:32-i1:8:32-i8:8:32-i16:16:32-i32:32:32-f32:32:32-i64:32-f64:32-a:0:32-n32"
target triple = "aie2"
"""


def core_llvm(code: ModuleOp, device: Device) -> str:
    def vector_place(function: Function, op: Operation, first: int, type: Type) -> str:
        pointer = accesses.address(
            function, function.buffer(op.operands[first]), function.operands(op, first + 1)
        )
        return f"{pointer}, align {min(type.stored_bytes, device.access_bytes)}"

    def load(function: Function, op: Operation) -> Value:
        type = function.result_type(op)
        return function.make(type, f"load {type}, {vector_place(function, op, 0, type)}")

    def store(function: Function, op: Operation) -> None:
        value = function.value(op.operands[0])
        function.do(f"store {value}, {vector_place(function, op, 1, value.type)}")

    shared = {
        name: rule
        for family in (arithmetic, vectors, accesses, buffers, control)
        for name, rule in family.RULES.items()
    }
    rules = {**shared, **_RULES, "vector.load": load, "vector.store": store}
    llvm = LlvmModule(code, InstructionSet("aie2", device.access_bytes))
    definitions = [_define(llvm, op, rules) for op in functions(code)]
    globals = [
        f"@{op.sym_name.data} = external global [{shape_of(op.type)[0]} x i8], align {device.access_bytes}"
        for op in ops_of(code, memref.GlobalOp)
    ]
    return "\n".join([_HEADING, *globals, "", *llvm.declarations.values(), "", *definitions])


def _define(llvm: LlvmModule, op: func.FuncOp, rules: dict[str, Rule]) -> str:
    function, parameters = Function(llvm, op.sym_name.data, rules, is_kernel=True), []
    for position, argument in enumerate(op.body.block.args):
        pointer = Value(POINTER, function.fresh())
        [function.values[argument]] = function.assemble([argument.type], [pointer])
        is_alone = op.arg_attrs is not None and NOALIAS in op.arg_attrs.data[position].data
        parameters.append(f"ptr {'noalias ' * is_alone}{pointer.name}")
    function.translate(op.body.block)
    function.do("ret void")
    linkage = "" if op.sym_visibility is None else "internal "
    inlining = " noinline" * ("no_inline" in op.properties)
    # Without the last attribute, `opt` turns an xor of a sign bit back into an fneg, and vectorizes loops.
    heading = f"{linkage}void @{op.sym_name.data}({listed(parameters)}){inlining} noimplicitfloat"
    return function.definition(heading)


def _call(function: Function, op: Operation) -> None:
    function.do(f"call void @{callee_of(op)}({listed(function.parts(op.operands))})")


def _get_global(function: Function, op: Operation) -> Buffer:
    assert isinstance(op, memref.GetGlobalOp)
    return buffers.shaped(function, Value(POINTER, f"@{op.name_.string_value()}"), op.memref.type, ())


def _intrinsic(function: Function, op: Operation) -> list[Lowered]:
    """Elsewhere a bf16 is held as an i16, but the intrinsics' signatures say `bfloat`."""
    assert isinstance(op, IntrinsicOp)

    def declared(type: Attribute) -> Type:
        held = function.llvm.type(type)
        return Type("bfloat", held.bits, held.lanes) if element_name(type) == "bf16" else held

    arguments = [
        function.cast("bitcast", function.value(value), declared(value.type)) for value in op.operands
    ]
    results = [declared(type) for type in op.result_types]
    callee = f"{results[0] if results else 'void'} @llvm.aie2.{op.intrinsic.data}"
    function.llvm.declarations[callee] = f"declare {callee}({listed(value.type for value in arguments)})"
    call = f"call {callee}({listed(arguments)})"
    if not results:
        function.do(call)
        return []
    return [function.cast("bitcast", function.make(results[0], call), function.result_type(op))]


_RULES: dict[str, Rule] = {
    "scf.while": partial(control.while_loop, polls=False),
    "func.call": _call,
    "memref.get_global": _get_global,
    IntrinsicOp.name: _intrinsic,
}
