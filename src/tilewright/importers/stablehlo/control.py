"""Rules for calls, branches, loops and tuples, and for what one device makes of the ops between devices."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilewright.importers.stablehlo.rules import Op, Value, flattened, rebuilt, rule
from tilewright.importers.stablehlo.syntax import Node, Region
from tilewright.tensors import control, sizes
from tilewright.tensors.core import Tensor, scalar
from tilewright.tensors.scope import Unsupported, builder
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import INT32, INT64

BARRIER = "util.optimization_barrier"

_MOST_UNROLLED_OPS = 512
_MOST_UNROLLED_ROUNDS = 8
_SMALL_TENSOR = 1024
_HEAVY = ("dot", "conv", "fft", "cholesky", "triangular_solve", "custom_call", "dynamic_update_slice")


@rule("func.call composite")
def _call(op: Op, *operands: Value) -> list[Any]:
    results = op.translator.call(
        op["decomposition" if "decomposition" in op.node.attributes else "callee"], operands
    )
    if operands or not op.translator.has_checks or op.translator.is_in_formula:
        return results
    # A test gets its inputs from a function. Were they folded, it would test no compiled code.
    return rebuilt(map(_opaque, flattened(results)), op.types)


def _opaque(x: Tensor) -> Tensor:
    return Tensor(builder().op(BARRIER, [x.value], [x.value.type]).results[0], x.shape, x.dtype)


@rule("optimization_barrier tensor.cast sdy.sharding_constraint sdy.reshard")
@rule("@Sharding @LayoutConstraint @annotate_device_placement @xla.sdy.FuncResultSharding")
def _unchanged(op: Op, *operands: Value) -> list[Value]:
    return [*operands]


@rule("tuple")
def _tuple(op: Op, *members: Value) -> Value:
    return members


@rule("get_tuple_element")
def _member(op: Op, members: tuple[Value, ...]) -> Value:
    return members[op.axis("index", len(members))]


@rule("after_all create_token")
def _token(op: Op, *_: Value) -> Value:
    return ()


@rule("replica_id partition_id")
def _device(op: Op) -> Tensor:
    return scalar(0, op.dtype)


@rule("all_gather all_reduce all_to_all collective_broadcast cross-replica-sum reduce_scatter")
@rule("collective_permute")
def _collective(op: Op, *operands: Value) -> list[Value]:
    devices = np.ravel(op.numbers("source_target_pairs" if "permute" in op.node.name else "replica_groups"))
    if not devices.size or devices.any():
        raise Unsupported("a program runs on one device, and this op may need others")
    return [*operands]


def _either(op: Op, condition: Tensor, then: Any, otherwise: Any) -> list[Any]:
    if condition.array is not None:
        return then() if condition.array else otherwise()  # type: ignore[no-any-return]
    return rebuilt(
        control.branch(condition, lambda: flattened(then()), lambda: flattened(otherwise())), op.types
    )


@rule("if")
def _if(op: Op, condition: Tensor) -> list[Any]:
    then, otherwise = op.node.regions
    return _either(op, condition, lambda: op.run(then, []), lambda: op.run(otherwise, []))


@rule("case")
def _case(op: Op, index: Tensor) -> list[Any]:
    """An index that is out of range chooses the last branch."""
    regions, number = op.node.regions, index[()]
    if index.array is not None:
        return op.run(regions[int(index.array) if 0 <= index.array < len(regions) else -1], [])

    def search(first: int, end: int) -> list[Any]:
        if end - first == 1:
            return op.run(regions[first], [])
        middle = (first + end) // 2
        return _either(
            op, (number >= 0) & (number < middle), lambda: search(first, middle), lambda: search(middle, end)
        )

    return search(0, len(regions))


@rule("while")
def _while(op: Op, *initial: Any) -> list[Any]:
    test, body = op.node.regions
    counted = None if op.translator.is_in_formula else _counter(op, test, body, initial)
    changing = [
        number
        for number, names in enumerate(zip(body.arguments, body.returned, strict=True))
        if names[0] != names[1] and (counted is None or number != counted[0])
    ]

    def carried(values: Sequence[Value]) -> list[Tensor]:
        """Those of rank 0 go round as scalars."""
        return [x if x.rank else x[()] for x in flattened(values[number] for number in changing)]

    def state(tensors: list[Tensor], count: Size | None = None) -> list[Any]:
        values = dict(zip(changing, rebuilt(tensors, [op.types[number] for number in changing])))
        if counted is not None and count is not None:
            values[counted[0]] = op.translator.numbers.make(count, initial[counted[0]].dtype)
        return [values.get(number, value) for number, value in enumerate(initial)]

    if counted is None:
        results = control.repeat_while(
            lambda tensors: op.run(test, state(tensors))[0],
            carried(initial),
            lambda tensors: carried(op.run(body, state(tensors))),
        )
        return state(results)
    _, start, end = counted
    times, results = sizes.size(end - start), carried(initial)

    def advance(done: Size, tensors: list[Tensor]) -> list[Tensor]:
        return carried(op.run(body, state(tensors, start + done)))

    if isinstance(times, int) and _is_worth_unrolling(op, body, times, results):
        for done in range(times):
            results = advance(done, results)
    else:
        results = control.repeat(times, results, advance)
    return state(results, sizes.greatest(start, end))


def _counter(op: Op, test: Region, body: Region, initial: Sequence[Any]) -> tuple[int, Size, Size] | None:
    """Of a loop `while i < n: ...; i += 1`, such as a `scan`: which value is `i`, its start, and `n`."""

    def fixed(region: Region, name: str) -> Size | None:
        """The value of a name that is the same in every round."""
        if name in region.arguments:
            number = region.arguments.index(name)
            return op.sizes(initial[number])[0] if body.returned[number] == body.arguments[number] else None
        if (node := region.definition(name)) is None:
            return op.sizes(op.scope[name][0])[0]  # type: ignore[arg-type]
        return int(node.attributes["value"].array) if node.name == "stablehlo.constant" else None

    comparison = test.definition(test.returned[0])
    if comparison is None or comparison.attributes.get("comparison_direction") != "LT":
        return None
    if comparison.operands[0] not in test.arguments or any(_has_effect(node) for node in test.nodes):
        return None
    number = test.arguments.index(comparison.operands[0])
    step, name = body.definition(body.returned[number]), body.arguments[number]
    if initial[number].dtype not in (INT32, INT64) or step is None or step.name != "stablehlo.add":
        return None
    if name not in step.operands or fixed(body, step.operands[step.operands[0] == name]) != 1:
        return None
    end = fixed(test, comparison.operands[1])
    return None if end is None else (number, op.sizes(initial[number])[0], end)


def _has_effect(node: Node) -> bool:
    return bool(node.regions or node.callees) or node.name in ("stablehlo.custom_call", "stablehlo.rng")


def _is_worth_unrolling(op: Op, body: Region, times: int, carried: Sequence[Tensor]) -> bool:
    """A few rounds of elementwise ops, such as a hash's, then fuse into one pass over memory."""
    if all(sizes.is_at_most(sizes.count(x.shape), _SMALL_TENSOR) for x in carried):
        return False

    def nodes(region: Region) -> Iterator[Node]:
        for node in region.nodes:
            yield node
            for callee in node.callees:
                yield from nodes(op.translator.body_of(callee))

    for count, node in enumerate(nodes(body), 1):
        is_heavy = node.regions or any(
            word in node.name and node.name != "stablehlo.convert" for word in _HEAVY
        )
        if times > _MOST_UNROLLED_ROUNDS or is_heavy or count * max(times, 1) > _MOST_UNROLLED_OPS:
            return False
    return True
