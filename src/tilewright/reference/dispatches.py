"""The ops that join the host program to its dispatches."""

from math import prod

import numpy as np
from xdsl.ir import Operation

from tilewright.dialects.flow import DispatchTensorType
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.reference import tensors
from tilewright.reference.buffers import Buffer, row_major
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements
from tilewright.reference.numbers import storage


@implements("tw.workspace")
def _workspace(frame: Frame, op: Operation, size: Value) -> Buffer:
    return Buffer.allocate(op.results[0].type, [int(size)])


@implements("hal.dispatch")
def _dispatch(frame: Frame, op: Operation, *operands: Value) -> None:
    frame.program.dispatch(op, *groups(op, operands))


@implements("util.sizeof")
def _size_of(frame: Frame, op: Operation) -> Value:
    return np.int64(storage(attribute(op, "sizedType")).itemsize)


@implements("hal.interface.constant.load")
def _push_constant(frame: Frame, op: Operation) -> Value:
    ordinal = attribute(op, "ordinal").value.data
    if ordinal >= len(frame.constants):
        raise Error(f"push constant {ordinal} was not passed")
    return frame.constants[ordinal]


@implements("hal.interface.binding.subspan")
def _subspan(frame: Frame, op: Operation, *operands: Value) -> Buffer:
    """A dispatch tensor is a row-major memref too."""
    byte_offset, dynamic = groups(op, operands)
    type, ordinal = op.results[0].type, attribute(op, "binding").value.data
    type = type.tensor if isinstance(type, DispatchTensorType) else type
    if ordinal >= len(frame.bindings):
        raise Error(f"binding {ordinal} was not passed")
    whole: Buffer = frame.bindings[ordinal].retyped(type)
    if attribute(op, "read_only") is not None:
        whole.base.flags.writeable = False
    sizes = tensors.sizes_from(type, dynamic)
    offset, rest = divmod(int(sum(byte_offset)), whole.base.itemsize * prod(whole.base.shape[1:]))
    if rest:
        raise Error(f"byte offset {byte_offset[0]} is no multiple of the element size")
    return whole.viewed(offset, sizes, row_major(sizes))


@implements("flow.dispatch.tensor.load")
def _load(frame: Frame, op: Operation, *operands: Value) -> Array:
    return np.array(tensors.extract_slice(op, operands[0].array, groups(op, operands)[2:]))


@implements("flow.dispatch.tensor.store")
def _store(frame: Frame, op: Operation, *operands: Value) -> None:
    tensors.insert_slice(op, operands[0], operands[1].writable, groups(op, operands)[3:])
