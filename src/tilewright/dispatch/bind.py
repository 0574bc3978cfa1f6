"""Pass intermediates as the workspace and an offset, and keep only the push constants that vary.

Before:  %p = memref.view %w[%c256][]
         hal.dispatch @d bindings(%a, %p) constants(%c0, %c0)

After:   hal.dispatch @d bindings(%a, %w) constants(%c256)

A push constant that is the same constant in every call is written into the dispatch instead.
"""

from collections import defaultdict

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i64
from xdsl.ir import OpResult

from tilewright.dialects import hal, tw
from tilewright.ir.builder import Builder, replace, segments
from tilewright.ir.constants import constant_attribute
from tilewright.ir.forms.structure import attribute_key
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.program import dispatch_functions
from tilewright.ir.surgery import replace_operand, touch

BOUND_BY_NUMBER = "tw.offsets"
"""Marks a call whose push constant `i` is still the byte offset of its binding `i`."""


class BindWorkspace(Pass):
    name = "bind-workspace"

    def run(self, module: ModuleOp) -> None:
        calls: dict[str, list[hal.DispatchOp]] = defaultdict(list)
        for call in ops_of(module, hal.DispatchOp):
            calls[call.function.root_reference.data].append(call)
            if call.attributes.pop(BOUND_BY_NUMBER, None) is not None:
                _bind(call)
        exports = {op.function.root_reference.data: op for op in module.ops if isinstance(op, hal.ExportOp)}
        for function in dispatch_functions(module):
            if own := calls[function.sym_name.data]:
                count = _inline_constants(function, own)
                exports[function.sym_name.data].constant_count = IntegerAttr(count, i64)


def _bind(call: hal.DispatchOp) -> None:
    count = len(call.bindings)
    for number, binding in enumerate(list(call.bindings)):
        if isinstance(view := binding.owner, memref.ViewOp) and isinstance(view.source.owner, tw.WorkspaceOp):
            replace_operand(call, number, view.source)
            replace_operand(call, count + number, view.byte_shift)


def _inline_constants(function: func.FuncOp, calls: list[hal.DispatchOp]) -> int:
    """Returns how many push constants remain."""
    passed = [
        [constant_attribute(value) for value in values] for values in zip(*(call.constants for call in calls))
    ]
    varying = [
        ordinal
        for ordinal, attributes in enumerate(passed)
        if None in attributes
        or len({attribute_key(attribute) for attribute in attributes if attribute is not None}) > 1
    ]
    for load in ops_of(function, hal.ConstantLoadOp):
        ordinal = load.ordinal.value.data
        if ordinal in varying:
            load.ordinal = IntegerAttr(varying.index(ordinal), i64)
        elif (value := passed[ordinal][0]) is not None:
            replace(
                load,
                Builder.before(load).op("arith.constant", [], load.result_types, {"value": value}).results,
            )
    for call in calls:
        bindings, constants = list(call.bindings), list(call.constants)
        call.operands = bindings + [constants[ordinal] for ordinal in varying]
        for pushed in constants:
            if isinstance(pushed, OpResult):
                touch(pushed.op)
        call.properties.update(segments(len(bindings), len(varying)))
    return len(varying)
