"""The state of one LLVM function while ops are translated into it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilewright.errors import Error
from tilewright.ir.passes import error_at
from tilewright.runtime.native import abi
from tilewright.runtime.native.text import FunctionText
from tilewright.targets.llvm.module import LlvmModule
from tilewright.targets.llvm.values import I1, I64, POINTER, Buffer, Type, Value, listed, static_numbers, word

Lowered = Value | Buffer
Rule = Callable[["Function", Operation], Lowered | list[Lowered] | None]
"""Translates one op, and returns what its results become."""

CALL = Value(POINTER, "%call")
"""The first parameter of every function: an `abi.Call`."""

EXIT = "exit"
"""The block that every way out passes through. After a failure the results are never read."""


class Function(FunctionText):
    def __init__(self, llvm: LlvmModule, name: str, rules: Mapping[str, Rule], is_kernel: bool):
        super().__init__()
        self.name = name
        self.llvm = llvm
        self.instructions = llvm.instructions
        self.rules = rules
        self.is_kernel = is_kernel
        """Whether this is the inside of a dispatch or task, where loops end soon and must stay lean."""
        self.values: dict[SSAValue, Lowered] = {}
        self.bindings: list[Value] = []
        self.push_constants: list[Value] = []
        self.scratch: dict[Operation, Value] = {}
        self.stack_bytes = 0
        self.iterations: str | None = None
        """The stack slot that counts loop iterations between checks for Ctrl-C."""
        self.epilogue: dict[str, None] = {}
        """Instructions to run on the way out, each once."""

    def translate(self, block: Block) -> Operation:
        """Translates all but the terminator, which it returns."""
        *ops, terminator = block.ops
        rules = self.rules
        for op in ops:
            if (rule := rules.get(op.name)) is None:
                raise error_at(op, f"the cpu target cannot compile '{op.name}'")
            try:
                lowered = rule(self, op)
            except Error as error:
                raise error if error.location else error_at(op, error.message) from None
            if isinstance(lowered, list):
                self.values.update(zip(op.results, lowered, strict=True))
            elif lowered is not None:
                self.values[op.results[0]] = lowered
        return terminator

    def leave(self) -> None:
        self.jump(EXIT)
        self.start(EXIT)
        for instructions in self.epilogue:
            self.do(instructions)

    def value(self, source: SSAValue) -> Value:
        value = self.values[source]
        assert isinstance(value, Value)
        return value

    def buffer(self, source: SSAValue) -> Buffer:
        buffer = self.values[source]
        assert isinstance(buffer, Buffer)
        return buffer

    def operands(self, op: Operation, start: int = 0) -> list[Value]:
        return [self.value(operand) for operand in op.operands[start:]]

    def result_type(self, op: Operation) -> Type:
        return self.llvm.type(op.results[0].type)

    def make(self, type: Type, instruction: str) -> Value:
        return Value(type, self.let(instruction))

    def binary(self, instruction: str, left: Value, right: Value) -> Value:
        return self.make(left.type, f"{instruction} {left}, {right.name}")

    def compare(self, instruction: str, left: Value, right: Value) -> Value:
        return self.make(left.type.integer(1), f"{instruction} {left}, {right.name}")

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.make(if_true.type, f"select {condition}, {if_true}, {if_false}")

    def cast(self, instruction: str, value: Value, type: Type) -> Value:
        return value if value.type == type else self.make(type, f"{instruction} {value} to {type}")

    def resize(self, value: Value, type: Type, extension: str = "zext") -> Value:
        return self.cast(extension if type.bits > value.type.bits else "trunc", value, type)

    def intrinsic(self, name: str, type: Type, *arguments: object) -> Value:
        """LLVM's parser declares the intrinsic, and works out its overloaded name."""
        return self.make(type, f"call {type} @llvm.{name}({listed(arguments)})")

    def shuffle(self, first: Value, lanes: Iterable[int], second: Value | None = None) -> Value:
        """A negative lane is left undefined."""
        mask = [f"i32 {'poison' if lane < 0 else lane}" for lane in lanes]
        other = second or Value(first.type, "poison")
        type = first.type.with_lanes(len(mask))
        return self.make(type, f"shufflevector {first}, {other}, <{len(mask)} x i32> <{listed(mask)}>")

    def add(self, left: Value, right: Value) -> Value:
        """Adds parts of an address, which never overflow."""
        return (
            right if left.name == "0" else left if right.name == "0" else self.binary("add nsw", left, right)
        )

    def multiply(self, left: Value, right: Value) -> Value:
        if left.is_constant and right.is_constant:
            return I64.constant(int(left.name) * int(right.name))
        return right if left.name == "1" else left if right.name == "1" else self.binary("mul", left, right)

    def product(self, factors: Iterable[Value]) -> Value:
        return reduce(self.multiply, factors, word(1))

    def advance(self, pointer: Value, size: Value) -> Value:
        return pointer if size.name == "0" else self.make(POINTER, f"getelementptr i8, {pointer}, {size}")

    def service(self, name: str, *arguments: Value) -> Value:
        """Calls the support code."""
        self.llvm.declare_service(name)
        result = abi.SERVICES[name].split()[0]
        text = f"call {result} @{name}({listed([CALL, *arguments])})"
        if result == "void":
            self.do(text)
            return CALL
        return self.make(POINTER, text)

    def dispatch_number(self) -> Value:
        return self._linked(0) if self.llvm.graph.is_unit else word(self.llvm.graph.dispatches[self.name])

    def status_of(self, op: Operation, message: str) -> Value:
        """The status with which a failure at `op` unwinds."""
        number = self.llvm.assertion_number(op, message)
        if self.llvm.graph.is_unit:
            return self.add(self._linked(1), word(number))
        return word(abi.FIRST_ASSERTION + number)

    def _linked(self, position: int) -> Value:
        name = self.llvm.NUMBERS
        self.llvm.declarations[name] = f"@{name} = external hidden global [2 x i64], align 8"
        place = self.advance(Value(POINTER, f"@{name}"), word(position * I64.stored_bytes))
        return self.make(I64, f"load i64, {place}")

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """What is added meanwhile runs only if `condition` holds, and is kept out of the hot path."""
        rare, rest = self.fresh("rare"), self.fresh("next")
        self.do(f"br {condition}, label %{rare}, label %{rest}, !prof {self.llvm.UNLIKELY}")
        self.start(rare)
        yield
        self.jump(rest)
        self.start(rest)

    def unwind(self) -> None:
        self.jump(EXIT)
        self.start(self.fresh("unreached"))

    def unwind_if_failed(self) -> None:
        status = self.let(f"load atomic i64, {CALL} monotonic, align 8")
        with self.rarely(self.make(I1, f"icmp ne i64 {status}, 0")):
            self.unwind()

    def dense(self, pointer: Value, element: Type, sizes: Sequence[Value]) -> Buffer:
        strides = [word(1)]
        for size in reversed(sizes[1:]):
            strides.insert(0, self.multiply(strides[0], size))
        return Buffer(pointer, element, word(0), tuple(sizes), tuple(strides[: len(sizes)]))

    def part_types(self, types: Iterable[Attribute]) -> list[Type]:
        """Between blocks and functions, a memref is its pointer and the numbers that its type leaves open."""
        parts: list[Type] = []
        for type in types:
            if isinstance(type, MemRefType):
                parts += [POINTER, *[I64] * _passed_numbers(type).count(None)]
            else:
                parts.append(self.llvm.type(type))
        return parts

    def parts(self, sources: Iterable[SSAValue]) -> list[Value]:
        parts: list[Value] = []
        for source in sources:
            lowered = self.values[source]
            if isinstance(lowered, Buffer):
                assert isinstance(source.type, MemRefType)
                stated = _passed_numbers(source.type)
                parts += [lowered.pointer, *(n for n, known in zip(lowered.numbers, stated) if known is None)]
            else:
                parts.append(lowered)
        return parts

    def assemble(self, types: Iterable[Attribute], parts: Iterable[Value]) -> list[Lowered]:
        """The inverse of `parts`."""
        rest = iter(parts)
        return [self._assemble(type, rest) if isinstance(type, MemRefType) else next(rest) for type in types]

    def _assemble(self, type: MemRefType[Attribute], parts: Iterator[Value]) -> Buffer:
        pointer, element, rank = next(parts), self.llvm.type(type.element_type), len(type.shape)
        offset, *numbers = (next(parts) if known is None else word(known) for known in _passed_numbers(type))
        if isinstance(type.layout, NoneAttr):
            return self.dense(pointer, element, numbers)
        return Buffer(pointer, element, offset, tuple(numbers[:rank]), tuple(numbers[rank:]))


def _passed_numbers(type: MemRefType[Attribute]) -> list[int | None]:
    numbers = static_numbers(type)
    return numbers[: 1 + len(type.shape)] if isinstance(type.layout, NoneAttr) else numbers
