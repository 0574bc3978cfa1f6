"""Inline calls, and drop the private functions that nothing uses.

Before:  func.func private @twice(%x) { return %x + %x }       After:  func.func @main(%a) { return %a + %a }
         func.func @main(%a) { return func.call @twice(%a) }

A call that closes a cycle of recursion stays a call. So does one to a function that is external, marked
`no_inline`, or so large that its copies would multiply the size of the program. Bodies have one block.
"""

from collections import Counter
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, OpResult

from tilewright.frontend.graphs import postorder
from tilewright.frontend.rewriting import instantiate
from tilewright.frontend.signatures import is_public
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.passes import Pass, walk


@dataclass(frozen=True)
class Inline(Pass):
    name = "inline"

    budget: int = 50_000
    """The most ops that all the copies of one function may add."""

    def run(self, module: ModuleOp) -> None:
        functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}
        if len(functions) == 1 and is_public(*functions.values()):
            return
        uses = {op: _used_functions(op, functions) for op in module.ops}
        counts = Counter(callee for callees in uses.values() for callee in callees)
        roots = [op for op in module.ops if not isinstance(op, FuncOp) or is_public(op)]
        inlinable: set[Operation] = set()
        for caller in postorder(roots, uses.__getitem__):
            _inline_calls(caller, functions, inlinable)
            if (
                isinstance(caller, FuncOp)
                and caller.body.first_block is not None
                and caller.get_attr_or_prop("no_inline") is None
                and caller not in _used_functions(caller, functions)
                and len(walk(caller)) * (counts[caller] - 1) <= self.budget
            ):
                inlinable.add(caller)
        live = set(postorder(roots, lambda op: _used_functions(op, functions)))
        for function in functions.values():
            if function not in live:
                erase(function)


def _used_functions(root: Operation, functions: dict[str, FuncOp]) -> list[Operation]:
    return [
        functions[symbol.root_reference.data]
        for op in walk(root)
        for symbol in (*op.properties.values(), *op.attributes.values())
        if isinstance(symbol, SymbolRefAttr) and symbol.root_reference.data in functions
    ]


def _inline_calls(caller: Operation, functions: dict[str, FuncOp], inlinable: set[Operation]) -> None:
    # Inlining a function that takes a function may show what an indirect call calls.
    changed = True
    while changed:
        changed = False
        for op in walk(caller):
            call = _direct(op) if op.name == "func.call_indirect" else op
            if not isinstance(call, CallOp):
                continue
            callee = functions[call.callee.root_reference.data]
            if callee in inlinable and "no_inline" not in call.properties:
                replace(call, instantiate(Builder.before(call), callee.body.block, call.operands))
                changed |= any(inner.name == "func.call_indirect" for inner in walk(callee))


def _direct(call: Operation) -> Operation:
    """An indirect call of a constant as a plain call."""
    function, *arguments = call.operands
    if not isinstance(function, OpResult) or function.op.name != "func.constant":
        return call
    symbol = function.op.properties["value"]
    direct = Builder.before(call).op("func.call", arguments, call.result_types, {"callee": symbol})
    replace(call, direct.results)
    if function.first_use is None:
        erase(function.op)
    return direct
