"""Rules of `vector`."""

import math
from typing import Any

from xdsl.dialects.builtin import IndexType, IntegerType, TensorType, VectorType, i1
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr

from tilewright.frontend.verifier.common import (
    combines,
    mixed,
    need,
    numbers,
    one_index_each,
    rule,
    same_element,
    same_types,
)
from tilewright.frontend.verifier.control import body
from tilewright.ir.types import bit_width, element_type, static_shape


def _shape(type: Attribute, scalar: bool = False) -> tuple[int, ...]:
    is_scalar = element_type(type) == type
    need(isinstance(type, VectorType) or (scalar and is_scalar), "needs a vector, not {}", type)
    return static_shape(type) or ()


def _has_shape(type: Attribute, shape: Any, like: Attribute) -> None:
    """`type` has this shape, and the elements of `like`. With no dimensions it may be a scalar."""
    need(list(_shape(type, scalar=True)) == list(shape), "needs the shape {}, not {}", [*shape], type)
    same_element(type, like)


def _integers(attribute: Any) -> list[int]:
    return [number.value.data for number in attribute]


@rule("load store maskedload maskedstore expandload compressstore gather scatter", "vector")
def _access(op: Any) -> None:
    loads = op.name.endswith(("load", "gather"))
    moved = op.results[0].type if loads else op.operands[0 if op.name == "vector.store" else -1].type
    one_index_each(op.indices, op.base.type)
    if element_type(op.base.type) != moved:
        same_element(op.base.type, moved)
    if hasattr(op, "mask"):
        _has_shape(op.mask.type, _shape(moved), i1)
        same_types([op.operands[-1].type], [moved], "a vector")
    if hasattr(op, "index_vec"):
        offsets = op.index_vec.type
        need(
            isinstance(offsets.element_type, IndexType | IntegerType),
            "needs integer indices, not {}",
            offsets,
        )
        _has_shape(offsets, _shape(moved), offsets)
    if not loads:
        same_types(op.result_types, [op.base.type] if isinstance(op.base.type, TensorType) else [], "results")


@rule("vector.transfer_read vector.transfer_write")
def _transfer(op: Any) -> None:
    from tilewright.dialects.vector.memory import (
        transfer_mask,  # only a program with vectors loads the dialect
    )

    reads = op.name.endswith("read")
    source, moved, map = op.source.type, (op.result if reads else op.vector).type, op.permutation_map.data
    one_index_each(op.indices, source)
    same_element(source, moved)
    dimensions = [result for result in map.results if not (reads and result == AffineConstantExpr(0))]
    projects = len(set(dimensions)) == len(dimensions) and all(
        isinstance(d, AffineDimExpr) for d in dimensions
    )
    fits = (map.num_dims, map.num_symbols, len(map.results)) == (len(op.indices), 0, len(_shape(moved)))
    need(projects and fits, "cannot move between {} and {} by {}", source, moved, op.permutation_map)
    need(len(op.in_bounds) == len(map.results), "needs one in_bounds for each dimension of {}", moved)
    if op.mask is not None:
        same_types([op.mask.type], [transfer_mask(moved, map)], "a mask")
    if reads:
        same_types([op.padding.type], [source.element_type], "padding")
    else:
        same_types(op.result_types, [source] if isinstance(source, TensorType) else [], "results")


@rule("vector.create_mask vector.constant_mask")
def _make_mask(op: Any) -> None:
    type = op.results[0].type
    shape = _shape(type) or (1,)
    sizes = op.operands if op.name == "vector.create_mask" else numbers(op.mask_dim_sizes)
    need(
        len(sizes) == len(shape) and type.element_type == i1,
        "needs a size for each dimension of a vector of i1",
    )
    need(op.operands or all(0 <= a <= b for a, b in zip(sizes, shape)), "has sizes outside {}", type)


@rule("vector.mask")
def _mask(op: Any) -> None:
    same_element(op.mask.type, i1)
    body(op.body, [], "vector.yield", op.result_types)
    need(len(op.body.block.ops) <= 2, "can only mask one op")
    if op.passthru is not None:
        same_types(op.result_types, [op.passthru.type], "results")


@rule("vector.broadcast")
def _broadcast(op: Any) -> None:
    source, result = op.source.type, op.vector.type
    before, after = _shape(source, scalar=True), _shape(result)
    same_element(source, result)
    fits = len(before) <= len(after) and all(a in (1, b) for a, b in zip(before[::-1], after[::-1]))
    need(fits, "cannot broadcast {} to {}", source, result)


@rule("vector.shape_cast")
def _shape_cast(op: Any) -> None:
    source, result = op.source.type, op.result.type
    same_element(source, result)
    need(math.prod(_shape(source)) == math.prod(_shape(result)), "cannot cast {} to {}", source, result)


@rule("vector.bitcast")
def _bitcast(op: Any) -> None:
    types = op.source.type, op.result.type
    before, after = (
        (_shape(type)[:-1], math.prod(_shape(type)) * bit_width(type), len(_shape(type))) for type in types
    )
    need(before == after, "cannot cast {} to {}", *types)


@rule("vector.extract vector.insert")
def _position(op: Any) -> None:
    whole, part = (
        (op.vector.type, op.result.type) if op.name == "vector.extract" else (op.dest.type, op.source.type)
    )
    position, shape = mixed(op.static_position, op.dynamic_position), _shape(whole)
    inside = len(position) <= len(shape) and all(-1 <= (at or 0) < size for at, size in zip(position, shape))
    need(inside, "has the position {}, outside {}", position, whole)
    _has_shape(part, shape[len(position) :], whole)


