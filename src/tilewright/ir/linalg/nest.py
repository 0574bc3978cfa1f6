"""A `linalg.generic` taken apart into plain lists, which passes edit and then build again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilewright.dialects.linalg import GenericOp, IndexOp
from tilewright.ir.builder import Builder, integer_attribute, replace
from tilewright.ir.indexing.affine_maps import indexing_map
from tilewright.ir.indexing.index import Index, Variable, map_indices
from tilewright.ir.memo import by_identity
from tilewright.ir.passes import ops_of
from tilewright.ir.shaped import size_of
from tilewright.ir.surgery import clone, create, redirect
from tilewright.ir.types import INDEX, SHAPED, element_type, shape_of


@dataclass(frozen=True, slots=True)
class Access:
    """An operand, and the element of it that one iteration touches."""

    value: SSAValue
    indices: tuple[Index, ...]

    def loops(self) -> set[int]:
        return set(_loops(self.indices)[0])

    def plain_loops(self) -> list[int] | None:
        """The loop of each dimension, if every index is a different loop and nothing more."""
        loops = _loops(self.indices)[1]
        return None if loops is None else loops[:]

    def at(self, loops: Sequence[Index]) -> Access:
        return Access(self.value, tuple(index.at(loops) for index in self.indices))


@by_identity
def _loops(indices: tuple[Index, ...]) -> tuple[set[int], list[int] | None]:
    plain = [loop for index in indices if (loop := index.only_loop) is not None]
    used = {loop for index in indices for loop in index.loops()}
    return used, plain if len(set(plain)) == len(indices) else None


def loop_indices(loops: int | Sequence[int]) -> tuple[Index, ...]:
    """The identity over a number of loops, or the indices of the loops listed."""
    return tuple(map(Index.loop, range(loops) if isinstance(loops, int) else loops))


@dataclass(slots=True)
class Nest:
    inputs: list[Access]
    outputs: list[Access]
    reductions: list[bool]
    """For each loop, whether it is a reduction."""
    body: Block
    """Shared with the op this was read from: `build` copies it."""
    attributes: dict[str, Attribute] = field(default_factory=dict)

    @staticmethod
    def of(op: GenericOp) -> Nest:
        # Passes ask again and again, so the op keeps the answer until its operands or properties change.
        operands, properties, known = op._operands, op.properties, vars(op).get("_nest")
        if known is None or known[0] is not operands or known[1] != properties:
            accesses = [Access(value, map_indices(map)) for value, map in zip(operands, op.maps)]
            count = op.input_count
            known = vars(op)["_nest"] = (
                operands,
                {**properties},
                accesses[:count],
                accesses[count:],
                op.reductions,
            )
        return Nest(known[2][:], known[3][:], known[4][:], op.regions[0].block, op.attributes.copy())

    @property
    def rank(self) -> int:
        return len(self.reductions)

    @property
    def accesses(self) -> list[Access]:
        return self.inputs + self.outputs

    @property
    def yielded(self) -> Sequence[SSAValue]:
        assert self.body.last_op is not None
        return self.body.last_op.operands

    def is_read(self, position: int) -> bool:
        """Whether the body uses an operand's element."""
        return self.body.args[position].first_use is not None

    @property
    def reads(self) -> list[Access]:
        """The inputs whose elements the body uses."""
        return [access for position, access in enumerate(self.inputs) if self.is_read(position)]

    def steps_to(self, value: SSAValue) -> list[Operation]:
        """The ops of the body that a value is computed by, in order."""
        needed, steps = {value}, []
        for op in reversed(self.body.ops):
            if needed.intersection(op.results):
                needed.update(op.operands)
                steps.append(op)
        return steps[::-1]

    def _sources(self, loop: int) -> list[tuple[SSAValue, int]]:
        return [
            (access.value, dimension)
            for access in self.accesses
            for dimension, index in enumerate(access.indices)
            if index.only_loop == loop
        ]

    def static_extents(self) -> list[int | None]:
        extents: list[int | None] = [None] * self.rank
        for access in reversed(self.accesses):
            for index, size in zip(access.indices, shape_of(access.value.type)):
                if size is not None and (loop := index.only_loop) is not None:
                    extents[loop] = size
        return extents

    def extents(self, builder: Builder) -> list[Index]:
        """How many times each loop runs."""
        return [
            size_of(builder, *self._sources(loop)[0]) if extent is None else Index(extent)
            for loop, extent in enumerate(self.static_extents())
        ]

    def inline(
        self, builder: Builder, elements: Sequence[SSAValue], loops: Sequence[Index]
    ) -> list[SSAValue]:
        """Copies the body into another, and returns what it yields. `loops` gives ours in terms of its."""
        values: dict[SSAValue, SSAValue] = dict(zip(self.body.args, elements))
        for op in self.body.ops:
            if isinstance(op, IndexOp):
                values[op.result] = loop_value(builder, loops[op.dim.value.data])
            elif op is not self.body.last_op:
                copy = builder.insert(clone(op, values))
                for inner in ops_of(copy, IndexOp) if copy.regions else ():
                    replace(inner, [loop_value(Builder.before(inner), loops[inner.dim.value.data])])
        return [values.get(value, value) for value in self.yielded]

    def splice(
        self, builder: Builder, elements: Sequence[SSAValue], loops: Sequence[Index]
    ) -> list[SSAValue]:
        """As `inline`, but quicker, since it moves the ops. The op that had this body must then be erased."""
        for argument, element in zip(self.body.args, elements):
            redirect(argument, element)
        *steps, end = self.body.ops
        for op in steps:
            builder.insert(self.body.detach_op(op))
            for index in ops_of(op, IndexOp) if op.regions or type(op) is IndexOp else ():
                if (moved := loops[index.dim.value.data]) != Index.loop(index.dim.value.data):
                    replace(index, [loop_value(Builder.before(index), moved)])
        return list(end.operands)

    def build(self, builder: Builder, loops: Sequence[Index] | None = None) -> GenericOp:
        """The op. Where the loops have changed, `loops` says what each `linalg.index` of the body now is."""
        old = loop_indices(self.rank) if loops is None else loops
        op = generic(
            builder, self.inputs, self.outputs, self.reductions, lambda b, args: self.inline(b, args, old)
        )
        op.attributes.update(self.attributes)
        return op


