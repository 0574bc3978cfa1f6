"""Recognises matmul, matvec, convolution and all their forms by their indexing maps and body."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.ir.builder import Builder
from tilewright.ir.effects import is_pure
from tilewright.ir.nest import Access, Nest
from tilewright.ir.reduction import reduced_term


@dataclass(frozen=True)
class Factor:
    """One side of the product: a value computed from the elements of one input."""

    position: int
    access: Access
    value: SSAValue
    steps: tuple[Operation, ...]
    """The ops of the body that lead from the element to `value`, in order; most often a cast, or none."""
    element: SSAValue

    def compute(self, builder: Builder, element: SSAValue) -> SSAValue:
        """Repeats the steps in another body."""
        values = {self.element: element}
        for step in self.steps:
            builder.insert(step.clone(values))
        return values[self.value]


@dataclass(frozen=True)
class Contraction:
    """`output += lhs * rhs`. Loops `m` index only `lhs`, `n` only `rhs`, and `batch` both; `k` are summed."""

    nest: Nest
    lhs: Factor
    rhs: Factor
    batch: tuple[int, ...]
    m: tuple[int, ...]
    n: tuple[int, ...]
    k: tuple[int, ...]

    @property
    def output(self) -> Access:
        return self.nest.outputs[0]

    @property
    def reuses_both(self) -> bool:
        """True of a matrix product or convolution, but not of a matvec, dot product or depthwise filter."""
        return bool(self.m and self.n)

    @property
    def is_windowed(self) -> bool:
        """Whether an input is read through a sliding window."""
        return any(len(index.loops()) > 1 for side in (self.lhs, self.rhs) for index in side.access.indices)

    def swapped(self) -> Contraction:
        return Contraction(self.nest, self.rhs, self.lhs, self.batch, self.n, self.m, self.k)

    @staticmethod
    def of(op: GenericOp) -> Contraction | None:
        if len(op.outputs) != 1 or not any(op.reductions):
            return None
        nest = Nest.of(op)
        parallel = [loop for loop, reduces in enumerate(nest.reductions) if not reduces]
        written = nest.outputs[0].plain_loops()
        factors = [_factor(nest, value) for value in _multiplied(nest)]
        if written is None or sorted(written) != parallel or len(factors) != 2:
            return None
        lhs, rhs = factors
        if lhs is None or rhs is None or lhs.position == rhs.position:
            return None
        if len(nest.body.ops) > len(lhs.steps) + len(rhs.steps) + 3:
            return None
        lhs, rhs = sorted([lhs, rhs], key=lambda factor: factor.position)
        left, right = lhs.access.loops(), rhs.access.loops()
        if not left | right >= set(written):
            return None
        return Contraction(
            nest,
            lhs,
            rhs,
            batch=tuple(loop for loop in written if loop in left and loop in right),
            m=tuple(loop for loop in written if loop not in right),
            n=tuple(loop for loop in written if loop not in left),
            k=tuple(loop for loop, reduces in enumerate(nest.reductions) if reduces),
        )


def is_matrix_product(op: GenericOp) -> bool:
    contraction = Contraction.of(op)
    return contraction is not None and contraction.reuses_both


def _multiplied(nest: Nest) -> list[SSAValue]:
    last = nest.yielded[0].owner
    if isinstance(last, Operation) and last.name == "tw.dot" and last.operands[2] is nest.body.args[-1]:
        return list(last.operands[:2])
    reduced = reduced_term(nest, 0)
    if reduced is None or reduced[0].kind != "add" or not isinstance(term := reduced[1], OpResult):
        return []
    return list(term.op.operands) if term.op.name in ("arith.mulf", "arith.muli") else []


def _factor(nest: Nest, value: SSAValue) -> Factor | None:
    steps = nest.steps_to(value)
    if any(not is_pure(op) or isinstance(op, IndexOp) or op.name == "tensor.extract" for op in steps):
        return None
    needed = {value, *(operand for op in steps for operand in op.operands)}
    sources = [
        source.index for source in needed if isinstance(source, BlockArgument) and source.block is nest.body
    ]
    if len(sources) != 1 or sources[0] >= len(nest.inputs):
        return None
    return Factor(sources[0], nest.inputs[sources[0]], value, tuple(steps), nest.body.args[sources[0]])
