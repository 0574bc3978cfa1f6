"""A module in the interpreter, behind the interface that every target has."""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import MemRefType, ModuleOp, NoneAttr
from xdsl.ir import Attribute

from tilewright.elements import Array, as_declared, as_parts
from tilewright.errors import Error
from tilewright.reference.buffers import Buffer, elements, row_major
from tilewright.reference.interpreter import Frame, Program
from tilewright.reference.numbers import storage
from tilewright.runtime.signature import Signature, ValueType


def _passed(argument: Array, type: Attribute, declared: ValueType) -> Array | Buffer:
    """A memref is the caller's own memory, unless its type asks for another layout."""
    array = as_parts(np.asarray(argument)).view(storage(type))
    if not isinstance(type, MemRefType):
        return array
    is_written = declared.kind == "memref"
    if not isinstance(type.layout, NoneAttr):
        return Buffer.holding(array, type, is_written)
    base = array.reshape(-1)
    base.flags.writeable &= is_written
    return Buffer(base, 0, array.shape, row_major(array.shape))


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
        values = list(map(_passed, arguments, types, signature.arguments))
        try:
            with np.errstate(all="ignore"):
                results = Frame(self.program).call(function, values)
            arrays = [np.array(elements(result), order="C") for result in results]
        except RecursionError:
            raise Error(f"calls in @{name} nest too deeply for the reference interpreter") from None
        except MemoryError:
            raise Error(f"out of memory for the results of @{name}") from None
        for argument, value, declared in zip(arguments, values, signature.arguments):
            if declared.kind == "memref" and not np.may_share_memory(argument, elements(value)):
                argument[...] = elements(value).view(argument.dtype)
        return [as_declared(array, type.element) for array, type in zip(arrays, signature.results)]
