"""Move linalg ops on memrefs into functions of their own, which equal ops share.

Before:  linalg.matmul ins(%a, %b) outs(%c)        After:  func.func private @matmul_outlined_0(%x, %y, %z)
         linalg.matmul ins(%a, %c) outs(%d)                  attributes {no_inline} { linalg.matmul ... }
                                                           call @matmul_outlined_0(%a, %b, %c)
                                                           call @matmul_outlined_0(%a, %c, %d)

Two ops are equal when their bodies, types and attributes are, apart from the offsets of their operands.
Constants go with the op; other values that its body uses become arguments. An argument is `llvm.noalias` when
at every call it is known to share no memory with the others.

A call costs time, so `balanced` outlines only what saves code, an op that occurs more than once, and only when
one run of it is long enough to hide the call.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count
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
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue

from tilewright.codegen.aliasing import NOALIAS, are_disjoint
from tilewright.codegen.scopes import erase_unused
from tilewright.dialects.linalg import StructuredOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.constants import constant_attribute
from tilewright.ir.effects import captures
from tilewright.ir.index import map_indices
from tilewright.ir.passes import Pass, decline, ops_of, walk
from tilewright.ir.shaped import size_of
from tilewright.ir.structure import fingerprint
from tilewright.ir.types import memref_type, shape_of

_LOOPS = ("scf.for", "scf.parallel", "scf.while", "scf.forall", "affine.for", "affine.parallel")


@dataclass(frozen=True)
class _Site:
    op: StructuredOp
    arguments: list[SSAValue]
    constants: list[SSAValue]

    @staticmethod
    def of(op: StructuredOp) -> "_Site":
        # Each operand is an argument of its own, so that `a * a` and `a * b` are one function.
        used = [*op.operands, *(value for value in captures(op) if value not in op.operands)]
        constants = [value for value in dict.fromkeys(used) if constant_attribute(value) is not None]
        return _Site(op, [value for value in used if value not in constants], constants)

    def function(self) -> func.FuncOp:
        """A function, in no module yet, that holds a copy of the op."""
        block = Block(arg_types=[_with_any_offset(value.type) for value in self.arguments])
        builder = Builder(block, None, self.op.location)
        values: dict[SSAValue, SSAValue] = dict(zip(self.arguments, block.args))
        for constant in self.constants:
            assert isinstance(constant, OpResult)
            builder.insert(constant.op.clone(values))
        copy, arguments = builder.insert(self.op.clone(values)), iter(block.args)
        copy.operands = [values[v] if v in self.constants else next(arguments) for v in self.op.operands]
        builder.op("func.return")
        function = func.FuncOp("", FunctionType.from_lists(block.arg_types, []), Region(block), "private")
        function.location = self.op.location
        return function

    def is_unaliased(self, position: int) -> bool:
        """Whether the op reaches this argument's memory by no other name."""
        memref = self.arguments[position]
        others = self.arguments[:position] + self.arguments[position + 1 :]
        return (
            isinstance(memref.type, MemRefType)
            and not any(inner.name in ("func.call", "memref.get_global") for inner in walk(self.op))
            and all(are_disjoint(memref, other) for other in others if "memref" in other.type.name)
        )


@dataclass(frozen=True)
class OutlineCompute(Pass):
    name = "outline-compute"

    strategy: Literal["none", "all", "balanced"] = "balanced"
    minimum_work: int = 1 << 16
    """For `balanced`, the iterations that an op inside a loop must run. One outside loops needs 1/256 of it."""

    def run(self, module: ModuleOp) -> None:
        if self.strategy == "none":
            return
        for scope in ops_of(module, ModuleOp):
            self._outline_functions(scope)

    def _outline_functions(self, module: ModuleOp) -> None:
        groups: dict[Hashable, tuple[func.FuncOp, list[_Site]]] = {}
        for caller in module.ops:
            if isinstance(caller, func.FuncOp) and "tw.outlined" not in caller.attributes:
                for site in [_Site.of(op) for op in ops_of(caller, StructuredOp) if self._is_candidate(op)]:
                    function = site.function()
                    groups.setdefault(fingerprint(function), (function, []))[1].append(site)
        taken = {op.properties.get("sym_name") for op in module.ops}
        for function, sites in groups.values():
            if self.strategy == "balanced" and len(sites) == 1:
                decline(sites[0].op, "no other op would share the function")
                continue
            stem = sites[0].op.name.removeprefix("linalg.")
            names = (StringAttr(f"{stem}_outlined_{number}") for number in count())
            function.sym_name = next(name for name in names if name not in taken)
            taken.add(function.sym_name)
            _declare(function, sites)
            module.body.block.insert_op_before(function, _ancestors(sites[0].op, module)[-1])
            for site in sites:
                _call(function, site)

    def _is_candidate(self, op: StructuredOp) -> bool:
        ancestors = _ancestors(op, None)
        if any(isinstance(ancestor, StructuredOp) for ancestor in ancestors):
            return False
        if op.results:
            decline(op, "it works on tensors")
            return False
        is_repeated = any(ancestor.name in _LOOPS for ancestor in ancestors)
        if self.strategy == "balanced" and _work(op, is_repeated) < self.minimum_work >> (0 if is_repeated else 8):
            decline(op, "it may do too little work to hide the cost of a call")
            return False
        return True


def _ancestors(op: Operation, stop: Operation | None) -> list[Operation]:
    found = []
    while (parent := op.parent_op()) is not None and parent is not stop:
        found.append(op := parent)
    return found


def _work(op: StructuredOp, is_repeated: bool) -> float:
    """The iterations of a full tile. An extent without a bound counts as 1 inside a loop, and as large outside."""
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
        function.arg_attrs = ArrayAttr(DictionaryAttr({NOALIAS: UnitAttr()} if flag else {}) for flag in unaliased)


def _call(function: func.FuncOp, site: _Site) -> None:
    builder = Builder.before(site.op)
    arguments = [
        value if value.type == type else builder.pure("memref.cast", value, type=type)
        for value, type in zip(site.arguments, function.function_type.inputs)
    ]
    builder.op("func.call", arguments, [], {"callee": SymbolRefAttr(function.sym_name)})
    erase(site.op)
    erase_unused(site.constants)
