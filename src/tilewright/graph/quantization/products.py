"""Rewrite a float contraction so that it reads its weights as codes, and decodes them in registers.

The summed loop splits into blocks, words and the parts of a word. With float activations the body is

    %sum += scale[n, block] * subtotal(x[m, block, word, part] * decode(words[n, block, word], part))

and with activations that are quantized too, it is

    %sum += scale[n, block] * (x_scale[m, block] * subtotal(dot(x_words, words)) + shift[m, block])

`ir/linalg/subtotals.py` says how a block's products are added up before they are scaled.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr, f32, i32
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.graph.quantization.activations import Activations, quantize
from tilewright.graph.quantization.codes import Codes
from tilewright.graph.quantization.storage import Place, Store, Weights, as_f32, as_i32
from tilewright.graph.rewriting import padded, shape_donors
from tilewright.ir.builder import Builder, replace
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.nest import Access, generic, loop_indices, loop_value
from tilewright.ir.linalg.subtotals import subtotal_start
from tilewright.ir.program import ROUNDS_ACTIVATIONS
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.layout.words import Packing, dot_packing, float_packing
from tilewright.machine import Dot, Machine


def packed_axes(product: Contraction) -> list[int]:
    """The dimensions of the right operand that codes can be packed along, the most contiguous last."""
    left, right = product.lhs.access, product.rhs.access.plain_loops() or []
    places = {
        loop: place
        for place, index in enumerate(left.indices)
        if (loop := index.only_loop) in product.k and sum(loop in own.loops() for own in left.indices) == 1
    }
    return [right.index(loop) for loop in places if loop in right and product.lhs.is_lanewise]


class Products:
    """Rewrites the contractions of one function, which share their weights and quantized activations."""

    def __init__(self, store: Store, machine: Machine, may_quantize: bool):
        self.store, self.machine, self.may_quantize = store, machine, may_quantize
        self.activations: dict[Hashable, Activations] = {}

    def rewrite(self, op: GenericOp, product: Contraction, codes: Codes, axis: int) -> None:
        """`codes` stand for the right operand, and `axis` is one of its `packed_axes`."""
        dot, packing = self._method(product, codes, axis)
        weights, builder = self.store.weights(codes, axis, packing), Builder.before(op)
        loops = _Loops.of(builder, product, axis, packing)
        left, right = (side.access.at(loops.old) for side in (product.lhs, product.rhs))
        operands = weights.operands(Place(right.indices, loops.block, loops.word))
        place = product.lhs.access.indices.index(product.rhs.access.indices[axis])
        if dot is None:
            value = padded(builder, left.value, place, packing.block)
            operands = {"x": loops.split(builder, Access(value, left.indices), place), **operands}
        else:
            x = self._quantized(
                op, product, place, packing, weights.stored.zero if codes.is_symmetric else -1
            )
            others = (*left.indices[:place], *left.indices[place + 1 :])
            flat = reshape(builder, x.words, [*sizes_of(builder, x.words)[:-2], Index(loops.steps)])
            numbers = {"x_scale": x.scale, "shift": x.shift}
            operands = {
                "x": loops.split(builder, Access(flat, (*others, Index(0))), len(others)),
                **operands,
                **{name: Access(value, (*others, loops.block)) for name, value in numbers.items() if value},
            }

        def body(inner: Builder, values: Sequence[SSAValue]) -> list[SSAValue]:
            elements = dict(zip(operands, values))
            if dot is None:
                term = _float_term(inner, product, weights, loops, elements)
            else:
                term = _integer_term(inner, dot, weights, loops, elements)
            return [inner.pure("arith.addf", values[-1], term)]

        inputs, output = list(operands.values()), product.output.at(loops.old)
        inputs += shape_donors(builder, [*inputs, output], loops.extents)
        replace(op, generic(builder, inputs, [output], loops.reductions, body).res)

    def _method(self, product: Contraction, codes: Codes, axis: int) -> tuple[Dot | None, Packing]:
        may_quantize = product.n and (self.may_quantize or ROUNDS_ACTIVATIONS in product.nest.attributes)
        found = dot_packing(codes.along(axis), self.machine) if may_quantize else None
        return found or (None, float_packing(codes.along(axis)))

    def _quantized(
        self, op: GenericOp, product: Contraction, place: int, packing: Packing, zero: int
    ) -> Activations:
        """The queries, keys and values of attention all read the same activations."""
        left = product.lhs
        key = op.parent, left.access.value, place, packing.block, packing.group, zero
        is_plain = all(step.name == "arith.extf" for step in left.steps)
        if not is_plain or (found := self.activations.get(key)) is None:
            builder = Builder.before(op)
            value = padded(builder, left.access.value, place, packing.block)
            found = quantize(builder, left, value, place, packing, zero)
        if is_plain:
            self.activations[key] = found
        return found


@dataclass(frozen=True)
class _Loops:
    """A contraction's loops, with the packed one split. A loop that would run once is left out."""

    old: Sequence[Index]
    """The loops that remain, in terms of the new ones."""
    extents: list[Index]
    reductions: list[bool]
    block: Index
    word: Index
    part: Index
    steps: int
    """The iterations of those three together."""

    @staticmethod
    def of(builder: Builder, product: Contraction, axis: int, packing: Packing) -> "_Loops":
        nest, packed = product.nest, product.rhs.access.indices[axis].only_loop
        assert packed is not None
        extents = nest.extents(builder)
        count = extents.pop(packed).ceil_div(packing.block).constant
        old = list(loop_indices(nest.rank - 1))
        old.insert(packed, Index(0))
        reductions = [reduces for loop, reduces in enumerate(nest.reductions) if loop != packed]
        new = []
        for extent in (count, packing.words, packing.parts):
            new.append(Index.loop(len(extents)) if extent > 1 else Index(0))
            if extent > 1:
                extents.append(Index(extent))
                reductions.append(True)
        return _Loops(old, extents, reductions, new[0], new[1], new[2], count * packing.words * packing.parts)

    def split(self, builder: Builder, access: Access, place: int) -> Access:
        """An operand whose dimension `place` runs through all the steps."""
        new = [loop for index in (self.block, self.word, self.part) for loop in index.loops()]
        sizes, indices = sizes_of(builder, access.value), list(access.indices)
        sizes[place : place + 1], indices[place : place + 1] = (
            [self.extents[n] for n in new],
            loop_indices(new),
        )
        return Access(reshape(builder, access.value, sizes), tuple(indices))


