"""Refuses valid MLIR that no target can run, before any pass meets it."""

from xdsl.dialects.builtin import (
    FunctionType,
    IntegerAttr,
    ModuleOp,
    NoneAttr,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.ir import Attribute

from tilewright.elements import DTYPES
from tilewright.frontend.verify import types_in
from tilewright.ir.passes import error_at, walk
from tilewright.ir.types import element_name


def require_supported(module: ModuleOp) -> None:
    seen: set[int] = set()
    for op in walk(module):
        for type in types_in(op):
            if id(type) not in seen:
                seen.add(id(type))
                if (problem := _problem(type)) is not None:
                    raise error_at(op, f"cannot compile the type {type}: {problem}")
        mode = op.properties.get("roundingmode")
        if isinstance(mode, IntegerAttr) and mode.value.data != 0 and not op.name.endswith("truncf"):
            raise error_at(op, f"'{op.name}' can only round to_nearest_even")


def _problem(type: Attribute) -> str | None:
    if isinstance(type, FunctionType):
        return next(filter(None, map(_problem, (*type.inputs, *type.outputs))), None)
    if type.name == "flow.dispatch.tensor":
        return _problem(type.tensor)  # type: ignore[attr-defined]
    if isinstance(type, UnrankedTensorType | UnrankedMemRefType):
        return "it has no rank"
    if isinstance(type, TensorType) and not isinstance(type.encoding, NoneAttr):
        return "it has an encoding"
    if isinstance(type, VectorType) and type.get_num_scalable_dims():
        return "it is scalable"
    if element_name(type) not in DTYPES and type.name != "util.buffer":
        return f"the element types are {', '.join(DTYPES)}"
    return None