def loop_value(builder: Builder, index: Index) -> SSAValue:
    """An expression of the loops, as a value in the body of a `linalg.generic`."""
    values: Mapping[SSAValue | Variable, Index] = {
        Variable(loop): Index.atom(
            builder.pure("linalg.index", type=INDEX, properties={"dim": integer_attribute(loop)})
        )
        for loop in sorted(index.loops())
    }
    return builder.index(index.substitute(values))


def generic(
    builder: Builder,
    inputs: Sequence[Access],
    outputs: Sequence[Access],
    reductions: Sequence[bool],
    body: Callable[[Builder, Sequence[SSAValue]], Sequence[SSAValue]],
) -> GenericOp:
    """A `linalg.generic`. `body` gets one element of each operand and returns those of the outputs."""
    accesses = [*inputs, *outputs]
    block = Block(arg_types=[element_type(access.value.type) for access in accesses])
    inner = Builder(block, None, builder.location)
    inner.op("linalg.yield", body(inner, block.args))
    maps = [indexing_map(len(reductions), access.indices) for access in accesses]
    values = [access.value for access in accesses]
    types = [access.value.type for access in outputs if type(access.value.type) is TensorType]
    properties = GenericOp.properties_of(inputs, outputs, maps, reductions)
    return builder.insert(create(GenericOp, values, types, properties, [Region(block)], builder.location))


def elementwise(
    builder: Builder,
    inputs: Sequence[SSAValue],
    output: SSAValue,
    body: Callable[[Builder, Sequence[SSAValue]], SSAValue],
) -> GenericOp:
    """A generic whose shaped inputs all have the output's shape. `body` gets the inputs' elements."""
    identity = loop_indices(len(shape_of(output.type)))
    accesses = [Access(value, identity if isinstance(value.type, SHAPED) else ()) for value in inputs]
    return generic(
        builder,
        accesses,
        [Access(output, identity)],
        [False] * len(identity),
        lambda b, args: [body(b, args[:-1])],
    )


def copy(builder: Builder, source: SSAValue, output: SSAValue) -> GenericOp:
    return elementwise(builder, [source], output, lambda _, elements: elements[0])


def fill(builder: Builder, scalar: SSAValue, output: SSAValue) -> GenericOp:
    return elementwise(builder, [], output, lambda _, __: scalar)
