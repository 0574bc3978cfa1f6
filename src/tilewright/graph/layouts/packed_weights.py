"""Constants in other layouts, each stored once however many ops read it."""

from collections.abc import Hashable
from functools import partial

import numpy as np
from xdsl.dialects import tensor
from xdsl.ir import OpResult, SSAValue

from tilewright.dialects.array import Elements
from tilewright.elements import Array
from tilewright.graph.rewriting import memory_order
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_elements
from tilewright.ir.indexing.index import Index, Remainder
from tilewright.ir.linalg.nest import loop_indices
from tilewright.ir.types import dtype_of, element_type, static_shape, tensor_type
from tilewright.layout import Layout, dimensions


class PackedWeights:
    def __init__(self) -> None:
        self._packed: dict[Hashable, tuple[Elements, list[int]]] = {}
        self._moved: dict[Hashable, tuple[SSAValue, list[Index]]] = {}
        """For memory that was packed: the copy, and its indices in terms of `memory_order`."""

    def packed(self, builder: Builder, value: SSAValue, layout: Layout) -> SSAValue:
        source = constant_elements(value)
        assert source is not None
        if (value, layout) not in self._packed:
            self._packed[value, layout] = _recipe(source, value, layout)
        elements, shape = self._packed[value, layout]
        result = builder.elements(elements, tensor_type(shape, element_type(value.type)))
        if source.recipe is None:
            memory, order = memory_order(source.array)
            places = loop_indices([order.index(dimension) for dimension in range(len(order))])
            self._moved[memory] = result, [index.at(places) for index in layout]
        return result

    def redirect(self, lookup: tensor.ExtractOp) -> None:
        """A language model's table of embeddings is often also the weight of its last product."""
        if (source := constant_elements(lookup.tensor)) is None:
            return
        memory, order = memory_order(source.array)
        if memory in self._moved:
            packed, layout = self._moved[memory]
            assert isinstance(lookup.tensor, OpResult) and isinstance(packed, OpResult)
            [table] = Builder.before(lookup.tensor.op).insert(packed.op.clone()).results
            builder, indices = Builder.before(lookup), [Index.of(lookup.indices[place]) for place in order]
            located = [builder.index(index.at(indices)) for index in layout]
            replace(lookup, [builder.pure("tensor.extract", table, *located, type=lookup.result.type)])


def _recipe(source: Elements, value: SSAValue, layout: Layout) -> tuple[Elements, list[int]]:
    order, sizes, place = dimensions(layout), static_shape(value.type) or (), None
    shape = [sizes[dimension] for dimension in order]
    if isinstance(atom := layout[-1].only_atom, Remainder):
        place = order.index(order[-1])
        shape[place], shape[-1] = -(-shape[-1] // atom.divisor), atom.divisor
        del order[place]
    if source.recipe is None:
        # It is named by the view that is read, so all transposes of a weight find the same packed copy.
        source, order = Elements.of(source.array.transpose(order)), list(range(len(order)))
    fill = partial(_fill, order, place)
    return Elements.derived(("packed", order, place), fill, [source], shape, dtype_of(value.type)), shape


def _fill(order: list[int], place: int | None, result: Array, source: Array) -> None:
    """`result` starts as zeros, which pad the last panel."""
    source = source.transpose(order)
    if place is None:
        result[...] = source
        return
    panels, width = np.moveaxis(result, place, -2), result.shape[-1]
    whole, rest = divmod(source.shape[-1], width)
    panels[..., :whole, :] = source[..., : whole * width].reshape(*source.shape[:-1], whole, width)
    if rest:
        panels[..., whole, :rest] = source[..., whole * width :]
