"""Split a long reduction into partial ones, and reduce those.

Before:  %s = sum %x : tensor<1000000xf32>      After:  %p = sum over j of %x[i * 4096 + j] : tensor<244xf32>
                                                        %t = sum %p
                                                        %s = sum %x[999424:] outs(%t)

The partial reductions are parallel, which is the only way to use more threads when there are few
outputs. They also keep the rounding error of a long float sum from growing with its length.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilewright.cost.sizes import volume
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import rebuilt
from tilewright.graph.simplification.drop_unit_dims import drop_unit_loops
from tilewright.ir.builder import Builder, replace
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import is_matrix_product
from tilewright.ir.linalg.generics import is_regular, tensor_generics
from tilewright.ir.linalg.nest import Access, Nest, fill, generic, loop_indices
from tilewright.ir.linalg.reduction import Combiner, reduced_term
from tilewright.ir.linalg.tiles import build_tile, operand_slice
from tilewright.ir.passes import Pass
from tilewright.ir.shaped import empty, extract_slice, reshape, sizes_of
from tilewright.ir.types import element_type
from tilewright.machine import Machine

_PART = 1 << 12
_LONGEST_FLOAT_SUM = 1 << 15
_LONGEST_ROW_SUM = 1 << 17
"""Along a row, each lane of each accumulator is a partial sum already."""
_LEAST_PARALLEL_WORK = 1 << 17
_OUTPUTS_PER_TILE = 256
"""With fewer outputs for each thread, a column sum's tiles are too few or too narrow."""
_OUTPUTS_PER_PRODUCT = 48 * 48
"""With fewer for each thread, all would read and pack the same operand for little work."""


@dataclass(frozen=True)
class SplitReductions(Pass):
    name = "split-reductions"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        for op in tensor_generics(module):
            split_if_needed(op, self.machine)


def split_if_needed(op: GenericOp, machine: Machine) -> None:
    nest = Nest.of(op)
    reduced = (
        reduced_term(nest, 0) if len(op.res) == 1 and any(nest.reductions) and is_regular(nest) else None
    )
    if reduced is not None and (choice := _choose(op, nest, reduced[0], machine)) is not None:
        _split(op, *choice, reduced[0])


def _choose(op: GenericOp, nest: Nest, combiner: Combiner, machine: Machine) -> tuple[int, int] | None:
    """The loop to split, and the length of a part."""
    extents = nest.static_extents()
    summed = [loop for loop in range(nest.rank) if nest.reductions[loop]]
    others = [loop for loop in range(nest.rank) if loop not in summed]
    if any(extents[loop] is None for loop in others):
        return None
    depth, outputs = volume(extents, summed), volume(extents, others)
    is_product, threads = is_matrix_product(op), machine.threads
    is_dynamic = extents[summed[0]] is None and not others
    along_rows = not is_product and all(
        access.indices[-1].loops() & set(summed) for access in nest.inputs if len(access.loops()) == nest.rank
    )
    wanted = 2 if along_rows else _OUTPUTS_PER_PRODUCT if is_product else _OUTPUTS_PER_TILE
    is_narrow = threads > 1 and outputs < threads * wanted
    longest = _LONGEST_ROW_SUM if along_rows and others else _LONGEST_FLOAT_SUM
    is_long = combiner.name == "arith.addf" and depth > longest and not is_product
    if not (
        is_dynamic
        or is_long
        or (is_narrow and depth >= 2 * _PART and depth * outputs >= _LEAST_PARALLEL_WORK)
    ):
        return None
    for place, loop in enumerate(summed):
        plain = all(
            index.only_loop == loop for a in nest.accesses for index in a.indices if loop in index.loops()
        )
        part = max(1, _PART // volume(extents, summed[place + 1 :]))
        if plain and (extents[loop] or math.inf) >= 2 * part:
            exact = (size for size in range(part, part // 4, -1) if (extents[loop] or 0) % size == 0)
            return loop, next(exact, part)
    return None


def _split(op: GenericOp, loop: int, part: int, combiner: Combiner) -> None:
    nest, builder = Nest.of(op), Builder.before(op)
    extents = nest.extents(builder)
    count = extents[loop] // part
    [output], element = nest.outputs, element_type(op.res[0].type)

    # The parts are the new first loop.
    loops = list(loop_indices(range(1, nest.rank + 1)))
    loops[loop] += Index.loop(0) * part
    sizes = [count, *sizes_of(builder, output.value)]
    start = fill(
        builder, builder.constant(combiner.neutral(element), element), empty(builder, sizes, element)
    )
    inputs = [_in_parts(builder, access, loop, loops, count, part, extents[loop]) for access in nest.inputs]
    partial = Access(start.res[0], (Index.loop(0), *output.at(loops).indices))
    parts = rebuilt(
        builder,
        nest,
        inputs,
        [partial],
        [False, *nest.reductions],
        [count, *extents[:loop], Index(part), *extents[loop + 1 :]],
        loops,
    )

    rank = len(sizes)
    total = generic(
        builder,
        [Access(parts.res[0], loop_indices(rank))],
        [Access(output.value, loop_indices(range(1, rank)))],
        [True] + [False] * (rank - 1),
        lambda inner, x: [inner.pure(combiner.name, x[1], x[0])],
    )
    if (rest := extents[loop] % part) != 0:
        cut = {loop: (count * part, rest)}
        tails = [
            Access(extract_slice(builder, a.value, operand_slice(builder, a, cut, extents)), a.indices)
            for a in nest.inputs
        ]
        total = build_tile(builder, nest, [*tails, Access(total.res[0], output.indices)], cut)
    replace(op, total.res)
    if part == 1:
        drop_unit_loops(parts)


def _in_parts(
    builder: Builder,
    access: Access,
    loop: int,
    loops: Sequence[Index],
    count: Index,
    part: int,
    extent: Index,
) -> Access:
    """Reshaped where the parts divide the operand exactly, since a plain operand can be packed."""
    moved = access.at(loops)
    if count * part != extent:
        return moved
    indices: list[Index] = []
    sizes: list[Index] = []
    for old, new, size in zip(access.indices, moved.indices, sizes_of(builder, access.value)):
        indices += [Index.loop(0), Index.loop(loop + 1)] if old.only_loop == loop else [new]
        sizes += [count, Index(part)] if old.only_loop == loop else [size]
    return Access(reshape(builder, access.value, sizes), tuple(indices))
