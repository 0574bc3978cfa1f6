"""Attention in the one form that `find-attention` leaves: generics that each name their role.

    products[o, n] = sum over d of query(o, d) * key(o, n, d)
    scores[o, n]   = any formula of products[o, n]: a scale, a bias, a mask
    top[o]         = the largest of scores[o, n] and the lowest finite number
    weights[o, n]  = exp(scores[o, n] - top[o])
    total[o]       = sum over n of weights[o, n]
    sums[o, e]     = sum over n of weights[o, n] * value(o, n, e)
    result[o, e]   = any formula of sums[o, e] and total[o]

`o`, `d` and `e` are any number of loops each. The ops mean just what they say, but other passes leave
them alone and they make one dispatch, in which only the result is ever stored whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.formula import Formula, formula_of
from tilewright.ir.linalg.nest import Access, Nest, generic, loop_indices
from tilewright.ir.program import ATTENTION
from tilewright.ir.shaped import empty
from tilewright.ir.types import dtype_of

PRODUCT, SUM, TOTAL = "product", "sum", "total"
"""The names of the leaves that stand for an element of `products`, `sums` and `total`."""
LARGEST_POSITION = 1 << 29
"""Of a constant that a mask adds to a position without any risk of wrapping round."""


def role_of(op: Operation) -> str | None:
    role = op.attributes.get(ATTENTION)
    return role.data if isinstance(role, StringAttr) else None


def lowest(type: Attribute) -> float:
    return float(np.finfo(dtype_of(type)).min)


@dataclass(frozen=True)
class Attention:
    """Loops are numbered in the order o, n, d, e."""

    extents: Sequence[Index]
    keys: int
    """The loop n."""
    depth: range
    width: range
    """The loops d and e."""
    query: Formula
    key: Formula
    value: Formula
    score: Formula
    result: Formula
    output: Access

    @property
    def type(self) -> Attribute:
        return self.query.type

    @property
    def rows(self) -> list[int]:
        """The loops among o along which queries share their keys and values."""
        return [loop for loop in range(self.keys) if loop not in self.key.loops | self.value.loops]

    def leaf(self, name: str) -> Formula:
        return Formula(name, self.type)

    def build(self, builder: Builder) -> SSAValue:
        outer, type = list(range(self.keys)), self.type
        matrix = [*outer, self.keys]

        def step(
            role: str, loops: Sequence[int], output: Access, formula: Callable[[Formula], Formula]
        ) -> Formula:
            """`formula` gets the output's element."""
            own = dict(zip(loops, loop_indices(len(loops))))
            written = Formula.read(output)
            yielded, [target] = formula(written).at(own), written.at(own).reads()
            inputs = [access for access in yielded.reads() if access != target]
            op = generic(
                builder,
                inputs,
                [target],
                [loop not in written.loops for loop in loops],
                lambda body, elements: [yielded.emit(body, dict(zip([*inputs, target], elements)))],
            )
            op.attributes[ATTENTION] = StringAttr(role)
            return Formula.read(Access(op.res[0], output.indices))

        def elementwise(role: str, loops: Sequence[int], formula: Formula) -> Formula:
            blank = empty(builder, [self.extents[loop] for loop in loops], type)
            return step(role, loops, Access(blank, loop_indices(loops)), lambda _: formula)

        def reduction(role: str, kept: Sequence[int], along: Sequence[int], term: Formula) -> Formula:
            name, neutral = ("arith.maxnumf", lowest(type)) if role == "top" else ("arith.addf", 0)
            [start] = elementwise("start", kept, Formula.constant(neutral, type)).reads()
            return step(role, [*kept, *along], start, lambda running: running.apply(name, term))

        products = reduction("products", matrix, self.depth, self.query.apply("arith.mulf", self.key))
        scores = elementwise("scores", matrix, self.score.replacing(self.leaf(PRODUCT), products))
        top = reduction("top", outer, [self.keys], scores)
        weights = elementwise("weights", matrix, scores.apply("arith.subf", top).apply("math.exp"))
        total = reduction("total", outer, [self.keys], weights)
        sums = reduction("sums", [*outer, *self.width], [self.keys], weights.apply("arith.mulf", self.value))
        result = self.result.replacing(self.leaf(SUM), sums).replacing(self.leaf(TOTAL), total)
        return step("result", [*outer, *self.width], self.output, lambda _: result).reads()[0].value

    @staticmethod
    def of(ops: Sequence[GenericOp], builder: Builder) -> Attention:
        """Reads what `build` wrote, once it is on memrefs."""
        nests = {role_of(op): Nest.of(op) for op in ops}
        keys, first = nests["scores"].rank - 1, nests["products"].rank
        width = range(first, first + nests["result"].rank - keys)
        loops = {
            "products": loop_indices(first),
            "scores": loop_indices(keys + 1),
            "total": loop_indices(keys + 1),
            "sums": loop_indices([*range(keys), *width, keys]),
            "result": loop_indices([*range(keys), *width]),
        }

        def yielded(role: str, *leaves: tuple[str, str]) -> Formula:
            formula = formula_of(nests[role], nests[role].yielded[0], loops[role])
            assert formula is not None
            for source, name in leaves:
                element = Formula.read(nests[source].outputs[0].at(loops[source]))
                formula = formula.replacing(element, Formula(name, element.type))
            return formula

        query, key = yielded("products").operands[1].operands
        return Attention(
            [*nests["products"].extents(builder), *nests["sums"].extents(builder)[keys:-1]],
            keys,
            range(keys + 1, first),
            width,
            query,
            key,
            yielded("sums").operands[1].operands[1],
            yielded("scores", ("products", PRODUCT)),
            yielded("result", ("sums", SUM), ("total", TOTAL)),
            nests["result"].outputs[0].at(loops["result"]),
        )
