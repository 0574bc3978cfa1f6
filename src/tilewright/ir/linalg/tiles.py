"""One tile of a generic: which part of each operand it touches, and the op that computes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, Quotient, Remainder, Variable
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.shaped import Slice, sizes_of

Span = tuple[Index, Index]
"""Where a tile starts along a loop, and its size."""


def build_tile(builder: Builder, nest: Nest, accesses: list[Access], cut: Mapping[int, Span]) -> GenericOp:
    """`nest` on slices of its operands, with `linalg.index` still counting from the start of the whole."""
    count = len(nest.inputs)
    loops = [Index.loop(loop) + (cut[loop][0] if loop in cut else 0) for loop in range(nest.rank)]
    return replace(nest, inputs=accesses[:count], outputs=accesses[count:]).build(builder, loops)


def operand_slice(
    builder: Builder, access: Access, cut: Mapping[int, Span], extents: Sequence[Index]
) -> Slice:
    """The box of an operand that a tile touches. The tile's own indexing map, unchanged, addresses it."""
    starts = [cut[loop][0] if loop in cut else Index(0) for loop in range(len(extents))]
    lasts = [(cut[loop][1] if loop in cut else extent) - 1 for loop, extent in enumerate(extents)]
    offsets, sizes = [], []
    for index, whole in zip(access.indices, sizes_of(builder, access.value)):
        is_cut = index.loops() & set(cut) and not isinstance(index.only_atom, Remainder)
        offsets.append(index.at(starts) - index.constant if is_cut else Index(0))
        sizes.append(index.at(lasts) + 1 if is_cut else whole)
    return Slice.box(offsets, sizes)


def granularity(nest: Nest, loop: int) -> int | None:
    """What a loop's tile size must be a multiple of, or None when no slice of some operand fits its tiles."""
    multiple = 1
    for index in (index for access in nest.accesses for index in access.indices if loop in index.loops()):
        atom = index.only_atom
        if isinstance(atom, Quotient | Remainder) and atom.dividend.only_loop == loop:
            multiple = math.lcm(multiple, atom.divisor)
        elif not all(isinstance(term, Variable) and factor > 0 for term, factor in index.terms.items()):
            return None
    return multiple
