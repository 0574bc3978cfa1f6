"""A function being written: its arguments, its statements as text, and the values that later ones may use."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf, prod
from random import Random

import numpy as np

from differential.facts import Facts, whole
from tilewright.elements import DTYPES, FLOATS, Array

MOST_ELEMENTS = 70_000

ELEMENTS = (*["f32"] * 9, "f64", "f16", "bf16", "bf16", "i32", "i32", "i32", "i8", "i8", "i16", "i64", "i1")
_SIZES = (
    *[1, 2, 3, 4, 5, 6, 7, 8] * 4,
    *[9, 12, 13, 15, 16, 17, 24, 31, 32, 33] * 2,
    *[48, 63, 64, 65, 67, 97, 127, 128, 130, 192, 257, 515, 1031, 4099],
)
_SPECIAL_FLOATS = (
    np.nan,
    inf,
    -inf,
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    65504.0,
    65520.0,
    1e30,
    -3e9,
    1 + 2**-8,
    1 + 2**-11,
)


@dataclass(frozen=True)
class Value:
    name: str
    element: str
    shape: tuple[int, ...] | None = None
    """The sizes at run time; None for a scalar."""
    dynamic: tuple[bool, ...] = ()
    facts: Facts = field(default_factory=Facts)

    def __str__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.element in FLOATS

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        if self.shape is None:
            return self.element
        sizes = "".join("?x" if hidden else f"{size}x" for size, hidden in zip(self.shape, self.dynamic))
        return f"tensor<{sizes}{self.element}>"

    def but(self, **changes) -> "Value":
        return replace(self, **changes)


@dataclass(frozen=True)
class Statement:
    results: tuple[Value, ...]
    text: str


def listed(items) -> str:
    return ", ".join(map(str, items))


def typed(values: Sequence[Value]) -> str:
    return f"{listed(values)} : {listed(value.type for value in values)}"


def width(element: str) -> int:
    return 64 if element == "index" else int(re.search(r"\d+", element)[0])


@dataclass(frozen=True)
class Function:
    name: str
    arguments: tuple[tuple[Value, Array], ...]
    statements: tuple[Statement, ...]
    results: tuple[Value, ...]
    globals: str = ""
    written: tuple[Value, ...] = ()
    """The arguments that are memrefs, which it may change."""

    def pruned(self) -> "Function":
        """Without what its results do not need."""
        needed, kept = {value.name for value in self.results}, []
        for statement in reversed(self.statements):
            if not statement.results or any(value.name in needed for value in statement.results):
                kept.append(statement)
                needed.update(re.findall(r"%\w+", statement.text))
        arguments = tuple(argument for argument in self.arguments if argument[0].name in needed)
        return replace(self, arguments=arguments, statements=tuple(reversed(kept)))

    @property
    def calls(self) -> int:
        return 2 if self.globals or self.written else 1

    @property
    def observed(self) -> list[Value]:
        return [*self.results, *(value for value, _ in self.arguments if value in self.written)]

    @property
    def inputs(self) -> list[Array]:
        return [array for _, array in self.arguments]

    @property
    def text(self) -> str:
        arguments = listed(
            f"{value}: {value.type.replace('tensor', 'memref')} {{llvm.noalias}}"
            if value in self.written
            else f"{value}: {value.type}"
            for value, _ in self.arguments
        )
        body = indented([*(statement.text for statement in self.statements), f"return {typed(self.results)}"])
        return f"{self.globals}func.func @{self.name}({arguments}) -> ({listed(v.type for v in self.results)}) {{\n{body}\n}}\n"


def indented(texts: Sequence[str]) -> str:
    return "\n".join(f"  {line}" for text in texts for line in text.split("\n"))


class Writer:
    def __init__(self, seed: int, portable: bool):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.portable = portable
        """Whether to keep to what MLIR defines, in small tensors that are not empty: for another compiler."""
        self.dynamism = self.random.choice([0, 0, 0, 0.3, 1])
        self.arguments: list[tuple[Value, Array]] = []
        self.statements: list[Statement] = []
        self.tensors: list[Value] = []
        self.count = 0
        self.depth = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def shuffled(self, items) -> list:
        items = list(items)
        return self.random.sample(items, len(items))

    def size(self, most: float = inf) -> int:
        if not self.portable and self.chance(0.012):
            return 0
        most = min(most, 9) if self.portable else most
        return self.random.choice([size for size in _SIZES if size <= max(most, 1)])

    def shape(self, rank: int | None = None, most: int = MOST_ELEMENTS) -> tuple[int, ...]:
        sizes: list[int] = []
        for _ in range(self.one_of(0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4, 5) if rank is None else rank):
            sizes.append(self.size(most / prod(size or 1 for size in sizes)))
        return tuple(self.shuffled(sizes))

    def value(self, element: str, shape=None, facts: Facts | None = None, dynamic=None) -> Value:
        """A new name. Which sizes are dynamic is random unless given."""
        self.count += 1
        if shape is not None and dynamic is None:
            dynamic = [self.chance(self.dynamism) for _ in shape]
        shape = None if shape is None else tuple(shape)
        return Value(f"%v{self.count}", element, shape, tuple(dynamic or ()), facts or Facts())

    def like(self, value: Value, facts: Facts | None = None, element: str | None = None) -> Value:
        return self.value(element or value.element, value.shape, facts or value.facts, value.dynamic)

    def emit(self, results: Value | Sequence[Value], text: str):
        values = (results,) if isinstance(results, Value) else tuple(results)
        self.statements.append(Statement(values, f"{listed(values)} = {text}"))
        return results

    @contextmanager
    def region(self) -> Iterator[Callable[[str], str]]:
        """Collects statements apart. Gives a function that ends them with a terminator and returns their text."""
        outer, self.statements, tensors = self.statements, [], list(self.tensors)
        inner = self.statements
        self.depth += 1
        yield lambda last: indented([*(statement.text for statement in inner), last])
        self.statements, self.tensors = outer, tensors
        self.depth -= 1

    def constant(self, number: float, element: str = "index", like: Value | None = None) -> Value:
        """A scalar, repeated to the shape of `like` if that is a tensor."""
        is_float = element in FLOATS
        literal = repr(float(number)) if is_float else str(int(number))
        if element == "i1":
            literal = "true" if number % 2 else "false"
        if is_float and not np.isfinite(number):
            literal = hex(np.array(number).astype(DTYPES[element]).view(f"u{DTYPES[element].itemsize}"))
        facts = Facts(abs(number), number == int(number)) if np.isfinite(number) else Facts()
        suffix = "" if element == "i1" else f" : {element}"
        scalar = self.emit(self.value(element, None, facts), f"arith.constant {literal}{suffix}")
        return scalar if like is None or like.shape is None else self.filled(scalar, like.shape, like.dynamic)

    def argument(self, value: Value, array: Array) -> Value:
        self.arguments.append((value, array))
        return value

    def index(self, number: int) -> Value:
        """A number that is known only at run time: the size of some tensor, or an argument."""
        for tensor in self.shuffled(self.tensors):
            for axis, size in enumerate(tensor.shape):
                if size == number and tensor.dynamic[axis]:
                    return self.emit(
                        self.value("index"), f"tensor.dim {tensor}, {self.constant(axis)} : {tensor.type}"
                    )
        return self.argument(self.value("index"), np.array(number, np.int64))

    def mixed(self, numbers: Sequence[int], dynamic: Sequence[bool] | None = None) -> str:
        dynamic = [self.chance(self.dynamism / 2) for _ in numbers] if dynamic is None else dynamic
        return f"[{listed(self.index(number) if hidden else number for number, hidden in zip(numbers, dynamic))}]"

    def empty(self, element: str, shape: Sequence[int], dynamic=None) -> Value:
        value = self.value(element, shape, None, dynamic)
        sizes = [self.index(size) for size, hidden in zip(value.shape, value.dynamic) if hidden]
        return self.emit(value, f"tensor.empty({listed(sizes)}) : {value.type}")

    def filled(self, scalar: Value, shape: Sequence[int], dynamic=None) -> Value:
        empty = self.empty(scalar.element, shape, dynamic)
        text = f"linalg.fill ins({typed([scalar])}) outs({typed([empty])}) -> {empty.type}"
        return self.emit(self.like(empty, scalar.facts), text)

    def data(self, element: str, shape: Sequence[int], tame: bool) -> tuple[Array, Facts]:
        dtype = DTYPES[element]
        if element == "i1":
            return np.asarray(self.numbers.random(shape) < self.one_of(0.5, 0.5, 0.02, 0.98)), Facts()
        if element not in FLOATS:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            numbers = self.numbers.integers(*self.one_of((-9, 9), (low, high)), shape, dtype, endpoint=True)
            special = self.numbers.choice(np.array([low, high, -1, 0], dtype), shape)
            return np.where(self.numbers.random(shape) < 0.1, special, numbers), Facts()
        if tame or self.chance(0.65):
            bound = self.one_of(1, 3, 3, 7)
            return np.asarray(self.numbers.integers(-bound, bound + 1, shape)).astype(dtype), whole(bound)
        numbers = np.asarray(self.numbers.uniform(-4, 4, shape))
        if self.chance(0.5):
            return numbers.astype(dtype), Facts(4)
        is_special = self.numbers.random(shape) < self.one_of(0.01, 0.3)
        with np.errstate(all="ignore"):
            return np.where(is_special, self.numbers.choice(_SPECIAL_FLOATS, shape), numbers).astype(
                dtype
            ), Facts()

    def source(
        self, element: str, shape: Sequence[int] | None, tame: bool = False, constants: float = 0.15
    ) -> Value:
        """A new argument, or sometimes a constant."""
        array, facts = self.data(element, shape or (), tame)
        if shape is None or not array.size or element == "i1" or not self.chance(constants):
            return self.argument(self.value(element, shape, facts), array)
        value = self.value(element, shape, facts, [False] * len(shape))
        return self.emit(value, f'arith.constant dense<"0x{array.tobytes().hex().upper()}"> : {value.type}')

    def pick(self, suits: Callable[[Value], bool] = lambda _: True) -> Value | None:
        """One of the tensors so far, most often the last."""
        found = [tensor for tensor in self.tensors if suits(tensor)]
        if not found or self.chance(0.05):
            return None
        return found[-1] if self.chance(0.65) else self.random.choice(found)

    def subject(self, least_rank: int = 0, floats: bool = False) -> Value:
        """The tensor that a step works on."""
        found = self.pick(lambda tensor: tensor.rank >= least_rank and (tensor.is_float or not floats))
        if found is None:
            shape = self.shape()
            element = self.one_of(*(element for element in ELEMENTS if element in FLOATS or not floats))
            found = self.source(element, shape if len(shape) >= least_rank else self.shape(least_rank + 1))
            self.tensors.append(found)
        return found

    def operand(
        self, element: str, shape: Sequence[int], tame: bool = False, constants: float = 0.15
    ) -> Value:
        found = self.pick(lambda tensor: (tensor.element, tensor.shape) == (element, tuple(shape)))
        if found is None or self.chance(0.3):
            found = self.source(element, shape, tame, constants)
            self.tensors.insert(0, found)
        return found

    def cast(self, value: Value, dynamic: Sequence[bool]) -> Value:
        if value.dynamic == tuple(dynamic):
            return value
        result = self.value(value.element, value.shape, value.facts, dynamic)
        return self.emit(result, f"tensor.cast {value} : {value.type} to {result.type}")

    def generic(
        self,
        rank: int,
        inputs: Sequence[tuple[Value, Sequence[int | str]]],
        outputs: Sequence[tuple[Value, Sequence[int | str]]],
        body: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """Each operand comes with its indices: a loop's number, or an affine expression."""
        loops = listed(f"d{loop}" for loop in range(rank))
        maps = [
            f"affine_map<({loops}) -> ({listed(f'd{i}' if isinstance(i, int) else i for i in indices)})>"
            for _, indices in (*inputs, *outputs)
        ]
        kinds = ['"parallel"' if loop in outputs[0][1] else '"reduction"' for loop in range(rank)]
        elements = [self.value(value.element, None, value.facts) for value, _ in (*inputs, *outputs)]
        with self.region() as end:
            yielded = body(*elements)
            text = end(f"linalg.yield {typed(yielded)}")
        results = [self.like(output, value.facts) for (output, _), value in zip(outputs, yielded)]
        ins = f"ins({typed([value for value, _ in inputs])}) " if inputs else ""
        return self.emit(
            results,
            f"linalg.generic {{indexing_maps = [{listed(maps)}], iterator_types = [{listed(kinds)}]}}\n"
            f"    {ins}outs({typed([value for value, _ in outputs])}) {{\n"
            f"^bb0({listed(f'{value}: {value.type}' for value in elements)}):\n"
            f"{text}\n}} -> ({listed(value.type for value in results)})",
        )

    def mapped(self, value: Value, element: str, body: Callable[[Value], Value]) -> Value:
        loops = range(value.rank)
        output = self.empty(element, value.shape, value.dynamic)
        return self.generic(value.rank, [(value, loops)], [(output, loops)], lambda x, _: [body(x)])[0]
