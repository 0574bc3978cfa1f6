"""`scf.parallel`: its body becomes a task function, and the values it uses a closure."""

from dataclasses import replace

from xdsl.dialects import memref, scf
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilewright.errors import Error
from tilewright.ir.constants import constant_integer
from tilewright.ir.memrefs.scopes import defined_by
from tilewright.ir.passes import walk
from tilewright.runtime.native.subset import LINE
from tilewright.targets.llvm.arithmetic import constant
from tilewright.targets.llvm.buffers import allocation_bytes, may_outlive_iteration
from tilewright.targets.llvm.control import Join
from tilewright.targets.llvm.function import CALL, Function, Lowered, Rule
from tilewright.targets.llvm.values import I64, POINTER, Buffer, Value, listed, word


def _parallel(function: Function, op: Operation) -> None:
    if len(op.operands) != 3 or (constant_integer(op.operands[0]), constant_integer(op.operands[2])) != (
        0,
        1,
    ):
        raise Error(
            "the cpu target needs an scf.parallel of one dimension, from 0 in steps of 1, without results"
        )
    inside = walk(op)[1:]
    defined = {value for each in (op, *inside) for value in defined_by(each)}
    used = dict.fromkeys(operand for each in inside for operand in each.operands if operand not in defined)

    closure = _Closure(Function(function.llvm, function.name, function.rules, is_kernel=True))
    task = closure.task
    task.values = {value: closure.capture(function.values[value]) for value in used}
    task.bindings = [closure.share(binding) for binding in function.bindings]
    task.push_constants = [closure.share(value) for value in function.push_constants]
    scratch_size = word(0)
    for alloc in inside:
        if isinstance(alloc, memref.AllocOp) and _is_scratch(alloc, op, defined):
            task.scratch[alloc] = task.advance(Value(POINTER, "%scratch"), closure.share(scratch_size))
            scratch_size = function.add(scratch_size, _whole_lines(function, alloc))

    symbol = function.llvm.symbol("task", function.name, op)
    _define_task(task, symbol, op.regions[0].block)
    count = function.value(op.operands[1])
    function.service("tw_launch", Value(POINTER, f"@{symbol}"), closure.fill(function), count, scratch_size)
    function.unwind_if_failed()


def _is_scratch(alloc: Operation, loop: Operation, defined: set[SSAValue]) -> bool:
    parent = alloc.parent_op()
    while parent is not None and not isinstance(parent, scf.ParallelOp):
        parent = parent.parent_op()
    return (
        parent is loop
        and all(size not in defined or constant_integer(size) is not None for size in alloc.operands)
        and not may_outlive_iteration(alloc)
    )


def _whole_lines(function: Function, alloc: Operation) -> Value:
    for operand in alloc.operands:
        if isinstance(operand, OpResult) and operand not in function.values:
            function.values[operand] = constant(function, operand.op)
    size = allocation_bytes(function, alloc)
    if size.is_constant:
        return word(-(-int(size.name) // LINE) * LINE)
    return function.binary("and", function.add(size, word(LINE - 1)), word(-LINE))


class _Closure:
    """A struct on the launcher's stack. Constants are not stored in it: they stay constants."""

    def __init__(self, task: Function):
        self.task = task
        self.size = 0
        self._fields: dict[Value, tuple[int, Value]] = {}

    def share(self, value: Value) -> Value:
        """A value of the launcher, as the task sees it."""
        if value.is_constant:
            return value
        if value not in self._fields:
            place = self.task.advance(Value(POINTER, "%closure"), word(self.size))
            self._fields[value] = (
                self.size,
                self.task.make(value.type, f"load {value.type}, {place}, align 8"),
            )
            self.size += -(-value.type.stored_bytes // 8) * 8
        return self._fields[value][1]

    def capture(self, lowered: Lowered) -> Lowered:
        if not isinstance(lowered, Buffer):
            return self.share(lowered)
        return replace(
            lowered,
            pointer=self.share(lowered.pointer),
            offset=self.share(lowered.offset),
            sizes=tuple(map(self.share, lowered.sizes)),
            strides=tuple(map(self.share, lowered.strides)),
        )

    def fill(self, launcher: Function) -> Value:
        memory = Value(POINTER, launcher.slot(f"[{self.size} x i8]", 16))
        for value, (offset, _) in self._fields.items():
            launcher.do(f"store {value}, {launcher.advance(memory, word(offset))}, align 8")
        return memory


def _define_task(task: Function, symbol: str, body: Block) -> None:
    """The support code never passes an empty range."""
    loop, end = Join(task, "task", [I64]), task.fresh("end")
    task.jump(loop.pass_on([Value(I64, "%begin")]))
    (index,) = loop.start()
    task.values[body.args[0]] = index
    task.translate(body)
    following = task.add(index, word(1))
    task.branch(task.compare("icmp slt", following, Value(I64, "%end")).name, loop.pass_on([following]), end)
    task.start(end)
    task.leave()
    task.do("ret void")
    scratch = f"ptr noalias align {LINE} %scratch"
    parameters = listed([CALL, "ptr noalias readonly %closure", "i64 %begin", "i64 %end", scratch])
    task.llvm.definitions.append(task.definition(f"internal void @{symbol}({parameters}) #0"))


RULES: dict[str, Rule] = {"scf.parallel": _parallel}