@rule("vector.extractelement vector.insertelement")
def _element(op: Any) -> None:
    whole, part = (
        (op.vector.type, op.result.type)
        if op.name == "vector.extractelement"
        else (op.dest.type, op.source.type)
    )
    need(len(_shape(whole)) == (op.position is not None), "needs one position, or a vector of rank 0")
    _has_shape(part, (), whole)


@rule("vector.extract_strided_slice")
def _extract_slice(op: Any) -> None:
    shape, offsets, sizes = _shape(op.source.type), _integers(op.offsets), _integers(op.sizes)
    need(len(offsets) == len(sizes) <= len(shape), "needs an offset and a size for each leading dimension")
    need(_integers(op.strides) == [1] * len(sizes), "needs strides of 1")
    need(
        all(0 <= at < at + size <= end for at, size, end in zip(offsets, sizes, shape)), "runs out of bounds"
    )
    _has_shape(op.result.type, [*sizes, *shape[len(sizes) :]], op.source.type)


@rule("vector.insert_strided_slice")
def _insert_slice(op: Any) -> None:
    part, shape, offsets = _shape(op.source.type), _shape(op.dest.type), _integers(op.offsets)
    need(len(part) <= len(offsets) == len(shape), "needs an offset for each dimension")
    need(_integers(op.strides) == [1] * len(part), "needs strides of 1")
    sizes = [1] * (len(shape) - len(part)) + list(part)
    need(all(0 <= at <= end - size for at, size, end in zip(offsets, sizes, shape)), "runs out of bounds")
    _has_shape(op.result.type, shape, op.source.type)


@rule("vector.shuffle")
def _shuffle(op: Any) -> None:
    first, second, mask = _shape(op.v1.type) or (1,), _shape(op.v2.type) or (1,), numbers(op.mask)
    same_element(op.v1.type, op.v2.type)
    need(first[1:] == second[1:], "mixes the shapes of {} and {}", op.v1.type, op.v2.type)
    need(all(-1 <= lane < first[0] + second[0] for lane in mask), "picks a lane that its operands lack")
    _has_shape(op.result.type, [len(mask), *first[1:]], op.v1.type)


@rule("vector.transpose")
def _transpose(op: Any) -> None:
    shape, order = _shape(op.vector.type), numbers(op.permutation)
    need(sorted(order) == list(range(len(shape))), "needs a permutation of {} dimensions", len(shape))
    _has_shape(op.result.type, [shape[position] for position in order], op.vector.type)


@rule("vector.step")
def _step(op: Any) -> None:
    type = op.result.type
    need(
        len(_shape(type)) == 1 and isinstance(type.element_type, IndexType | IntegerType),
        "cannot count in {}",
        type,
    )


@rule("vector.from_elements vector.to_elements")
def _elements(op: Operation) -> None:
    (whole,), parts = (op.result_types, op.operand_types)[:: 1 if op.name == "vector.from_elements" else -1]
    fits = len(parts) == math.prod(_shape(whole)) and set(parts) == {element_type(whole)}
    need(fits, "needs one value for each element of {}", whole)


@rule("vector.interleave vector.deinterleave")
def _interleave(op: Operation) -> None:
    (whole,), halves = (op.result_types, op.operand_types)[:: 1 if op.name == "vector.interleave" else -1]
    for half in halves:
        *outer, last = _shape(half) or (1,)
        _has_shape(whole, [*outer, 2 * last], half)


@rule("reduction multi_reduction outerproduct contract scan", "vector")
def _kind(op: Any) -> None:
    combines(op.kind.data, op.results[0].type)


@rule("vector.reduction")
def _reduction(op: Any) -> None:
    need(len(_shape(op.vector.type)) <= 1, "needs a vector of one dimension, not {}", op.vector.type)


@rule("vector.multi_reduction vector.scan")
def _partial_reduction(op: Any) -> None:
    source, start = op.operand_types
    shape = _shape(source)
    reduced = (
        numbers(op.reduction_dims) if op.name == "vector.multi_reduction" else [op.reduction_dim.value.data]
    )
    need(set(reduced) <= set(range(len(shape))), "reduces a dimension that {} lacks", source)
    _has_shape(start, [size for position, size in enumerate(shape) if position not in reduced], source)
    same_types(op.result_types, op.operand_types[-len(op.results) :], "results")


@rule("vector.outerproduct")
def _outer_product(op: Any) -> None:
    left, right = _shape(op.lhs.type), _shape(op.rhs.type, scalar=True)
    need(len(left) == 1 and len(right) <= 1, "needs vectors of one dimension")
    for type in (*op.operand_types[2:], op.result.type):
        _has_shape(type, left + right, op.lhs.type)
    same_element(op.lhs.type, op.rhs.type)


@rule("vector.contract")
def _contract(op: Any) -> None:
    need(len(op.indexing_maps) == 3, "needs three indexing maps")
    same_types(op.result_types, [op.acc.type], "a result")
    sizes: dict[object, int] = {}
    for attribute, type in zip(op.indexing_maps, op.operand_types):
        map, shape = attribute.data, _shape(type, scalar=True)
        fits = map.num_dims == len(op.iterator_types) and len(set(map.results)) == len(map.results) == len(
            shape
        )
        need(
            fits and all(isinstance(result, AffineDimExpr) for result in map.results),
            "cannot index {} by {}",
            type,
            attribute,
        )
        for result, size in zip(map.results, shape):
            need(
                sizes.setdefault(result, size) == size,
                "gives {} the sizes {} and {}",
                result,
                sizes[result],
                size,
            )
    need(len(sizes) == len(op.iterator_types), "has a loop that no operand uses")
