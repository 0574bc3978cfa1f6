"""A writer of programs whose tensors name each axis by a letter, as `einsum` does."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from differential.program import Value, Writer, listed
from tilewright.elements import DTYPES

Operand = tuple[Value, str]


class Lettered(Writer):
    def __init__(self, seed: int, sizes: Mapping[str, Sequence[int]]):
        super().__init__(seed, False)
        self.dynamism = self.one_of(0, 0, 0.3, 1)
        self.sizes = {axis: 0 if self.chance(0.01) else self.one_of(*own) for axis, own in sizes.items()}
        self.hidden = {axis: self.chance(self.dynamism) for axis in sizes}
        self.element = self.one_of(*["f32"] * 7, "f64")

    def some(self, axes: str, probability: float = 0.5) -> str:
        return "".join(axis for axis in axes if self.chance(probability))

    def layout(self, axes: str) -> str:
        return "".join(self.shuffled(axes)) if self.chance(0.3) else axes

    def given(
        self, axes: str, element: str, numbers: Callable[[list[int]], object], is_constant: bool = False
    ) -> Operand:
        axes = self.layout(axes)
        shape = [self.sizes[axis] for axis in axes]
        value = self.value(element, shape, None, [self.hidden[axis] for axis in axes])
        array = np.asarray(numbers(shape)).astype(DTYPES[element])
        if is_constant and array.size and not any(value.dynamic):
            self.emit(value, f'arith.constant dense<"0x{array.tobytes().hex()}"> : {value.type}')
        else:
            self.tensors.append(self.argument(value, array))
        return value, axes

    def whole(self, axes: str, low: int, high: int, element: str, is_constant: bool = False) -> Operand:
        return self.given(
            axes, element, lambda shape: self.numbers.integers(low, high + 1, shape), is_constant
        )

    def op(self, name: str, *operands: Value | float, element: str | None = None) -> Value:
        """Numbers take the type of the last operand that is a value."""
        type = [operand for operand in operands if isinstance(operand, Value)][-1].element
        type = element if element and name == "arith.select" else type
        values = [each if isinstance(each, Value) else self.constant(each, type) for each in operands]
        result = self.value("i1" if ".cmp" in name else element or type)
        to = f" to {element}" if element and name != "arith.select" else ""
        return self.emit(result, f"{name} {listed(values)} : {type}{to}")

    def over(
        self,
        axes: str,
        operands: Sequence[Operand],
        body: Callable[..., Value],
        start: float | None = None,
        element: str | None = None,
    ) -> Operand:
        """With a `start`, a reduction, whose body also gets the running value."""
        loops = list(dict.fromkeys(axes + "".join(own for _, own in operands)))
        shape, dynamic = ([known[axis] for axis in axes] for known in (self.sizes, self.hidden))
        if start is None:
            output = self.empty(element or self.element, shape, dynamic)
        else:
            output = self.filled(self.constant(start, self.element), shape, dynamic)
        *inputs, output = [(value, list(map(loops.index, own))) for value, own in (*operands, (output, axes))]
        count = len(inputs) + (start is not None)
        return self.generic(len(loops), inputs, [output], lambda *each: [body(*each[:count])])[0], axes

    def each(self, name: str, first: Operand, *others: Operand | Value | float) -> Operand:
        tensors = [other for other in others if isinstance(other, tuple)]
        scalars = [other for other in others if not isinstance(other, tuple)]
        return self.over(first[1], [first, *tensors], lambda *elements: self.op(name, *elements, *scalars))

    def product(self, axes: str, left: Operand, right: Operand) -> Operand:
        def body(*elements: Value) -> Value:
            factors = [
                x if x.element == self.element else self.op("arith.extf", x, element=self.element)
                for x in elements[:2]
            ]
            return self.op("arith.addf", elements[2], self.op("arith.mulf", *factors))

        return self.over(axes, self.shuffled([left, right]), body, 0)
