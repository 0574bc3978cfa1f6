"""The ops Tilewright knows: xDSL's own, and ours where xDSL lacks or misreads one."""

from functools import cache
from importlib import import_module

from xdsl.context import Context
from xdsl.ir import Operation

_DIALECTS = {
    "builtin": ("xdsl.dialects.builtin", "Builtin"),
    "func": ("xdsl.dialects.func", "Func"),
    "arith": ("xdsl.dialects.arith", "Arith"),
    "math": ("xdsl.dialects.math", "Math"),
    "tensor": ("xdsl.dialects.tensor", "Tensor"),
    "memref": ("xdsl.dialects.memref", "MemRef"),
    "scf": ("xdsl.dialects.scf", "Scf"),
    "cf": ("xdsl.dialects.cf", "Cf"),
    "affine": ("xdsl.dialects.affine", "Affine"),
    "vector": ("xdsl.dialects.vector", "Vector"),
    "linalg": ("tilewright.dialects.linalg", "Linalg"),
    "hal": ("tilewright.dialects.hal", "Hal"),
    "flow": ("tilewright.dialects.flow", "Flow"),
    "tw": ("tilewright.dialects.tw", "Tw"),
}


def new_context(allow_unregistered: bool = False) -> Context:
    """A context that imports each dialect when a program first uses it."""
    context = Context(allow_unregistered=allow_unregistered)
    for name, (module, attribute) in _DIALECTS.items():
        context.register_dialect(name, lambda m=module, a=attribute: getattr(import_module(m), a))
    return context


_CONTEXT = new_context()


@cache
def op_class(name: str) -> type[Operation]:
    return _CONTEXT.get_op(name)
