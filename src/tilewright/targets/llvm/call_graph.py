"""Who calls whom, and what follows from it."""

from collections.abc import Iterable

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from tilewright.dialects import hal
from tilewright.ir.passes import walk
from tilewright.ir.program import BINDING_COUNT, CONSTANT_TYPES, UNIT

_FALLIBLE = {"cf.assert", "memref.alloc", "memref.alloca", "tw.workspace", "scf.parallel", "scf.while"}


def callee_of(op: Operation) -> str | None:
    if op.name not in ("func.call", "hal.dispatch"):
        return None
    reference = op.properties["callee" if isinstance(op, func.CallOp) else "function"]
    assert isinstance(reference, SymbolRefAttr)
    return reference.root_reference.data


def is_in_task(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (isinstance(parent, scf.ParallelOp) or is_in_task(parent))


class CallGraph:
    def __init__(self, module: ModuleOp):
        self.functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}
        self.callees: dict[str, list[str]] = {}
        self.parameters: dict[str, tuple[int, list[Attribute]]] = {}
        """The number of bindings and the types of the push constants of each dispatch."""
        count, types = module.attributes.get(BINDING_COUNT), module.attributes.get(CONSTANT_TYPES)
        if isinstance(count, IntegerAttr) and isinstance(types, ArrayAttr):
            self.parameters[UNIT] = count.value.data, list(types)
        self.is_unit = bool(self.parameters)
        """Whether the module is one dispatch, to be linked to a host program."""
        self._fallible: set[str] = set()
        called_in_tasks: list[str] = []
        for name, function in self.functions.items():
            ops = walk(function)
            calls = [(op, callee) for op in ops if (callee := callee_of(op)) is not None]
            self.callees[name] = list(dict.fromkeys(callee for _, callee in calls))
            for op, callee in calls:
                if isinstance(op, hal.DispatchOp):
                    self.parameters[callee] = len(op.bindings), [value.type for value in op.constants]
            called_in_tasks += [callee for op, callee in calls if is_in_task(op)]
            if any(op.name in _FALLIBLE for op in ops):
                self._fallible.add(name)
        self.dispatches = {name: ordinal for ordinal, name in enumerate(self.parameters)}
        for name in self.dispatches.keys() - self.functions.keys():  # It is in a unit of its own.
            self.callees[name] = []
            self._fallible.add(name)
        self.kernels = set(self.reachable([*self.dispatches, *called_in_tasks]))
        self.recursive = {name for name, callees in self.callees.items() if name in self.reachable(callees)}

    def reachable(self, roots: Iterable[str]) -> list[str]:
        found = list(dict.fromkeys(roots))
        seen = set(found)
        for name in found:
            found += [callee for callee in self.callees[name] if callee not in seen]
            seen.update(self.callees[name])
        return found

    def may_fail(self, name: str) -> bool:
        """Any function outside kernels may, since its loops watch for Ctrl-C."""
        return any(
            each in self._fallible or each in self.recursive or each not in self.kernels
            for each in self.reachable([name])
        )
