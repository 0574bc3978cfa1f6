"""Seeded arguments for a function that was given none."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.elements import DTYPES, FLOATS, Array, as_declared
from tilewright.errors import Error
from tilewright.runtime.signature import Signature, ValueType
from tilewright.tools.values import parse_type

_INDEX_LIMIT = 16

Shapes = Sequence[Sequence[int | None]]


def random_arguments(
    signature: Signature,
    seed: int = 0,
    first_line: str = "",
    forced: Callable[[int], Shapes] | None = None,
    is_model: bool = False,
) -> list[Array]:
    """`first_line` is that of the source: `// inputs: 10x20xf32 20xf32` there gives the dynamic sizes.

    Without that line, `forced` gives the sizes nearest to a guess that the program allows.
    """
    shapes = _stated_shapes(signature, first_line) or _guessed_shapes(signature, forced)
    # A wide integer may well be an index into another argument.
    limit = min([_INDEX_LIMIT, *(size for shape in _tables(signature, shapes) for size in shape if size > 1)])
    # A model's may be a mask, or index a weight of two rows.
    limit = 2 if is_model else limit
    generator = np.random.default_rng(seed)
    return [_random(generator, type, shape, limit) for type, shape in zip(signature.arguments, shapes)]


def _tables(signature: Signature, shapes: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    floats = [shape for type, shape in zip(signature.arguments, shapes) if type.element in FLOATS]
    return floats or list(shapes)


def _stated_shapes(signature: Signature, first_line: str) -> list[tuple[int, ...]] | None:
    stated = re.match(r"\s*//\s*inputs:(.*)", first_line)
    if stated is None or not any(None in type.shape for type in signature.arguments):
        return None
    try:
        shapes = [parse_type(word)[0] for word in stated[1].split()]
    except Error as error:
        raise Error(f"in the `// inputs:` line, {error}") from None
    if len(shapes) != len(signature.arguments):
        raise Error(f"the `// inputs:` line gives {len(shapes)} shapes, which does not fit @{signature}")
    return shapes


def _guessed_shapes(signature: Signature, forced: Callable[[int], Shapes] | None) -> list[tuple[int, ...]]:
    """One size for every dynamic dimension, so that they agree with each other. It has many divisors."""
    shapes: Shapes = [type.shape for type in signature.arguments]
    most = max((shape.count(None) for shape in shapes), default=0)
    guess = 48 if most <= 3 else 12 if most <= 5 else 2
    # Asking means parsing the program, which is too slow to do when no static size is in sight.
    if forced and most and any(any(type.shape) for type in (*signature.arguments, *signature.results)):
        shapes = forced(guess)
    return [tuple(guess if size is None else size for size in shape) for shape in shapes]


def _random(generator: "np.random.Generator", type: ValueType, shape: Sequence[int], limit: int) -> Array:
    dtype = DTYPES[type.element]
    if dtype.kind == "c":
        return as_declared(
            generator.uniform(-1, 1, [*shape, 2]).astype(f"f{dtype.itemsize // 2}"), type.element
        )
    if type.element in FLOATS:
        numbers: Array = np.asarray(
            generator.random(shape, np.float64 if dtype.itemsize == 8 else np.float32)
        )
        if type.element != "f8E8M0FNU":  # It has no sign.
            numbers *= 2
            numbers -= 1
        return numbers.astype(dtype, copy=False)
    if dtype.itemsize <= 2:
        bits = int(type.element.lstrip("sui"))
        return np.asarray(generator.integers(0, 1 << bits, shape, f"u{dtype.itemsize}")).view(dtype)
    # A scalar is often a count or a divisor.
    return np.asarray(generator.integers(type.kind == "scalar", limit, shape, dtype))
