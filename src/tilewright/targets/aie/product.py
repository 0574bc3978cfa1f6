"""Finds in a bufferized dispatch the part that the array can run: `result = finish(lhs x rhs, extras)`.

Sums start from zero. Whatever the program started them from, such as a bias, is added when they
are finished, just before the elementwise consumer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, SSAValue

from tilewright.codegen.buffers.padding import KEEP_ZERO
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.constants import constant_attribute, constant_number
from tilewright.ir.effects import captures, users
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.passes import ops_of, walk
from tilewright.ir.types import bit_width, element_bytes, element_name, element_type, is_float, static_shape
from tilewright.runtime.aie.device import WORD

_ON_A_CORE = ("arith.", "math.", "scf.if", "scf.yield", "linalg.yield")


@dataclass(frozen=True)
class Elementwise:
    """The op that starts the sums, or the one that consumes them, seen from the contraction's loops."""

    op: GenericOp
    loops: tuple[Index, ...]
    sources: tuple[Access | None, ...]
    """What each argument of the body reads. None stands for the sum, and for what is never read."""
    output: Access

    @property
    def extras(self) -> list[Access]:
        return [source for source in self.sources if source is not None]

    def inline(
        self, builder: Builder, total: SSAValue, extras: Sequence[SSAValue], loops: Sequence[Index]
    ) -> SSAValue:
        given = iter(extras)
        elements = [total if source is None else next(given) for source in self.sources]
        return Nest.of(self.op).inline(builder, elements, [loop.at(loops) for loop in self.loops])[0]


@dataclass(frozen=True)
class Product:
    op: GenericOp
    contraction: Contraction
    """Turned so that `n` holds the innermost loop of the result."""
    extents: tuple[int, ...]
    start: Elementwise | None
    consumer: Elementwise | None

    @property
    def sum_type(self) -> Attribute:
        return element_type(self.contraction.output.value.type)

    @property
    def result(self) -> Access:
        return self.consumer.output if self.consumer else self.contraction.output

    @property
    def starts_from_zero(self) -> bool:
        return self.start is not None and constant_number(Nest.of(self.start.op).yielded[0]) == 0

    @property
    def extras(self) -> list[Access]:
        """What finishing reads besides the sums."""
        return self._start_extras + (self.consumer.extras if self.consumer else [])

    @property
    def _start_extras(self) -> list[Access]:
        return self.start.extras if self.start else [self.contraction.output]

    def finish(
        self, builder: Builder, total: SSAValue, extras: Sequence[SSAValue], loops: Sequence[Index]
    ) -> SSAValue:
        count = len(self._start_extras)
        if not self.starts_from_zero:
            first = self.start.inline(builder, total, extras[:count], loops) if self.start else extras[0]
            total = builder.pure("arith.addf" if is_float(total.type) else "arith.addi", first, total)
        return self.consumer.inline(builder, total, extras[count:], loops) if self.consumer else total

    def multiply_add(self, builder: Builder, lhs: SSAValue, rhs: SSAValue, total: SSAValue) -> SSAValue:
        nest = self.contraction.nest
        elements = [total] * len(nest.accesses)
        elements[self.contraction.lhs.position], elements[self.contraction.rhs.position] = lhs, rhs
        return nest.inline(builder, elements, [])[0]

    def why_finished_on_cpu(self) -> str | None:
        """A core has two inputs. An extra rides on one, so it must be the same along a row or a column."""
        for extra in self.extras:
            if extra.loops() & set(self.contraction.m) and extra.loops() & set(self.contraction.n):
                return "an operand has a value for every element of the result"
            if not _fits_word(extra.value.type):
                return f"an operand is {element_name(extra.value.type)}"
        if bit_width(self.result.value.type) % 8:
            return f"the result is {element_name(self.result.value.type)}"
        for part in filter(None, (self.start, self.consumer)):
            for op in walk(part.op)[1:]:
                if not op.name.startswith(_ON_A_CORE):
                    return f"it uses {op.name}"
        return None


