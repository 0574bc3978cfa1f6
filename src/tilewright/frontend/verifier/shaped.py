"""Rules that tensors and memrefs share: their types, accesses, casts, slices and reshapes."""

import math
from itertools import pairwise
from typing import Any

from xdsl.dialects import memref
from xdsl.dialects.builtin import (
    AffineMapAttr,
    IndexType,
    IntegerType,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    TensorType,
)
from xdsl.ir import Attribute, Operation

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.dialects.linalg.structured import compatible
from tilewright.frontend.verifier.common import (
    combines,
    mixed,
    need,
    one_index_each,
    one_of,
    rule,
    same_element,
    same_types,
)
from tilewright.ir.types import SHAPED, Shape, bit_width, shape_of, static_layout


def product_of(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def layout_of(type: Attribute) -> Shape | None:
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
                all(abs(step or 0) < 1 << 62 for step in layout_of(type) or ()),
                "{} has too large a stride",
                type,
            )
        if isinstance(layout, AffineMapAttr):
            need(layout.data.num_dims == rank, "the layout of {} needs {} dimensions", type, rank)
    if isinstance(type, SHAPED):
        need(type.name != "vector" or 0 not in type.get_shape(), "{} has a size of 0", type)


@rule("tensor.extract tensor.insert memref.load memref.store memref.atomic_rmw memref.prefetch")
def _access(op: Any) -> None:
    one_index_each(op.indices, op.operands[-len(op.indices) - 1].type)
    if isinstance(op, memref.AtomicRMWOp):
        combines(one_of(op.kind, ATOMIC_KINDS), op.value.type)


@rule("tensor.dim memref.dim")
def _dim(op: Any) -> None:
    type = op.source.type
    need(
        not isinstance(type, SHAPED) or type.get_num_dims(),
        "asks for a dimension of {}, which has none",
        type,
    )


def _alike(left: Attribute, right: Attribute) -> None:
    """The same elements in shapes that can be equal. A type with no rank has any shape."""
    if isinstance(left, SHAPED) and isinstance(right, SHAPED):
        same_element(left, right)
        need(compatible(shape_of(left), shape_of(right)), "mixes the shapes of {} and {}", left, right)


_KINDS: dict[str, tuple[Any, Any]] = {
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
    if op.name.startswith("flow.") and compatible(sizes, shape_of(part)):
        return offsets, sizes, strides
    remaining = list(shape_of(part))
    for size in sizes:
        if remaining[:1] == [size]:
            remaining.pop(0)
        else:
            need(size == 1, "has the sizes {}, which do not give {}", sizes, part)
    need(not remaining, "has the sizes {}, which do not give {}", sizes, part)
    return offsets, sizes, strides


def times(left: int | None, right: int | None) -> int | None:
    return 0 if 0 in (left, right) else product_of((left, right))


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
        product = product_of(tuple(fine[position] for position in group))
        need(compatible((product,), (size,)), "cannot turn {} into {}", source, result)
    if not expands and (layout := layout_of(source)):
        for group in groups:
            moving = [(fine[i], layout[i + 1]) for i in group if fine[i] != 1]
            for (_, outer), inner in pairwise(moving):
                need(
                    compatible((outer,), (product_of(inner),)),
                    "collapses dimensions of {} with gaps between",
                    source,
                )


@rule("tensor.reshape memref.reshape")
def _reshape(op: Any) -> None:
    source, shape, result = op.source.type, op.shape.type, op.result.type
    need(
        all(op.dialect_name() in type.name for type in (source, result)),
        "cannot turn {} into {}",
        source,
        result,
    )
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
    counts = [times(product_of(shape_of(type)), bit_width(type)) for type in (source, result)]
    need(None in counts or counts[0] == counts[1], "changes the size, from {} to {}", source, result)
