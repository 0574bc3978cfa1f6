"""Reads a dequantization off the IR, however it is split into ops, reshaped, sliced or padded.

The answer is `(codes - zero) * scale + offset`, each a tensor. Ops are added to compute those that no
tensor holds yet; what the caller leaves unused is dropped later.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import tensor
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.quantization.evaluation import Evaluation
from tilewright.graph.quantization.formulas import apply, spread, value_of
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_number
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import is_elementwise, is_uniform, producer, uniform_element
from tilewright.ir.linalg.nest import Access, Nest, loop_indices
from tilewright.ir.reshapes import refine, sides
from tilewright.ir.shaped import Slice, extract_slice, insert_slice, reshape, sizes_of
from tilewright.ir.types import bit_width, element_type, is_float

_MOST_STEPS = 48
"""Ops between the codes and their use. A longer chain is no dequantization, and need not be followed."""
_CASTS = ("arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp")


@dataclass(frozen=True)
class Levels:
    codes: Access
    is_signed: bool
    zero: Access | None = None
    """In i32."""
    scale: Access | None = None
    """In f32, as is the offset."""
    offset: Access | None = None
    zero_is_code: bool = True
    """Whether the zero point is known to be in the range of the codes."""
    is_rounded: bool = False
    """Whether the program rounds the result to a float narrower than f32."""

    @property
    def numbers(self) -> list[Access]:
        return [access for access in (self.zero, self.scale, self.offset) if access is not None]

    def changed(self, codes: Access, change: Callable[[Access], Access]) -> "Levels":
        zero, scale, offset = (access and change(access) for access in (self.zero, self.scale, self.offset))
        return replace(self, codes=codes, zero=zero, scale=scale, offset=offset)

    def at(self, loops: Sequence[Index]) -> "Levels":
        return self.changed(self.codes.at(loops), lambda access: access.at(loops))


class Tracer:
    def __init__(self, constants: Evaluation):
        self.constants = constants
        self._known: dict[SSAValue, Levels | None] = {}
        self._steps = 0

    def of_tensor(self, value: SSAValue) -> Levels | None:
        """Indexed by the tensor's dimensions."""
        if value not in self._known:
            self._known[value] = self._of_tensor(value)
        return self._known[value]

    def in_body(self, op: GenericOp, value: SSAValue) -> Levels | None:
        """Of a value in a generic's body, indexed by the generic's loops."""
        if value not in self._known:
            self._steps += 1
            self._known[value] = self._in_body(op, value) if self._steps < _MOST_STEPS else None
            self._steps -= 1
        return self._known[value]

    def _of_tensor(self, value: SSAValue) -> Levels | None:
        if (op := producer(value)) is not None:
            nest, number = Nest.of(op), op.res.index(value)
            levels = self.in_body(op, nest.yielded[number]) if is_elementwise(nest) else None
            loops = nest.outputs[number].plain_loops() or []
            return levels and levels.at(loop_indices([loops.index(loop) for loop in range(nest.rank)]))
        view = value.owner
        if not isinstance(view, flow.ReshapeOp | tensor.ExtractSliceOp | tensor.InsertSliceOp):
            return None
        if (levels := self.of_tensor(view.source)) is None:
            return None
        if isinstance(view, tensor.InsertSliceOp):
            return _padded(view, levels)
        return _reshaped(view, levels) if isinstance(view, flow.ReshapeOp) else _sliced(view, levels)

    def _in_body(self, op: GenericOp, value: SSAValue) -> Levels | None:
        body, step = op.body.block, value.owner
        if isinstance(value, BlockArgument):
            if step is not body:
                return None
            access = Nest.of(op).accesses[value.index]
            return (source := self.of_tensor(access.value)) and source.at(access.indices)
        assert isinstance(step, Operation)
        if step.parent is not body or (bit_width(value.type) > 32 and is_float(value.type)):
            return None
        if step.name in _CASTS:
            return self._cast(op, step)
        if step.name not in _ARITHMETIC:
            return None
        found = [
            (levels, position)
            for position in range(2 if step.name in ("arith.addf", "arith.mulf") else 1)
            if (levels := self.in_body(op, step.operands[position])) is not None
        ]
        if not found:
            return None
        levels, position = max(found, key=lambda pair: len(pair[0].codes.loops()))
        if len(step.operands) > 1:
            if (other := value_of(op, step.operands[1 - position])) is None:
                return None
            if (levels := self._arithmetic(op, step, levels, other)) is None:
                return None
        is_inexact = levels.scale is not None or levels.offset is not None or not levels.zero_is_code
        is_narrow = is_float(value.type) and bit_width(value.type) < 32
        return replace(levels, is_rounded=levels.is_rounded or (is_narrow and is_inexact))

    def _cast(self, op: GenericOp, cast: Operation) -> Levels | None:
        [source], is_signed = cast.operands, "si" in cast.name
        if bit_width(source.type) > 8 and is_signed and (levels := self.in_body(op, source)) is not None:
            is_exact = levels.zero_is_code or bit_width(cast.results[0].type) == 32
            return levels if is_exact else None
        if bit_width(source.type) == 1 or (codes := value_of(op, source)) is None:
            return None
        # Constants may have been unpacked into any type. Their numbers will show how many bits they need.
        is_narrow = bit_width(source.type) <= 8
        is_unpacked = is_float(cast.results[0].type) and self.constants.is_constant(codes.value)
        return Levels(codes, is_signed) if is_narrow or is_unpacked else None

    def _arithmetic(self, op: GenericOp, step: Operation, levels: Levels, other: Access) -> Levels | None:
        builder, type = Builder.before(op), step.results[0].type
        if step.name in ("arith.subi", "arith.subf") and not levels.numbers:
            is_code = self._is_code(op, step.operands[1], other, levels)
            if is_code or type == i32:
                return replace(levels, zero=_converted(builder, other, i32), zero_is_code=is_code)
        if not is_float(type):
            return None
        other = _converted(builder, other, f32)

        def applied(left: Access | None, neutral: float) -> Access | None:
            def formula(inner: Builder, x: Sequence[SSAValue]) -> SSAValue:
                return inner.pure(step.name, x[0] if left else inner.constant(neutral, f32), x[-1])

            if left is None and step.name in ("arith.addf", "arith.mulf"):
                return other
            return apply(builder, [left, other] if left else [other], f32, formula)

        if step.name in ("arith.addf", "arith.subf"):
            return replace(levels, offset=applied(levels.offset, 0))
        return replace(
            levels, scale=applied(levels.scale, 1), offset=levels.offset and applied(levels.offset, 0)
        )

    def _is_code(self, op: GenericOp, zero: SSAValue, access: Access, levels: Levels) -> bool:
        bits = min(8, bit_width(levels.codes.value.type))
        if (numbers := self.constants.array(access.value)) is not None:
            low = -(1 << bits - 1) if levels.is_signed else 0
            numbers = numbers.astype(float)
            return bool(
                ((low <= numbers) & (numbers < low + (1 << bits)) & (numbers.round() == numbers)).all()
            )
        own = self.in_body(op, zero)
        is_alike = own and (own.is_signed, bit_width(own.codes.value.type)) == (levels.is_signed, bits)
        return bool(own and is_alike and not own.numbers)


