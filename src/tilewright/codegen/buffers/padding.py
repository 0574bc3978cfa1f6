"""What to pad a linalg op's ragged tiles with, so that it can run on whole ones.

Padded iterations of a parallel loop write only padding, so they may compute anything that is defined. Those
of a reduction loop must leave the running value as it is: -inf for a maximum, 1 for a product, 0 for a sum.
"""

from collections.abc import Mapping, Sequence
from typing import cast

from xdsl.dialects.builtin import IntegerType, Signedness
from xdsl.ir import Attribute, BlockArgument, OpResult, SSAValue

from tilewright.dialects.linalg import GenericOp, StructuredOp
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.linalg.reduction import reduced_term
from tilewright.ir.passes import walk
from tilewright.ir.types import element_name, element_type, shape_of

KEEP_ZERO = tuple(
    f"arith.{name}"
    for name in ("extf", "truncf", "extsi", "extui", "trunci", "fptosi", "fptoui", "sitofp", "uitofp")
)
"""The casts that map zero to zero."""

_LOSE_SIGN = ("arith.sitofp", "arith.uitofp")
_DIVIDE_INTEGERS = ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui", "ipowi")


def harmless_padding(op: StructuredOp, sizes: Mapping[int, Sequence[Index]]) -> dict[int, float] | None:
    """The padding of each operand that is read, if operands can grow to `sizes` and change no result."""
    nest = Nest.of(cast(GenericOp, op))
    if not (_sizes_agree(nest, sizes) and _is_always_defined(op)):
        return None
    padding: dict[int, float] = {position: 0 for position in sizes if nest.is_read(position)}
    reducing = {loop for loop, reduces in enumerate(nest.reductions) if reduces}
    for output, access in enumerate(nest.outputs):
        if folded := set(range(nest.rank)) - access.loops():
            neutral = _neutral_inputs(nest, output)
            if neutral is None or len(nest.outputs) > 1 or folded != reducing:
                return None
            if not all(folded <= nest.accesses[position].loops() for position in neutral):
                return None
            padding |= neutral
    return padding if all(_has_constants(op.operands[position].type) for position in padding) else None


def _sizes_agree(nest: Nest, sizes: Mapping[int, Sequence[Index]]) -> bool:
    """Whether every operand with dimensions grows, and each loop gets one extent."""
    extents: dict[int, Index] = {}
    for position, access in enumerate(nest.accesses):
        loops = access.plain_loops()
        if loops is None or (shape_of(access.value.type) and position not in sizes):
            return False
        if any(extents.setdefault(loop, size) != size for loop, size in zip(loops, sizes.get(position, ()))):
            return False
    return True


def _is_always_defined(op: StructuredOp) -> bool:
    return all(
        dialect in ("arith", "math", "linalg") and name not in _DIVIDE_INTEGERS
        for dialect, _, name in (inner.name.partition(".") for inner in walk(op))
    )


def _neutral_inputs(nest: Nest, output: int) -> dict[int, float] | None:
    """Values of inputs, by their positions, with which an iteration leaves an output as it is."""
    if (reduced := reduced_term(nest, output)) is None:
        return None
    combiner, term = reduced
    if combiner.kind == "add" and isinstance(term, OpResult) and term.op.name in ("arith.mulf", "arith.muli"):
        lhs, rhs = (_input_behind(nest, factor, KEEP_ZERO) for factor in term.op.operands)
        # The product is then -0.0, which leaves even a sum of -0.0 as it is.
        is_signed = lhs != rhs and not any(op.name in _LOSE_SIGN for op in nest.body.ops)
        keeps_sum = is_signed or term.op.name == "arith.muli"
        return {lhs: -0.0, rhs: 0.0} if lhs is not None and rhs is not None and keeps_sum else None
    casts = ("arith.extf", "arith.extsi", "arith.extui") if combiner.kind == "add" else ("arith.extf",)
    position = _input_behind(nest, term, casts)
    return None if position is None else {position: combiner.neutral(term.type)}


def _input_behind(nest: Nest, value: SSAValue, casts: Sequence[str]) -> int | None:
    while isinstance(value, OpResult) and value.op.name in casts:
        value = value.op.operands[0]
    is_input = isinstance(value, BlockArgument) and value in nest.body.args[: len(nest.inputs)]
    return cast(BlockArgument, value).index if is_input else None


def _has_constants(type: Attribute) -> bool:
    """Whether `arith.constant` can make every neutral value of this element, -0.0 and infinity included."""
    if isinstance(element := element_type(type), IntegerType):
        return element.signedness.data is Signedness.SIGNLESS
    return element_name(type) in ("index", "f16", "bf16", "f32", "f64")
