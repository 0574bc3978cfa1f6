"""Recognises matmul, matvec, convolution and all their forms by their indexing maps and body."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.dialects.tw import DotOp
from tilewright.ir.builder import Builder
from tilewright.ir.effects import is_pure
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.linalg.reduction import reduced_term
from tilewright.ir.linalg.subtotals import Subtotal
from tilewright.ir.types import is_float
from tilewright.machine import Dot


@dataclass(frozen=True)
class Factor:
    """One side of the product: a value computed from an input, and perhaps its scales and zero points."""

    position: int
    access: Access
    value: SSAValue
    steps: tuple[Operation, ...]
    """The ops of the body that lead from the element to `value`, in order; most often a cast, or none."""
    element: SSAValue
    companions: tuple[int, ...] = ()
    """The other inputs that decode it, by position. Only integer codes have any."""

    @property
    def is_lanewise(self) -> bool:
        """Whether `compute` can repeat it from the element alone."""
        return not self.companions and not any(isinstance(step, IndexOp) for step in self.steps)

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
    subtotal: Subtotal | None = None
    """If the products are scaled block by block before they join the output."""

    @property
    def dot(self) -> Dot | None:
        step = self.subtotal.step if self.subtotal else self.nest.yielded[0].owner
        return Dot(step.kind.data) if isinstance(step, DotOp) else None

    @property
    def is_plain(self) -> bool:
        """Whether it is all told by two inputs and a function of each."""
        return self.subtotal is None and self.lhs.is_lanewise and self.rhs.is_lanewise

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
        return Contraction(self.nest, self.rhs, self.lhs, self.batch, self.n, self.m, self.k, self.subtotal)

    @staticmethod
    def of(op: GenericOp) -> Contraction | None:
        return Contraction.of_nest(Nest.of(op)) if any(op.reductions) else None

    @staticmethod
    def of_nest(nest: Nest) -> Contraction | None:
        if len(nest.outputs) != 1 or not any(nest.reductions):
            return None
        parallel = [loop for loop, reduces in enumerate(nest.reductions) if not reduces]
        written = nest.outputs[0].plain_loops()
        subtotal = Subtotal.of(nest)
        factors = [_factor(nest, value) for value in _multiplied(nest, subtotal)]
        if written is None or sorted(written) != parallel or len(factors) != 2:
            return None
        lhs, rhs = factors
        if lhs is None or rhs is None or lhs.position == rhs.position:
            return None
        if subtotal is None and len(nest.body.ops) > len(lhs.steps) + len(rhs.steps) + 3:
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
            subtotal=subtotal,
        )


def is_matrix_product(op: GenericOp) -> bool:
    contraction = Contraction.of(op)
    return contraction is not None and contraction.reuses_both


def _multiplied(nest: Nest, subtotal: Subtotal | None) -> list[SSAValue]:
    if subtotal is not None:
        terms = [value for value in subtotal.step.operands if value is not subtotal.start]
        return list(terms[0].op.operands) if len(terms) == 1 and isinstance(terms[0], OpResult) else terms
    last = nest.yielded[0].owner
    if isinstance(last, Operation) and last.name == "tw.dot" and last.operands[2] is nest.body.args[-1]:
        return list(last.operands[:2])
    reduced = reduced_term(nest, 0)
    if reduced is None or reduced[0].kind != "add" or not isinstance(term := reduced[1], OpResult):
        return []
    return list(term.op.operands) if term.op.name in ("arith.mulf", "arith.muli") else []


def _factor(nest: Nest, value: SSAValue) -> Factor | None:
    steps = nest.steps_to(value)
    if any(not is_pure(op) or op.name == "tensor.extract" for op in steps):
        return None
    needed = {value, *(operand for op in steps for operand in op.operands)}
    sources = [argument.index for argument in nest.body.args if argument in needed]
    if not sources or sources[-1] >= len(nest.inputs):
        return None
    main, *companions = sorted(sources, key=lambda source: -len(nest.inputs[source].loops()))
    access, counters = nest.inputs[main], {op.dim.value.data for op in steps if isinstance(op, IndexOp)}
    is_decoded = (
        not is_float(access.value.type)
        and all(nest.inputs[companion].loops() <= access.loops() for companion in companions)
        and all(nest.reductions[loop] for loop in counters)
    )
    if (companions or counters) and not is_decoded:
        return None
    return Factor(main, access, value, tuple(steps), nest.body.args[main], tuple(companions))
