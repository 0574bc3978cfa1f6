"""Writes small tensor programs, and runs or lowers them."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tilewright
from tilewright import pipeline
from tilewright.elements import DTYPES
from tilewright.frontend.parse import parse
from tilewright.frontend.verify import verify
from tilewright.ir.passes import walk
from tilewright.options import Options

WORKLOADS = Path(__file__).parent.parent / "benchmarks" / "workloads"
ELEMENTS = {
    np.dtype(dtype): name for name, dtype in reversed(DTYPES.items()) if name[0] in "ifb" and name != "index"
}


def whole_numbers(*shape, element="f32", limit=4):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-limit, limit, shape).astype(DTYPES[element])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    element: str

    @property
    def type(self):
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element}>"


def _typed(tensors):
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"


class Program:
    """A function @main, built op by op."""

    def __init__(self):
        self.parameters, self.arguments, self.lines = [], [], []
        self._names = (f"%v{number}" for number in itertools.count())

    def argument(self, array):
        self.parameters.append(Tensor(next(self._names), array.shape, ELEMENTS[array.dtype]))
        self.arguments.append(array)
        return self.parameters[-1]

    def op(self, shape, element, text):
        """In `text`, RESULT stands for the result's type."""
        result = Tensor(next(self._names), tuple(shape), element)
        self.lines.append(f"{result.name} = {text.replace('RESULT', result.type)}")
        return result

    def constant(self, array):
        text = f'arith.constant dense<"0x{array.tobytes().hex()}"> : RESULT'
        return self.op(array.shape, ELEMENTS[array.dtype], text)

    def full(self, shape, element, number=0):
        literal = int(number) if element[0] == "i" else float(number)
        return self.op(shape, element, f"arith.constant dense<{literal}> : RESULT")

    def named(self, name, inputs, shape, element=None, attributes="", suffix="-> RESULT"):
        start = self.full(shape, element or inputs[0].element)
        text = f"linalg.{name} {attributes} ins({_typed(inputs)}) outs({_typed([start])}) {suffix}"
        return self.op(shape, start.element, text)

    def matmul(self, left, right, element=None):
        name = "matmul" if len(left.shape) == 2 else "batch_matmul"
        return self.named(name, [left, right], (*left.shape[:-1], right.shape[-1]), element)

    def conv(self, image, filters, stride=1):
        sides = [(size - taps) // stride + 1 for size, taps in zip(image.shape[2:], filters.shape[2:])]
        attributes = f"{{strides = dense<{stride}> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}}"
        return self.named(
            "conv_2d_nchw_fchw",
            [image, filters],
            (image.shape[0], filters.shape[0], *sides),
            None,
            attributes,
        )

    def generic(self, loops, inputs, body, element=None, start=0):
        """`loops` is as for `einsum`. The body has %a, %b, ... and %out, and defines %r."""
        sources, written = loops.split("->")
        sizes = {
            letter: size for own, t in zip(sources.split(","), inputs) for letter, size in zip(own, t.shape)
        }
        start = self.full([sizes[letter] for letter in written], element or inputs[0].element, start)
        maps = ", ".join(
            f"affine_map<({', '.join(sizes)}) -> ({', '.join(own)})>"
            for own in (*sources.split(","), written)
        )
        kinds = ", ".join('"parallel"' if letter in written else '"reduction"' for letter in sizes)
        elements = "".join(f"%{letter}: {t.element}, " for letter, t in zip("abcdefg", inputs))
        text = f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            ins({_typed(inputs)}) outs({_typed([start])}) {{
            ^bb0({elements}%out: {start.element}):
              {body}
              linalg.yield %r : {start.element}
            }} -> RESULT"""
        return self.op(start.shape, start.element, text)

    def softmax(self, x):
        output = self.full(x.shape, x.element)
        text = f"linalg.softmax dimension({len(x.shape) - 1}) ins({_typed([x])}) outs({_typed([output])}) -> RESULT"
        return self.op(x.shape, x.element, text)

    def insert(self, part, whole, offsets, strides=None):
        place = f"{list(offsets)} {list(part.shape)} {list(strides or [1] * len(offsets))}"
        return self.op(
            whole.shape,
            whole.element,
            f"tensor.insert_slice {part.name} into {whole.name}{place} : {part.type} into RESULT",
        )

    def extract(self, whole, offsets, shape):
        place = f"{list(offsets)} {list(shape)} {[1] * len(shape)}"
        return self.op(
            shape, whole.element, f"tensor.extract_slice {whole.name}{place} : {whole.type} to RESULT"
        )

    def text(self, *results):
        parameters = ", ".join(f"{t.name}: {t.type}" for t in self.parameters)
        body = "\n".join([*self.lines, f"return {_typed(results)}"])
        return f"func.func @main({parameters}) -> ({', '.join(t.type for t in results)}) {{\n{body}\n}}"

    def run(self, *results, **options):
        return tilewright.compile(self.text(*results), cache=False, **options).main(*self.arguments)


def lowered(source, until, **options):
    module = parse(source)
    pipeline.lower(module, Options(**options), until)
    verify(module)
    return module


def named(module, name):
    return [op for op in walk(module) if op.name == name]


def convolved(image, filters, stride=1):
    windows = np.lib.stride_tricks.sliding_window_view(image, filters.shape[2:], (2, 3))[
        :, :, ::stride, ::stride
    ]
    return np.einsum(
        "nchwij,fcij->nfhw", windows.astype(np.float64), filters.astype(np.float64), optimize=True
    )


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(-1, keepdims=True)
