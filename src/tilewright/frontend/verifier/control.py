"""Rules of `scf` and `cf`."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import UnregisteredOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilewright.frontend.verifier.common import (
    ends_with,
    mixed,
    need,
    numbers,
    one_index_each,
    rule,
    same_types,
    types_of,
)
from tilewright.ir.constants import constant_integer
from tilewright.ir.types import INDEX


def body(
    region: Region, arguments: Sequence[Attribute], terminator: str, yielded: Sequence[Attribute] | None
) -> Operation:
    """One block with these arguments and this end. Returns the terminator."""
    need(len(region.blocks) == 1, "needs a region of one block")
    same_types(region.block.arg_types, arguments, "block arguments")
    return ends_with(region.block, terminator, yielded)


def positive_steps(steps: Sequence[int | None]) -> None:
    need(all(step is None or step > 0 for step in steps), "needs a positive step")


@rule("scf.for")
def _for(op: Any) -> None:
    same_types(types_of(op.iter_args), op.result_types, "initial values")
    body(op.body, [op.lb.type, *op.result_types], "scf.yield", op.result_types)
    if "unsignedCmp" not in op.properties:
        positive_steps([constant_integer(op.step)])


@rule("scf.if affine.if")
def _if(op: Operation) -> None:
    then, otherwise = op.regions
    need(otherwise.blocks or not op.results, "has results, so it needs an 'else'")
    for region in (then, otherwise) if otherwise.blocks else (then,):
        body(region, [], f"{op.dialect_name()}.yield", op.result_types)


@rule("scf.while")
def _while(op: Any) -> None:
    condition = body(op.before_region, op.operand_types, "scf.condition", None)
    same_types(condition.operand_types[1:], op.result_types, "an 'scf.condition'")
    body(op.after_region, op.result_types, "scf.yield", op.operand_types)


@rule("scf.index_switch")
def _index_switch(op: Any) -> None:
    cases = numbers(op.cases)
    need(
        len(set(cases)) == len(cases) == len(op.case_regions),
        "needs one region for each case, and no case twice",
    )
    for region in op.regions:
        body(region, [], "scf.yield", op.result_types)


@rule("scf.execute_region")
def _execute_region(op: Any) -> None:
    need(op.region.blocks and not op.region.blocks[0].args, "needs a block with no arguments")
    exits(op.region, "scf.yield", op.result_types)


def exits(region: Region, terminator: str, types: Sequence[Attribute]) -> None:
    """Each block branches to another, or leaves the region with these types."""
    for block in region.blocks:
        last = block.last_op
        if last is not None and not last.successors and not isinstance(last, UnregisteredOp):
            ends_with(block, terminator, types)


@rule("memref.alloca_scope")
def _alloca_scope(op: Any) -> None:
    body(op.scope, [], "memref.alloca_scope.return", op.result_types)


@rule("memref.generic_atomic_rmw")
def _atomic(op: Any) -> None:
    one_index_each(op.indices, op.memref.type)
    same_types(op.result_types, [op.memref.type.element_type], "a result")
    body(op.body, op.result_types, "memref.atomic_yield", op.result_types)


@rule("flow.dispatch.region")
def _dispatch_region(op: Any) -> None:
    body(op.body, [], "flow.return", op.result_types)


@rule("scf.parallel")
def _parallel(op: Any) -> None:
    rank = len(op.step)
    need(0 < rank == len(op.lowerBound) == len(op.upperBound), "needs two bounds and a step for each loop")
    if "unsignedCmp" not in op.properties:
        positive_steps([constant_integer(step) for step in op.step])
    same_types(types_of(op.initVals), op.result_types, "initial values")
    body(op.body, [INDEX] * rank, "scf.reduce", op.result_types)


@rule("scf.reduce")
def _reduce(op: Operation) -> None:
    need(len(op.regions) == len(op.operands), "needs one region for each value")
    for region, type in zip(op.regions, op.operand_types):
        body(region, [type, type], "scf.reduce.return", [type])


@rule("scf.forall")
def _forall(op: Any) -> None:
    lower, upper = (
        mixed(op.staticLowerBound, op.dynamicLowerBound),
        mixed(op.staticUpperBound, op.dynamicUpperBound),
    )
    steps = mixed(op.staticStep, op.dynamicStep)
    need(len(lower) == len(upper) == len(steps), "needs two bounds and a step for each loop")
    positive_steps(steps)
    same_types(types_of(op.outputs), op.result_types, "shared outputs")
    writes = body(op.body, [*[INDEX] * len(steps), *op.result_types], "scf.forall.in_parallel", [])
    for write in writes.regions[0].ops:
        is_insert = write.name == "tensor.parallel_insert_slice"
        need(
            is_insert and write.operands[1] in op.body.block.args,
            "may only end by inserting into its shared outputs",
        )


@rule("tensor.parallel_insert_slice")
def _parallel_insert_slice(op: Any) -> None:
    need(op.parent_op().name == "scf.forall.in_parallel", "belongs in an 'scf.forall.in_parallel'")


def _branch(block: Block, values: Sequence[SSAValue]) -> None:
    need(block.prev_block is not None, "cannot branch to the first block of a region")
    same_types(types_of(values), block.arg_types, "arguments for a block")


@rule("cf.br")
def _unconditional(op: Any) -> None:
    _branch(op.successor, op.arguments)


@rule("cf.cond_br")
def _conditional(op: Any) -> None:
    _branch(op.then_block, op.then_arguments)
    _branch(op.else_block, op.else_arguments)


@rule("cf.switch")
def _switch(op: Any) -> None:
    counts = numbers(op.case_operand_segments)
    need(len(op.cases()) == len(counts) == len(op.case_blocks), "needs one value for each case")
    need(sum(counts) == len(op.case_operands), "has arguments that belong to no case")
    for block, values in op.targets():
        _branch(block, values)
