"""The `bufferization` dialect: where tensors and memrefs meet."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import bufferization
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Attribute

from tilewright.dialects.syntax.codecs import Flag
from tilewright.dialects.syntax.define import amend, define
from tilewright.dialects.syntax.template import Parsed, same_as


def _tensor_like_memref(parsed: Parsed) -> Sequence[Attribute]:
    """MLIR 19 states only the memref's type."""
    (type,) = parsed.types["memref"]
    if not isinstance(type, MemRefType):
        parsed.parser.raise_error(f"expected a memref type, but got {type}")
    return [TensorType(type.element_type, type.shape)]


def _to_buffer_types(parsed: Parsed) -> None:
    if "memref" not in parsed.types:
        parsed.types["memref"] = parsed.types["tensor"]
        parsed.types["tensor"] = _tensor_like_memref(parsed)


_FLAGS: dict[str, Any] = {name: Flag(name) for name in ("restrict", "writable", "read_only")}

OPS = [
    amend(
        bufferization.AllocTensorOp,
        "(%dynamic_sizes)| copy(%copy)|| size_hint = %size_hint| attributes : type(tensor)",
        copy=same_as("tensor"),
        optional=["memory_space"],
    ),
    amend(
        bufferization.CloneOp, "%input attributes : type(input) to type(output)", any_type=["input", "output"]
    ),
    amend(
        bufferization.MaterializeInDestinationOp,
        "%source in| $restrict|| $writable| %dest attributes : signature",
        **_FLAGS,
        any_type=["source", "dest", "result"],
    ),
    amend(
        bufferization.ToBufferOp,
        "%tensor| $read_only| attributes : type(tensor)| to type(memref)|",
        complete=_to_buffer_types,
        **_FLAGS,
        any_type=["tensor", "memref"],
    ),
    amend(
        bufferization.ToTensorOp,
        "%memref| $restrict|| $writable| attributes : type(memref)| to type(tensor)|",
        tensor=_tensor_like_memref,
        **_FLAGS,
        any_type=["tensor", "memref"],
    ),
    define("bufferization.dealloc_tensor", "tensor:tensor", "%tensor attributes : type(tensor)"),
]
