"""What the layout of a memref type says, however it is spelled."""

from collections.abc import Sequence

from xdsl.dialects.builtin import AffineMapAttr, MemRefType, NoneAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineMap

from tilewright.ir.indexing.index import (
    Index,
    NotAffine,
    Quotient,
    Remainder,
    Variable,
    evaluate_map,
    map_indices,
)
from tilewright.ir.types import Shape, bit_width, memref_type, shape_of, static_layout


def type_of(memref: SSAValue) -> MemRefType[Attribute]:
    assert isinstance(memref.type, MemRefType)
    return memref.type


def storage_bytes(type: Attribute) -> int:
    """What one element takes in memory. As in LLVM, that is whole bytes, rounded up to a power of two."""
    return 1 << ((bit_width(type) - 1) // 8).bit_length()


def strided_layout(type: MemRefType[Attribute]) -> tuple[Shape, int | None] | None:
    """The strides and offset of a type, also where a map such as `d0 * 128 + s0 + d1` states them."""
    if not isinstance(type.layout, AffineMapAttr):
        return static_layout(type)
    map = type.layout.data
    loops = [Index.loop(dimension) for dimension in range(map.num_dims)]
    symbols = [Index.atom(Variable(f"s{symbol}")) for symbol in range(map.num_symbols)]
    try:
        results = evaluate_map(map, loops + symbols)
    except NotAffine:
        return None
    if results == loops:
        return static_layout(memref_type(shape_of(type), type.element_type))
    if len(results) != 1:
        return None
    [address] = results
    origin = [Index(0)] * len(loops)
    offset = address.at(origin)
    strides = [address.at([*origin[:i], Index(1), *origin[i + 1 :]]) - offset for i in range(len(loops))]
    if sum((loop * stride for loop, stride in zip(loops, strides)), offset) != address:
        return None
    return tuple(stride.static for stride in strides), offset.static


def layout_indices(type: MemRefType[Attribute]) -> tuple[Index, ...] | None:
    """Where a layout puts the element at `Index.loop(0), ...`, or None if that is known only at run time."""
    if (strided := strided_layout(type)) is not None and not _has_several_results(type):
        strides, offset = strided
        if offset is None or None in strides:
            return None
        return (sum((Index.loop(i) * (stride or 0) for i, stride in enumerate(strides)), Index(offset)),)
    assert isinstance(type.layout, AffineMapAttr)
    try:
        return None if type.layout.data.num_symbols else map_indices(type.layout.data)
    except NotAffine:
        return None


def _has_several_results(type: MemRefType[Attribute]) -> bool:
    return isinstance(type.layout, AffineMapAttr) and len(type.layout.data.results) > 1


def is_identity(type: MemRefType[Attribute]) -> bool:
    layout = type.layout
    return isinstance(layout, NoneAttr) or (
        isinstance(layout, AffineMapAttr) and layout.data == AffineMap.identity(len(type.shape))
    )


def index_range(index: Index, sizes: Sequence[Index]) -> tuple[Index, Index]:
    """The least and greatest value of a layout's result over a shape. A remainder counts as a whole tile."""
    low = high = Index(index.constant)
    for atom, factor in index.terms.items():
        if isinstance(atom, Remainder):
            ends = Index(0), Index(atom.divisor - 1)
        elif isinstance(atom, Quotient):
            first, last = index_range(atom.dividend, sizes)
            ends = first // atom.divisor, last // atom.divisor
        else:
            ends = Index(0), Index.atom(atom).at([size - 1 for size in sizes])
        low, high = low + ends[factor < 0] * factor, high + ends[factor > 0] * factor
    return low, high
