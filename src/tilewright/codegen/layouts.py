"""What the layout of a memref type says, however it is spelled."""

from xdsl.dialects.builtin import AffineMapAttr, MemRefType
from xdsl.ir import Attribute, SSAValue

from tilewright.ir.index import Index, NotAffine, Variable, evaluate_map
from tilewright.ir.types import Shape, memref_type, shape_of, static_layout


def type_of(memref: SSAValue) -> MemRefType[Attribute]:
    assert isinstance(memref.type, MemRefType)
    return memref.type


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
