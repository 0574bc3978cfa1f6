"""Evaluates the body of a generic for one vector of iterations."""

from collections.abc import Container, Mapping, Sequence

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import i1
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.codegen.vectorize.lanes import Lanes, Mask, Value, is_vector
from tilewright.codegen.vectorize.memory import Buffer
from tilewright.codegen.vectorize.prefetch import prefetch_elements
from tilewright.dialects.linalg import IndexOp
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_integer
from tilewright.ir.effects import captures
from tilewright.ir.indexing.index import Index, NotAffine, evaluate_map, is_modest_product, map_of
from tilewright.ir.linalg.subtotals import Section
from tilewright.ir.passes import ops_of, walk
from tilewright.ir.types import INDEX, element_type, vector_type

_LANEWISE = ("arith.", "math.", "tw.dot")
_UNDERSTOOD = frozenset(
    ["linalg.index", "linalg.yield", "memref.load", "memref.prefetch", "cf.assert", "scf.if", "scf.yield"]
)
_LOOPING = frozenset(["scf.while", "scf.condition"])


def can_widen(body: Block) -> bool:
    """Whether every op of a body can run on several lanes at once."""
    is_scatter = body.last_op is not None and not body.last_op.operands
    ops = [
        inner for op in body.ops for inner in walk(op) if not (is_scatter and inner.name == "memref.store")
    ]
    understood = _UNDERSTOOD if is_scatter else _UNDERSTOOD | _LOOPING
    return not any(is_vector(result) for op in ops for result in op.results) and all(
        op.name in understood or op.name.startswith(_LANEWISE) or _is_affine(op) for op in ops
    )


def _is_affine(op: Operation) -> bool:
    if op.name not in ("affine.apply", "affine.min", "affine.max"):
        return False
    try:
        evaluate_map(map_of(op), [Index.loop(position) for position in range(len(op.operands))])
    except NotAffine:
        return False
    return True


def tested_counter(condition: SSAValue) -> Sequence[SSAValue] | None:
    """The two sides of `linalg.index == constant`."""
    test = condition.owner
    is_equality = isinstance(test, arith.CmpiOp) and test.predicate.value.data == 0
    if isinstance(test, Operation) and is_equality:
        counter, number = test.operands
        if isinstance(counter.owner, IndexOp) and constant_integer(number) is not None:
            return counter, number
    return None


def horizontal(builder: Builder, kind: str, vector: SSAValue) -> SSAValue:
    properties = {"kind": CombiningKindAttr(CombiningKindFlag(kind))}
    return builder.pure("vector.reduction", vector, type=element_type(vector.type), properties=properties)


