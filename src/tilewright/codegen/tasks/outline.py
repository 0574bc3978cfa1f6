"""Move linalg ops on memrefs into functions of their own, which equal ops share.

Before:  linalg.matmul ins(%a, %b) outs(%c)        After:  func.func private @matmul_outlined_0(%x, %y, %z)
         linalg.matmul ins(%a, %c) outs(%d)                  attributes {no_inline} { linalg.matmul ... }
                                                           call @matmul_outlined_0(%a, %b, %c)
                                                           call @matmul_outlined_0(%a, %c, %d)

Two ops are equal when their bodies, types and attributes are, apart from the offsets of their operands.
Constants go with the op; other values that its body uses become arguments. An argument is `llvm.noalias` when
at every call it is known to share no memory with the others. Ops that a schedule fuses, such as a fill, a
matmul and its epilogue, go into one function, so that the accumulators stay in registers.

A call costs time, so `balanced` outlines only what saves code, an op that occurs more than once, and only
when one run of it is long enough to hide the call.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from xdsl.dialects import func
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    MemRefType,
    ModuleOp,
    StridedLayoutAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.dialects.memref import AllocOp
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue

from tilewright.codegen.schedule import Schedule
from tilewright.dialects.linalg import StructuredOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.constants import constant_attribute
from tilewright.ir.effects import captures, is_pure, users
from tilewright.ir.forms.structure import fingerprint
from tilewright.ir.indexing.index import map_indices
from tilewright.ir.memrefs.aliasing import NOALIAS, are_disjoint
from tilewright.ir.memrefs.scopes import erase_unused
from tilewright.ir.passes import Pass, decline, ops_of, walk
from tilewright.ir.program import Symbols, functions
from tilewright.ir.shaped import size_of
from tilewright.ir.types import memref_type, shape_of

_LOOPS = ("scf.for", "scf.parallel", "scf.while", "scf.forall", "affine.for", "affine.parallel")


@dataclass(frozen=True)
class _Site:
    """The ops that become one call."""

    ops: list[StructuredOp]
    arguments: list[SSAValue]
    constants: list[SSAValue]

    @staticmethod
    def of(ops: list[StructuredOp]) -> "_Site":
        operands = [operand for op in ops for operand in op.operands]
        used = list(dict.fromkeys([*operands, *(value for op in ops for value in captures(op))]))
        if len(ops) == 1:
            # Each operand is an argument of its own, so that `a * a` and `a * b` are one function.
            used = [*operands, *(value for value in used if value not in operands)]
        constants = [value for value in dict.fromkeys(used) if constant_attribute(value) is not None]
        return _Site(ops, [value for value in used if value not in constants], constants)

    def function(self) -> func.FuncOp:
        """A function, in no module yet, that holds a copy of the ops."""
        block = Block(arg_types=[_with_any_offset(value.type) for value in self.arguments])
        builder = Builder(block, None, self.ops[0].location)
        values: dict[SSAValue, SSAValue] = dict(zip(self.arguments, block.args))
        for constant in self.constants:
            assert isinstance(constant, OpResult)
            builder.insert(constant.op.clone(values))
        copies, arguments = [builder.insert(op.clone(values)) for op in self.ops], iter(block.args)
        if len(copies) == 1:
            copies[0].operands = [
                values[v] if v in self.constants else next(arguments) for v in self.ops[0].operands
            ]
        builder.op("func.return")
        function = func.FuncOp("", FunctionType.from_lists(block.arg_types, []), Region(block), "private")
        function.location = self.ops[0].location
        return function

    def is_unaliased(self, position: int) -> bool:
        """Whether the ops reach this argument's memory by no other name."""
        memref = self.arguments[position]
        others = self.arguments[:position] + self.arguments[position + 1 :]
        return (
            isinstance(memref.type, MemRefType)
            and not any(
                inner.name in ("func.call", "memref.get_global") for op in self.ops for inner in walk(op)
            )
            and all(are_disjoint(memref, other) for other in others if "memref" in other.type.name)
        )


