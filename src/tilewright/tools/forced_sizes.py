"""Finds the dynamic sizes of a function's arguments that its ops and checks allow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xdsl.dialects import arith, cf, memref, tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilewright.dialects.linalg import StructuredOp
from tilewright.frontend.rewriting import integer_property
from tilewright.frontend.signatures import public_functions
from tilewright.ir.builder import INTEGER_PREDICATES
from tilewright.ir.constants import constant_integer
from tilewright.ir.passes import walk
from tilewright.ir.types import shape_of

_Size = tuple[SSAValue, int | None]
"""A dimension of a value, or with None, the value of an index."""


def forced_shapes(module: ModuleOp, name: str, guess: int) -> list[tuple[int, ...]]:
    """The shape of each argument, where a size that is left open is as near `guess` as it may be."""
    (function,) = (function for function in public_functions(module) if function.sym_name.data == name)
    equal: dict[_Size, list[_Size]] = defaultdict(list)
    limits: list[tuple[SSAValue, SSAValue]] = []
    for op in walk(function):
        limits += _asserted(op, "sle")
        for first, second in _equal_sizes(op):
            equal[first].append(second)
            equal[second].append(first)

    def forced(size: _Size) -> int:
        reached, seen = [size], {size}
        for value, dimension in reached:
            known = constant_integer(value) if dimension is None else shape_of(value.type)[dimension]
            if known is not None:
                return known
            reached += [other for other in equal[value, dimension] if other not in seen]
            seen.update(equal[value, dimension])
        floors = [constant_integer(low) or 0 for low, high in limits if (high, None) in seen]
        ceilings = [constant_integer(high) or guess for low, high in limits if (low, None) in seen]
        return max([min([guess, *ceilings]), *floors])

    return [tuple(map(forced, _dimensions(argument))) for argument in function.body.blocks[0].args]


def _asserted(op: Operation, predicate: str) -> list[tuple[SSAValue, SSAValue]]:
    """The two sides, if the op asserts such a comparison."""
    test = op.operands[0].owner if isinstance(op, cf.AssertOp) else None
    if not isinstance(test, arith.CmpiOp):
        return []
    is_wanted = INTEGER_PREDICATES[integer_property(test, "predicate")] == predicate
    return [(test.operands[0], test.operands[1])] if is_wanted else []


def _dimensions(value: SSAValue) -> Sequence[_Size]:
    return [(value, dimension) for dimension in range(len(shape_of(value.type)))]


def _equal_sizes(op: Operation) -> Iterator[tuple[_Size, _Size]]:
    yield from (((left, None), (right, None)) for left, right in _asserted(op, "eq"))
    if isinstance(op, StructuredOp):
        loops: dict[int, _Size] = {}
        for operand, map in zip(op.operands, op.maps):
            for size, index in zip(_dimensions(operand), map.results):
                if isinstance(index, AffineDimExpr):
                    yield loops.setdefault(index.position, size), size
        for result, output in zip(op.results, op.operands[op.input_count :]):
            yield from zip(_dimensions(result), _dimensions(output))
    elif isinstance(op, tensor.DimOp | memref.DimOp):
        if (dimension := constant_integer(op.operands[1])) in range(len(shape_of(op.operands[0].type))):
            yield (op.results[0], None), (op.operands[0], dimension)
    elif isinstance(op, tensor.EmptyOp | memref.AllocOp):
        dynamic = [d for d, size in enumerate(shape_of(op.results[0].type)) if size is None]
        yield from (((op.results[0], d), (operand, None)) for d, operand in zip(dynamic, op.operands))
    elif op.name.startswith(("arith.", "math.", "linalg.softmax", "tensor.cast", "memref.cast")):
        for operand in op.operands if op.results else ():
            yield from zip(_dimensions(op.results[0]), _dimensions(operand))
