"""`If`, `Loop` and `Scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Block

from tilewright.errors import Error
from tilewright.importers.onnx.nodes import Graph, Node, refuse, rule
from tilewright.importers.onnx.rules.sequences import rows_of
from tilewright.importers.onnx.values import (
    Known,
    Stack,
    Value,
    axis_of,
    numbers_of,
    scalar_of,
    sizes_of,
    tensor_of,
)
from tilewright.importers.tensors import control, shapes, sizes
from tilewright.importers.tensors.core import Tensor, as_size, conform, empty, scalar
from tilewright.importers.tensors.scope import Unsupported, builder, building, facts
from tilewright.importers.tensors.sizes import Size
from tilewright.importers.tensors.types import DType
from tilewright.ir.indexing.index import Index

_TRUE = Known.of(True)
_MOST_UNROLLED = 256

Body = Callable[..., list[Any]]
Round = Callable[[Size, list[Tensor]], Sequence[Any]]
"""From the round's number and the carried values, the next ones and then a piece of each scanned output."""


@rule("If")
def branch(condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Any]:
    if (known := numbers_of(condition)) is not None:
        return (then_branch if known[0] else else_branch)()
    truth = scalar_of(condition)
    sides = []
    for side, is_avoided in ((then_branch, ~truth), (else_branch, truth)):
        try:
            sides.append(_prepared(side))
        except Error as error:
            if isinstance(error, Unsupported) or (side is else_branch and not sides):
                raise
            # A side may be invalid for these shapes, and guarded by the condition for that very reason.
            control.require(is_avoided, f"the branch that was taken fails: {error}")
    if len(sides) == 1:
        return sides[0]()
    return control.branch(truth, lambda: [*map(tensor_of, sides[0]())], lambda: [*map(tensor_of, sides[1]())])


def _prepared(side: Graph) -> Callable[[], list[Any]]:
    """Builds a side once, apart from the program. Calling the result moves its ops to where it is called."""
    block = Block()
    try:
        with building(builder().inside(block)):
            results, learned = side(), facts().maps[0]
    except Error:
        block.drop_all_references()
        raise

    def place() -> list[Any]:
        for op in list(block.ops):
            op.detach()
            builder().block.add_op(op)
        facts().update(learned)
        return results

    return place


@dataclass(frozen=True)
class _Plan:
    """In its shapes, None is a size that only the round itself knows."""

    carried: list[list[Size | None]]
    pieces: list[tuple[list[Size | None], DType]]
    always_continues: bool


def _plan(initial: Sequence[Tensor], body: Round) -> _Plan:
    """Rehearses the body until it is plain which sizes stay the same from round to round."""
    steady: list[list[Size | None]] = [list(x.shape) for x in initial]
    while True:
        with control.rehearsal() as unknown:
            block = builder().block
            carried = [
                empty([unknown() if n is None else n for n in own], x.dtype)
                for own, x in zip(steady, initial)
            ]
            results = body(unknown(), carried)
            if any(not isinstance(x, Tensor | Known) for x in results):
                raise Unsupported("a loop gives a sequence or an optional where only a tensor is supported")
            if any(new.rank != old.rank for new, old in zip(results, carried)):
                raise Unsupported("a value changes its rank in a loop")
            found = [
                [
                    n if n is not None and sizes.resolved(n) == sizes.resolved(new) else None
                    for n, new in zip(own, x.shape)
                ]
                for own, x in zip(steady, results)
            ]

            def outer(extent: Size, block: Any = block) -> Size | None:
                leaves: Any = Index.of(extent).leaves()
                return None if any(block.is_ancestor(leaf.owner) for leaf in leaves) else extent

            pieces = [([*map(outer, x.shape)], x.dtype) for x in results[len(initial) :]]
        if found == steady:
            return _Plan(steady, pieces, bool(results) and numbers_of(results[0]) == [True])
        steady = found


def _with_steady_sizes(x: Tensor, steady: Sequence[Size | None]) -> Tensor:
    return conform(x, [own if extent is None else extent for own, extent in zip(x.shape, steady)])


def _appended(buffer: Tensor, number: Size, piece: Tensor, is_sized: bool) -> Tensor:
    """Unless it was sized beforehand, the buffer doubles when it is full."""
    if not is_sized:

        def grown() -> list[Tensor]:
            earlier = shapes.reshape(buffer, [number, *piece.shape])
            return [
                shapes.insert(empty([2 * number + 1, *piece.shape], piece.dtype), earlier, [0] * buffer.rank)
            ]

        [buffer] = control.branch(scalar(number) < scalar(buffer.shape[0]), lambda: [buffer], grown)
    row = conform(shapes.unsqueeze(piece, 0), [1, *buffer.shape[1:]])
    return shapes.insert(buffer, row, [number, *[0] * piece.rank])


