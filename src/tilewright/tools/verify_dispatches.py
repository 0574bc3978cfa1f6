"""Finds the first dispatch that a target gets wrong.

The interpreter runs the host program. Each dispatch also runs alone on the target, on a copy of the
interpreter's buffers, so no error is handed on from one dispatch to the next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp, i8
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region

from tilewright import pipeline
from tilewright.dialects import hal
from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.frontend.signatures import signatures_of
from tilewright.ir.passes import location_of, ops_of
from tilewright.ir.types import memref_type
from tilewright.options import Options
from tilewright.reference.buffers import Buffer
from tilewright.reference.interpreter import Frame, Program, Value
from tilewright.reference.invoke import Interpreted
from tilewright.runtime.module import Module
from tilewright.runtime.signature import Signature
from tilewright.tools import compare
from tilewright.tools.outcome import outputs_of

_BYTES = memref_type([None], i8)
_ALIGNMENT = 64


class _Differs(Exception):
    pass


def first_wrong_dispatch(
    module: ModuleOp, options: Options, signature: Signature, arguments: Sequence[Array], allowance: float
) -> str | None:
    """Names it and says how it differs. `module` is in the `dispatch` form."""
    if not ops_of(module, hal.DispatchOp):
        return None
    program = _Comparing(module, Module(pipeline.build(_dispatches_alone(module), options)), allowance)
    try:
        outputs_of(Module(Interpreted(module, signatures_of(module), program)), signature, arguments)
    except _Differs as found:
        return str(found)
    return None


def _entry_name(call: hal.DispatchOp) -> str:
    return f"run_{call.function.root_reference.data}"


def _dispatches_alone(module: ModuleOp) -> ModuleOp:
    """A module with, in place of the host program, a function for each dispatch that only calls it."""
    alone = module.clone()
    calls: Mapping[str, hal.DispatchOp] = {_entry_name(call): call for call in ops_of(module, hal.DispatchOp)}
    for function in ops_of(alone, FuncOp):
        if ops_of(function, hal.DispatchOp) or function.sym_name.data in signatures_of(module):
            alone.body.block.erase_op(function)
    for name, call in calls.items():
        block = Block(arg_types=[*[_BYTES] * len(call.bindings), *call.constants.types])
        block.add_ops([call.clone(), ReturnOp()])
        assert block.first_op is not None
        block.first_op.operands = block.args
        alone.body.block.add_op(FuncOp(name, (block.arg_types, ()), Region(block)))
    return alone


def _aligned_copy(stored: Array) -> Array:
    room = np.empty(stored.size + _ALIGNMENT, np.int8)
    copy = room[-room.ctypes.data % _ALIGNMENT :][: stored.size]
    copy[...] = stored
    return copy


class _Comparing(Program):
    def __init__(self, module: ModuleOp, target: Module, allowance: float):
        super().__init__(module)
        self.target, self.allowance, self.count = target, allowance, 0

    def dispatch(self, op: Operation, bindings: Sequence[Value], constants: Sequence[Value]) -> Frame:
        assert isinstance(op, hal.DispatchOp)
        self.count += 1
        copies = {binding: _aligned_copy(binding.retyped(_BYTES).array) for binding in set(bindings)}
        frame = super().dispatch(op, bindings, constants)
        try:
            self.target[_entry_name(op)](*(copies[binding] for binding in bindings), *constants)
        except Error as error:
            raise self._differs(op, f"it fails: {error.message}") from None
        for subspan in ops_of(self.lookup(op.function), hal.SubspanOp):
            if subspan.read_only is None and subspan.result in frame:
                expected: Buffer = frame[subspan.result]
                ordinal = subspan.binding.value.data
                stored = copies[bindings[ordinal]][: expected.base.nbytes]
                actual = replace(expected, base=stored.view(expected.base.dtype))
                tolerance = compare.scaled_tolerance(expected.array, self.allowance)
                if found := compare.difference(actual.array, expected.array, tolerance):
                    raise self._differs(op, f"in binding {ordinal}, {found}")
        return frame

    def _differs(self, call: hal.DispatchOp, how: str) -> _Differs:
        generics = ops_of(self.lookup(call.function), GenericOp)
        place = location_of(call) or location_of(generics[-1] if generics else None)
        origin = "" if place is None else f", from {place}"
        name = call.function.root_reference.data
        return _Differs(f"the first dispatch that differs is @{name} (call {self.count}{origin}): {how}")
