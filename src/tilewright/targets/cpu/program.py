"""A whole module in the low form, as LLVM IR and the data that goes with it."""

from collections.abc import Mapping
from math import prod

import numpy as np
from xdsl.dialects.builtin import MemRefType, ModuleOp, StringAttr
from xdsl.ir import Operation

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.elements import Array
from tilewright.ir.constants import is_splat
from tilewright.ir.passes import error_at
from tilewright.ir.types import static_shape
from tilewright.runtime.cpu.program import Global, Program
from tilewright.runtime.signature import Signature
from tilewright.targets.cpu.description import Cpu
from tilewright.targets.llvm import accesses, arithmetic, buffers, calls, control, dots, tasks, vectors
from tilewright.targets.llvm.entry import define_entry
from tilewright.targets.llvm.module import LlvmModule
from tilewright.targets.llvm.values import convert_type

_RULES = {
    name: rule
    for family in (arithmetic, vectors, dots, accesses, buffers, control, tasks, calls)
    for name, rule in family.RULES.items()
}


def translate_program(
    module: ModuleOp, signatures: Mapping[str, Signature], cpu: Cpu, threads: int | None
) -> tuple[str, Program, list[Operation]]:
    """The text, its description, and the `memref.global`s in the order of the code's table."""
    llvm = LlvmModule(module, cpu.instructions)
    for name in llvm.graph.reachable(signatures):
        if llvm.graph.functions[name].body.blocks:
            calls.define_function(llvm, name, _RULES)
    entries = {name: define_entry(llvm, signature) for name, signature in signatures.items()}

    by_name = {op.properties["sym_name"]: op for op in module.ops if op.name == "memref.global"}
    globals = [by_name[StringAttr(name)] for name in llvm.globals]
    program = Program(
        architecture=cpu.processor.architecture,
        cpu=cpu.name,
        features=sorted(cpu.processor.features),
        threads=threads,
        entries=entries,
        externals=llvm.externals,
        dispatches=list(llvm.graph.dispatches),
        assertions=list(llvm.assertions),
        globals=[Global(_size(op), "constant" not in op.properties) for op in globals],
    )
    return llvm.text(cpu.name), program, globals


def _size(op: Operation) -> int:
    type = op.properties["type"]
    assert isinstance(type, MemRefType)
    return prod(static_shape(type) or ()) * convert_type(type.element_type).stored_bytes


def initial_bytes(op: Operation) -> Array:
    """Of a `memref.global`. A splat is one element, and an uninitialized global one zero byte."""
    value = op.properties.get("initial_value")
    if value is None:
        raise error_at(op, "this global has no definition")
    if not isinstance(value, ArrayElementsAttr):
        return np.zeros(1, np.uint8)
    array = value.elements.data.array
    return np.ascontiguousarray(array.flat[:1] if is_splat(array) else array).reshape(-1).view(np.uint8)