@dataclass(frozen=True)
class OutlineCompute(Pass):
    name = "outline-compute"

    strategy: Literal["none", "all", "balanced"] = "balanced"
    minimum_work: int = 1 << 16
    """The iterations that `balanced` asks of an op in a loop. Outside loops, 1/256 of them is enough."""

    def run(self, module: ModuleOp) -> None:
        for scope in ops_of(module, ModuleOp) if self.strategy != "none" else ():
            self._outline_functions(scope)

    def _outline_functions(self, module: ModuleOp) -> None:
        groups: dict[Hashable, tuple[func.FuncOp, list[_Site]]] = {}
        for caller in functions(module):
            for ops in _compute_blocks(caller) if "tw.outlined" not in caller.attributes else ():
                if (reason := self._obstacle(ops)) is not None:
                    decline(ops[0], reason)
                    continue
                function = (site := _Site.of(ops)).function()
                groups.setdefault(fingerprint(function), (function, []))[1].append(site)
        symbols = Symbols(module)
        for function, sites in groups.values():
            first = sites[0].ops[0]
            if self.strategy == "balanced" and len(sites) == 1:
                decline(first, "no other op would share the function")
                continue
            function.sym_name = StringAttr(symbols.fresh(f"{first.name.removeprefix('linalg.')}_outlined"))
            _declare(function, sites)
            module.body.block.insert_op_before(function, _ancestors(first, module)[-1])
            for site in sites:
                _call(function, site)

    def _obstacle(self, ops: Sequence[StructuredOp]) -> str | None:
        if any(op.results for op in ops):
            return "it works on tensors"
        # The call takes the last op's place. The schedule lets what starts the accumulators move that far.
        reduction = next((op for op in ops if any(op.reductions)), ops[0])
        between = [op for op in _span(reduction, ops[-1]) if op not in ops]
        if not all(is_pure(op) or isinstance(op, AllocOp) for op in between):
            return "other work lies between it and the ops that run on its accumulators"
        is_repeated = any(ancestor.name in _LOOPS for ancestor in _ancestors(ops[0], None))
        needed = self.minimum_work if is_repeated else self.minimum_work // 256
        if self.strategy == "balanced" and max(_work(op, is_repeated) for op in ops) < needed:
            return "it may do too little work to hide the cost of a call"
        return None


def _compute_blocks(function: func.FuncOp) -> list[list[StructuredOp]]:
    """Each linalg op alone, except that a reduction keeps the ops that run on its accumulators."""
    ops = [
        op
        for op in ops_of(function, StructuredOp)
        if not any(isinstance(ancestor, StructuredOp) for ancestor in _ancestors(op, function))
    ]
    order = {op: position for position, op in enumerate(ops)}
    blocks: dict[StructuredOp, list[StructuredOp]] = {}
    for op in ops:
        outputs = op.operands[op.input_count :] if any(op.reductions) else ()
        fused = [
            user
            for output in outputs
            for user in users(output)
            if isinstance(user, StructuredOp) and user.parent is op.parent
            if (schedule := Schedule.of(user)) and schedule.fused
        ]
        members = {member for linked in (op, *fused) for member in blocks.get(linked, [linked])}
        blocks.update(dict.fromkeys(members, sorted(members, key=order.__getitem__)))
    return [blocks[op] for op in ops if blocks[op][0] is op]


def _span(first: Operation, last: Operation) -> Iterator[Operation]:
    while first is not last and first.next_op is not None:
        yield (first := first.next_op)


def _ancestors(op: Operation, stop: Operation | None) -> list[Operation]:
    found = []
    while (parent := op.parent_op()) is not None and parent is not stop:
        found.append(op := parent)
    return found


def _work(op: StructuredOp, is_repeated: bool) -> float:
    """The iterations of a full tile. An unbounded extent counts as 1 inside a loop, and as large outside."""
    scratch, extents = Builder(Block()), dict.fromkeys(range(len(op.reductions)), math.inf)
    for operand, map in zip(op.operands, op.maps):
        for dimension, index in enumerate(map_indices(map)):
            if (loop := index.only_loop) is not None:
                extents[loop] = min(extents[loop], size_of(scratch, operand, dimension).bounds()[1])
    for made in reversed(list(scratch.block.ops)):
        erase(made)
    bounded = [extent for extent in extents.values() if math.isfinite(extent)]
    return math.prod(bounded) if is_repeated or len(bounded) == len(extents) else math.inf


def _with_any_offset(type: Attribute) -> Attribute:
    if isinstance(type, MemRefType) and isinstance(type.layout, StridedLayoutAttr):
        layout = StridedLayoutAttr(type.layout.strides, None)
        return memref_type(shape_of(type), type.element_type, layout, type.memory_space)
    return type


def _declare(function: func.FuncOp, sites: Sequence[_Site]) -> None:
    function.attributes.update({"no_inline": UnitAttr(), "tw.outlined": UnitAttr()})
    unaliased = [all(site.is_unaliased(i) for site in sites) for i in range(len(sites[0].arguments))]
    if any(unaliased):
        function.arg_attrs = ArrayAttr(
            DictionaryAttr({NOALIAS: UnitAttr()} if flag else {}) for flag in unaliased
        )


def _call(function: func.FuncOp, site: _Site) -> None:
    builder = Builder.before(site.ops[-1])
    arguments = [
        value if value.type == type else builder.pure("memref.cast", value, type=type)
        for value, type in zip(site.arguments, function.function_type.inputs)
    ]
    builder.op("func.call", arguments, [], {"callee": SymbolRefAttr(function.sym_name)})
    for op in site.ops:
        erase(op)
    erase_unused(site.constants)
