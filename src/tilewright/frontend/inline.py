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
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.passes import Pass, walk
from tilewright.ir.program import is_public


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
        roots = [op for op in module.ops if not isinstance(op, FuncOp) or is_public(op)]
        inlinable = self._inlinable(roots, uses)
        # From the roots down, so that an op is copied once however deep its function is called.
        live, pending = set(roots), list(roots)
        while pending:
            _inline_calls(caller := pending.pop(), functions, inlinable)
            called = [op for op in dict.fromkeys(_used_functions(caller, functions)) if op not in live]
            live.update(called)
            pending += called
        for function in functions.values():
            if function not in live:
                erase(function)

    def _inlinable(self, roots: list[Operation], uses: dict[Operation, list[Operation]]) -> set[Operation]:
        counts = Counter(callee for callees in uses.values() for callee in callees)
        sizes: dict[Operation, int] = {}
        recursive: set[Operation] = set()
        inlinable: set[Operation] = set()
        for op in postorder(roots, uses.__getitem__):
            recursive.update(callee for callee in uses[op] if callee not in sizes)
            sizes[op] = len(walk(op)) + sum(sizes[callee] for callee in uses[op] if callee in inlinable)
            if (
                isinstance(op, FuncOp)
                and op.body.first_block is not None
                and op.get_attr_or_prop("no_inline") is None
                and op not in recursive
                and sizes[op] * (counts[op] - 1) <= self.budget
            ):
                inlinable.add(op)
        return inlinable


def _used_functions(root: Operation, functions: dict[str, FuncOp]) -> list[Operation]:
    return [
        functions[symbol.root_reference.data]
        for op in walk(root)
        for symbol in (*op.properties.values(), *op.attributes.values())
        if isinstance(symbol, SymbolRefAttr) and symbol.root_reference.data in functions
    ]


def _inline_calls(caller: Operation, functions: dict[str, FuncOp], inlinable: set[Operation]) -> None:
    # In program order, since inlining one call may show what a later indirect call calls.
    pending = walk(caller)[::-1]
    while pending:
        op = pending.pop()
        call = _direct(op) if op.name == "func.call_indirect" else op
        if not isinstance(call, CallOp):
            continue
        callee = functions[call.callee.root_reference.data]
        if callee in inlinable and "no_inline" not in call.properties:
            previous = call.prev_op
            results = instantiate(Builder.before(call), callee.body.block, call.operands)
            copy = call.prev_op
            while copy is not None and copy is not previous:
                pending += walk(copy)[::-1]
                copy = copy.prev_op
            replace(call, results)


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
