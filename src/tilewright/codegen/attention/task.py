"""One task of attention: some queries, through all the keys that they may see."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.codegen.attention.masks import Block, unmasked
from tilewright.codegen.attention.part import Part, Span
from tilewright.codegen.attention.skipping import KeyLoop
from tilewright.codegen.legalize.math.exponential import exp_of_negative
from tilewright.codegen.legalize.math.term import Term
from tilewright.codegen.strategy.attention import Blocks
from tilewright.codegen.tiling.tile import parallel_loop
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.attention import PRODUCT, SUM, TOTAL, Attention, lowest
from tilewright.ir.linalg.formula import Formula
from tilewright.machine import Machine

_LIGHTEST_SCALING = 5
"""The nodes of a formula that runs on a product's accumulators."""


class Task:
    def __init__(self, attention: Attention, blocks: Blocks, machine: Machine, builder: Builder):
        self.attention, self.blocks = attention, blocks
        self.rows, self.keys, self.across = list(blocks.rows), attention.keys, blocks.across
        sizes = {**dict.fromkeys(range(self.keys), 1), **blocks.rows, self.keys: blocks.keys}
        spans = {
            loop: Span(Index(0), extent, sizes.get(loop, 0), extent.static)
            for loop, extent in enumerate(attention.extents)
        }
        inner, counters = parallel_loop(builder, [spans[n].size.ceil_div(sizes[n]) for n in range(self.keys)])
        spans |= {loop: spans[loop].part(inner, counters[loop]) for loop in range(self.keys)}
        self.real = Part(inner, machine, spans, set())
        """With just the queries that there are."""
        self.padding: dict[int, Span] = {}
        """What rounds them up to whole vectors, so that no op on scratch buffers needs a mask."""
        if self.across is not None:
            span, lanes = spans[self.across], blocks.lanes
            whole = span.whole and math.ceil(span.whole / lanes) * lanes
            if whole is None or whole != span.whole:
                self.padding[self.across] = replace(span, size=span.size.ceil_div(lanes) * lanes, whole=whole)
        self.padded = self.real.inside(inner, self.padding)
        self.top, self.total, self.fade = (self._buffer([]) for _ in range(3))
        self.query, self.sums = self._buffer(attention.depth), self._buffer(attention.width)
        self.products, self.scores = self._buffer([self.keys]), self._buffer([self.keys])

    def _with_rows(self, loops: Sequence[int]) -> list[int]:
        """In the order of a scratch buffer's dimensions."""
        return [*self.rows, *loops] if self.across is None else [*loops, *self.rows]

    def _buffer(self, loops: Sequence[int]) -> Formula:
        return self.padded.buffer(self._with_rows(loops), self.attention.type)

    def _number(self, number: float) -> Formula:
        return Formula.constant(number, self.attention.type)

    def emit(self) -> None:
        attention, padded = self.attention, self.padded
        self._load_queries()
        padded.assign(self.rows, self.top, self._number(lowest(attention.type)))
        padded.assign(self.rows, self.total, self._number(0))
        padded.assign(self._with_rows(attention.width), self.sums, self._number(0))
        base = unmasked(attention.score, attention.leaf(PRODUCT), {*self.rows, self.keys})
        KeyLoop(self.keys, self.rows, attention.score, base, self.scores, self.top, self._visit).emit(
            self.real
        )
        loops, sums = [*self.rows, *attention.width], self.sums
        if self.across is not None:
            sums = padded.buffer(loops, attention.type)
            padded.assign(loops, sums, self.sums)
        result = attention.result.replacing(attention.leaf(SUM), sums).replacing(
            attention.leaf(TOTAL), self.total
        )
        self.real.assign(loops, Formula.read(attention.output), result)

    def _load_queries(self) -> None:
        attention, loops = self.attention, [*self.rows, *self.attention.depth]
        if not self.padding:
            self.real.assign(loops, self.query, attention.query)
            return
        # Copied as they lie first, so that they are then transposed in whole squares.
        queries = self.padded.buffer(loops, attention.type)
        self.padded.assign(loops, queries, self._number(0))
        self.real.assign(loops, queries, attention.query)
        self.padded.assign(loops, self.query, queries)

    def _visit(self, real: Part, block: Block) -> None:
        """Takes one block of keys into the running values."""
        attention, part, blocks = self.attention, real.inside(real.builder, self.padding), self.blocks

        def larger(score: Term, top: Term) -> list[Term]:
            # A NaN need not win, as it reaches the total anyway. Only the op can be reduced across lanes.
            return [top.apply("arith.maxnumf", score) if self.across is None else top.at_least(score)]

        def faded(top: Term, old_top: Term, total: Term) -> list[Term]:
            fade = exp_of_negative(old_top - top)
            return [fade, total * fade]

        def weighed(top: Term, total: Term, score: Term) -> list[Term]:
            weight = exp_of_negative(score - top)
            return [total + weight, weight]

        self._score(real, part, block)
        loops = [*self.rows, self.keys]
        part.assign(self.rows, self.fade, self.top)
        part.compute(loops, [self.scores], [self.top], larger, blocks.light)
        part.compute(self.rows, [self.top], [self.fade, self.total], faded)
        part.compute(loops, [self.top], [self.total, self.scores], weighed, blocks.heavy)
        value, kept = (
            self._converted(part, attention.value, attention.width),
            self._with_rows(attention.width),
        )
        part.assign(kept, self.sums, self.sums.apply("arith.mulf", self.fade), stage=2)
        part.compute(
            [*kept, self.keys], [self.scores, value], [self.sums], _multiply_add, blocks.sums, stage=2
        )

    def _score(self, real: Part, part: Part, block: Block) -> None:
        attention, matrix = self.attention, self._with_rows([self.keys])
        product, base = attention.leaf(PRODUCT), block.base
        is_light = base.size <= _LIGHTEST_SCALING and not any("math." in node.name for node in base.nodes())
        early = base if is_light and base.type == attention.type else product
        factors = [self.query, self._converted(part, attention.key, attention.depth)]
        part.assign(matrix, self.products, self._number(0), stage=1)
        part.compute(
            [*matrix, *attention.depth],
            factors,
            [self.products],
            _multiply_add,
            self.blocks.products,
            stage=1,
        )
        part.assign(matrix, self.scores, early.replacing(product, self.products), stage=1)
        if early == attention.score:
            return

        def mask(inner: Part) -> None:
            masked = attention.score.replacing(early, self.scores)
            loads = (node for node in attention.score.nodes() if node.name in ("read", "memref.load"))
            if any(node.loops & {*self.rows} for node in loads):
                inner.assign(matrix, self.scores, masked)
            else:
                inner.inside(inner.builder, self.padding).assign(
                    matrix, self.scores, masked, self.blocks.heavy
                )

        is_plain = block.is_plain(attention.score)
        is_cheap_to_test = len(is_plain.loops & {*matrix}) <= (0 if self.across is None else 1)
        if early != base or is_plain.number == 0 or not is_cheap_to_test:
            mask(real)
        else:
            matters = is_plain.apply("arith.select", self._number(0), self._number(1))
            real.when(real.highest(matters, self.scores) > 0, mask)

    def _converted(self, part: Part, element: Formula, loops: Sequence[int]) -> Formula:
        """A key or value that must be computed is computed once, and not for each vector of queries."""
        if self.across is None or element.access is not None:
            return element
        stored = part.buffer([self.keys, *loops], element.type)
        part.assign([self.keys, *loops], stored, element)
        return stored


def _multiply_add(left: Term, right: Term, total: Term) -> list[Term]:
    return [total + left * right]
