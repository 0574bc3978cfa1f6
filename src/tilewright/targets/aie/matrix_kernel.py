"""Multiply on the matrix instructions, with a tile of sums held in accumulator registers.

Before:  linalg.generic ins(%a, %b) outs(%c)        // blocks of 4x8 times blocks of 8x4, in bf16

After:   scf.for %i ... { scf.for %j ... {
           %sums:16 = vector.load %c[...]
           scf.for %k ... iter_args(%sums) {
             4 x vector.load %a[...];  4 x vector.load %b[...]
             16 x aie.intrinsic "bf.mac16.conf"(%a, %b, %sum, 28)
           }
           vector.store %sums, %c[...]

Each block is row-major in its register. One that arrived transposed is turned by `vshuffle`.
"""

import itertools
from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import ModuleOp, f32, i8, i32, i64
from xdsl.ir import Attribute, SSAValue

from tilewright.codegen.legalize.math.term import Scope, Term
from tilewright.codegen.tiling.tile import sequential_loops
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.nest import Access
from tilewright.ir.memrefs.descriptors import describe, flat_view
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.types import bit_width, element_type, static_shape, vector_type
from tilewright.runtime.aie.intrinsics import TRANSPOSES
from tilewright.targets.aie.core_code import intrinsic
from tilewright.targets.aie.halves import REGISTER, reinterpreted, split
from tilewright.targets.aie.multipliers import DROP_ACCUMULATOR, multiplier_of
from tilewright.targets.aie.work import Loops

_FLOATS = vector_type(16, f32)

Pieces = Sequence[SSAValue]
"""A block of a factor, in registers."""


