"""Put a `cf.assert` before whatever could go out of bounds.

Before:  %r = linalg.generic ins(%a[i, k], %b[k]) ...
         %x = tensor.extract %t[%i]
After:   cf.assert dim(%a, 1) == dim(%b, 0), "... dimension 0 of argument 'b' must equal dimension 1 of ..."
         %r = linalg.generic ins(%a[i, k], %b[k]) ...
         cf.assert 0 <= %i < dim(%t, 0), "tensor.extract: an index is out of bounds for ..."
         %x = tensor.extract %t[%i]

An index that follows from the loops around it is checked once, before them. The passes after this one check
the ops they lower, and what they make needs no more checks.
"""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.frontend.checks import views
from tilewright.frontend.checks.extremes import check_access, extremes
from tilewright.frontend.checks.require import Requirements, at_most, describe, equal, within
from tilewright.frontend.rewriting import for_each, operand_groups
from tilewright.frontend.signatures import compiled_dispatches
from tilewright.ir.builder import Builder
from tilewright.ir.constants import constant_integer
from tilewright.ir.indexing.index import Index, Variable
from tilewright.ir.linalg.nest import Access, Nest
from tilewright.ir.passes import Pass, walk
from tilewright.ir.shaped import Slice, fill_shape, kept_dimensions, size_of, sizes_of
from tilewright.ir.types import static_shape


class InsertChecks(Pass):
    name = "insert-checks"

    def run(self, module: ModuleOp) -> None:
        compiled = compiled_dispatches(module)
        for function in module.ops:
            for op in [] if function in compiled else walk(function):
                if op.name in _CHECKS:
                    _CHECKS[op.name](Requirements(Builder.before(op), op))


def _generic(checks: Requirements) -> None:
    op, builder = checks.op, checks.builder
    assert isinstance(op, GenericOp)
    nest = Nest.of(op)
    dimensions = [(access, *place) for access in nest.accesses for place in enumerate(access.indices)]
    derived = [entry for entry in dimensions if entry[2].only_loop is None]
    is_static = all(static_shape(type) is not None for type in op.operand_types)
    if is_static and not derived:
        return
    extents = nest.extents(builder)
    sources: dict[int, tuple[SSAValue, int]] = {}
    for access, dimension, index in dimensions:
        if (
            index.only_loop is not None
            and size_of(builder, access.value, dimension) == extents[index.only_loop]
        ):
            sources.setdefault(index.only_loop, (access.value, dimension))
    for access, dimension, index in dimensions:
        if index.only_loop is None:
            _derived_index(checks, access, dimension, extents)
        elif (size := size_of(builder, access.value, dimension)) != extents[index.only_loop]:
            places = checks.place(access.value, dimension), checks.place(*sources[index.only_loop])
            checks.same_size(size, extents[index.only_loop], *places)


def _derived_index(checks: Requirements, access: Access, dimension: int, extents: Sequence[Index]) -> None:
    """Checks an index that combines several loops, as in a convolution."""
    builder, index = checks.builder, access.indices[dimension]
    size, loops = size_of(builder, access.value, dimension), sorted(index.loops())
    ranged = [Index.atom(Variable(loop, extent.static)) for loop, extent in enumerate(extents)]
    if within(index.at(ranged), size).holds:
        return
    cause = f"inconsistent sizes: {describe(size, checks.place(access.value, dimension))} is too small"
    empty = [equal(extent, 0) for extent in extents]
    ends = extremes(index, {Variable(loop): (Index(0), extents[loop] - 1) for loop in loops})
    if ends is not None:
        checks.require(cause, at_most(0, ends[0]), at_most(ends[1] + 1, size), unless=empty)
        return

    def check_one(inner: Builder, position: Sequence[SSAValue]) -> None:
        at = index.substitute({Variable(loop): Index.of(value) for loop, value in zip(loops, position)})
        Requirements(inner, checks.op).require(cause, within(at, size), unless=empty)

    for_each(builder, [extents[loop] for loop in loops], check_one)


def _access(position: int) -> Callable[[Requirements], None]:
    """Makes the check for an op whose operand at `position` is indexed by all the operands after it."""

    def check(checks: Requirements) -> None:
        source, *indices = checks.op.operands[position:]
        for dimension, index in enumerate(indices):
            check_access(checks.op, source, dimension, Index.of(index))

    return check


def _slice(checks: Requirements) -> None:
    source = checks.op.operands[0]
    checks.slice_in_bounds(source, Slice.of(checks.op), sizes_of(checks.builder, source))


def _insert_slice(checks: Requirements) -> None:
    (source, destination), slice = checks.op.operands[:2], Slice.of(checks.op)
    checks.slice_in_bounds(destination, slice, sizes_of(checks.builder, destination))
    kept = kept_dimensions(checks.op, source.type)
    checks.has_sizes(source, [slice.sizes[dimension] for dimension in kept], "the size of the slice")


def _allocation(checks: Requirements) -> None:
    if checks.op.operands:
        checks.valid_sizes(fill_shape(checks.op.results[0].type, checks.op.operands))


def _reshape(checks: Requirements) -> None:
    (source,), before, after = operand_groups(checks.op)
    sizes = fill_shape(checks.op.results[0].type, after)
    checks.has_sizes(source, fill_shape(source.type, before), "the size stated for it")
    checks.valid_sizes(sizes)
    checks.same_count(source, sizes)


def _copy(checks: Requirements) -> None:
    checks.same_shape(*checks.op.operands)


def _step(checks: Requirements) -> None:
    builder, step = checks.builder, checks.op.operands[2]
    if (constant_integer(step) or 0) <= 0:
        is_positive = builder.compare("sgt", step, builder.constant(0, step.type))
        builder.require(is_positive, f"the step of a loop must be positive{_traced(step)}")


def _traced(step: SSAValue) -> str:
    name = describe(Index.atom(step), "")
    return f": it is {name}" if name else ""


_CHECKS: dict[str, Callable[[Requirements], None]] = {
    "linalg.generic": _generic,
    "tensor.extract": _access(0),
    "tensor.insert": _access(1),
    "memref.load": _access(0),
    "memref.store": _access(1),
    "tensor.extract_slice": _slice,
    "memref.subview": _slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.empty": _allocation,
    "memref.alloc": _allocation,
    "memref.alloca": _allocation,
    "flow.tensor.reshape": _reshape,
    "memref.copy": _copy,
    "bufferization.materialize_in_destination": _copy,
    "scf.for": _step,
    **views.CHECKS,
}