def _float_term(
    builder: Builder, product: Contraction, weights: Weights, loops: _Loops, elements: dict[str, SSAValue]
) -> SSAValue:
    x, field = product.lhs.compute(builder, elements["x"]), _counter(builder, loops.part)
    if "offset" in elements:
        return builder.pure("arith.mulf", x, weights.weight(builder, elements, field))
    term = builder.pure("arith.mulf", x, weights.level(builder, elements, field))
    subtotal = builder.pure("arith.addf", subtotal_start(builder, f32), term)
    return builder.pure("arith.mulf", subtotal, as_f32(builder, elements["scale"]))


def _integer_term(
    builder: Builder, dot: Dot, weights: Weights, loops: _Loops, elements: dict[str, SSAValue]
) -> SSAValue:
    def multiply(kind: Dot, *operands: SSAValue) -> SSAValue:
        return builder.pure("tw.dot", *operands, properties={"kind": StringAttr(kind.value)})

    codes = elements["word"]
    if weights.packing.parts > 1:
        codes = builder.pure("arith.shrui", codes, as_i32(builder, _counter(builder, loops.part) * 4))
        mask = 0x0F0F0F0F if dot.group == 4 else 0x000F000F
        codes = builder.pure("arith.andi", codes, builder.constant(mask, i32))
    factors = (codes, elements["x"]) if dot.is_unsigned else (elements["x"], codes)
    subtotal = multiply(dot, *factors, subtotal_start(builder, i32))
    if dot == Dot.U4_I8:
        subtotal = multiply(Dot.I16, subtotal, builder.constant(0x00010001, i32), builder.constant(0, i32))
    term = builder.pure("arith.mulf", builder.pure("arith.sitofp", subtotal, type=f32), elements["x_scale"])
    scale, shift = as_f32(builder, elements["scale"]), elements.get("shift")
    if shift is None:
        return builder.pure("arith.mulf", term, scale)
    for index in (index for index in (loops.word, loops.part) if index != 0):  # Once for each block.
        is_first = builder.compare("eq", loop_value(builder, index), builder.constant(0))
        shift = builder.select(is_first, shift, builder.constant(0, f32))
    if not elements.keys() & {"zero", "offset"}:
        return builder.pure("arith.mulf", builder.pure("arith.addf", term, shift), scale)
    # The shift is then the plain sum of the activations, which meets the weight that a code of 0 stands for.
    base = weights.weight(builder, {**elements, "word": builder.constant(0, elements["word"].type)}, Index(0))
    return builder.pure(
        "arith.addf", builder.pure("arith.mulf", term, scale), builder.pure("arith.mulf", shift, base)
    )


def _counter(builder: Builder, loop: Index) -> Index:
    return Index.of(loop_value(builder, loop))
