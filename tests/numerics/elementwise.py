"""Runs scalar ops over arrays, many to one compiled module."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import tilewright
from tilewright.elements import DTYPES


@dataclass(frozen=True)
class Kernel:
    body: str
    """Ops that take %a, %b and %c, and define %r."""
    inputs: tuple[str, ...]
    output: str

    @staticmethod
    def of(op, type, arity=1):
        return Kernel(f"%r = {op} {', '.join(['%a', '%b', '%c'][:arity])} : {type}", (type,) * arity, type)

    @staticmethod
    def cast(op, source, target, mode=""):
        return Kernel(f"%r = {op} %a {mode} : {source} to {target}", (source,), target)

    def function(self, name, size):
        tensors = [f"tensor<{size}x{type}>" for type in self.inputs]
        result = f"tensor<{size}x{self.output}>"
        maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(tensors) + 1))
        return f"""
func.func @{name}({", ".join(f"%in{i}: {type}" for i, type in enumerate(tensors))}) -> {result} {{
  %empty = tensor.empty() : {result}
  %result = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
      ins({", ".join(f"%in{i}" for i in range(len(tensors)))} : {", ".join(tensors)}) outs(%empty : {result}) {{
  ^bb0({", ".join(f"%{name}: {type}" for name, type in zip("abc", self.inputs))}, %old: {self.output}):
    {self.body}
    linalg.yield %r : {self.output}
  }} -> {result}
  return %result : {result}
}}"""


def compile_kernels(kernels, cpu="host", size=1024):
    """A function over arrays for each kernel of a dictionary, under the same key.

    It works `size` elements at a time: without a ragged end there is half as much code to compile.
    """
    source = "\n".join(kernel.function(f"kernel{i}", size) for i, kernel in enumerate(kernels.values()))
    module = tilewright.compile(source, cpu=cpu, threads=1, cache=False)

    def run(name, *arrays):
        count = len(arrays[0])
        pieces = zip(*(np.resize(array, (-(-count // size), size)) for array in arrays))
        return np.concatenate([module[name](*piece) for piece in pieces])[:count]

    return {key: partial(run, f"kernel{i}") for i, key in enumerate(kernels)}


def every_value(type):
    """Each bit pattern of a float of at most 16 bits."""
    dtype = DTYPES[type]
    width = 16 if dtype.itemsize == 2 else int(type[1])
    return np.arange(2**width).astype(f"uint{8 * dtype.itemsize}").view(dtype)


def assert_same(actual, expected, *inputs):
    """Equal bit for bit, but for the sign and payload of a NaN."""
    assert actual.dtype == expected.dtype
    bits = f"uint{8 * actual.itemsize}"
    with np.errstate(invalid="ignore"):
        differs = (actual.view(bits) != expected.view(bits)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not differs.any(), [array[differs][:5] for array in (*inputs, actual, expected)]
