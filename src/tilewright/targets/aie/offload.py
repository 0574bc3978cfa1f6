"""Move each dispatch's contraction to the array, and leave a launch in its place.

Before:  func.func @d() {                      After:  aie.array @d_array_0 { func.func @work(...) }
           %a = subspan offset(%push)                  func.func @d() {
           linalg.generic outs(%t)    // fill            %a = subspan offset(%push)
           linalg.generic ins(%a, %b) outs(%t)           %flat = reinterpret_cast ... offset: [%elements]
           linalg.generic ins(%t) outs(%c)               call @d_array_0.launch(%flat, ...)
         }                                             }

A launch takes each operand as a base and a run-time offset, so one array serves every call of the
dispatch. `work.py` describes `@work`, `plan.py` chooses its tiles, and `staging.py` pads what needs it.
Every other dispatch stays as it is, for the CPU.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.dialects import arith, func, memref
from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, StringAttr, SymbolRefAttr, i32
from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.codegen.buffers.bufferize import Bufferize
from tilewright.dialects import hal
from tilewright.dialects.aie import ArrayOp
from tilewright.dialects.linalg import GenericOp
from tilewright.errors import Error
from tilewright.ir.builder import Builder, erase
from tilewright.ir.effects import users
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.indexing.index import Index, Leaf
from tilewright.ir.memrefs.descriptors import describe, root_of
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.program import Symbols, dispatch_functions
from tilewright.ir.types import element_bytes
from tilewright.runtime.aie.device import NPU1, WORD
from tilewright.runtime.aie.program import launch_name
from tilewright.targets.aie.operands import Operand, operands_of
from tilewright.targets.aie.plan import Plan, Planner
from tilewright.targets.aie.probe import kernel_cycles
from tilewright.targets.aie.product import Product, find_product
from tilewright.targets.aie.staging import Staging
from tilewright.targets.aie.work_builder import build_work

NOTES = "aie.notes"
"""A module's attribute: a line on where each dispatch went."""


@dataclass(frozen=True)
class Offload(Pass):
    name = "aie-offload"

    rows: int = NPU1.core_rows
    columns: int = NPU1.columns
    """The number of columns of cores that may be used."""
    tile: tuple[int, ...] = ()
    """A core's m, k and n, if the model is not to choose them."""

    def run(self, module: ModuleOp) -> None:
        if not (0 < self.rows <= NPU1.core_rows and 0 < self.columns <= NPU1.columns):
            raise Error(
                f"an array of {self.rows}x{self.columns} cores does not fit {NPU1.name}, "
                f"which has {NPU1.core_rows} rows and {NPU1.columns} columns of cores"
            )
        if len(self.tile) not in (0, 3):
            raise Error("a tile has three sizes: m, k and n")
        if NOTES in module.attributes:
            return  # IR that has been printed after this pass, and read again.
        symbols, calls = Symbols(module), ops_of(module, hal.DispatchOp)
        notes, on_cpu = [], defaultdict(list)
        for function in dispatch_functions(module):
            name, copy = function.sym_name.data, _bufferized_copy(function)
            if isinstance(product := find_product(copy), str):
                decline(function, f"it stays on the CPU: {product}")
                on_cpu[product].append(name)
                continue
            Builder.before(function).insert(copy)
            erase(function)
            aligned = _aligned_bindings(
                copy, [call for call in calls if call.function.string_value() == name]
            )
            notes.append(f"{name}: {self._offload(copy, product, aligned, symbols)}")
        notes += [f"{', '.join(names)}: CPU, as {reason}" for reason, names in on_cpu.items()]
        module.attributes[NOTES] = ArrayAttr(map(StringAttr, notes))

    def _offload(
        self, function: func.FuncOp, product: Product, aligned: Sequence[SSAValue], symbols: Symbols
    ) -> str:
        replaced = [part.op for part in (product.start, product, product.consumer) if part is not None]
        builder = Builder.before(replaced[-1])
        builder.location = product.op.location
        obstacle = product.why_finished_on_cpu()
        has_finish = obstacle is None and (product.consumer is not None or not product.starts_from_zero)
        operands = operands_of(builder, product, obstacle is None, aligned)
        planner = Planner(
            product, operands, has_finish, NPU1, (self.rows, self.columns), kernel_cycles(product)
        )
        plan = planner.best(self.tile)

        staging = Staging(builder, product, plan)
        placed = [staging.place(operand, is_copied) for operand, is_copied in zip(operands, plan.copied)]
        name = symbols.fresh(f"{function.sym_name.data}_array")
        properties = {"sym_name": StringAttr(name), "device": StringAttr(NPU1.name)}
        array = cast(
            ArrayOp, Builder.before(function).op(ArrayOp.name, [], [], properties, [Region(Block())])
        )
        array.location = product.op.location
        build_work(array, product, plan, placed, has_finish, shims=self.columns)
        _launch(builder, function, name, [each.memref for each in placed])
        if plan.copied[-1]:
            staging.copy_out(placed[-1], finishes=obstacle is not None)
        for op in replaced:
            erase(op)
        remove_unused(function)
        if ops_of(function, GenericOp):
            _move_to_plain_function(function, symbols.fresh(f"{function.sym_name.data}_staged"))
        return _describe(plan, operands, obstacle)