_ARITHMETIC = frozenset(
    f"arith.{name}" for name in ("subi", "subf", "addf", "mulf", "divf", "extf", "truncf")
)


def _converted(builder: Builder, access: Access, type: Attribute) -> Access:
    """To i32 or f32, from a type that holds nothing that would be lost."""
    if (own := element_type(access.value.type)) == type:
        return access
    name = (
        "extf"
        if is_float(type)
        else "fptosi"
        if is_float(own)
        else "extsi"
        if bit_width(own) < 32
        else "trunci"
    )
    return apply(builder, [access], type, lambda inner, x: inner.pure(f"arith.{name}", x[0], type=type))


def _reshaped(op: flow.ReshapeOp, levels: Levels) -> Levels:
    builder, (before, after) = Builder.before(op), sides(op)
    moves: dict[int, Index] = {}
    if (refinement := refine(before, after)) is not None:
        pieces = (
            [(dimension, len(parts)) for dimension, parts in enumerate(side) for _ in parts]
            for side in (refinement.source, refinement.result)
        )
        moves = {old: Index.loop(new) for (old, first), (new, second) in zip(*pieces) if first == second == 1}

    def whole(access: Access) -> Access:
        return Access(reshape(builder, spread(builder, access, before), after), loop_indices(len(after)))

    def moved(access: Access) -> Access:
        if access.loops() <= moves.keys():
            return access.at([moves.get(dimension, Index(0)) for dimension in range(len(before))])
        return whole(access)

    return levels.changed(whole(levels.codes), moved)


def _sliced(op: tensor.ExtractSliceOp, levels: Levels) -> Levels:
    builder, slice = Builder.before(op), Slice.of(op)

    def part(access: Access) -> Access:
        if not access.loops():
            return access
        if (loops := access.plain_loops()) is None:
            sizes = sizes_of(builder, op.source)
            access, loops = (
                Access(spread(builder, access, sizes), loop_indices(len(sizes))),
                [*range(len(sizes))],
            )
        return Access(extract_slice(builder, access.value, slice.select(loops)), access.indices)

    return levels.changed(part(levels.codes), part)


def _padded(op: tensor.InsertSliceOp, levels: Levels) -> Levels | None:
    """Zeros around the values are zero points around the codes."""
    builder = Builder.before(op)
    if not is_uniform(op.dest) or constant_number(uniform_element(builder, op.dest)) != 0:
        return None
    slice, sizes, type = Slice.of(op), sizes_of(builder, op.dest), element_type(levels.codes.value.type)
    grown = {dimension for dimension, size in enumerate(sizes) if size != slice.sizes[dimension]}
    if levels.offset or not levels.zero_is_code or bit_width(type) != 8:
        return None
    if any(access.loops() & grown for access in levels.numbers):
        return None
    border = apply(
        builder,
        [levels.zero] if levels.zero else [],
        type,
        lambda inner, x: inner.pure("arith.trunci", x[0], type=type) if x else inner.constant(0, type),
    )
    codes = insert_slice(
        builder, spread(builder, levels.codes, slice.sizes), spread(builder, border, sizes), slice
    )
    return replace(levels, codes=Access(codes, loop_indices(len(sizes))))
