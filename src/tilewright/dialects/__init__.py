"""The ops Tilewright knows: xDSL's own, and ours where xDSL lacks or misreads one."""

from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from xdsl.context import Context
from xdsl.ir import Dialect, Operation

DIALECTS = (
    *("builtin", "func", "arith", "index", "math", "complex", "tensor", "memref", "bufferization", "vector"),
    *("scf", "cf", "affine", "linalg", "ml_program", "ub", "tm_tensor", "iree_linalg_ext", "util", "check"),
    *("flow", "hal", "tw", "vmvx", "aie"),
)
"""Each is a module here that lists its `OPS`, and its `ATTRIBUTES` if it has any."""

RENAMED = {
    "arith.maximumnumf": "arith.maxnumf",
    "arith.minimumnumf": "arith.minnumf",
    "bufferization.to_memref": "bufferization.to_buffer",
    "iree_tensor_ext.bitcast": "flow.tensor.bitcast",
    "iree_tensor_ext.dispatch.tensor": "flow.dispatch.tensor",
    "iree_tensor_ext.dispatch.tensor.load": "flow.dispatch.tensor.load",
    "iree_tensor_ext.dispatch.tensor.store": "flow.dispatch.tensor.store",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
    "util.call": "func.call",
    "util.func": "func.func",
    "util.return": "func.return",
}
"""Ops and types that are read under another name: that of another release, or of an equal op."""


def _module(dialect: str) -> ModuleType:
    return import_module(f"{__name__}.{dialect.removeprefix('iree_')}")


@cache
def ops_in(dialect: str) -> dict[str, Any]:
    """Each op's class, or else the `Deferred` that makes it."""
    return {op.name: op for op in _module(dialect).OPS} if dialect in DIALECTS else {}


@cache
def op_class(name: str) -> type[Operation]:
    op = ops_in(name.partition(".")[0])[name]
    return op if isinstance(op, type) else op.make()


class LazyContext(Context):
    """Imports a dialect, and makes the class of an op, only when a program uses it."""

    def __init__(self) -> None:
        def attributes(name: str) -> Dialect:
            return Dialect(name, [], getattr(_module(name), "ATTRIBUTES", []))

        # Attributes of unknown dialects are only metadata, so anything goes here. The reader refuses
        # unknown ops and types.
        super().__init__(allow_unregistered=True)
        for name in DIALECTS:
            self.register_dialect(name, partial(attributes, name))

    def get_optional_op(self, name: str, **options: Any) -> type[Operation] | None:
        if name not in self._loaded_ops and name in ops_in(name.partition(".")[0]):
            return op_class(name)
        return super().get_optional_op(name, **options)
