"""Rules of functions, globals and the ops that refer to them."""

from collections.abc import Mapping
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr, TensorType, UnitAttr
from xdsl.ir import Operation, TypedAttribute
from xdsl.traits import SymbolTable

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.linalg.structured import compatible
from tilewright.dialects.syntax.codecs import VISIBILITY
from tilewright.frontend.verifier.common import need, rule, same_types
from tilewright.frontend.verifier.control import exits
from tilewright.ir.types import element_type, shape_of, static_shape

REFERENCES = {
    "func.call": ("callee", "func.func"),
    "func.constant": ("value", "func.func"),
    "hal.dispatch": ("function", "func.func"),
    "hal.executable.export": ("function", "func.func"),
    "memref.get_global": ("name", "memref.global"),
    "ml_program.global_load": ("global", "ml_program.global"),
    "ml_program.global_load_const": ("global", "ml_program.global"),
    "ml_program.global_store": ("global", "ml_program.global"),
    "util.global.load": ("global", "util.global"),
    "util.global.store": ("global", "util.global"),
}
"""For each op that names a symbol: the property that does, and the op that must define it."""


def symbol_name(op: Operation) -> str | None:
    name = op.properties.get("sym_name")
    return name.data if isinstance(name, StringAttr) else None


def check_reference(op: Operation, symbols: Mapping[str, Operation]) -> None:
    property, kind = REFERENCES[op.name]
    reference: Any = op.properties[property]
    target: Any = symbols.get(reference.string_value())
    need(target is not None, "refers to {}, which is not defined", reference)
    need(target.name == kind, "refers to {}, which is no '{}'", reference, kind)
    if isinstance(op, func.CallOp):
        same_types(op.operand_types, target.function_type.inputs.data, "arguments")
        same_types(op.result_types, target.function_type.outputs.data, "results")
    elif op.name == "func.constant":
        same_types(op.result_types, [target.function_type], "a result")
    elif kind == "func.func":
        need(
            not target.function_type.inputs and not target.function_type.outputs,
            "needs a function of () -> ()",
        )
    else:
        same_types([*op.operand_types, *op.result_types], [target.type], "a value")
    if op.name.endswith("store") and "is_mutable" not in target.properties:
        need(_in_initializer(op), "writes to {}, which is not mutable", reference)


def _in_initializer(op: Operation | None) -> bool:
    """A private function may be called from one."""
    while op is not None and op.name not in ("util.initializer", "func.func"):
        op = op.parent_op()
    return op is not None and (op.name == "util.initializer" or "sym_visibility" in op.properties)


@rule("func.func memref.global util.global ml_program.global util.initializer")
def _definition(op: Operation) -> None:
    parent = op.parent_op()
    need(parent is not None and parent.has_trait(SymbolTable), "belongs at the top of a module")
    visibility = op.properties.get("sym_visibility", StringAttr("public"))
    need(visibility in tuple(map(StringAttr, VISIBILITY.words)), "has the visibility {}", visibility)


@rule("func.func")
def _function(op: Any) -> None:
    type = op.function_type
    for attributes, types in ((op.arg_attrs, type.inputs), (op.res_attrs, type.outputs)):
        need(
            attributes is None or len(attributes) == len(types),
            "needs attributes for each argument or result",
        )
    if op.body.blocks:
        same_types(op.body.blocks[0].arg_types, type.inputs.data, "block arguments")
        exits(op.body, "func.return", type.outputs.data)


@rule("func.return")
def _return(op: Operation) -> None:
    parent: Any = op.parent_op()
    need(parent.name in ("func.func", "util.initializer"), "cannot leave an '{}'", parent.name)
    expected = parent.function_type.outputs.data if isinstance(parent, func.FuncOp) else []
    same_types(op.operand_types, expected, "values")


@rule("func.call_indirect")
def _call_indirect(op: Any) -> None:
    same_types(op.operand_types[1:], op.callee.type.inputs.data, "arguments")
    same_types(op.result_types, op.callee.type.outputs.data, "results")


@rule("util.initializer")
def _initializer(op: Any) -> None:
    need(op.body.blocks and not op.body.blocks[0].args, "needs a block with no arguments")
    exits(op.body, "func.return", [])


@rule("memref.global")
def _memref_global(op: Any) -> None:
    need(static_shape(op.type) is not None, "needs a static shape, not {}", op.type)
    value = op.properties.get("initial_value", UnitAttr())
    expected = TensorType(op.type.element_type, op.type.shape)
    fits = isinstance(value, UnitAttr) or (isinstance(value, ArrayElementsAttr) and value.type == expected)
    need(fits, "needs an initial value of {}", expected)


@rule("util.global ml_program.global")
def _global(op: Any) -> None:
    value = op.properties.get("initial_value", op.properties.get("value"))
    if isinstance(value, TypedAttribute):
        stated = value.get_type()
        fits = element_type(stated) == element_type(op.type) and compatible(
            shape_of(stated), shape_of(op.type)
        )
        need(fits and stated.name == op.type.name, "has an initial value of {}, not {}", stated, op.type)
