"""Loops, branches and assertions."""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import StringAttr, VectorType
from xdsl.ir import Block, Operation

from tilewright.ir.passes import walk
from tilewright.targets.llvm.function import CALL, Function, Lowered, Rule
from tilewright.targets.llvm.values import I1, I64, Type, Value, word

POLL_INTERVAL = 1 << 12
_LENGTHY = {"hal.dispatch", "func.call", "memref.copy", "scf.parallel"}


class Join:
    """A block that control enters from several places, with a phi for each value that it is passed."""

    def __init__(self, function: Function, stem: str, types: Sequence[Type]):
        self.function = function
        self.label = function.fresh(stem)
        self.values = [Value(type, function.fresh()) for type in types]
        self._sources: list[tuple[str, Sequence[Value]]] = []
        self._first_line: int | None = None

    def pass_on(self, values: Sequence[Value]) -> str:
        """Notes an edge from the current block, and returns the label to branch to."""
        self._sources.append((self.function.block, values))
        self._write_phis()
        return self.label

    def start(self) -> list[Value]:
        self.function.start(self.label)
        self._first_line = len(self.function.lines)
        self.function.lines += [""] * len(self.values)
        self._write_phis()
        return self.values

    def _write_phis(self) -> None:
        if self._first_line is None:
            return
        for position, value in enumerate(self.values):
            edges = ", ".join(f"[{values[position].name}, %{block}]" for block, values in self._sources)
            self.function.lines[self._first_line + position] = f"  {value.name} = phi {value.type} {edges}"


def _enter(function: Function, block: Block, parts: Sequence[Value]) -> Operation:
    function.values.update(zip(block.args, function.assemble(block.arg_types, parts)))
    return function.translate(block)


def _for(function: Function, op: Operation) -> list[Lowered]:
    """The test is at the bottom, where the code generator wants it, with a copy in front."""
    lower, upper, step, *initial = function.parts(op.operands)
    less = "icmp ult" if "unsignedCmp" in op.properties else "icmp slt"
    types = [value.type for value in initial]
    body, end = Join(function, "loop", [lower.type, *types]), Join(function, "end", types)
    function.branch(
        function.compare(less, lower, upper).name, body.pass_on([lower, *initial]), end.pass_on(initial)
    )
    counter, *_ = parts = body.start()
    carried = function.parts(_enter(function, op.regions[0].block, parts).operands)
    if not function.is_kernel:
        _watch_for_interrupt(function, op)
    if function.is_kernel and lower.type == I64:
        following = function.add(counter, step)
        again = function.compare(less, following, upper)
    else:  # the last step may overflow
        following = function.binary("add", counter, step)
        again = function.compare("icmp ugt", function.binary("sub", upper, counter), step)
    function.branch(again.name, body.pass_on([following, *carried]), end.pass_on(carried))
    return function.assemble(op.result_types, end.start())


def while_loop(function: Function, op: Operation, polls: bool = True) -> list[Lowered]:
    before, after = (region.block for region in op.regions)
    initial = function.parts(op.operands)
    head = Join(function, "while", [value.type for value in initial])
    function.jump(head.pass_on(initial))
    condition, *forwarded = function.parts(_enter(function, before, head.start()).operands)
    body, end = function.fresh("do"), function.fresh("end")
    function.branch(condition.name, body, end)
    function.start(body)
    carried = function.parts(_enter(function, after, forwarded).operands)
    if polls:
        _watch_for_interrupt(function, op)
    function.jump(head.pass_on(carried))
    function.start(end)
    return function.assemble(op.result_types, forwarded)


def _watch_for_interrupt(function: Function, loop: Operation) -> None:
    """Polls after each iteration that may be long, and otherwise after some thousands."""
    ops = walk(loop)[1:]
    if any(op.name in _LENGTHY for op in ops):
        _poll(function)
        return
    is_innermost = not any(isinstance(op, scf.ForOp | scf.WhileOp) for op in ops)
    is_vectorized = any(isinstance(result.type, VectorType) for op in ops for result in op.results)
    if isinstance(loop, scf.ForOp) and is_innermost and is_vectorized:
        return
    # One count serves all of a function's loops, so that short ones nested deeply are caught too.
    if function.iterations is None:
        function.iterations = function.slot("i64")
        function.prologue.append(f"  store i64 0, ptr {function.iterations}")
    count = function.binary("add", function.make(I64, f"load i64, ptr {function.iterations}"), word(1))
    function.do(f"store {count}, ptr {function.iterations}")
    with function.rarely(
        function.compare("icmp eq", function.binary("and", count, word(POLL_INTERVAL - 1)), word(0))
    ):
        _poll(function)


def _poll(function: Function) -> None:
    function.service("tw_poll")
    function.unwind_if_failed()


def _if(function: Function, op: Operation) -> list[Lowered]:
    labels = function.fresh("then"), function.fresh("else")
    end = Join(function, "end", function.part_types(op.result_types))
    function.branch(function.value(op.operands[0]).name, *labels)
    for label, region in zip(labels, op.regions):
        function.start(label)
        yielded = function.parts(function.translate(region.block).operands) if region.blocks else []
        function.jump(end.pass_on(yielded))
    return function.assemble(op.result_types, end.start())


def _assert(function: Function, op: Operation) -> None:
    message = op.properties.get("msg") or op.attributes["msg"]
    assert isinstance(message, StringAttr)
    require(function, op, function.value(op.operands[0]), message.data)


def require(function: Function, op: Operation, condition: Value, message: str) -> None:
    with function.rarely(function.binary("xor", condition, I1.constant(1))):
        function.do(f"store atomic {function.status_of(op, message)}, {CALL} monotonic, align 8")
        function.unwind()


RULES: dict[str, Rule] = {"scf.for": _for, "scf.while": while_loop, "scf.if": _if, "cf.assert": _assert}
