"""Calls, globals and control flow: `func`, `cf`, `scf` and `util`.

Where the lanes of a condition disagree, both ways run, each with only its lanes active.
"""

import os
from collections.abc import Sequence
from itertools import product

import numpy as np
from xdsl.dialects.builtin import MemRefType, UnitAttr
from xdsl.ir import Block, Operation, Region

from tilewright.dialects.util import UninitializedAttr
from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.ir.types import bit_width, static_shape
from tilewright.reference import numbers
from tilewright.reference.buffers import Buffer
from tilewright.reference.interpreter import (
    BRANCHES,
    Frame,
    Value,
    attribute,
    groups,
    implements,
    integers,
    mixed,
)
from tilewright.reference.tensors import insert_slice

Jump = tuple[Block, Sequence[Value]]


@implements("func.call")
def _call(frame: Frame, op: Operation, *arguments: Value) -> list[Value]:
    return frame.call(frame.program.lookup(attribute(op, "callee")), arguments)


@implements("func.constant")
def _function(frame: Frame, op: Operation) -> Operation:
    return frame.program.lookup(attribute(op, "value"))


@implements("func.call_indirect")
def _call_indirect(frame: Frame, op: Operation, function: Operation, *arguments: Value) -> list[Value]:
    return frame.call(function, arguments)


