"""Rules of `tensor`, `memref` and `bufferization`."""

import math
from typing import Any

from xdsl.dialects.builtin import (
    AffineMapAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    TensorType,
)
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineDimExpr

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.frontend.rules.common import (
    combines,
    compatible,
    ends_with,
    mixed,
    need,
    numbers,
    one_index_each,
    one_of,
    one_size_each,
    rule,
    same_element,
    same_types,
)
from tilewright.ir.constants import constant_integer
from tilewright.ir.types import INDEX, SHAPED, Shape, bit_width, element_type, shape_of, static_layout


def _product(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _layout(type: Attribute) -> Shape | None:
    """The offset and then the strides, if the type is a strided memref."""
    layout = static_layout(type) if isinstance(type, MemRefType) else None
    return layout and (layout[1], *layout[0])


def check_type(type: Attribute) -> None:
    """What xDSL does not ask of a type."""
    if isinstance(type, MemRefType):
        rank, layout = type.get_num_dims(), type.layout
        if isinstance(layout, StridedLayoutAttr):
            need(len(layout.strides) == rank, "{} needs one stride for each dimension", type)
            need(
                all(abs(step or 0) < 1 << 62 for step in _layout(type) or ()),
                "{} has too large a stride",
                type,
            )
        if isinstance(layout, AffineMapAttr):
            need(layout.data.num_dims == rank, "the layout of {} needs {} dimensions", type, rank)
    if isinstance(type, SHAPED):
        need(type.name != "vector" or 0 not in type.get_shape(), "{} has a size of 0", type)


@rule("tensor.empty tensor.generate")
def _dynamic_sizes(op: Operation) -> None:
    one_size_each(op.operands, op.results[0].type)


@rule("tensor.splat")
def _splat(op: Any) -> None:
    one_size_each(op.dynamicSizes, op.result.type)


@rule("memref.alloc memref.alloca")
def _allocation(op: Any) -> None:
    type = op.memref.type
    one_size_each(op.dynamic_sizes, type)
    symbols = type.layout.data.num_symbols if isinstance(type.layout, AffineMapAttr) else 0
    if isinstance(type.layout, StridedLayoutAttr):
        symbols = (_layout(type) or ()).count(None)
    need(len(op.symbol_operands) == symbols, "needs {} symbols for the layout of {}", symbols, type)


@rule("memref.alloc memref.alloca memref.global memref.assume_alignment memref.realloc")
def _alignment(op: Operation) -> None:
    if isinstance(alignment := op.properties.get("alignment"), IntegerAttr):
        need(
            alignment.value.data >= 0 and alignment.value.data.bit_count() <= 1,
            "needs a power of 2 to align to",
        )


@rule("tensor.extract tensor.insert memref.load memref.store memref.atomic_rmw")
def _access(op: Any) -> None:
    one_index_each(op.indices, op.operands[-len(op.indices) - 1].type)
    if op.name == "memref.atomic_rmw":
        combines(one_of(op.kind, ATOMIC_KINDS), op.value.type)


@rule("tensor.dim memref.dim")
def _dim(op: Any) -> None:
    if isinstance(type := op.source.type, SHAPED):
        rank, position = type.get_num_dims(), constant_integer(op.index)
        need(rank and (position is None or 0 <= position < rank), "asks for a dimension that {} lacks", type)


@rule("tensor.from_elements")
def _from_elements(op: Any) -> None:
    type = op.result.type
    need(_product(shape_of(type)) == len(op.operands), "has {} elements for {}", len(op.operands), type)


def _alike(left: Attribute, right: Attribute) -> None:
    """The same elements in shapes that can be equal. A type with no rank has any shape."""
    if isinstance(left, SHAPED) and isinstance(right, SHAPED):
        same_element(left, right)
        need(compatible(shape_of(left), shape_of(right)), "mixes the shapes of {} and {}", left, right)


_KINDS = {
    "tensor.cast": (TensorType, TensorType),
    "memref.cast": (MemRefType, MemRefType),
    "memref.copy": (MemRefType, MemRefType),
    "memref.memory_space_cast": (MemRefType, MemRefType),
    "bufferization.clone": (MemRefType, MemRefType),
    "bufferization.to_tensor": (MemRefType, TensorType),
    "bufferization.to_buffer": (TensorType, MemRefType),
    "bufferization.materialize_in_destination": (TensorType, (TensorType, MemRefType)),
}


@rule(" ".join(_KINDS))
def _same_contents(op: Operation) -> None:
    types = [*op.operand_types, *op.result_types]
    for type, kind in zip(types, _KINDS[op.name]):
        need(isinstance(type, kind) or "unranked" in type.name, "cannot take or give {}", type)
    _alike(types[0], types[1])
    if op.name == "bufferization.materialize_in_destination":
        same_types(op.result_types, [types[1]] if isinstance(types[1], TensorType) else [], "results")


@rule("memref.cast memref.memory_space_cast")
def _memref_cast(op: Any) -> None:
    source, result = op.source.type, op.dest.type
    need(
        op.name != "memref.cast" or source.memory_space == result.memory_space,
        "cannot change the memory space",
    )
    before, after = _layout(source), _layout(result)
    if before and after:
        kept = [(a, b) for a, b, size in zip(before, after, (None, *shape_of(source))) if size != 1]
        need(compatible(*zip(*kept)), "cannot cast {} to {}: the layouts differ", source, result)


@rule("tensor.bitcast")
def _bitcast(op: Any) -> None:
    source, result = op.source.type, op.dest.type
    fits = (
        isinstance(source, TensorType)
        and isinstance(result, TensorType)
        and bit_width(source) == bit_width(result)
    )
    need(fits and compatible(shape_of(source), shape_of(result)), "cannot cast {} to {}", source, result)


def check_slice(op: Any, whole: Attribute, part: Attribute) -> tuple[Shape, Shape, Shape]:
    """Returns the offsets, sizes and strides."""
    offsets, sizes, strides = (
        mixed(op.properties[f"static_{name}"], getattr(op, name)) for name in ("offsets", "sizes", "strides")
    )
    shape = shape_of(whole)
    need(
        len(offsets) == len(sizes) == len(strides) == len(shape),
        "needs {} offsets, sizes and strides",
        len(shape),
    )
    same_element(whole, part)
    for dimension, (offset, size, stride, extent) in enumerate(zip(offsets, sizes, strides, shape)):
        need(min(offset or 0, size or 0) >= 0, "has a negative offset or size in dimension {}", dimension)
        if offset is not None and extent is not None:
            ends = [offset, offset + (size - 1) * stride] if size and stride is not None else [offset - 1]
            inside = max(ends) < extent and (len(ends) == 1 or min(ends) >= 0)
            need(inside, "runs out of bounds in dimension {} of {}", dimension, whole)
    remaining = list(shape_of(part))
    for size in sizes:
        if remaining[:1] == [size]:
            remaining.pop(0)
        else:
            need(size == 1, "has the sizes {}, which do not give {}", sizes, part)
    need(not remaining, "has the sizes {}, which do not give {}", sizes, part)
    return offsets, sizes, strides


@rule("tensor.extract_slice")
def _extract_slice(op: Any) -> None:
    check_slice(op, op.source.type, op.result.type)


@rule("tensor.insert_slice tensor.parallel_insert_slice")
def _insert_slice(op: Any) -> None:
    check_slice(op, op.dest.type, op.source.type)


def _times(left: int | None, right: int | None) -> int | None:
    return 0 if 0 in (left, right) else _product((left, right))


@rule("memref.subview")
def _subview(op: Any) -> None:
    source, result = op.source.type, op.result.type
    offsets, sizes, steps = check_slice(op, source, result)
    need(source.memory_space == result.memory_space, "cannot change the memory space")
    before, after = _layout(source), _layout(result)
    if before is None or after is None:
        return
    moves = [before[0], *map(_times, offsets, before[1:])]
    offset = None if None in moves else sum(move or 0 for move in moves)
    strides = list(map(_times, steps, before[1:]))
    # Only dimensions of size 1 may be dropped, and their strides are never used.
    expected = (offset, *(stride for stride, size in zip(strides, sizes) if size != 1))
    stated = (after[0], *(stride for stride, size in zip(after[1:], shape_of(result)) if size != 1))
    agrees = all(b is None or a == b for a, b in zip(expected, stated))
    need(agrees, "has the strides {} and the offset {}, which do not give {}", strides, offset, result)


@rule("memref.reinterpret_cast")
def _reinterpret_cast(op: Any) -> None:
    result = op.result.type
    need(op.source.type.element_type == result.element_type, "cannot change the element type")
    offsets, sizes, strides = (
        mixed(op.properties[f"static_{name}"], getattr(op, name)) for name in ("offsets", "sizes", "strides")
    )
    need(all((size or 0) >= 0 for size in sizes), "has a negative size")
    fits = len(offsets) == 1 and compatible(sizes, shape_of(result))
    need(
        fits and compatible((*offsets, *strides), _layout(result) or ()),
        "has the offset {}, sizes {} and strides {}, which do not give {}",
        *(offsets, sizes, strides, result),
    )


@rule("tensor.collapse_shape tensor.expand_shape memref.collapse_shape memref.expand_shape")
def _reassociation(op: Any) -> None:
    source, result = op.src.type, op.result.type
    expands = op.name.endswith("expand_shape")
    fine, coarse = (shape_of(result), shape_of(source)) if expands else (shape_of(source), shape_of(result))
    same_element(source, result)
    groups = [[position.value.data for position in group] for group in op.reassociation]
    covered = [position for group in groups for position in group] == list(range(len(fine)))
    need(
        len(groups) == len(coarse) and all(groups) and (covered if groups else set(fine) <= {1}),
        "has the groups {}, which do not turn {} into {}",
        *(groups, source, result),
    )
    if expands:
        stated = mixed(op.static_output_shape, op.operands[1:])
        agrees = len(stated) == len(fine) and all(b is None or a == b for a, b in zip(stated, fine))
        need(
            agrees and all((size or 0) >= 0 for size in stated),
            "has the output shape {} for {}",
            stated,
            result,
        )
    for group, size in zip(groups, coarse):
        product = _product(tuple(fine[position] for position in group))
        need(compatible((product,), (size,)), "cannot turn {} into {}", source, result)
    if not expands and (layout := _layout(source)):
        for group in groups:
            moving = [(fine[i], layout[i + 1]) for i in group if fine[i] != 1]
            for (_, outer), inner in zip(moving, moving[1:]):
                need(
                    compatible((outer,), (_product(inner),)),
                    "collapses dimensions of {} with gaps between",
                    source,
                )


@rule("tensor.reshape memref.reshape")
def _reshape(op: Any) -> None:
    source, shape, result = op.source.type, op.shape.type, op.result.type
    need(source.element_type == result.element_type, "cannot change the element type")
    need(
        len(shape_of(shape)) == 1 and isinstance(shape.element_type, IndexType | IntegerType),
        "needs a list of sizes",
    )
    if isinstance(result, SHAPED):
        need(
            shape_of(shape) == (result.get_num_dims(),),
            "needs {} sizes for {}",
            result.get_num_dims(),
            result,
        )
    if isinstance(source, SHAPED) and isinstance(result, SHAPED):
        same_count(source, result)
    for type in (source, result):
        need(
            isinstance(getattr(type, "layout", NoneAttr()), NoneAttr),
            "needs the identity layout, not {}",
            type,
        )


def same_count(source: Attribute, result: Attribute) -> None:
    counts = [_times(_product(shape_of(type)), bit_width(type)) for type in (source, result)]
    need(None in counts or counts[0] == counts[1], "changes the size, from {} to {}", source, result)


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


@rule("memref.view")
def _view(op: Any) -> None:
    source, result = op.source.type, op.result.type
    need(source.get_num_dims() == 1, "needs bytes in one dimension, not {}", source)
    for type in (source, result):
        need(isinstance(type.layout, NoneAttr), "needs the identity layout, not {}", type)
    one_size_each(op.sizes, result)


@rule("memref.transpose")
def _transpose(op: Any) -> None:
    source, result, results = op.source.type, op.result.type, op.permutation.data.results
    order = [result.position for result in results if isinstance(result, AffineDimExpr)]
    need(
        sorted(order) == list(range(len(results))) and len(order) == source.get_num_dims(),
        "needs a permutation",
    )
    same_element(source, result)
    before, after = _layout(source), _layout(result)
    fits = before and after and compatible((before[0], *(before[i + 1] for i in order)), after)
    need(fits and shape_of(result) == tuple(shape_of(source)[i] for i in order), "does not give {}", result)


@rule("memref.realloc")
def _realloc(op: Any) -> None:
    same_element(op.source.type, op.result.type)
    need(
        op.source.type.get_num_dims() == op.result.type.get_num_dims() == 1, "needs memrefs of one dimension"
    )
    one_size_each(op.operands[1:], op.result.type)


@rule("memref.extract_strided_metadata")
def _metadata(op: Any) -> None:
    source, base = op.source.type, op.base_buffer.type
    need(len(op.results) == 2 + 2 * source.get_num_dims(), "needs a size and a stride for each dimension")
    need(base.get_num_dims() == 0, "gives a base of rank 0, not {}", base)
    same_element(source, base)


@rule("bufferization.alloc_tensor")
def _alloc_tensor(op: Any) -> None:
    if op.copy is None:
        one_size_each(op.dynamic_sizes, op.tensor.type)
    need(op.copy is None or not op.dynamic_sizes, "takes its sizes from what it copies")
