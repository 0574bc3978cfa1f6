"""The `bufferization` dialect: where tensors and memrefs meet."""

from collections.abc import Sequence

from xdsl.dialects import bufferization
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import operand_def

from tilewright.dialects.syntax.codecs import Flag
from tilewright.dialects.syntax.define import amend, define
from tilewright.dialects.syntax.template import Parsed, Template, same_as


def _tensor_like_memref(parsed: Parsed) -> Sequence[Attribute]:
    """MLIR 19 states only the memref's type."""
    (type,) = parsed.types["memref"]
    if not isinstance(type, MemRefType):
        parsed.parser.raise_error(f"expected a memref type, but got {type}")
    return [TensorType(type.element_type, type.shape)]


class _ToBufferSyntax(Template):
    def complete(self, parsed: Parsed) -> None:
        if "memref" not in parsed.types:
            parsed.types["memref"] = parsed.types["tensor"]
            parsed.types["tensor"] = _tensor_like_memref(parsed)


_FLAGS = {name: Flag(name) for name in ("restrict", "writable", "read_only")}

Bufferization = Dialect(
    "bufferization",
    [
        amend(
            bufferization.AllocTensorOp,
            Template(
                "(%dynamic_sizes)| copy(%copy)|| size_hint = %size_hint| attributes : type(tensor)",
                copy=same_as("tensor"),
            ),
            optional=["memory_space"],
        ),
        amend(
            bufferization.CloneOp,
            Template("%input attributes : type(input) to type(output)"),
            any_type=["input", "output"],
        ),
        amend(
            bufferization.MaterializeInDestinationOp,
            Template("%source in| $restrict|| $writable| %dest attributes : signature", **_FLAGS),
            any_type=["source", "dest", "result"],
        ),
        amend(
            bufferization.ToBufferOp,
            _ToBufferSyntax("%tensor| $read_only| attributes : type(tensor)| to type(memref)|", **_FLAGS),
            any_type=["tensor", "memref"],
        ),
        amend(
            bufferization.ToTensorOp,
            Template(
                "%memref| $restrict|| $writable| attributes : type(memref)| to type(tensor)|",
                tensor=_tensor_like_memref,
                **_FLAGS,
            ),
            any_type=["tensor", "memref"],
        ),
        define(
            "bufferization.dealloc_tensor",
            Template("%tensor attributes : type(tensor)"),
            tensor=operand_def(TensorType),
        ),
    ],
)
