"""Hands the array its operands: in place where a DMA can stream them, or else through a padded copy.

A copy has one dimension for each axis that walks the operand, and zeros beyond the real extent.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg import nest
from tilewright.ir.linalg.nest import Access
from tilewright.ir.memrefs.descriptors import describe
from tilewright.ir.shaped import allocate, reinterpret
from tilewright.ir.types import element_type
from tilewright.targets.aie.operands import Axis, Operand
from tilewright.targets.aie.plan import Cut, Plan
from tilewright.targets.aie.product import Product


@dataclass(frozen=True)
class Placed:
    """An operand as a launch passes it."""

    operand: Operand
    memref: SSAValue
    """Flat, with a dynamic offset."""
    outer: Mapping[Axis, int]
    tiled: Sequence[tuple[Cut, int]]
    """Strides, in elements."""


@dataclass(frozen=True)
class Staging:
    builder: Builder
    product: Product
    plan: Plan

    def place(self, operand: Operand, is_copied: bool) -> Placed:
        cuts = self.plan.cuts(operand.role)
        outer = [*self.plan.batch, *(axis for cut in cuts for axis in cut.outer)]
        sizes = [*(axis.extent for axis in outer), *(cut.padded for cut in cuts)]
        if is_copied:
            strides = [math.prod(sizes[position + 1 :]) for position in range(len(sizes))]
            buffer = allocate(
                self.builder, [Index(math.prod(sizes))], element_type(operand.access.value.type)
            )
            if operand.role != "result" and any(cut.padded > cut.axis.extent for cut in cuts):
                nest.fill(self.builder, self.builder.constant(0, element_type(buffer.type)), buffer)
            start = describe(self.builder, buffer)
        else:
            axes = [*outer, *(cut.axis for cut in cuts)]
            strides = [cast(int, operand.stride(axis, self.product.extents)) for axis in axes]
            assert operand.descriptor is not None
            start = operand.descriptor
        span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides))
        memref = reinterpret(
            self.builder, start.base, Index.atom(self.builder.index(start.offset)), [Index(span)]
        )
        placed = Placed(operand, memref, dict(zip(outer, strides)), list(zip(cuts, strides[len(outer) :])))
        if is_copied and operand.role != "result":
            view, loops = self._unpadded(placed)
            self._elementwise([operand.access.at(loops)], view, lambda _, elements: elements[0])
        return placed

    def copy_out(self, placed: Placed, finishes: bool) -> None:
        view, loops = self._unpadded(placed)
        extras = [extra.at(loops) for extra in self.product.extras if finishes]

        def body(builder: Builder, elements: Sequence[SSAValue]) -> SSAValue:
            return self.product.finish(builder, elements[0], elements[1:], loops) if finishes else elements[0]

        self._elementwise([view, *extras], self.product.result.at(loops), body)

    def _unpadded(self, placed: Placed) -> tuple[Access, list[Index]]:
        """The real elements of a copy, with a loop each, and the contraction's loops in terms of those."""
        extents, loops = self.product.extents, [Index(0)] * len(self.product.extents)
        sizes, strides = list[Index](), list[Index]()
        for axis, stride in [*placed.outer.items(), *((cut.axis, stride) for cut, stride in placed.tiled)]:
            for position, loop in enumerate(axis.loops):
                loops[loop] = Index.loop(len(sizes))
                sizes.append(Index(extents[loop]))
                strides.append(
                    Index(stride * math.prod(extents[inner] for inner in axis.loops[position + 1 :]))
                )
        view = reinterpret(self.builder, describe(self.builder, placed.memref).base, 0, sizes, strides)
        return Access(view, nest.loop_indices(len(sizes))), loops

    def _elementwise(
        self,
        inputs: Sequence[Access],
        output: Access,
        body: Callable[[Builder, Sequence[SSAValue]], SSAValue],
    ) -> None:
        """Scalars among the inputs are used directly."""
        buffers = [access for access in inputs if isinstance(access.value.type, MemRefType)]

        def evaluate(builder: Builder, arguments: Sequence[SSAValue]) -> list[SSAValue]:
            loaded = iter(arguments)
            return [body(builder, [next(loaded) if access in buffers else access.value for access in inputs])]

        nest.generic(self.builder, buffers, [output], [False] * len(output.loops()), evaluate)
