"""Branches, loops and checks. On scalars they work inside a formula too."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block, Region, SSAValue

from tilewright.ir import shaped
from tilewright.ir.builder import Builder
from tilewright.ir.types import INDEX, element_type, tensor_type
from tilewright.tensors import sizes
from tilewright.tensors.core import Tensor, as_tensor, conform
from tilewright.tensors.scope import Unsupported, builder, building
from tilewright.tensors.sizes import Shape, Size

Body = Callable[[list[Tensor]], Sequence[Tensor]]


def _truth(condition: Tensor) -> SSAValue:
    return condition[[0] * condition.rank].value


def require(condition: Tensor, message: str) -> None:
    """Fails the call unless a condition, which has one element, holds."""
    builder().require(_truth(condition), message)


def _under(x: Tensor, stated: Sequence[int | None]) -> SSAValue:
    """Its value, with a type that states only these of its sizes."""
    if x.is_scalar:
        return x.value
    type = tensor_type(stated, element_type(x.value.type))
    return shaped.reshape(builder(), x.value, sizes.indices(x.shape), type)


def branch(
    condition: Tensor, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """A size on which the two sides differ is dynamic."""
    truth, sides = _truth(condition), []
    for side in (then, otherwise):
        with building(builder().inside(Block())) as inner:
            sides.append((inner, list(side())))
    pairs = list(zip(sides[0][1], sides[1][1], strict=True))
    if any(first.rank != second.rank or first.dtype != second.dtype for first, second in pairs):
        raise Unsupported("the two sides of a branch give results of different ranks or types")
    stated = [
        [a if a == b else None for a, b in zip(sizes.static(first.shape), sizes.static(second.shape))]
        for first, second in pairs
    ]
    for inner, results in sides:
        with building(inner):
            results = [
                x if a.is_scalar and b.is_scalar else as_tensor(x) for x, (a, b) in zip(results, pairs)
            ]
            values = [*map(_under, results, stated)]
            inner.op("scf.yield", values)
    regions = [Region(inner.block) for inner, _ in sides]
    op = builder().op("scf.if", [truth], [value.type for value in values], regions=regions)
    results = []
    for value, (first, second) in zip(op.results, pairs):
        # A size that both sides agree on is made of values from before the branch.
        own = Tensor.of(value, first.dtype).shape
        shape: Shape = [a if a == b else asked for a, b, asked in zip(first.shape, second.shape, own)]
        results.append(Tensor.of(value, first.dtype, shape))
    return results


def switch(cases: Sequence[tuple[Tensor, Callable[[], Sequence[Tensor]]]], message: str) -> list[Tensor]:
    """The results of the first case whose condition holds. The call fails with `message` if none does."""
    (condition, body), *others = cases
    if not others:
        require(condition, message)
        return list(body())
    return branch(condition, body, lambda: switch(others, message))


@contextmanager
def rehearsal() -> Iterator[Callable[[], Size]]:
    """Throws away what is built inside, to learn its shapes. It gives a maker of unknown sizes."""
    block = Block()
    try:
        with building(builder().inside(block)):
            yield lambda: sizes.size(block.insert_arg(INDEX, 0))
    finally:
        block.drop_all_references()


class _Carried:
    """The values that go round a loop. Those listed as `resized` may change their sizes on the way."""

    def __init__(self, initial: Sequence[Tensor], resized: Collection[int]):
        self.initial, self.resized = initial, resized

    def values(self, tensors: Sequence[Tensor]) -> list[SSAValue]:
        values = []
        for number, (x, first) in enumerate(zip(tensors, self.initial, strict=True)):
            if x.rank != first.rank or x.dtype != first.dtype:
                raise Unsupported("a value changes its rank or type in a loop")
            x = x[()] if first.is_scalar else as_tensor(x)
            is_resized = number in self.resized
            values.append(_under(x, [None] * x.rank) if is_resized else conform(x, first.shape).value)
        return values

    def tensors(self, values: Sequence[SSAValue]) -> list[Tensor]:
        return [
            Tensor.of(value, first.dtype, None if number in self.resized else first.shape)
            for number, (value, first) in enumerate(zip(values, self.initial))
        ]


def repeat(
    times: Size,
    initial: Sequence[Tensor],
    body: Callable[[Size, list[Tensor]], Sequence[Tensor]],
    resized: Collection[int] = (),
) -> list[Tensor]:
    """`body` gets the number of the round and the carried values, and gives the next ones."""
    carried = _Carried(initial, resized)

    def step(inner: Builder, number: SSAValue, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
        with building(inner):
            return carried.values(body(sizes.size(number), carried.tensors(values)))

    return carried.tensors(builder().loop(0, sizes.value_of(times), 1, carried.values(initial), step))


def repeat_while(
    condition: Callable[[list[Tensor]], Tensor],
    initial: Sequence[Tensor],
    body: Body,
    resized: Collection[int] = (),
) -> list[Tensor]:
    carried = _Carried(initial, resized)
    operands = carried.values(initial)
    types = [value.type for value in operands]
    before, after = Block(arg_types=types), Block(arg_types=types)
    op = builder().op("scf.while", operands, types, regions=[Region(before), Region(after)])
    with building(builder().inside(before)) as inner:
        inner.op("scf.condition", [_truth(condition(carried.tensors(before.args))), *before.args])
    with building(builder().inside(after)) as inner:
        inner.op("scf.yield", carried.values(body(carried.tensors(after.args))))
    return carried.tensors(op.results)
