"""Groups of memref values that can only change their type together, because one flows into another."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.ir.passes import walk

_CARRIERS = (
    *("scf.for", "scf.if", "scf.while", "scf.execute_region", "scf.index_switch"),
    *("affine.for", "affine.if", "arith.select"),
)
_TERMINATORS = ("scf.yield", "scf.condition", "affine.yield", "cf.br", "cf.cond_br")

FORWARDERS = frozenset((*_CARRIERS, *_TERMINATORS, "func.func", "func.call", "func.return"))
"""The ops that hand a memref on without looking at it."""


@dataclass(frozen=True)
class Slot:
    """An argument or a result in the signature of a function."""

    function: func.FuncOp
    is_result: bool
    position: int


@dataclass(eq=False)
class Web:
    type: MemRefType[Attribute]
    values: list[SSAValue] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)


def find_webs(module: ModuleOp, is_wanted: Callable[[MemRefType[Attribute]], bool]) -> list[Web]:
    leaders: dict[Hashable, Hashable] = {}
    types: dict[Hashable, MemRefType[Attribute]] = {}

    def leader(node: Hashable) -> Hashable:
        while (above := leaders.setdefault(node, node)) != node:
            leaders[node] = leaders[above]
            node = above
        return node

    for type, node, neighbour in _links(module):
        if isinstance(type, MemRefType) and is_wanted(type):
            types[node] = type
            leaders[leader(node)] = leader(neighbour)

    webs: dict[Hashable, Web] = {}
    for node, type in types.items():
        web = webs.setdefault(leader(node), Web(type))
        if isinstance(node, Slot):
            web.slots.append(node)
        elif isinstance(node, SSAValue):
            web.values.append(node)
    return list(webs.values())


def _links(module: ModuleOp) -> Iterator[tuple[Attribute, Hashable, Hashable]]:
    """Each value and slot, with its type and something it must agree with."""
    ops = walk(module)
    functions = {(op.parent_op(), op.sym_name.data): op for op in ops if isinstance(op, func.FuncOp)}
    for op in ops:
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
        if isinstance(op, func.FuncOp):
            for is_result, types in enumerate((op.function_type.inputs, op.function_type.outputs)):
                for position, type in enumerate(types):
                    yield type, (slot := Slot(op, bool(is_result), position)), slot
            count = len(op.function_type.inputs)
            yield from ((value.type, value, Slot(op, False, i)) for i, value in enumerate(arguments[:count]))
            yield from ((value.type, value, (op, value.type)) for value in arguments[count:])
        elif isinstance(op, func.CallOp):
            callee = functions[_module_of(op), op.callee.root_reference.data]
            for is_result, values in enumerate((op.operands, op.results)):
                yield from ((v.type, v, Slot(callee, bool(is_result), i)) for i, v in enumerate(values))
        elif isinstance(op, func.ReturnOp) and isinstance(function := op.parent_op(), func.FuncOp):
            yield from ((value.type, value, Slot(function, True, i)) for i, value in enumerate(op.operands))
        elif op.name in FORWARDERS:
            carrier = op.parent_op() if op.name in _TERMINATORS else op
            values = (*op.operands, *op.results, *arguments)
            yield from ((value.type, value, (carrier, value.type)) for value in values)
        else:
            yield from ((value.type, value, value) for value in (*op.results, *arguments))


def _module_of(op: Operation) -> Operation:
    while not isinstance(op, ModuleOp) and (parent := op.parent_op()) is not None:
        op = parent
    return op
