"""Rules of the ops that only `memref` has."""

from typing import Any

from xdsl.dialects import memref
from xdsl.dialects.builtin import AffineMapAttr, IntegerAttr, NoneAttr, StridedLayoutAttr
from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr

from tilewright.dialects.linalg.structured import compatible
from tilewright.frontend.verifier.common import mixed, need, one_size_each, rule, same_element
from tilewright.frontend.verifier.shaped import check_slice, layout_of, times
from tilewright.ir.types import shape_of


@rule("memref.alloc memref.alloca")
def _allocation(op: Any) -> None:
    type = op.memref.type
    one_size_each(op.dynamic_sizes, type)
    symbols = type.layout.data.num_symbols if isinstance(type.layout, AffineMapAttr) else 0
    if isinstance(type.layout, StridedLayoutAttr):
        symbols = (layout_of(type) or ()).count(None)
    need(len(op.symbol_operands) == symbols, "needs {} symbols for the layout of {}", symbols, type)


@rule("memref.alloc memref.alloca memref.global memref.assume_alignment memref.realloc")
def _alignment(op: Operation) -> None:
    if isinstance(alignment := op.properties.get("alignment"), IntegerAttr):
        need(
            alignment.value.data >= 0 and alignment.value.data.bit_count() <= 1,
            "needs a power of 2 to align to",
        )


@rule("memref.cast memref.memory_space_cast")
def _memref_cast(op: Any) -> None:
    source, result = op.source.type, op.dest.type
    need(
        not isinstance(op, memref.CastOp) or source.memory_space == result.memory_space,
        "cannot change the memory space",
    )
    before, after = layout_of(source), layout_of(result)
    if before and after:
        kept = [(a, b) for a, b, size in zip(before, after, (None, *shape_of(source))) if size != 1]
        need(compatible(*zip(*kept)), "cannot cast {} to {}: the layouts differ", source, result)


@rule("memref.subview")
def _subview(op: Any) -> None:
    source, result = op.source.type, op.result.type
    offsets, sizes, steps = check_slice(op, source, result)
    need(source.memory_space == result.memory_space, "cannot change the memory space")
    before, after = layout_of(source), layout_of(result)
    if before is None or after is None:
        return
    moves = [before[0], *map(times, offsets, before[1:])]
    offset = None if None in moves else sum(move or 0 for move in moves)
    strides = list(map(times, steps, before[1:]))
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
        fits and compatible((*offsets, *strides), layout_of(result) or ()),
        "has the offset {}, sizes {} and strides {}, which do not give {}",
        *(offsets, sizes, strides, result),
    )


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
    before, after = layout_of(source), layout_of(result)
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