def _rounds(
    times: Size | None, initial: Sequence[Tensor], body: Round, plan: _Plan, stops: bool
) -> list[Tensor]:
    """The carried values, and then the scanned outputs. If it `stops`, the first says whether to go on."""
    count = len(initial)
    is_sized = [not stops and None not in shape for shape, _ in plan.pieces]
    buffers = [
        empty([times or 0 if sized else 0, *(extent or 0 for extent in shape)], dtype)
        for sized, (shape, dtype) in zip(is_sized, plan.pieces)
    ]
    steady = [
        *plan.carried,
        *([times if sized else None, *shape] for sized, (shape, _) in zip(is_sized, plan.pieces)),
    ]
    resized = [number for number, shape in enumerate(steady) if None in shape]

    def step(number: Size, values: list[Tensor]) -> list[Tensor]:
        values = [*map(_with_steady_sizes, values, steady)]
        results = [*map(tensor_of, body(number, values[:count]))]
        return [
            *results[:count],
            *map(_appended, values[count:], [number] * len(buffers), results[count:], is_sized),
        ]

    if stops:

        def goes_on(values: list[Tensor]) -> Tensor:
            return (
                scalar_of(values[0]) if times is None else scalar_of(values[0]) & (values[-1] < scalar(times))
            )

        *results, done = control.repeat_while(
            goes_on,
            [*initial, *buffers, scalar(0)],
            lambda values: [*step(as_size(values[-1]), values[:-1]), values[-1] + 1],
            resized,
        )
        times = as_size(done)
    else:
        results = control.repeat(times or 0, [*initial, *buffers], step, resized)
    results = [*map(_with_steady_sizes, results, steady)]
    return [*results[:count], *(shapes.narrow(x, 0, 0, times or 0) for x in results[count:])]


@rule("Loop")
def loop(limit: Value | None = None, condition: Value | None = None, *initial: Any, body: Body) -> list[Any]:
    # Like ONNX Runtime, this heeds the body's condition even where the node is given none.
    condition = _TRUE if condition is None else condition
    times = None if limit is None else sizes.greatest(sizes_of(limit)[0], 0)
    if any(isinstance(x, tuple | Stack) for x in initial):
        unrolled = (
            isinstance(times, int) and times <= _MOST_UNROLLED and _unrolled(times, condition, initial, body)
        )
        return unrolled or _with_stacks(limit, condition, initial, body)

    def run(number: Size, carried: list[Tensor]) -> list[Any]:
        # The body runs only while its condition holds, so one that it passes through stays true.
        goes_on, *results = body(Known.of(np.array(number, object)), _TRUE, *carried[1:])
        return [_TRUE if numbers_of(goes_on) == [True] else shapes.reshape(tensor_of(goes_on), []), *results]

    start = [
        shapes.reshape(tensor_of(condition), []),
        *map(tensor_of, initial),
    ]
    plan = _plan(start, run)
    if not plan.always_continues:
        return _rounds(times, start, run, plan, stops=True)[1:]
    if times is None:
        raise Error("the loop has no count and its condition never fails")
    if numbers_of(condition) != [True]:
        times = sizes.if_equal(as_size(scalar_of(condition)), 0, 0, times)
    plan = _Plan(plan.carried[1:], plan.pieces, True)
    return _rounds(times, start[1:], lambda number, xs: run(number, [start[0], *xs])[1:], plan, stops=False)


def _unrolled(times: int, condition: Value, initial: Sequence[Any], body: Body) -> list[Any] | None:
    """Written out, a loop may build sequences of any tensors. None if it may stop early."""
    carried = list(initial)
    pieces: list[list[Any]] = []
    for number in range(times):
        if numbers_of(condition) != [True]:
            return None
        condition, *results = body(Known.of(number), _TRUE, *carried)
        carried = results[: len(carried)]
        pieces.append(results[len(carried) :])
    return [*carried, *(shapes.stack([*map(tensor_of, each)], 0) for each in zip(*pieces))] if times else None


def _with_stacks(limit: Value | None, condition: Value, initial: Sequence[Any], body: Body) -> list[Any]:
    """Each sequence goes round the loop as one tensor. An empty one learns its rank from the first round."""
    places = [place for place, x in enumerate(initial) if isinstance(x, tuple | Stack)]

    def each(function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        return [function(x) if place in places else x for place, x in enumerate(values)]

    def on_rows(number: Known, goes_on: Known, *carried: Any) -> list[Any]:
        goes_on, *results = body(number, goes_on, *each(Stack, carried))
        return [goes_on, *each(rows_of, results)]

    with control.rehearsal() as unknown:
        first = each(rows_of, body(Known.of(np.array(unknown(), object)), _TRUE, *initial)[1:])
    start = [
        Stack(empty([0] * new.rank, new.dtype)) if old == () else old for old, new in zip(initial, first)
    ]
    return each(Stack, loop(limit, condition, *each(rows_of, start), body=on_rows))


@rule("Scan")
def scan(
    node: Node,
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    def scanned(operands: Sequence[Tensor]) -> list[Tensor]:
        initial, rows = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
        axes = [
            axis_of(axis, x.rank) for axis, x in zip(scan_input_axes or [0] * len(rows), rows, strict=True)
        ]
        times, backwards = rows[0].shape[axes[0]], directions or scan_input_directions or [0] * len(rows)
        rows = [conform(x, sizes.replaced(x.shape, axis, times)) for x, axis in zip(rows, axes)]

        def run(number: Size, carried: list[Tensor]) -> list[Any]:
            places = [times - 1 - number if back else number for back in backwards]
            return body(*carried, *map(shapes.select, rows, axes, places))

        results = _rounds(times, initial, run, _plan(initial, run), stops=False)
        for number, back in enumerate(scan_output_directions, len(initial)):
            results[number] = shapes.flip(results[number], [0] * back)
        for number, axis in enumerate(scan_output_axes, len(initial)):
            results[number] = shapes.move_axis(results[number], 0, axis_of(axis, results[number].rank))
        return results

    if node.opset >= 9:
        return scanned(inputs)
    # In opset 8 everything has a batch as its first axis.
    refuse(sequence_lens=inputs[0] is not None)

    def one(number: Size, _: list[Tensor]) -> list[Tensor]:
        return scanned([shapes.select(x, 0, number) for x in inputs[1:]])

    return _rounds(inputs[1].shape[0], [], one, _plan([], one), stops=False)
