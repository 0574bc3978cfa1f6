"""Where a product's operands lie in host memory, and whether a shim's DMA can stream them from there."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import Literal

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index, Variable
from tilewright.ir.linalg.nest import Access
from tilewright.ir.memrefs.descriptors import Descriptor, describe, root_of
from tilewright.ir.types import element_bytes
from tilewright.runtime.aie.device import WORD
from tilewright.targets.aie.product import Product

Role = Literal["lhs", "rhs", "lhs extra", "rhs extra", "result"]


@dataclass(frozen=True)
class Axis:
    """Loops of the contraction, outermost first, that run as one. With none, it runs once."""

    loops: tuple[int, ...]
    extent: int


@dataclass(frozen=True)
class Operand:
    role: Role
    access: Access
    element_bytes: int
    descriptor: Descriptor | None = None
    """None where the operand has to be copied, however it is tiled."""
    strides: Mapping[int, int] | None = None
    """The stride, in elements, along each loop of the contraction."""

    def stride(self, axis: Axis, extents: Sequence[int]) -> int | None:
        """The one stride at which an axis walks the operand, if there is one."""
        if self.strides is None:
            return None
        strides = self.strides
        if any(strides[outer] != strides[inner] * extents[inner] for outer, inner in pairwise(axis.loops)):
            return None
        return strides[axis.loops[-1]] if axis.loops else 0

    def can_stream(
        self, outer: Sequence[Axis], tiled: Sequence[Axis], extents: Sequence[int], turns: bool
    ) -> bool:
        """A DMA moves words, so it transposes only those. With `turns`, the core transposes the rest."""
        steps = [self.stride(axis, extents) for axis in (*outer, *tiled)]
        strides = [step for step in steps if step is not None and step >= 0]
        inner = strides[len(outer) :]
        if len(strides) < len(steps) or 0 in inner:
            return False
        if self.element_bytes == WORD and len(tiled) == 2:
            return True
        if inner[-1] != 1 and not (turns and inner[0] == 1):
            return False
        return sum(stride * self.element_bytes % WORD != 0 for stride in strides) <= 1


def operands_of(
    builder: Builder, product: Product, finishes: bool, aligned: Sequence[SSAValue]
) -> list[Operand]:
    """The two factors, the extras if the cores finish the sums, and the result.

    `aligned` are the bindings known to start at a whole word.
    """
    contraction = product.contraction
    operands = [
        _located(builder, "lhs", contraction.lhs.access, product, aligned),
        _located(builder, "rhs", contraction.rhs.access, product, aligned),
    ]
    if not finishes:
        return [*operands, Operand("result", contraction.output, element_bytes(product.sum_type))]
    for extra in product.extras:
        role: Role = "lhs extra" if extra.loops() & set(contraction.m) else "rhs extra"
        operands.append(_located(builder, role, extra, product, aligned))
    return [*operands, _located(builder, "result", product.result, product, aligned)]


def _located(
    builder: Builder, role: Role, access: Access, product: Product, aligned: Sequence[SSAValue]
) -> Operand:
    size = element_bytes(access.value.type)
    unplaced = Operand(role, access, size)
    if not isinstance(access.value.type, MemRefType):
        return unplaced
    descriptor = describe(builder, access.value)
    address = descriptor.address(access.indices)
    strides = {loop: address.terms.get(Variable(loop), 0) for loop in range(len(product.extents))}
    origin = address - sum((Index.loop(loop) * stride for loop, stride in strides.items()), Index(0))
    if origin.loops() or not _starts_at_word(builder, access.value, origin, aligned):
        return unplaced
    return Operand(
        role, access, size, Descriptor(descriptor.base, origin, [], [], descriptor.extent), strides
    )


def _starts_at_word(builder: Builder, memref: SSAValue, origin: Index, aligned: Sequence[SSAValue]) -> bool:
    per_word = -(-WORD // element_bytes(memref.type))
    root = root_of(memref)
    if root in aligned:
        origin -= describe(builder, root).offset
    return math.gcd(origin.constant, *origin.terms.values()) % per_word == 0


def axes_of(loops: Sequence[int], operands: Sequence[Operand], extents: Sequence[int]) -> list[Axis]:
    """The loops of one group, with those merged that every operand holds next to each other."""
    placed = [operand for operand in operands if operand.strides is not None]
    axes = [Axis((loop,), extents[loop]) for loop in loops if extents[loop] > 1]
    while True:
        for outer, inner in permutations(axes, 2):
            merged = Axis(outer.loops + inner.loops, outer.extent * inner.extent)
            if all(operand.stride(merged, extents) is not None for operand in placed):
                axes = [merged if axis is inner else axis for axis in axes if axis is not outer]
                break
        else:
            return axes
