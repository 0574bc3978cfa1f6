"""What the cost models need to know about an op, read from its types alone."""

import math
from collections.abc import Iterable

from xdsl.dialects.builtin import AffineMapAttr, MemRefType
from xdsl.ir import Attribute, Operation

from tilewright.ir.index import Index, Quotient, Remainder, Variable, map_indices
from tilewright.ir.memo import by_identity
from tilewright.ir.nest import Access, Nest
from tilewright.ir.passes import walk
from tilewright.ir.types import Shape, element_bytes, shape_of, static_layout

ASSUMED_EXTENT = 250
"""Stands in for a size known only at run time: fairly long, and a multiple of nothing that matters."""

# Rough cycles for one vector, once expanded; any other op takes half a cycle.
_CYCLES = {"arith.constant": 0.0, "linalg.yield": 0.0, "linalg.index": 0.0, "affine.apply": 0.0}
_CYCLES |= dict.fromkeys(["math.absf", "math.fma", "math.floor", "math.ceil", "math.copysign"], 0.5)
_CYCLES |= dict.fromkeys(["arith.divf", "arith.divsi", "arith.divui", "arith.remsi", "arith.remui"], 10.0)
_CYCLES |= {"arith.truncf": 3.0, "arith.maximumf": 1.0, "arith.minimumf": 1.0}
_MATH_CYCLES = 12.0


def assumed(extent: int | None) -> int:
    return ASSUMED_EXTENT if extent is None else extent


def volume(extents: Shape | list[int | None], loops: Iterable[int]) -> int:
    return math.prod(assumed(extents[loop]) for loop in loops)


def op_cycles(op: Operation) -> float:
    return _CYCLES.get(op.name, _MATH_CYCLES if op.name.startswith("math.") else 0.5)


def body_cycles(nest: Nest) -> float:
    return sum(op_cycles(inner) for op in nest.body.ops for inner in walk(op))


def physical_indices(access: Access) -> tuple[Index, ...]:
    """The indices into memory, after any layout map of the operand's type."""
    layout = access.value.type.layout if isinstance(access.value.type, MemRefType) else None
    if not isinstance(layout, AffineMapAttr):
        return access.indices
    return tuple(index.at(access.indices) for index in map_indices(layout.data))


def panel_width(access: Access) -> int | None:
    """The width of an operand's panels, if it is packed."""
    indices = physical_indices(access)
    atom = indices[-1].only_atom if indices else None
    return atom.divisor if isinstance(atom, Remainder) else None


def stride(access: Access, loop: int) -> int:
    """Elements from one iteration of a loop to the next, within a panel if there are panels."""
    total = 0
    for index, step in zip(physical_indices(access), _strides(access.value.type)):
        if loop not in index.loops():
            continue
        for atom, factor in index.terms.items():
            if atom == Variable(loop) or (isinstance(atom, Remainder) and atom.dividend.only_loop == loop):
                total += factor * step
            elif loop in Index.atom(atom).loops() and not (
                isinstance(atom, Quotient) and panel_width(access)
            ):
                total += ASSUMED_EXTENT * step
    return total


@by_identity
def _strides(type: Attribute) -> list[int]:
    sizes = [assumed(size) for size in shape_of(type)]
    if isinstance(type, MemRefType) and isinstance(type.layout, AffineMapAttr):
        box = [Index.atom(Variable(place, size)) for place, size in enumerate(sizes)]
        sizes = [int(index.at(box).bounds()[1]) + 1 for index in map_indices(type.layout.data)]
    dense = [math.prod(sizes[place + 1 :]) for place in range(len(sizes))]
    stated = static_layout(type) if isinstance(type, MemRefType) else None
    if stated is None:
        return dense
    return [max(guess, ASSUMED_EXTENT) if step is None else step for step, guess in zip(stated[0], dense)]


def footprint(access: Access) -> int:
    """The bytes of an operand."""
    return math.prod(map(assumed, shape_of(access.value.type))) * element_bytes(access.value.type)
