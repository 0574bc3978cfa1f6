"""The `tensor` dialect, and the tensor ops of `flow`."""

from collections.abc import Sequence
from math import prod

import numpy as np
from xdsl.ir import Attribute, Operation

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.ir.types import SHAPED, shape_of
from tilewright.reference.buffers import Buffer, check_sizes, window
from tilewright.reference.interpreter import Frame, Value, attribute, groups, implements, integers, mixed
from tilewright.reference.numbers import storage
from tilewright.reference.structured import generate


def spelled(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "a scalar"


def sizes_from(type: Attribute, dynamic: Sequence[Value]) -> list[int]:
    rest = iter(dynamic)
    sizes = [int(next(rest)) if size is None else size for size in shape_of(type)]
    check_sizes(sizes)
    return sizes


def check_shape(shape: Sequence[int], type: Attribute) -> None:
    stated = shape_of(type)
    if isinstance(type, SHAPED) and (
        len(stated) != len(shape) or any(wanted not in (None, size) for wanted, size in zip(stated, shape))
    ):
        raise Error(f"a shape of {spelled(shape)} does not fit {type}")


def reshaped(array: Array, sizes: Sequence[int]) -> Array:
    check_sizes(sizes)
    if prod(sizes) != array.size:
        raise Error(f"cannot reshape {spelled(array.shape)} to {spelled(sizes)}")
    return array.reshape(sizes)


def slice_of(op: Operation, dynamic: Sequence[Sequence[Value]]) -> list[list[int]]:
    """The offsets, sizes and strides of an op, from its three groups of operands for them."""
    return [
        mixed(op, f"static_{part}", values) for part, values in zip(("offsets", "sizes", "strides"), dynamic)
    ]


def check_slice(
    shape: Sequence[int], offsets: Sequence[int], sizes: Sequence[int], steps: Sequence[int]
) -> None:
    check_sizes(sizes)
    for dimension, (whole, offset, size, step) in enumerate(zip(shape, offsets, sizes, steps)):
        if size and not (0 <= offset < whole and 0 <= offset + (size - 1) * step < whole):
            raise Error(
                f"a slice of {size} from {offset} in steps of {step} is out of bounds "
                f"for dimension {dimension} of size {whole}"
            )


def sliced(array: Array, offsets: Sequence[int], sizes: Sequence[int], steps: Sequence[int]) -> Array:
    check_slice(array.shape, offsets, sizes, steps)
    view = window(array, (slice(offset, None, step or 1) for offset, step in zip(offsets, steps)))
    view = window(view, (slice(size if step else min(size, 1)) for size, step in zip(sizes, steps)))
    return view if list(view.shape) == list(sizes) else np.broadcast_to(view, sizes)


def kept_dimensions(op: Operation, type: Attribute) -> list[int]:
    """The dimensions of an op's slice that `type` has: it may lack some whose static size is 1."""
    wanted, kept = list(shape_of(type)), []
    static = integers(attribute(op, "static_sizes"))
    for dimension, size in enumerate(static):
        if wanted and (size != 1 or wanted[0] == 1 or len(wanted) == len(static) - dimension):
            kept.append(dimension)
            del wanted[0]
    return kept


def extract_slice(op: Operation, source: Array, dynamic: Sequence[Sequence[Value]]) -> Array:
    view = sliced(source, *slice_of(op, dynamic))
    return view.reshape([view.shape[dimension] for dimension in kept_dimensions(op, op.results[0].type)])


def insert_slice(op: Operation, source: Array, target: Array, dynamic: Sequence[Sequence[Value]]) -> None:
    """Writes `source`, the op's first operand, into `target` in place."""
    offsets, sizes, steps = slice_of(op, dynamic)
    if list(source.shape) != [sizes[dimension] for dimension in kept_dimensions(op, op.operands[0].type)]:
        raise Error(f"cannot insert {spelled(source.shape)} into a slice of {spelled(sizes)}")
    if any(step == 0 and size > 1 for size, step in zip(sizes, steps)):
        raise Error("cannot insert into a slice with a stride of 0")
    sliced(target, offsets, sizes, steps)[...] = source.reshape(sizes)


@implements("tensor.extract_slice")
def _extract_slice(frame: Frame, op: Operation, *operands: Value) -> Array:
    return extract_slice(op, np.asarray(operands[0]), groups(op, operands)[1:])


@implements("tensor.insert_slice")
def _insert_slice(frame: Frame, op: Operation, *operands: Value) -> Array:
    result = np.array(operands[1])
    insert_slice(op, operands[0], result, groups(op, operands)[2:])
    return result


@implements("tensor.empty", "flow.tensor.empty", "ub.poison")
def _empty(frame: Frame, op: Operation, *dynamic: Value) -> Array:
    return _splat(frame, op, np.zeros((), storage(op.results[0].type)), *dynamic)


@implements("bufferization.alloc_tensor")
def _allocate(frame: Frame, op: Operation, *operands: Value) -> Value:
    dynamic, copied, _ = groups(op, operands)
    return copied[0] if copied else _empty(frame, op, *dynamic)


@implements("tensor.splat", "flow.tensor.splat")
def _splat(frame: Frame, op: Operation, value: Array, *dynamic: Value) -> Array:
    return np.broadcast_to(value, sizes_from(op.results[0].type, dynamic))


@implements("tensor.from_elements", "vector.from_elements")
def _from_elements(frame: Frame, op: Operation, *values: Array) -> Array:
    type = op.results[0].type
    return np.array(values, storage(type)).reshape(sizes_from(type, []))


@implements("tensor.generate")
def _generate(frame: Frame, op: Operation, *dynamic: Value) -> Array:
    type = op.results[0].type
    return generate(frame, op.regions[0], sizes_from(type, dynamic), storage(type))


@implements("tensor.dim", "memref.dim")
def _dimension(frame: Frame, op: Operation, source: Array | Buffer, index: Value) -> Value:
    shape = source.sizes if isinstance(source, Buffer) else source.shape
    return np.array(shape, np.int64)[frame.position([index], [len(shape)])]


@implements("tensor.rank", "memref.rank")
def _rank(frame: Frame, op: Operation, source: Array | Buffer) -> Value:
    return np.int64(len(source.sizes) if isinstance(source, Buffer) else source.ndim)


@implements("tensor.extract")
def extract(frame: Frame, op: Operation, source: Array, *indices: Value) -> Value:
    position = frame.position(indices, source.shape)
    return source[position].copy() if source.size else np.zeros((), source.dtype)


@implements("tensor.insert")
def _insert(frame: Frame, op: Operation, value: Array, target: Array, *indices: Value) -> Array:
    result = np.array(target)
    result[frame.position(indices, result.shape)] = value
    return result


@implements("tensor.cast", "flow.tensor.tie_shape", "flow.tensor.clone")
def _cast(frame: Frame, op: Operation, source: Array, *dynamic: Value) -> Array:
    type = op.results[0].type
    check_shape(source.shape, type)
    if dynamic and (sizes := sizes_from(type, dynamic)) != list(source.shape):
        raise Error(f"a shape of {spelled(source.shape)} is said to be {spelled(sizes)}")
    return source


def reassociation(op: Operation) -> list[list[int]]:
    return [integers(group) for group in attribute(op, "reassociation")]


def expanded_sizes(op: Operation, shape: Sequence[int], dynamic: Sequence[Value]) -> list[int]:
    sizes = mixed(op, "static_output_shape", dynamic)
    check_sizes(sizes)
    if any(prod(sizes[d] for d in group) != size for group, size in zip(reassociation(op), shape)):
        raise Error(f"cannot expand {spelled(shape)} to {spelled(sizes)}")
    return sizes


@implements("tensor.collapse_shape")
def _collapse(frame: Frame, op: Operation, source: Array) -> Array:
    return reshaped(source, [prod(source.shape[d] for d in group) for group in reassociation(op)])


@implements("tensor.expand_shape")
def _expand(frame: Frame, op: Operation, source: Array, *dynamic: Value) -> Array:
    return reshaped(source, expanded_sizes(op, source.shape, dynamic))


@implements("tensor.reshape")
def _reshape(frame: Frame, op: Operation, source: Array, shape: Array) -> Array:
    check_shape(shape.tolist(), op.results[0].type)
    return reshaped(source, shape.tolist())


@implements("flow.tensor.reshape", "flow.tensor.bitcast")
def _reinterpret(frame: Frame, op: Operation, *operands: Value) -> Array:
    (source,), _, dynamic = groups(op, operands)
    type = op.results[0].type
    if source.dtype != storage(type):
        source = np.ascontiguousarray(source).reshape(-1).view(storage(type))
    return reshaped(source, sizes_from(type, dynamic))


@implements("tensor.concat")
def _concatenate(frame: Frame, op: Operation, *parts: Array) -> Array:
    axis = attribute(op, "dim").value.data
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        raise Error(f"cannot concatenate {' and '.join(spelled(part.shape) for part in parts)}")
    result = np.concatenate(parts, axis)
    check_shape(result.shape, op.results[0].type)
    return result


@implements("tensor.pad")
def _pad(frame: Frame, op: Operation, *operands: Value) -> Array:
    (source,), *dynamic = groups(op, operands)
    low, high = mixed(op, "static_low", dynamic[0]), mixed(op, "static_high", dynamic[1])
    sizes = [before + size + after for before, size, after in zip(low, source.shape, high)]
    check_sizes(sizes)
    check_shape(sizes, op.results[0].type)
    # A negative amount cuts elements off.
    cuts = zip(low, source.shape, high)
    kept = window(
        source, (slice(max(-before, 0), max(size + min(after, 0), 0)) for before, size, after in cuts)
    )
    inside = [slice(max(before, 0), max(before, 0) + size) for before, size in zip(low, kept.shape)]
    is_padding = np.ones(sizes, np.bool_)
    window(is_padding, inside)[...] = False
    result = generate(frame, op.regions[0], sizes, source.dtype, is_padding)
    window(result, inside)[...] = kept
    return result


def _slices_at(frame: Frame, indices: Array, dimensions: Sequence[int], shape: Sequence[int]) -> Value:
    coordinates = [indices[..., position].astype(np.int64) for position in range(len(dimensions))]
    return frame.position(coordinates, [shape[dimension] for dimension in dimensions])


@implements("tensor.gather")
def _gather(frame: Frame, op: Operation, source: Array, indices: Array) -> Array:
    dimensions = integers(attribute(op, "gather_dims"))
    leading = np.moveaxis(source, dimensions, range(len(dimensions)))
    result: Array = leading[_slices_at(frame, indices, dimensions, source.shape)]
    if result.ndim == len(shape_of(op.results[0].type)):
        return result
    return np.expand_dims(result, [indices.ndim - 1 + dimension for dimension in dimensions])


@implements("tensor.scatter")
def _scatter(frame: Frame, op: Operation, source: Array, target: Array, indices: Array) -> Array:
    dimensions = integers(attribute(op, "scatter_dims"))
    result = np.array(target)
    leading = np.moveaxis(result, dimensions, range(len(dimensions)))
    slices = reshaped(source, indices.shape[:-1] + leading.shape[len(dimensions) :])
    leading[_slices_at(frame, indices, dimensions, result.shape)] = slices
    return result


@implements("flow.tensor.load")
def _load(frame: Frame, op: Operation, source: Array, *rest: Value) -> Value:
    return extract(frame, op, source, *rest[len(rest) - source.ndim :])


@implements("flow.tensor.store")
def _store(frame: Frame, op: Operation, value: Array, target: Array, *rest: Value) -> Array:
    return _insert(frame, op, value, target, *rest[len(rest) - target.ndim :])


@implements("flow.tensor.slice")
def _slice(frame: Frame, op: Operation, *operands: Value) -> Array:
    (source,), _, starts, lengths, _ = groups(op, operands)
    return sliced(source, list(map(int, starts)), list(map(int, lengths)), [1] * source.ndim)


@implements("flow.tensor.update")
def _update(frame: Frame, op: Operation, *operands: Value) -> Array:
    (target,), _, starts, (update,), _ = groups(op, operands)
    result = np.array(target)
    sliced(result, list(map(int, starts)), update.shape, [1] * result.ndim)[...] = update
    return result
