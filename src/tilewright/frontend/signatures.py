"""Record the types and argument names that each public function declares.

Before:  func.func @f(%image: tensor<4xui8>) -> f32
After:   func.func @f(%image: tensor<4xui8>) -> f32
             attributes {tw.signature = {type = (tensor<4xui8>) -> f32, names = ["image"]}}

Later passes drop the signs of integers and turn tensors into memrefs; callers still see what was declared.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    MemRefType,
    ModuleOp,
    StringAttr,
    TensorType,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from tilewright.dialects import hal
from tilewright.elements import DTYPES, FLOATS, INTEGERS
from tilewright.ir.passes import Pass, error_at, ops_of
from tilewright.ir.types import element_name, shape_of
from tilewright.runtime.signature import Signature, ValueType

SIGNATURE = "tw.signature"
_DESCRIPTION = "tw.description"


class RecordSignatures(Pass):
    name = "record-signatures"

    def run(self, module: ModuleOp) -> None:
        for function in public_functions(module):
            type, names = declared(function)
            _signature(function)  # Refuses the types that no caller could pass.
            declare(function, type, names)


def declare(function: Operation, type: FunctionType, names: Sequence[str]) -> None:
    function.attributes[SIGNATURE] = DictionaryAttr(
        {"type": type, "names": ArrayAttr(map(StringAttr, names))}
    )


def describe(module: ModuleOp, result_names: Sequence[str], model: Mapping[str, Any] = {}) -> ModuleOp:
    """Gives an imported model's function these two fields of its `Signature`. No pass reads them."""
    [function] = public_functions(module)
    function.attributes[_DESCRIPTION] = StringAttr(json.dumps({"result_names": result_names, "model": model}))
    return module


def public_functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp) and is_public(op) and op.body.first_block]


def compiled_dispatches(module: ModuleOp) -> list[FuncOp]:
    """The functions that a `hal.dispatch` calls, in a module that has been through the dispatch stage."""
    if not any(isinstance(op, hal.ExportOp) for op in module.ops):
        return []
    called = {op.function.root_reference for op in ops_of(module, hal.DispatchOp)}
    return [op for op in module.ops if isinstance(op, FuncOp) and op.sym_name in called]


def is_public(function: FuncOp) -> bool:
    return function.sym_visibility is None or function.sym_visibility.data == "public"


def signatures_of(module: ModuleOp) -> dict[str, Signature]:
    """The public functions of a module, before or after any stage."""
    return {function.sym_name.data: _signature(function) for function in public_functions(module)}


def argument_name(function: FuncOp, position: int) -> str:
    recorded = function.attributes.get(SIGNATURE)
    if isinstance(recorded, DictionaryAttr) and isinstance(names := recorded.data.get("names"), ArrayAttr):
        name = names.data[position] if position < len(names.data) else None
        if isinstance(name, StringAttr):
            return name.data
    return declared(function)[1][position]


def declared(function: FuncOp) -> tuple[FunctionType, Sequence[str]]:
    recorded = function.attributes.get(SIGNATURE)
    if recorded is None:
        hints = [argument.name_hint for argument in function.body.blocks[0].args]
        counts = Counter(hints)
        return function.function_type, [
            hint if hint and counts[hint] == 1 else f"arg{position}" for position, hint in enumerate(hints)
        ]
    entries = recorded.data if isinstance(recorded, DictionaryAttr) else {}
    type, names = entries.get("type"), entries.get("names")
    if not (
        isinstance(type, FunctionType)
        and isinstance(names, ArrayAttr)
        and all(isinstance(name, StringAttr) for name in names)
        and len(names) == len(type.inputs)
    ):
        raise error_at(function, f"{SIGNATURE} does not describe @{function.sym_name.data}")
    return type, [cast(StringAttr, name).data for name in names]


def _signature(function: FuncOp) -> Signature:
    def value_type(type: Attribute) -> ValueType:
        shaped = isinstance(type, TensorType | MemRefType)
        # Only an importer gives a function the parts of complex numbers that it declares.
        allowed = DTYPES if SIGNATURE in function.attributes else FLOATS | INTEGERS
        if (element_name(type) if shaped else str(type)) not in allowed:
            raise error_at(function, f"the public function @{name} cannot take or return {type}")
        if not shaped:
            return ValueType(str(type), (), "scalar")
        return ValueType(
            element_name(type), shape_of(type), "tensor" if isinstance(type, TensorType) else "memref"
        )

    name = function.sym_name.data
    type, names = declared(function)
    arguments, results = (tuple(map(value_type, each)) for each in (type.inputs, type.outputs))
    text = cast(StringAttr, function.attributes.get(_DESCRIPTION, StringAttr("{}"))).data
    try:
        return Signature(name, tuple(names), arguments, results, **json.loads(text))
    except (TypeError, ValueError):
        raise error_at(function, f"{_DESCRIPTION} does not describe @{name}") from None