class Body:
    def __init__(self, lanes: Lanes, buffers: Mapping[SSAValue, Buffer], loops: Sequence[Index]):
        self.lanes = lanes
        self.buffers = buffers
        self.loops = loops
        self.values: dict[SSAValue, Value] = {}

    def run(
        self, builder: Builder, block: Block, mask: Mask | None, skip: Container[Operation] = ()
    ) -> list[SSAValue]:
        """What the block yields, given `values` for its arguments."""
        for op in block.ops:
            if op.next_op is None:
                return [self._value(builder, value) for value in op.operands]
            if op not in skip:
                self.values.update(zip(op.results, self._evaluate(builder, op, mask)))
        return []

    def run_section(
        self, builder: Builder, block: Block, mask: Mask | None, section: Section
    ) -> list[SSAValue]:
        for op in block.ops:
            if op not in section.unneeded:
                self.values.update(zip(op.results, self._evaluate(builder, op, mask)))
        return [self._value(builder, value) for value in section.results]

    def _value(self, builder: Builder, value: SSAValue) -> SSAValue:
        return self.lanes.value(builder, self.values.get(value, value))

    def _index(self, value: SSAValue) -> Index:
        return Index.of(self.values.get(value, value))

    def _evaluate(self, builder: Builder, op: Operation, mask: Mask | None) -> Sequence[Value]:
        if isinstance(op, IndexOp):
            return [self.loops[op.dim.value.data]]
        if isinstance(op, memref.LoadOp) and op.memref in self.buffers:
            return [self.buffers[op.memref].load(builder, [self._index(index) for index in op.indices], mask)]
        if isinstance(op, memref.StoreOp) and op.memref in self.buffers:
            place, value = [self._index(index) for index in op.indices], self._value(builder, op.value)
            self.buffers[op.memref].store(builder, place, value, mask, past_cache=False)
            return []
        if op.name == "memref.prefetch":
            prefetch_elements(
                builder, self.buffers[op.operands[0]], [[self._index(index) for index in op.operands[1:]]]
            )
            return []
        if op.name == "arith.select" and (known := self._decided(op.operands[0])) is not None:
            return [self.values.get(chosen := op.operands[1 if known else 2], chosen)]
        if isinstance(op, scf.IfOp):
            return self._branch(builder, op, mask)
        if isinstance(op, scf.WhileOp) and self._depends_on_lane(op):
            return self._loop(builder, op, mask)
        if op.name == "cf.assert":
            self._check(builder, op, mask)
            return []
        if op.name == "arith.constant":
            return [builder.pure(op.name, type=op.results[0].type, properties=op.properties)]
        if op.name.startswith(_LANEWISE):
            return self._index_arithmetic(op) or self._lanewise(builder, op)
        if _is_affine(op):
            return [self._affine(builder, op)]
        return self._copy(builder, op)

    def _decided(self, condition: SSAValue) -> bool | None:
        """The outcome of testing a loop's counter for equality, when unrolling has made it a constant."""
        if (sides := tested_counter(condition)) is None:
            return None
        difference = (self._index(sides[0]) - self._index(sides[1])).static
        return None if difference is None else difference == 0

    def _index_arithmetic(self, op: Operation) -> list[Index]:
        if op.name not in ("arith.addi", "arith.subi", "arith.muli") or op.results[0].type != INDEX:
            return []
        left, right = map(self._index, op.operands)
        if op.name == "arith.muli":
            return [left * right] if is_modest_product(left, right) else []
        return [left + right if op.name == "arith.addi" else left - right]

    def _affine(self, builder: Builder, op: Operation) -> Value:
        result, *others = evaluate_map(map_of(op), [self._index(operand) for operand in op.operands])
        for other in others:
            pair = self._alike(builder, [result, other])
            result = Index.atom(
                builder.pure("arith.minsi" if op.name == "affine.min" else "arith.maxsi", *pair)
            )
        return result

    def _alike(self, builder: Builder, values: Sequence[Value]) -> list[SSAValue]:
        """All scalars or all vectors."""
        known = [self.lanes.value(builder, value) for value in values]
        return [self.lanes.vector(builder, value) for value in known] if any(map(is_vector, known)) else known

    def _lanewise(self, builder: Builder, op: Operation) -> Sequence[SSAValue]:
        operands = self._alike(builder, [self.values.get(value, value) for value in op.operands])
        types = [
            vector_type(self.lanes.count, type) if is_vector(operands[0]) else type
            for type in op.result_types
        ]
        if len(types) == 1:
            return [builder.pure(op.name, *operands, type=types[0], properties=op.properties)]
        return builder.op(op.name, operands, types, op.properties).results

    def _within(self, builder: Builder, condition: SSAValue, wanted: bool, mask: Mask | None) -> SSAValue:
        """The lanes in use on which a condition is `wanted`."""
        if not wanted:
            condition = builder.pure("arith.xori", condition, builder.constant(1, condition.type))
        return condition if mask is None else builder.pure("arith.andi", condition, mask.value)

    def _check(self, builder: Builder, op: Operation, mask: Mask | None) -> None:
        holds = self._value(builder, op.operands[0])
        if is_vector(holds):
            fails = horizontal(builder, "or", self._within(builder, holds, False, mask))
            holds = builder.pure("arith.xori", fails, builder.constant(1, i1))
        builder.op(op.name, [holds], [], op.properties).location = op.location

    def _branch(self, builder: Builder, op: scf.IfOp, mask: Mask | None) -> Sequence[SSAValue]:
        """Where lanes disagree, each side runs under a mask, and only if some lane takes it."""
        condition = self._value(builder, op.cond)
        varies = self._depends_on_lane(op)
        types = [vector_type(self.lanes.count, type) if varies else type for type in op.result_types]

        def side(inner: Builder, block: Block | None, active: Mask | None) -> list[SSAValue]:
            values = [] if block is None else self.run(inner, block, active)
            return [self.lanes.vector(inner, value) for value in values] if varies else values

        blocks = op.true_region.first_block, op.false_region.first_block
        if not is_vector(condition):
            return builder.branch(
                condition, lambda b: side(b, blocks[0], mask), lambda b: side(b, blocks[1], mask)
            )

        def masked(block: Block | None, wanted: bool) -> Sequence[SSAValue]:
            if block is None or len(block.ops) == 1:
                return side(builder, block, mask)
            active = Mask(self._within(builder, condition, wanted, mask))
            taken = horizontal(builder, "or", active.value)
            return builder.branch(
                taken, lambda b: side(b, block, active), lambda b: [b.constant(0, t) for t in types]
            )

        return [
            builder.select(condition, *pair)
            for pair in zip(masked(blocks[0], True), masked(blocks[1], False))
        ]

    def _loop(self, builder: Builder, op: scf.WhileOp, mask: Mask | None) -> Sequence[SSAValue]:
        """Goes round until the last lane is done. One that is done keeps its values, and so stays done."""

        def run(
            inner: Builder, region: Region, values: Sequence[SSAValue], mask: Mask | None
        ) -> list[SSAValue]:
            self.values.update(zip(region.block.args, values))
            return [self.lanes.vector(inner, value) for value in self.run(inner, region.block, mask)]

        initial = [self.lanes.vector(builder, self.values.get(value, value)) for value in op.operands]
        before = builder.inside(Block(arg_types=[value.type for value in initial]))
        condition, *passed = run(before, op.before_region, before.block.args, mask)
        state = [self._within(before, condition, True, mask), *before.block.args, *passed]
        before.op("scf.condition", [horizontal(before, "or", state[0]), *state])
        types = [value.type for value in state]
        after = builder.inside(Block(arg_types=types))
        active, *carried = after.block.args
        updated = run(after, op.after_region, carried[len(initial) :], Mask(active))
        after.op("scf.yield", [after.select(active, *pair) for pair in zip(updated, carried)])
        loop = builder.op("scf.while", initial, types, regions=[Region(before.block), Region(after.block)])
        return loop.results[1 + len(initial) :]

    def _depends_on_lane(self, op: Operation) -> bool:
        used = [self.values.get(value, value) for value in (*op.operands, *captures(op))]
        used += [self.loops[index.dim.value.data] for index in ops_of(op, IndexOp)]
        return any(
            self.lanes.varies(value) if isinstance(value, Index) else is_vector(value) for value in used
        )

    def _copy(self, builder: Builder, op: Operation) -> Sequence[SSAValue]:
        """An op that `can_widen` refuses, in a scalar schedule, or a loop that is the same in all lanes."""
        used = [value for value in (*op.operands, *captures(op)) if value in self.values]
        copy = builder.insert(op.clone({value: self._value(builder, value) for value in used}))
        for index in ops_of(copy, IndexOp):
            replace(index, [Builder.before(index).arithmetic(self.loops[index.dim.value.data])])
        return copy.results