def _bufferized_copy(function: func.FuncOp) -> func.FuncOp:
    copy = function.clone()
    export = hal.ExportOp.create(properties={"function": SymbolRefAttr(copy.sym_name)})
    Bufferize().run(ModuleOp([export, copy]))
    copy.detach()
    return copy


def _aligned_bindings(function: func.FuncOp, calls: Sequence[hal.DispatchOp]) -> list[SSAValue]:
    """The subspans that start at a whole word in every call."""
    loads = ops_of(function, hal.ConstantLoadOp)

    def start(subspan: hal.SubspanOp, call: hal.DispatchOp) -> Index:
        pushed: dict[Leaf, Index] = {
            op.result: Index.of(call.constants[op.ordinal.value.data]) for op in loads
        }
        offset = Index.of(subspan.byte_offset or 0).substitute(pushed)
        return offset + _byte_offset(call.bindings[subspan.binding.value.data])

    return [
        subspan.result
        for subspan in ops_of(function, hal.SubspanOp)
        if all(
            math.gcd(at.constant, *at.terms.values()) % WORD == 0 for at in (start(subspan, c) for c in calls)
        )
    ]


def _byte_offset(buffer: SSAValue) -> Index:
    """How far into its allocation a buffer of the host program starts."""
    scratch = Builder(Block())
    offset = describe(scratch, buffer).offset * element_bytes(buffer.type)
    for op in reversed(list(scratch.block.ops)):
        op.drop_all_references()
    view = root_of(buffer).owner
    if isinstance(view, memref.ViewOp):
        return offset + Index.of(view.byte_shift) + _byte_offset(view.source)
    return offset


def _launch(builder: Builder, function: func.FuncOp, array: str, memrefs: Sequence[SSAValue]) -> None:
    name = launch_name(array)
    Builder.before(function).insert(func.FuncOp.external(name, [value.type for value in memrefs], [i32]))
    [status] = builder.op("func.call", memrefs, [i32], {"callee": SymbolRefAttr(name)}).results
    builder.require(builder.compare("eq", status, builder.constant(0, i32)), "the NPU's array program failed")


def _move_to_plain_function(function: func.FuncOp, name: str) -> None:
    """The CPU tiles all the generics of a dispatch as one, which must not happen across a launch."""
    *ops, terminator = function.body.block.ops
    kept: set[Operation] = set()
    for op in ops:
        is_interface = op.name.startswith("hal.interface.")
        if is_interface or (
            not op.regions and op.name.startswith(("arith.", "affine.")) and _uses_only(op, kept)
        ):
            kept.add(op)
    moved = [op for op in ops if op not in kept]
    passed = [value for op in ops if op in kept for value in op.results if not kept.issuperset(users(value))]
    arguments = [value for value in passed if not isinstance(value.op, arith.ConstantOp)]
    block = Block(arg_types=[value.type for value in arguments])
    inner, values = (
        Builder(block, None, function.location),
        dict[SSAValue, SSAValue](zip(arguments, block.args)),
    )
    for op in [*(value.op for value in passed if value not in arguments), *moved]:
        inner.insert(op.clone(values))
    for allocation in [op for op in block.ops if isinstance(op, memref.AllocOp)]:
        inner.op("memref.dealloc", allocation.results)
    inner.op("func.return")
    signature = FunctionType.from_lists(block.arg_types, [])
    Builder.before(function).insert(func.FuncOp(name, signature, Region(block), "private"))
    Builder.before(terminator).op("func.call", arguments, [], {"callee": SymbolRefAttr(name)})
    for op in reversed(moved):
        erase(op)


def _uses_only(op: Operation, producers: set[Operation]) -> bool:
    return all(operand.owner in producers for operand in op.operands)


def _describe(plan: Plan, operands: Sequence[Operand], obstacle: str | None) -> str:
    tile = f"{plan.m.tile}x{plan.k.tile}x{plan.n.tile}"
    note = f"NPU, {plan.m.cores}x{plan.n.cores} cores, tiles of {tile}"
    if count := sum(plan.copied[:-1]):
        note += f"; the CPU pads or repacks {count} of its {len(operands) - 1} inputs"
    if obstacle is not None:
        return f"{note}; the CPU finishes the sums, as {obstacle}"
    return f"{note}; the CPU copies the result out" if plan.copied[-1] else note