def find_product(function: func.FuncOp) -> Product | str:
    """The product in a dispatch, or why the array cannot have it."""
    generics = [op for op in function.body.block.ops if isinstance(op, GenericOp)]
    found = [(op, contraction) for op in generics if (contraction := Contraction.of(op))]
    if len(found) != 1:
        return "it holds several contractions" if found else "it holds no contraction"
    [(op, contraction)] = found
    if any(static_shape(value.type) is None for generic in generics for value in generic.operands):
        return "its sizes are known only at run time"
    extents = tuple(cast(list[int], contraction.nest.static_extents()))
    if not math.prod(extents):
        return "it is empty"
    if (total := element_name(contraction.output.value.type)) not in ("f32", "i32"):
        return f"it sums in {total}, and the cores sum in f32 or i32"
    for factor in (contraction.lhs, contraction.rhs):
        if not _fits_word(factor.access.value.type):
            return f"an operand is {element_name(factor.access.value.type)}"
        if any(step.name not in KEEP_ZERO for step in factor.steps):  # Padding must stay zero.
            return "an operand is computed on before it is multiplied"
    position, sums = generics.index(op), contraction.output
    start = _elementwise(generics[position - 1], sums, is_start=True) if position else None
    consumer = _elementwise(generics[-1], sums, is_start=False) if position == len(generics) - 2 else None
    product = Product(op, contraction, extents, start, consumer)
    innermost = [loop for loop in product.result.plain_loops() or [] if extents[loop] > 1][-1:]
    if set(innermost) & set(contraction.m):
        return Product(op, contraction.swapped(), extents, start, consumer)
    return product


def _fits_word(type: Attribute) -> bool:
    return bit_width(type) == 8 * element_bytes(type) <= 8 * WORD


def _elementwise(op: GenericOp, sums: Access, is_start: bool) -> Elementwise | None:
    if any(op.reductions) or len(op.outputs) != 1:
        return None
    nest = Nest.of(op)
    [output] = nest.outputs
    reading = [access for position, access in enumerate(nest.accesses) if nest.is_read(position)]
    touching = {access for access in ([output] if is_start else reading) if access.value is sums.value}
    if len(touching) != 1 or any(load.memref is sums.value for load in ops_of(op, memref.LoadOp)):
        return None
    [link] = touching
    own = link.plain_loops()
    if own is None or len(own) != nest.rank or len(output.plain_loops() or []) != nest.rank:
        return None
    if is_start and any(access.value is sums.value for access in reading):
        return None
    # The sums are never stored, so nobody else may want them.
    is_private = isinstance(sums.value.owner, memref.AllocOp)
    if not is_start and output.value is not sums.value and not is_private:
        return None
    loops = tuple(sums.indices[own.index(loop)] for loop in range(nest.rank))
    op = _self_contained(op)
    nest = Nest.of(op)
    sources = tuple(
        access.at(loops) if nest.is_read(position) and access != link else None
        for position, access in enumerate(nest.accesses)
    )
    return Elementwise(op, loops, sources, output.at(loops))


def _self_contained(op: GenericOp) -> GenericOp:
    """The op with the constants that it uses in its body, and the other scalars as inputs."""
    outside = [value for value in captures(op) if not isinstance(value.type, MemRefType)]
    if not outside:
        return op
    nest, inside = Nest.of(op), set(walk(op))
    for value in outside:
        if (attribute := constant_attribute(value)) is not None:
            builder = Builder(nest.body, nest.body.first_op, op.location)
            local = builder.pure("arith.constant", type=value.type, properties={"value": attribute})
        else:
            local = nest.body.insert_arg(value.type, len(nest.inputs))
            nest.inputs.append(Access(value, ()))
        for user in inside.intersection(users(value)):
            user.operands = [local if operand is value else operand for operand in user.operands]
    rebuilt = nest.build(Builder.before(op))
    erase(op)
    return rebuilt
