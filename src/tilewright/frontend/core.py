"""Check that only the ops of the core form remain. Any other is one that Tilewright cannot compile."""

from xdsl.dialects.builtin import ModuleOp

from tilewright.ir.passes import Pass, error_at, walk

CORE_DIALECTS = ("arith", "math", "vector", "check")

CORE_OPS = {
    "func": "func call return",
    "scf": "for if while condition yield",
    "cf": "assert",
    "affine": "apply min max",
    "linalg": "generic index yield",
    "tensor": "empty dim extract insert extract_slice insert_slice",
    "iree_linalg_ext": "scatter yield",
    "flow": "tensor.reshape",
    "util": "optimization_barrier",
    "bufferization": "to_tensor materialize_in_destination",
    "memref": (
        "alloc alloca dealloc global get_global load store copy dim cast subview view reinterpret_cast "
        "expand_shape collapse_shape transpose memory_space_cast extract_strided_metadata"
    ),
}

_CORE = {f"{dialect}.{name}" for dialect, names in CORE_OPS.items() for name in names.split()}

# A module that the dispatch stage printed may be read again.
_DISPATCH_PREFIXES = ("hal.", "flow.dispatch.", "tw.")


class RequireCoreForm(Pass):
    name = "require-core-form"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module)[1:]:
            if not is_core(op.name):
                raise error_at(op, f"cannot compile '{op.name}'{_REASONS.get(op.name, '')}")


def is_core(name: str) -> bool:
    return name in _CORE or name.partition(".")[0] in CORE_DIALECTS or name.startswith(_DISPATCH_PREFIXES)


_REASONS = {
    "func.call_indirect": ": the function it calls is not known at compile time",
    "func.constant": ": a function can only be called, or passed to one that is inlined",
    "builtin.unrealized_conversion_cast": ": it may only add or drop the sign of an integer type",
}