@implements("util.optimization_barrier", "util.assume.int", "memref.distinct_objects")
def _identity(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    return list(operands)


def _global(frame: Frame, op: Operation) -> Operation:
    return frame.program.lookup(attribute(op, "global", "global_attr", "name"))


@implements("util.global.load", "ml_program.global_load", "ml_program.global_load_const", "memref.get_global")
def _load_global(frame: Frame, op: Operation) -> Value:
    definition, type, values = _global(frame, op), op.results[0].type, frame.program.globals
    if definition not in values:
        initial = attribute(definition, "initial_value", "value")
        if isinstance(initial, UnitAttr | UninitializedAttr | None):
            value = np.zeros(static_shape(type) or (), numbers.storage(type))
        else:
            value = numbers.constant(initial, type)
        if isinstance(type, MemRefType):
            is_constant = attribute(definition, "constant") is not None
            values[definition] = Buffer.holding(value, type, writable=not is_constant)
        else:
            values[definition] = value
    return values[definition]


@implements("util.global.store", "ml_program.global_store")
def _store_global(frame: Frame, op: Operation, value: Array) -> None:
    frame.program.globals[_global(frame, op)] = value.copy()  # It may be the caller's array.


@implements("tw.entropy")
def _entropy(frame: Frame, op: Operation) -> Array:
    return np.frombuffer(os.urandom(8), np.int64).reshape(())


@implements("cf.assert")
def _assert(frame: Frame, op: Operation, condition: Array) -> None:
    if np.any(frame.active & ~condition):
        raise Error(attribute(op, "msg").data)


@implements("cf.br", table=BRANCHES)
def _jump(frame: Frame, op: Operation, *arguments: Value) -> Jump:
    return op.successors[0], arguments


@implements("cf.cond_br", table=BRANCHES)
def _jump_if(frame: Frame, op: Operation, *operands: Value) -> Jump:
    (condition,), if_true, if_false = groups(op, operands)
    return (op.successors[0], if_true) if condition else (op.successors[1], if_false)


@implements("cf.switch", table=BRANCHES)
def _jump_by_case(frame: Frame, op: Operation, *operands: Value) -> Jump:
    (flag,), default, rest = groups(op, operands)
    cases, width = attribute(op, "case_values"), bit_width(op.operands[0].type)
    counts = integers(attribute(op, "case_operand_segments"))
    for case, count, block in zip([] if cases is None else integers(cases), counts, op.successors[1:]):
        if case % (1 << width) == int(numbers.unsigned(flag, width)):
            return block, rest[:count]
        rest = rest[count:]
    return op.successors[0], default


def _merge(lanes: Array, chosen: Sequence[Value], others: Sequence[Value]) -> list[Value]:
    return [np.where(lanes, first, second) for first, second in zip(chosen, others)]


def choose(frame: Frame, condition: Array, then: Region, otherwise: Region) -> list[Value]:
    if not np.any(frame.active & ~condition):
        return frame.run(then, [])
    if not np.any(frame.active & condition):
        return frame.run(otherwise, [])
    return _merge(condition, frame.run_where(condition, then, []), frame.run_where(~condition, otherwise, []))


@implements("scf.if")
def _if(frame: Frame, op: Operation, condition: Array) -> list[Value]:
    return choose(frame, condition, *op.regions)


@implements("scf.execute_region", "memref.alloca_scope", "flow.dispatch.region")
def _region(frame: Frame, op: Operation, *hints: Value) -> list[Value]:
    return frame.run(op.regions[0], [])


@implements("scf.index_switch")
def _switch(frame: Frame, op: Operation, index: Array) -> list[Value]:
    cases = dict(zip(integers(attribute(op, "cases")), op.regions[1:]))
    return frame.run(cases.get(int(index), op.regions[0]), [])


def _check_step(frame: Frame, step: Value) -> None:
    if np.any(frame.active & (step <= 0)):
        raise Error("the step of a loop must be positive")


@implements("scf.for")
def _for(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    type, body, carried = op.operands[0].type, op.regions[0], list(operands[3:])
    reading = numbers.signed if attribute(op, "unsignedCmp") is None else numbers.unsigned
    index, upper, step = (reading(bound, bit_width(type)) for bound in operands[:3])
    _check_step(frame, step)
    if index.ndim == upper.ndim == step.ndim == 0:
        for number in range(int(index), int(upper), max(int(step), 1)):
            carried = frame.run(body, [numbers.wrap(index.dtype.type(number), type), *carried])
        return carried
    running = index < upper
    while np.any(frame.active & running):
        carried = _merge(
            running, frame.run_where(running, body, [numbers.wrap(index, type), *carried]), carried
        )
        running = running & (index + step > index) & (index + step < upper)
        index = index + step
    return carried


@implements("scf.while")
def _while(frame: Frame, op: Operation, *initial: Value) -> list[Value]:
    before, after = op.regions
    running, *values = frame.run(before, initial)
    while np.any(frame.active & running):
        condition, *following = frame.run_where(running, before, frame.run_where(running, after, values))
        values = following if running.ndim == 0 else _merge(running, following, values)
        running = running & condition
    return values


def points(frame: Frame, *bounds: Sequence[Value]) -> "product[tuple[np.int64, ...]]":
    """The iterations of a loop nest, from its lower bounds, upper bounds and steps."""
    for step in bounds[2]:
        _check_step(frame, step)
    ranges = (range(int(low), int(high), int(step)) for low, high, step in zip(*bounds))
    return product(
        *(np.array([number % 2**64 for number in each], np.uint64).view(np.int64) for each in ranges)
    )


@implements("scf.parallel")
def _parallel(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    *bounds, totals = groups(op, operands)
    if attribute(op, "unsignedCmp") is not None:
        bounds = [[numbers.unsigned(bound, 64) for bound in group] for group in bounds]
    reduce = op.regions[0].block.last_op
    assert reduce is not None
    for point in points(frame, *bounds):
        terms = frame.run(op.regions[0], point)
        totals = [frame.run(region, pair)[0] for region, *pair in zip(reduce.regions, totals, terms)]
    return totals


@implements("scf.forall")
def _forall(frame: Frame, op: Operation, *operands: Value) -> list[Value]:
    *dynamic, initial = groups(op, operands)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    body = op.regions[0].block
    assert body.last_op is not None
    shared = {
        argument: np.array(value)
        for argument, value in zip(body.args[len(body.args) - len(initial) :], initial)
    }
    for point in points(frame, *(mixed(op, name, values) for name, values in zip(names, dynamic))):
        frame.run(op.regions[0], [*point, *initial])
        for insert in (op for block in body.last_op.regions[0].blocks for op in block.ops):
            source, _, *rest = groups(insert, [frame[value] for value in insert.operands])
            insert_slice(insert, source[0], shared[insert.operands[1]], rest)
    return list(shared.values())
