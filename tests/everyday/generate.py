"""Writes the program of a seed: a layer or two, some arithmetic, and an op that is sensitive to errors."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from everyday import data, intervals
from everyday.ops import OPS

SIZES = [2, 3, 4, 5, 7, 8, 8, 16, 16, 17, 21, 32, 33, 64, 100]
SCALES = [2, 3, 0.5, 0.1, 0.37, 1 / 255, 7, 49, 255, -1.5, 1e-3, 1e6]
SHIFTS = [1, -1, 0.5, 0.1, 100, -0.485, 1e4]
ROUNDER = 1.5 * 2**23
"""Adding this and taking it away again rounds to a whole number."""
MOST_GROWTH = 8
"""A scale that moves into a sum makes its terms at most this much larger."""
FOLDS = {"add": np.add, "subtract": np.add, "multiply": np.multiply, "divide": np.divide}
CALLS = 2
"""Each program gets this many sets of data, with other sizes if it is dynamic."""


class Value(NamedTuple):
    name: str
    shape: tuple
    """A dynamic size is a name."""


class Step(NamedTuple):
    result: str
    op: str
    operands: list[str]
    attributes: dict


@dataclass
class Program:
    seed: int
    inputs: list[Value] = field(default_factory=list)
    twins: dict[str, str] = field(default_factory=dict)
    """The inputs that hold the same data as an earlier one."""
    likely: dict[str, tuple] = field(default_factory=dict)
    """For each input, the kinds of data that are hardest for what takes it."""
    sizes: dict[str, list[int]] = field(default_factory=dict)
    """Of each dynamic size, in each call."""
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def arguments(self, call):
        """The kind and the array of each input."""
        rng, found = np.random.default_rng([self.seed, call]), {}
        for name, shape in self.inputs:
            if name in self.twins:
                found[name] = "the same", found[self.twins[name]][1].copy()
            else:
                sizes = [self.sizes[size][call] if size in self.sizes else size for size in shape]
                found[name] = data.an_input(rng, sizes, self.likely[name])
        return found

    def allowed(self, arrays):
        """The interval of each result."""
        with np.errstate(all="ignore"):
            known = {name: intervals.exactly(x) for name, x in (self.constants | arrays).items()}
            sums, grown = {}, {}
            for step in self.steps:
                result = OPS[step.op].interval(*map(known.get, step.operands), **step.attributes)
                if step.op in ("matmul", "linear", "convolution") or (
                    step.op == "batch_norm" and step.operands[0] in sums
                ):
                    sums[step.result] = np.where(result.low < result.high, result.terms, 0)
                    is_norm, own = step.op == "batch_norm", MOST_GROWTH * sums[step.result]
                    grown[step.result] = grown[step.operands[0]] if is_norm else own
                elif (terms := self._folded_terms(step, sums)) is not None:
                    result, sums[step.result] = intervals.widened(result, 2, terms, floor=0), terms
                    grown[step.result] = grown[step.operands[0]]
                    result = intervals.unless_overflowing(result, np.minimum(terms, grown[step.result]))
                known[step.result] = result
        return [known[name] for name in self.results]

    def _folded_terms(self, step, sums):
        """After an inexact product, constant scales and shifts may become part of its terms."""
        if step.op not in FOLDS or step.operands[0] not in sums or step.operands[1] not in self.constants:
            return None
        terms, size = sums[step.operands[0]], abs(self.constants[step.operands[1]])
        return None if size.max() == ROUNDER else np.where(terms > 0, FOLDS[step.op](terms, size), 0)


def generate(seed, is_dynamic):
    return _Writer(seed, is_dynamic).write()


class _Writer:
    def __init__(self, seed, is_dynamic):
        self.program, self.is_dynamic = Program(seed), is_dynamic
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.count = 0

    def write(self):
        starts = {
            self.table: 40,
            self.dense: 20,
            self.image: 14,
            self.equal_operands: 9,
            self.long_sum: 8,
            self.attention: 6,
            self.wide_convolution: 2.7,
            self.large_product: 0.3,
        }
        changes = {
            self.scales_and_shifts: 30,
            self.function: 14,
            self.combine: 12,
            self.centre: 10,
            self.norm: 10,
            self.softmax: 8,
            self.reduce: 8,
            self.product: 6,
            self.transpose: 4,
            self.fill_in: 4,
            self.rounding_trick: 3,
            self.running_total: 2,
        }
        x = self.weighted(starts)()
        for _ in range(self.rng.choice([1, 1, 1, 2, 2, 3])):
            x = self.weighted(changes)(x)
        last = self.sensitive(x)
        self.program.results = [last.name] + [x.name] * (self.chance(0.5) and not self.is_input(x))
        return self.program

    def weighted(self, options):
        return self.rng.choices(list(options), list(options.values()))[0]

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, letter):
        """Unique among all programs, since many share a model."""
        self.count += 1
        return f"{letter}{self.count}_{self.program.seed}"

    def is_input(self, x):
        return x in self.program.inputs

    def size(self, options=SIZES, dynamic=0.7):
        sizes = self.rng.choices(options, k=CALLS)
        if not (self.chance(dynamic) and self.is_dynamic):
            return sizes[0]
        self.program.sizes[name := self.name("n")] = sizes
        return name

    def input(self, *shape, likely=()):
        self.program.inputs.append(x := Value(self.name("x"), shape))
        self.program.likely[x.name] = likely
        return x

    def constant(self, array):
        self.program.constants[name := self.name("c")] = np.asarray(array, np.float32)
        return Value(name, np.shape(array))

    def vector(self, size):
        return self.constant(data.vector(self.numbers, size))

    def step(self, op, *operands, shape=None, **attributes):
        self.program.steps.append(Step(self.name("v"), op, [x.name for x in operands], attributes))
        return Value(self.program.steps[-1].result, operands[0].shape if shape is None else tuple(shape))

    def axis(self, x):
        longer = [axis for axis, size in enumerate(x.shape) if size != 1] or [0]
        return self.rng.choice([longer[-1], *longer])

    def reduced(self, op, x, axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.step(op, x, shape=shape, axes=sorted(axes))

    def number_for(self, x, options):
        """A constant: one number, or one for each index of a static axis."""
        axis = self.rng.choice([1, len(x.shape) - 1])
        if isinstance(x.shape[axis], str) or self.chance(0.7):
            return self.constant(self.rng.choice(options))
        spread = self.numbers.choice(options, x.shape[axis])
        return self.constant(spread.reshape(-1, *[1] * (len(x.shape) - 1 - axis)))

    # How a program starts.

    def table(self):
        batch = [self.size([2, 3, 4])] * self.chance(0.25)
        return self.input(*batch, self.size(), self.size(dynamic=0.3))

    def dense(self):
        x = self.input(self.size(), self.rng.choice([*SIZES, 256, 1000]))
        return self.maybe_batch_norm(self.product(self.scales_and_shifts(x) if self.chance(0.2) else x))

    def large_product(self):
        x = self.input(self.size([512]), 1024, likely=["timestamps"])
        return self.step(
            "matmul", x, self.constant(data.weights(self.numbers, (1024, 1024), 0, 1024)), shape=x.shape
        )

    def image(self):
        extents = [self.size([7, 8, 9, 12, 16], 0.4) for _ in range(2)]
        x = self.input(
            self.size([2], 0.5) if self.chance(0.4) else 1, self.rng.choice([1, 3, 4, 8, 16]), *extents
        )
        x = self.scales_and_shifts(x) if self.chance(0.2) else x
        groups = x.shape[1] if self.chance(0.2) else 1
        channels = groups if groups > 1 else self.rng.choice([1, 4, 8, 16])
        return self.convolution(
            x, channels, self.rng.choice([1, 3, 3, 5, 7]), self.rng.choice([1, 1, 2]), groups
        )

    def wide_convolution(self):
        """Large enough for Winograd's method to save time."""
        extent = self.size([24, 28, 32, 33], 0.2)
        x = self.input(1, self.rng.choice([32, 64]), extent, extent)
        return self.convolution(
            self.step("relu", x) if self.chance(0.3) else x, self.rng.choice([32, 64]), 3, 1, 1
        )

    def convolution(self, x, channels, window, stride, groups):
        shape = channels, x.shape[1] // groups, window, window
        filters = self.constant(data.weights(self.numbers, shape, 1, count := int(np.prod(shape[1:]))))
        pad = window // 2 if window == 7 or self.chance(0.7) else 0
        extents = [n if isinstance(n, str) else (n + 2 * pad - window) // stride + 1 for n in x.shape[2:]]
        if stride > 1 or 2 * pad + 1 != window:
            extents = ["derived" if isinstance(n, str) else n for n in extents]
        attributes = {"stride": stride, "pad": pad, "groups": groups}
        shape = x.shape[0], channels, *extents
        y = self.step("convolution", x, filters, self.vector(channels), shape=shape, **attributes)
        return self.step("divide", y, self.constant(count)) if self.chance(0.2) else self.maybe_batch_norm(y)

    def equal_operands(self):
        first = self.table()
        second = self.input(*first.shape)
        self.program.twins[second.name] = first.name
        if self.chance(0.4):
            return self.step("subtract", self.step("square", first), self.step("square", second))
        op, number = self.rng.choice(["multiply", "multiply", "divide"]), self.number_for(first, SCALES)
        return self.step("subtract", self.step(op, first, number), self.step(op, second, number))

    def long_sum(self):
        shape = [self.size([3, 8, 8], 0.3) for _ in range(self.rng.choice([1, 1, 2]))]
        lengths = [1000, 4099, 30_000, 100_000] if len(shape) == 1 else [1000, 4099]
        shape.insert(axis := self.rng.randint(0, len(shape)), self.size(lengths, 0.9))
        x = self.input(*shape, likely=["level", "offset"])
        x = self.step("square", x) if self.chance(0.2) else x
        return self.reduced(
            self.rng.choice(["sum", "mean"]), x, {axis, self.axis(x) if self.chance(0.2) else axis}
        )

    def attention(self):
        heads, depth = self.rng.choice([1, 2]), self.rng.choice([8, 16, 64])
        query = self.input(1, heads, self.size([2, 7, 50]), depth)
        key = self.input(1, heads, self.size([5, 33, 100, 300]), depth)
        op, scale = self.rng.choice(["attention", "written_attention"]), self.rng.choice([0.125, 0.001, 0.3])
        return self.step(op, query, key, self.input(*key.shape, likely=["gaps"]), scale=scale)

    # What it goes on with.

    def scales_and_shifts(self, x):
        for op in self.rng.choices(["multiply", "divide", "add", "subtract"], k=self.rng.randint(1, 3)):
            x = self.step(op, x, self.number_for(x, SCALES if op in ("multiply", "divide") else SHIFTS))
        return x

    def rounding_trick(self, x):
        rounder = self.constant(ROUNDER)
        scaled = self.step("multiply", x, self.number_for(x, SCALES))
        return self.step("subtract", self.step("add", scaled, rounder), rounder)

    def function(self, x):
        op = self.rng.choice(
            ["relu", "relu", "absolute", "negate", "square", "exp", "log", "tanh", "sigmoid"]
        )
        return self.step(op, self.step("absolute", x) if op == "log" else x)

    def combine(self, x):
        """With another input, or with a function of itself."""
        is_new = "derived" not in x.shape and self.chance(0.5)
        other = (
            self.input(*x.shape) if is_new else self.rng.choice([self.function, self.scales_and_shifts])(x)
        )
        return self.step(self.rng.choice(["add", "subtract", "multiply", "divide", "maximum"]), x, other)

    def fill_in(self, x):
        test = self.step("is_nan", x) if self.chance(0.5) else self.step("greater", x, self.constant(1000))
        return self.step("where", test, self.constant(0), x)

    def centre(self, x):
        if self.chance(0.4):
            return self.step("above_least", x, axis=self.axis(x))
        op, statistic = self.rng.choice(
            [("subtract", "mean"), ("subtract", "largest"), ("divide", "largest"), ("divide", "sum")]
        )
        return self.step(op, x, self.reduced(statistic, x, {self.axis(x)}))

    def reduce(self, x):
        op = self.rng.choice(["sum", "sum", "mean", "mean", "largest", "least"])
        return self.reduced(op, x, {self.axis(x) for _ in range(self.rng.choice([1, 1, 2]))})

    def running_total(self, x):
        return self.step("running_total", x, axis=self.axis(x))

    def softmax(self, x):
        return self.step(self.rng.choice(["softmax", "log_softmax"]), x, axis=self.axis(x))

    def transpose(self, x):
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        return self.step("transpose", x, shape=[x.shape[axis] for axis in order], order=order)

    def product(self, x):
        if (depth := x.shape[-1]) == "derived":
            return self.function(x)
        shape = *x.shape[:-1], (width := self.rng.choice([1, *SIZES]))
        if isinstance(depth, str) or self.chance(0.15):
            return self.step("matmul", x, self.input(depth, width), shape=shape)
        matrix = self.constant(data.weights(self.numbers, (depth, width), 0, depth))
        if len(shape) == 2 and self.chance(0.5):
            return self.step("linear", x, matrix, self.vector(width), shape=shape)
        return self.step("matmul", x, matrix, shape=shape)

    def maybe_batch_norm(self, x, probability=0.3):
        if isinstance(channels := x.shape[1], str) or not self.chance(probability):
            return x
        variance = self.constant(self.numbers.choice([0, 1e-4, 0.3, 1, 2.5, 900], channels))
        return self.step("batch_norm", x, *(self.vector(channels) for _ in range(3)), variance, epsilon=0.001)

    def norm(self, x):
        if isinstance(width := x.shape[-1], str) or self.chance(0.2):
            return self.maybe_batch_norm(x, 1)
        if self.chance(0.4):
            return self.step("rms_norm", x, self.vector(width), epsilon=0.0001)
        return self.step("layer_norm", x, self.vector(width), self.vector(width), epsilon=0.0001)

    def sensitive(self, x):
        """An op that turns a small error into a large one."""
        op = self.rng.choice(
            ["at_least", "greater", "equal", "floor", "round", "sqrt", "sqrt", "argmax", "argmax"]
        )
        if op == "argmax":
            return self.step(op, x, axis=self.axis(x))
        if op in ("floor", "round", "sqrt"):
            return self.step(op, x)
        if self.chance(0.25):
            return self.step(op, x, self.reduced("largest", x, {self.axis(x)}))
        return self.step(op, x, self.constant(self.rng.choice([0, 0, 1])))
