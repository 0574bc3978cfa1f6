"""The loop over blocks of keys, which passes over those that a mask hides.

A mask of minus infinity hides a key for good. One of -1e9, or of the lowest float, hides it only from a
query that sees some other key. So such blocks wait, and a second round takes them if a query needs them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from tilewright.codegen.attention.masks import Block
from tilewright.codegen.attention.part import Part
from tilewright.codegen.legalize.math.term import Term, select
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.formula import Formula
from tilewright.ir.types import dtype_of, is_float

_FAINT = -1000.0
"""A block waits if none of its scores can be higher."""


@dataclass(frozen=True)
class KeyLoop:
    keys: int
    rows: Sequence[int]
    score: Formula
    base: Formula
    scores: Formula
    top: Formula
    """The scratch buffers of a block's scores, and of each query's highest so far."""
    visit: Callable[[Part, Block], None]

    def emit(self, task: Part) -> None:
        count = task.spans[self.keys].size.ceil_div(task.spans[self.keys].block)
        if count == 1 or self.base == self.score or self._block(task).ceiling(self.score) is None:
            self._each_block(task, count, lambda part, _: self.visit(part, self._block(part)))
        elif not self._has_finite_mask():
            self._round(task, count, lambda highest: highest > -math.inf)
        else:
            task.builder.loop(
                0, 2, 1, [task.builder.index(count)], lambda *args: self._two_rounds(task, *args)
            )

    def _has_finite_mask(self) -> bool:
        return any(
            is_float(node.type) and node.number not in (0, -math.inf)
            for node in self.score.replacing(self.base, Formula.constant(0, self.base.type)).nodes()
            if not any(is_float(operand.type) for operand in node.operands)
        )

    def _two_rounds(
        self, task: Part, builder: Builder, round: SSAValue, count: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """One of them. Returns how many blocks the next is to look at."""
        part = task.inside(builder)
        is_second = part.term(round) > 0
        passed = self._round(
            part, Index.atom(count[0]), lambda highest: (highest <= _FAINT).equals(is_second)
        )
        least = -part.highest(self.top.apply("arith.negf"), self.scores)
        vanishing = math.log(np.finfo(dtype_of(self.top.type)).smallest_subnormal) - 1
        return [select(passed >= least + vanishing, part.term(count[0]), 0).value]

    def _round(self, task: Part, count: Index, is_due: Callable[[Term], Term]) -> Term:
        """Visits the blocks whose highest possible score makes them due, and returns that of the others."""

        def step(part: Part, passed: Term) -> Term:
            block = self._block(part)
            ceiling = block.ceiling(self.score)
            assert ceiling is not None
            highest = part.highest(ceiling, self.scores)
            part.when(due := is_due(highest), lambda inner: self.visit(inner, block))
            return select(due, passed, passed.at_least(highest))

        return self._each_block(task, count, step)

    def _each_block(self, task: Part, count: Index, step: Callable[[Part, Term], Term | None]) -> Term:
        def body(builder: Builder, counter: SSAValue, carried: Sequence[SSAValue]) -> list[SSAValue]:
            part = task.inside(builder)
            part = part.inside(builder, {self.keys: task.spans[self.keys].part(builder, Index.atom(counter))})
            passed = part.term(carried[0])
            return [(step(part, passed) or passed).value]

        nothing = task.builder.constant(-math.inf, self.top.type)
        return task.term(task.builder.loop(0, count, 1, [nothing], body)[0])

    def _block(self, part: Part) -> Block:
        spans = {loop: part.spans[loop] for loop in (*self.rows, self.keys)}
        return Block(self.base, {n: (span.start, span.start + span.size - 1) for n, span in spans.items()})
