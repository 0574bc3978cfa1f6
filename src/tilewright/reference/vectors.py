"""The `vector` ops on values."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from xdsl.ir import Attribute, Operation

from tilewright.elements import Array
from tilewright.ir.types import bit_width, is_float
from tilewright.reference import combiners, space
from tilewright.reference.interpreter import Frame, Value, attribute, implements, integers, mixed
from tilewright.reference.numbers import round_to, signed, storage, wrap
from tilewright.reference.tensors import sizes_from


def result_shape(op: Operation) -> list[int]:
    return sizes_from(op.results[0].type, [])


@implements("vector.broadcast")
def _broadcast(frame: Frame, op: Operation, source: Array) -> Array:
    return np.broadcast_to(source, result_shape(op))


@implements("vector.shape_cast", "vector.bitcast")
def _reinterpret(frame: Frame, op: Operation, source: Array) -> Array:
    type = op.results[0].type
    stored = np.ascontiguousarray(source).reshape(-1)
    if (source.dtype == np.bool_) != (storage(type) == np.bool_):
        packs = np.packbits if source.dtype == np.bool_ else np.unpackbits
        stored = packs(stored.view(np.uint8), bitorder="little")
    return stored.view(storage(type)).reshape(result_shape(op))


@implements("vector.step")
def _step(frame: Frame, op: Operation) -> Array:
    return np.arange(result_shape(op)[0], dtype=storage(op.results[0].type))


@implements("vector.create_mask", "vector.constant_mask")
def _mask(frame: Frame, op: Operation, *dynamic: Value) -> Array:
    counts = dynamic or integers(attribute(op, "mask_dim_sizes"))
    mask = np.zeros(result_shape(op) or [1], np.bool_)
    mask[tuple(slice(max(int(count), 0)) for count in counts)] = True
    return mask.reshape(result_shape(op))


@implements("vector.extract")
def _extract(frame: Frame, op: Operation, source: Array, *dynamic: Value) -> Value:
    return source[frame.position(mixed(op, "static_position", dynamic), source.shape)]


@implements("vector.insert")
def _insert(frame: Frame, op: Operation, value: Array, target: Array, *dynamic: Value) -> Array:
    result = np.array(target)
    result[frame.position(mixed(op, "static_position", dynamic), target.shape)] = value
    return result


@implements("vector.extract_strided_slice")
def _extract_slice(frame: Frame, op: Operation, source: Array) -> Array:
    offsets = integers(attribute(op, "offsets"))
    return source[tuple(slice(offset, offset + size) for offset, size in zip(offsets, result_shape(op)))]


@implements("vector.insert_strided_slice")
def _insert_slice(frame: Frame, op: Operation, source: Array, target: Array) -> Array:
    result, sizes = np.array(target), (1,) * (target.ndim - source.ndim) + source.shape
    result[tuple(slice(at, at + size) for at, size in zip(integers(attribute(op, "offsets")), sizes))] = (
        source
    )
    return result


@implements("vector.shuffle")
def _shuffle(frame: Frame, op: Operation, first: Array, second: Array) -> Array:
    return np.concatenate(np.atleast_1d(first, second))[integers(attribute(op, "mask"))]


@implements("vector.interleave")
def _interleave(frame: Frame, op: Operation, first: Array, second: Array) -> Array:
    return np.stack([first, second], -1).reshape(result_shape(op))


@implements("vector.deinterleave")
def _deinterleave(frame: Frame, op: Operation, source: Array) -> list[Value]:
    return [source[..., ::2], source[..., 1::2]]


@implements("vector.transpose")
def _transpose(frame: Frame, op: Operation, source: Array) -> Array:
    return source.transpose(integers(attribute(op, "permutation")))


@implements("vector.extractelement")
def _extract_element(frame: Frame, op: Operation, source: Array, *position: Value) -> Value:
    return source[frame.position(position, source.shape)]


@implements("vector.insertelement")
def _insert_element(frame: Frame, op: Operation, value: Array, target: Array, *position: Value) -> Array:
    result = np.array(target)
    result[frame.position(position, target.shape)] = value
    return result


@implements("vector.to_elements")
def _to_elements(frame: Frame, op: Operation, source: Array) -> list[Value]:
    return list(source.reshape(-1))


@implements("vector.mask")
def _masked(frame: Frame, op: Operation, mask: Array, *others: Array) -> list[Value]:
    results = frame.run(op.regions[0], [])
    return [np.where(mask, results[0], others[0])] if others else results


def masks_around(frame: Frame, op: Operation) -> list[Array]:
    """The mask of the `vector.mask` that holds an op, if one does."""
    parent = op.parent_op()
    return [frame[parent.operands[0]]] if parent is not None and parent.name == "vector.mask" else []


def _kind(op: Operation, type: Attribute) -> str:
    stated = attribute(op, "kind")
    name = "add" if stated is None else str(stated.data.value)
    return name + ("f" if is_float(type) else "i") if name in ("add", "mul", "and", "or", "xor") else name


def _fold(frame: Frame, op: Operation, terms: Array, axes: Sequence[int], initial: Sequence[Array]) -> Array:
    """Reduces some axes of the terms that are not masked off."""
    type = op.results[0].type
    kind = _kind(op, type)
    for mask in masks_around(frame, op):
        terms = np.where(mask, terms, combiners.neutral(kind, type))
    total = combiners.fold(kind, combiners.opened(kind, type, terms), axes)
    for value in initial:
        total = combiners.join(kind, total, combiners.opened(kind, type, value).reshape(total.shape))
    return combiners.closed(kind, type, total).squeeze(tuple(axes))


@implements("vector.reduction", "vector.multi_reduction")
def _reduce(frame: Frame, op: Operation, source: Array, *initial: Array) -> Array:
    stated = attribute(op, "reduction_dims")
    return _fold(frame, op, source, range(source.ndim) if stated is None else integers(stated), initial)


def _multiply(type: Attribute, left: Array, right: Array) -> Array:
    return combiners.combine("mulf" if is_float(type) else "muli", type, left, right)


@implements("vector.contract")
def _contract(frame: Frame, op: Operation, *operands: Array) -> Array:
    """The factors are first extended to the result's type."""
    type, maps = op.results[0].type, [map.data for map in attribute(op, "indexing_maps")]
    extents = space.loop_extents(maps[0].num_dims, maps, operands)
    left, right, initial = (
        space.Access(np.asarray(operand), map, extents, position).read(space.whole(extents))
        for position, (operand, map) in enumerate(zip(operands, maps))
    )
    left, right = (
        round_to(factor, storage(type))
        if is_float(type)
        else wrap(signed(factor, bit_width(value.type)), type)
        for factor, value in zip((left, right), op.operands)
    )
    kept = [result.position for result in maps[2].results]
    axes = [loop for loop in range(len(extents)) if loop not in kept]
    total = _fold(frame, op, np.broadcast_to(_multiply(type, left, right), extents), axes, [initial])
    return total.transpose([sorted(kept).index(loop) for loop in kept])


@implements("vector.outerproduct")
def _outer_product(frame: Frame, op: Operation, left: Array, right: Array, *initial: Array) -> Array:
    product = _multiply(op.results[0].type, left[:, None] if right.ndim else left, right)
    return _fold(frame, op, product, [], initial)


@implements("vector.scan")
def _scan(frame: Frame, op: Operation, source: Array, initial: Array) -> list[Value]:
    """Only an exclusive scan starts from the initial value."""
    type, axis = op.results[0].type, attribute(op, "reduction_dim").value.data
    rows = list(np.moveaxis(source, axis, 0))
    terms = rows if attribute(op, "inclusive").value.data else [initial, *rows[:-1]]
    totals = list(accumulate(terms, partial(combiners.combine, _kind(op, type), type)))
    return [np.stack(totals, axis), totals[-1]]
