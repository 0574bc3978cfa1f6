"""Runs a program on the VM and on the reference."""

import re

import numpy as np

import tilewright
from tilewright import pipeline
from tilewright.elements import DTYPES
from tilewright.frontend.parse import parse
from tilewright.options import Options
from tilewright.runtime.vm.kernel_calls import KERNELS


def bytecode(source: str) -> str:
    return pipeline.emit(parse(source), Options(target="vmvx"), "bytecode")


def kernels_of(source: str) -> list[str]:
    return re.findall(rf"^ +({'|'.join(KERNELS)})\b", bytecode(source), re.MULTILINE)


def outcome(source: str, arguments, **options) -> list[np.ndarray]:
    """The results, and then the arguments as the call left them."""
    copies = [np.array(argument) for argument in arguments]
    results = tilewright.compile(source, cache=False, **options).main(*copies)
    return [*(results if isinstance(results, tuple) else [results]), *copies]


def assert_agrees(source: str, *arguments, **options) -> None:
    actual = outcome(source, arguments, **({"target": "vmvx"} | options))
    for ours, theirs in zip(actual, outcome(source, arguments, target="reference"), strict=True):
        assert ours.dtype == theirs.dtype
        wide = np.int64 if ours.dtype.kind in "iu" else np.float64
        np.testing.assert_array_equal(ours.astype(wide), theirs.astype(wide), strict=True)


def integers(*shape: int, dtype=np.float32) -> np.ndarray:
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def generic(maps: str, iterators: str, operands: str, body: str, outputs: int = 1) -> str:
    """A function of one `linalg.generic` on memrefs. The body's arguments are %a, %b and so on."""
    shapes, (loops, *results) = operands.split(), maps.split(";")
    names = [f"%m{position}" for position in range(len(shapes))]
    types = [f"memref<{shape}>" for shape in shapes]
    letters = ["a", "b", "c", "d", *(f"e{position}" for position in range(len(shapes)))]
    elements = [f"%{name}: {re.sub(r'^([0-9?]+x)*', '', shape)}" for name, shape in zip(letters, shapes)]
    split = len(shapes) - outputs
    inputs = f"ins({', '.join(names[:split])} : {', '.join(types[:split])})" if split else ""
    return f"""func.func @main({", ".join(map("{}: {}".format, names, types))}) {{
      linalg.generic {{indexing_maps = [{", ".join(f"affine_map<({loops}) -> ({result})>" for result in results)}],
                      iterator_types = [{", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in iterators)}]}}
          {inputs} outs({", ".join(names[split:])} : {", ".join(types[split:])}) {{
      ^bb0({", ".join(elements)}):
        {body}
      }}
      return
    }}"""


def arguments_for(operands: str) -> list[np.ndarray]:
    parts = [shape.split("x") for shape in operands.split()]
    return [integers(*map(int, sizes), dtype=DTYPES[element]) for *sizes, element in parts]
