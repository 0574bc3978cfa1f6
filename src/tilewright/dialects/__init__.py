"""The ops Tilewright knows: xDSL's own, and ours where xDSL lacks or misreads one."""

from functools import cache, partial
from importlib import import_module

from xdsl.context import Context
from xdsl.ir import Dialect, Operation

_DIALECTS = {
    "builtin": ("xdsl.dialects.builtin", "Builtin"),
    "func": ("tilewright.dialects.func", "Func"),
    "arith": ("tilewright.dialects.arith", "Arith"),
    "index": ("tilewright.dialects.index", "IndexDialect"),
    "math": ("tilewright.dialects.math", "Math"),
    "tensor": ("tilewright.dialects.tensor", "Tensor"),
    "memref": ("tilewright.dialects.memref", "MemRef"),
    "scf": ("tilewright.dialects.scf", "Scf"),
    "cf": ("tilewright.dialects.cf", "Cf"),
    "affine": ("tilewright.dialects.affine", "Affine"),
    "vector": ("tilewright.dialects.vector", "Vector"),
    "bufferization": ("tilewright.dialects.bufferization", "Bufferization"),
    "ml_program": ("tilewright.dialects.ml_program", "MlProgram"),
    "ub": ("tilewright.dialects.ub", "Ub"),
    "linalg": ("tilewright.dialects.linalg", "Linalg"),
    "tm_tensor": ("tilewright.dialects.tm_tensor", "TmTensor"),
    "iree_linalg_ext": ("tilewright.dialects.linalg_ext", "LinalgExt"),
    "complex": ("tilewright.dialects.complex", "Complex"),
    "util": ("tilewright.dialects.util", "Util"),
    "check": ("tilewright.dialects.check", "Check"),
    "flow": ("tilewright.dialects.flow", "Flow"),
    "hal": ("tilewright.dialects.hal", "Hal"),
    "tw": ("tilewright.dialects.tw", "Tw"),
    "vmvx": ("tilewright.dialects.vmvx", "Vmvx"),
    "aie": ("tilewright.dialects.aie", "Aie"),
}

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


def new_context(allow_unregistered: bool = False) -> Context:
    """A context that imports each dialect when a program first uses it."""
    context = Context(allow_unregistered=allow_unregistered)
    for name, (module, attribute) in _DIALECTS.items():
        context.register_dialect(name, partial(_load, module, attribute))
    return context


def _load(module: str, attribute: str) -> Dialect:
    dialect: Dialect = getattr(import_module(module), attribute)
    return dialect


@cache
def op_class(name: str) -> type[Operation]:
    # A context loads dialects without a lock, so threads cannot share one.
    dialect = _load(*_DIALECTS[name.partition(".")[0]])
    return {op.name: op for op in dialect.operations}[name]
