"""A module in the interpreter, behind the interface that every target has."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import MemRefType, ModuleOp

from tilewright.elements import DTYPES, Array
from tilewright.errors import Error
from tilewright.reference.buffers import Buffer, elements
from tilewright.reference.interpreter import Frame, Program
from tilewright.reference.numbers import storage
from tilewright.runtime.signature import Signature


class Interpreted:
    def __init__(self, module: ModuleOp, signatures: Mapping[str, Signature], program: Program | None = None):
        self.signatures = signatures
        self.program = program or Program(module)
        with np.errstate(all="ignore"):
            for op in module.ops:
                if op.name == "util.initializer":
                    Frame(self.program).run(op.regions[0], [])

    def invoke(self, name: str, arguments: Sequence[Array]) -> list[Array]:
        function, signature = self.program.symbols[name], self.signatures[name]
        types = function.regions[0].blocks[0].arg_types
        values: list[Array | Buffer] = []
        for argument, type, declared in zip(arguments, types, signature.arguments):
            array = np.asarray(argument).view(storage(type))
            is_memref = isinstance(type, MemRefType)
            values.append(Buffer.holding(array, type, declared.kind == "memref") if is_memref else array)
        try:
            with np.errstate(all="ignore"):
                results = Frame(self.program).call(function, values)
            arrays = [np.array(elements(result), order="C") for result in results]
        except RecursionError:
            raise Error(f"calls in @{name} nest too deeply for the reference interpreter") from None
        except MemoryError:
            raise Error(f"out of memory for the results of @{name}") from None
        for argument, value, declared in zip(arguments, values, signature.arguments):
            if declared.kind == "memref" and argument.flags.writeable:
                argument[...] = elements(value).view(argument.dtype)
        return [array.view(DTYPES[type.element]) for array, type in zip(arrays, signature.results)]
