"""Rules of the ops that only `tensor` has."""

from typing import Any

from xdsl.dialects.builtin import IndexType, IntegerType, TensorType, UnrankedTensorType
from xdsl.ir import Operation

from tilewright.dialects.linalg.structured import compatible
from tilewright.frontend.verifier.common import (
    ends_with,
    mixed,
    need,
    numbers,
    one_size_each,
    rule,
    same_element,
    same_types,
)
from tilewright.frontend.verifier.shaped import check_slice, product_of
from tilewright.ir.types import INDEX, bit_width, element_type, shape_of


@rule("tensor.empty tensor.generate")
def _dynamic_sizes(op: Operation) -> None:
    one_size_each(op.operands, op.results[0].type)


@rule("tensor.splat")
def _splat(op: Any) -> None:
    one_size_each(op.dynamicSizes, op.result.type)


@rule("tensor.from_elements")
def _from_elements(op: Any) -> None:
    type = op.result.type
    need(product_of(shape_of(type)) == len(op.operands), "has {} elements for {}", len(op.operands), type)


@rule("tensor.bitcast")
def _bitcast(op: Any) -> None:
    source, result = op.source.type, op.dest.type
    fits = all(isinstance(type, TensorType | UnrankedTensorType) for type in (source, result))
    if isinstance(source, TensorType) and isinstance(result, TensorType):
        fits = compatible(shape_of(source), shape_of(result))
    fits = fits and bit_width(source.element_type) == bit_width(result.element_type)
    need(fits, "cannot cast {} to {}", source, result)


@rule("tensor.extract_slice")
def _extract_slice(op: Any) -> None:
    check_slice(op, op.source.type, op.result.type)


@rule("tensor.insert_slice tensor.parallel_insert_slice")
def _insert_slice(op: Any) -> None:
    check_slice(op, op.dest.type, op.source.type)


@rule("tensor.concat")
def _concat(op: Any) -> None:
    result, axis = op.result.type, op.dim.value.data
    need(0 <= axis < len(shape_of(result)), "joins along a dimension that {} lacks", result)
    for dimension, (size, *sizes) in enumerate(zip(*map(shape_of, (result, *op.operand_types)))):
        if dimension == axis:
            sizes = [None if None in sizes else sum(size or 0 for size in sizes)]
        need(len({size, *sizes} - {None}) <= 1, "cannot join {} into {}", [*op.operand_types], result)


@rule("tensor.pad")
def _pad(op: Any) -> None:
    source, result = op.source.type, op.result.type
    low, high = mixed(op.static_low, op.low), mixed(op.static_high, op.high)
    same_element(source, result)
    need(len(low) == len(high) == len(shape_of(source)), "needs a low and a high amount for each dimension")
    sizes = tuple(
        None if None in parts else sum(p or 0 for p in parts) for parts in zip(low, shape_of(source), high)
    )
    need(compatible(sizes, shape_of(result)), "gives the sizes {}, not {}", sizes, result)


@rule("tensor.pad tensor.generate")
def _element_region(op: Operation) -> None:
    type, block = op.results[0].type, op.regions[0].block
    same_types(block.arg_types, [INDEX] * len(shape_of(type)), "block arguments")
    ends_with(block, "tensor.yield", [element_type(type)])


@rule("tensor.gather tensor.scatter")
def _gather(op: Any) -> None:
    gathers = op.name == "tensor.gather"
    whole, parts = (op.source.type, op.result.type) if gathers else (op.dest.type, op.source.type)
    dimensions, indices = numbers(op.gather_dims if gathers else op.scatter_dims), op.indices.type
    shape = shape_of(whole)
    need(
        dimensions and dimensions == sorted(set(dimensions) & set(range(len(shape)))),
        "needs dimensions in order",
    )
    need(shape_of(indices)[-1:] == (len(dimensions),), "needs {} coordinates in {}", len(dimensions), indices)
    need(isinstance(indices.element_type, IndexType | IntegerType), "needs integer indices")
    same_element(whole, parts)
    kept = tuple(1 if i in dimensions else size for i, size in enumerate(shape))
    dropped = tuple(size for i, size in enumerate(shape) if i not in dimensions)
    options = [shape_of(indices)[:-1] + rest for rest in (kept, dropped)]
    need(shape_of(parts) in options, "needs the shape {} or {}, not {}", *options, parts)
    if not gathers:
        same_types(op.result_types, [whole], "a result")


@rule("bufferization.alloc_tensor")
def _alloc_tensor(op: Any) -> None:
    if op.copy is None:
        one_size_each(op.dynamic_sizes, op.tensor.type)
    need(op.copy is None or not op.dynamic_sizes, "takes its sizes from what it copies")
