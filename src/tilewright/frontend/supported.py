"""Refuses valid MLIR that no target can run, before any pass meets it."""

from xdsl.dialects.builtin import (
    FunctionType,
    IntegerAttr,
    ModuleOp,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.ir import Attribute

from tilewright.dialects.flow import DispatchTensorType
from tilewright.dialects.syntax.numbers import COMPLEX, INNER_DTYPES
from tilewright.elements import FLOATS, INTEGERS
from tilewright.frontend.verify import types_in
from tilewright.ir.passes import error_at, walk
from tilewright.ir.types import element_name

_ELEMENTS = {*FLOATS, *INTEGERS, *INNER_DTYPES}


def require_supported(module: ModuleOp) -> None:
    seen: set[int] = set()
    for op in walk(module):
        for type in types_in(op):
            if id(type) not in seen:
                seen.add(id(type))
                if (problem := _problem(type)) is not None:
                    raise error_at(op, f"cannot compile the type {type}: {problem}")
        if isinstance(op, ModuleOp) and op.parent_op() is module:
            raise error_at(op, "cannot compile 'builtin.module': modules do not nest")
        mode = op.properties.get("roundingmode")
        if isinstance(mode, IntegerAttr) and mode.value.data != 0 and not op.name.endswith("truncf"):
            raise error_at(op, f"'{op.name}' can only round to_nearest_even")


def _problem(type: Attribute) -> str | None:
    if isinstance(type, FunctionType):
        return next(filter(None, map(_problem, (*type.inputs, *type.outputs))), None)
    if isinstance(type, DispatchTensorType):
        return _problem(type.tensor)
    if isinstance(type, UnrankedTensorType | UnrankedMemRefType):
        return _problem(type.element_type)
    if isinstance(type, VectorType) and type.get_num_scalable_dims():
        return "it is scalable"
    if isinstance(type, VectorType) and element_name(type) in INNER_DTYPES:
        return "its elements can only be scalars, or in a tensor or a memref"
    if element_name(type) not in _ELEMENTS and type.name != "util.buffer":
        listed = ", ".join([*FLOATS, *INTEGERS])
        return f"the element types are {listed}, other signless integers up to i64, and {COMPLEX}"
    return None