class BlockProduct:
    """The loads, stores and instruction of one contraction, by the numbers of its blocks."""

    def __init__(self, op: GenericOp, contraction: Contraction):
        self.multiplier, self._loops = multiplier_of(contraction), Loops.of(op)
        self._lhs, self._rhs, self._sums = contraction.nest.accesses
        self.builder = Builder.before(op)
        self._descriptors = {value: describe(self.builder, value) for value in op.operands}
        self._views = {value: flat_view(self.builder, each) for value, each in self._descriptors.items()}
        extents = cast(list[int], contraction.nest.static_extents())
        self.rows, self.columns = extents[self._loops.row_block], extents[self._loops.column_block]
        self.depth = extents[self._loops.depth_block]

    def lhs(self, builder: Builder, row: Index, step: Index) -> Pieces:
        loops, type = (
            self._loops,
            vector_type(512 // bit_width(self._lhs.value.type), self._element(self._lhs)),
        )
        return self._factor(
            builder, self._lhs, {loops.row_block: row, loops.depth_block: step}, loops.depth, type
        )

    def rhs(self, builder: Builder, step: Index, column: Index) -> Pieces:
        loops, element = self._loops, self._element(self._rhs)
        blocks = {loops.column_block: column, loops.depth_block: step}
        type = REGISTER if element == i8 else vector_type(32, element)
        return self._factor(builder, self._rhs, blocks, loops.column, type)

    def load_sum(self, builder: Builder, row: Index, column: Index) -> SSAValue:
        block = self._load(
            builder, self._sums, {self._loops.row_block: row, self._loops.column_block: column}
        )
        return reinterpreted(builder, block, vector_type(self._lanes(self._sums) // 2, i64))

    def store_sum(self, builder: Builder, total: SSAValue, row: Index, column: Index) -> None:
        block = reinterpreted(builder, total, vector_type(self._lanes(self._sums), self._element(self._sums)))
        place = self._place(
            builder, self._sums, {self._loops.row_block: row, self._loops.column_block: column}
        )
        builder.op("vector.store", [block, *place])

    def multiply_add(self, builder: Builder, lhs: Pieces, rhs: Pieces, total: SSAValue) -> SSAValue:
        assert self.multiplier.intrinsic is not None
        return intrinsic(
            builder, self.multiplier.intrinsic, [*lhs, *rhs, total, self.multiplier.conf], total.type
        )[0]

    def _factor(
        self, builder: Builder, access: Access, blocks: dict[int, Index], innermost: int, type: Attribute
    ) -> Pieces:
        block, bits = self._load(builder, access, blocks), bit_width(access.value.type)
        if self._lanes(access) * bits == 256:
            [block] = intrinsic(
                builder, "set.I512.I256", [reinterpreted(builder, block, vector_type(8, i32)), 0], REGISTER
            )
        if access.indices[-1].only_loop != innermost:
            *_, rows, columns = static_shape(access.value.type) or ()
            words = reinterpreted(builder, block, REGISTER)
            [block] = intrinsic(
                builder, "vshuffle", [words, words, TRANSPOSES[bits, rows, columns]], REGISTER
            )
        return [reinterpreted(builder, block, type)]

    def _load(self, builder: Builder, access: Access, blocks: dict[int, Index]) -> SSAValue:
        type = vector_type(self._lanes(access), self._element(access))
        return builder.op("vector.load", self._place(builder, access, blocks), [type]).results[0]

    def _place(self, builder: Builder, access: Access, blocks: dict[int, Index]) -> list[SSAValue]:
        indices = [blocks.get(loop, Index(0)) for loop in access.plain_loops() or []]
        return [self._views[access.value], builder.index(self._descriptors[access.value].address(indices))]

    @staticmethod
    def _element(access: Access) -> Attribute:
        return element_type(access.value.type)

    @staticmethod
    def _lanes(access: Access) -> int:
        *_, rows, columns = static_shape(access.value.type) or ()
        return rows * columns


class SplitProduct(BlockProduct):
    """f32 factors, each as three bf16 pieces that add up to it. All nine of their products are exact."""

    def multiply_add(self, builder: Builder, lhs: Pieces, rhs: Pieces, total: SSAValue) -> SSAValue:
        assert self.multiplier.intrinsic is not None
        # The smallest come first, and the sum so far joins last: otherwise each would be rounded against it.
        pairs = sorted(itertools.product((1, 2, 3), repeat=2), key=sum, reverse=True)
        partial, conf = total, self.multiplier.conf | DROP_ACCUMULATOR
        for left, right in (*pairs[:-1], (0, 0)):
            operands: list[SSAValue | int] = [lhs[left], rhs[right], partial, conf]
            [partial], conf = (
                intrinsic(builder, self.multiplier.intrinsic, operands, total.type),
                self.multiplier.conf,
            )
        sides = (reinterpreted(builder, side, _FLOATS) for side in (total, partial))
        return reinterpreted(builder, builder.pure("arith.addf", *sides), total.type)

    def _factor(
        self, builder: Builder, access: Access, blocks: dict[int, Index], innermost: int, type: Attribute
    ) -> Pieces:
        view, start = self._place(builder, access, blocks)
        places = (builder.index(Index.of(start) + lane) for lane in (0, 16))
        loads = (builder.op("vector.load", [view, place], [_FLOATS]).results[0] for place in places)
        return split([Term(Scope(builder, False), load) for load in loads])


class UseMatrixInstructions(Pass):
    name = "aie-use-matrix-instructions"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, GenericOp):
            contraction = Contraction.of(op)
            if contraction is not None and multiplier_of(contraction).intrinsic is not None:
                kind = SplitProduct if multiplier_of(contraction).splits else BlockProduct
                self.emit(kind(op, contraction))
                erase(op)

    def emit(self, product: BlockProduct) -> None:
        down, across = product.multiplier.register_tile(product.rows, product.columns)
        counts = [Index(product.rows // down), Index(product.columns // across)]
        builder, (i, j) = sequential_loops(product.builder, counts)
        rows, columns = [i * down + n for n in range(down)], [j * across + n for n in range(across)]
        blocks = list(itertools.product(rows, columns))

        def step(inner: Builder, counter: SSAValue, sums: Sequence[SSAValue]) -> list[SSAValue]:
            lhs = {row: product.lhs(inner, row, Index.atom(counter)) for row in rows}
            rhs = {column: product.rhs(inner, Index.atom(counter), column) for column in columns}
            return [product.multiply_add(inner, lhs[r], rhs[c], total) for (r, c), total in zip(blocks, sums)]

        sums = builder.loop(
            0, product.depth, 1, [product.load_sum(builder, *block) for block in blocks], step
        )
        for block, total in zip(blocks, sums):
            product.store_sum(builder, total, *block)
