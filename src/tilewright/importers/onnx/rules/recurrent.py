"""`RNN`, `GRU` and `LSTM`. The inputs of all steps meet their weights in one product, before the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

from tilewright.importers.onnx.decisions import decided
from tilewright.importers.onnx.nodes import chosen, rule
from tilewright.importers.onnx.rules.elementwise import ACTIVATIONS
from tilewright.tensors import control, products, shapes, sizes, types
from tilewright.tensors.core import Tensor, cast, conform, empty, full, pointwise, scalar
from tilewright.tensors.elementwise import clamp, where
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import INT64

Activation = Callable[[Tensor], Tensor]
Product = Callable[[int, Tensor, Tensor], Tensor]
"""Of a direction's number, rows, and weights that have a row for each column of the result."""


def _float_product(number: int, x: Tensor, weights: Tensor) -> Tensor:
    rows = "tb"[: x.rank - 1]
    return products.contract(x, f"{rows}k", weights, "nk", f"{rows}n", types.working(x.dtype))


@dataclass(frozen=True)
class _Direction:
    """The parameters of one direction, each with a first axis of gates."""

    number: int
    recurrent: Tensor
    bias: Tensor
    """Of the recurrent product."""
    activations: Sequence[Activation]
    clip: float | None
    multiply: Product

    def product(self, state: Tensor, first: int, count: int) -> list[Tensor]:
        """What the state adds to some gates."""
        weights, bias = (shapes.narrow(x, 0, first, count) for x in (self.recurrent, self.bias))
        _, width, depth = weights.shape
        sums = self.multiply(self.number, state, shapes.reshape(weights, [count * width, depth]))
        return shapes.split(sums + shapes.flatten(bias), 1, [width] * count)

    def gate(self, activation: int, x: Tensor) -> Tensor:
        return self.activations[activation](x if self.clip is None else clamp(x, -self.clip, self.clip))


Cell = Callable[[_Direction, list[Tensor], list[Tensor]], list[Tensor]]
"""From what the input adds to each gate, and the states, the next states. The first is the output."""


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    """Each takes the next of the parameters that it has a use for."""
    left = {"alpha": list(alphas), "beta": list(betas)}
    for name in names:
        function = chosen(
            "activation", name.lower(), {key.lower(): each for key, each in ACTIVATIONS.items()}
        )
        own = {key: left[key].pop(0) for key in signature(function).parameters if left.get(key)}
        yield partial(pointwise, partial(function, **own))


def _run(
    cell: Cell,
    defaults: Sequence[str],
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    multipliers: Sequence[Product] = (_float_product, _float_product),
) -> list[Tensor]:
    backwards = chosen(
        "direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    functions = list(_activations(activations or [*defaults] * 2, activation_alpha, activation_beta))
    dtype, wide = x.dtype, types.working(x.dtype)
    if layout:
        x, *initial = (None if each is None else shapes.move_axis(each, 0, 1) for each in (x, *initial))  # type: ignore[assignment]
    (times, batch, _), width = x.shape, recurrent.shape[2]
    gates = decided(sizes.quotient(weights.shape[1], width), "the number of gates")
    biases = full([len(backwards), 2 * gates * width], 0, wide) if biases is None else cast(biases, wide)

    def one(number: int, is_backward: bool) -> list[Tensor]:
        input_bias, bias = shapes.split(shapes.select(biases, 0, number), 0, [gates * width] * 2)
        own = _Direction(
            number,
            shapes.reshape(shapes.select(recurrent, 0, number), [gates, width, width]),
            shapes.reshape(bias, [gates, width]),
            functions[number * len(defaults) :],
            clip,
            multipliers[1],
        )
        inputs = multipliers[0](number, x, shapes.select(weights, 0, number)) + input_bias
        states = [
            full([batch, width], 0, wide)
            if each is None
            else conform(cast(shapes.select(each, 0, number), wide), [batch, width])
            for each in initial
        ]

        def step(count: Size, carried: list[Tensor]) -> list[Tensor]:
            (outputs, *old), time = carried, times - 1 - count if is_backward else count
            new = cell(own, shapes.split(shapes.select(inputs, 0, time), 1, [width] * gates), old)
            output = new[0]
            if lengths is not None:
                is_inside = shapes.unsqueeze(cast(lengths, INT64) > scalar(time), 1)
                output, new = where(is_inside, output, 0), [where(is_inside, *pair) for pair in zip(new, old)]
            return [shapes.insert(outputs, shapes.unsqueeze(output, 0), [time, 0, 0]), *new]

        outputs, *last = control.repeat(times, [empty([times, batch, width], wide), *states], step)
        if lengths is not None:  # ONNX Runtime ends an empty sequence with zeros, not with its initial state.
            last = [where(shapes.unsqueeze(lengths > 0, 1), each, 0) for each in last]
        return [outputs, *last]

    outputs, *last = zip(*map(one, range(len(backwards)), backwards))
    results = [shapes.stack(outputs, 1), *(shapes.stack(each, 0) for each in last)]
    return [cast(shapes.move_axis(each, each.rank - 2, 0) if layout else each, dtype) for each in results]


@rule("RNN")
def plain(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    **options: Any,
) -> list[Tensor]:
    def cell(own: _Direction, inputs: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        return [own.gate(0, inputs[0] + own.product(states[0], 0, 1)[0])]

    return _run(cell, ["Tanh"], x, weights, recurrent, biases, lengths, [initial], **options)


@rule("GRU")
def gated(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> list[Tensor]:
    def cell(own: _Direction, inputs: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        [state] = states
        sums = own.product(state, 0, 3 if linear_before_reset else 2)
        update, reset = (own.gate(0, inputs[gate] + sums[gate]) for gate in range(2))
        remembered = reset * sums[2] if linear_before_reset else own.product(reset * state, 2, 1)[0]
        return [(1 - update) * own.gate(1, inputs[2] + remembered) + update * state]

    return _run(cell, ["Sigmoid", "Tanh"], x, weights, recurrent, biases, lengths, [initial], **options)


@rule("LSTM")
def with_memory(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    initial_memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> list[Tensor]:
    def cell(own: _Direction, inputs: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        state, memory = states
        sums = [first + second for first, second in zip(inputs, own.product(state, 0, 4), strict=True)]

        def gate(number: int, memory: Tensor) -> Tensor:
            if peepholes is None:
                return own.gate(0, sums[number])
            weights = shapes.narrow(
                shapes.select(peepholes, 0, own.number), 0, number * state.shape[1], state.shape[1]
            )
            return own.gate(0, sums[number] + cast(weights, memory.dtype) * memory)

        taken = gate(0, memory)
        memory = (1 - taken if input_forget else gate(2, memory)) * memory + taken * own.gate(1, sums[3])
        return [gate(1, memory) * own.activations[2](memory), memory]

    states = [initial, initial_memory]
    return _run(cell, ["Sigmoid", "Tanh", "Tanh"], x, weights, recurrent, biases, lengths, states, **options)
