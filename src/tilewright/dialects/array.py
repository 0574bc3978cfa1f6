"""The attribute that holds a tensor's elements as a NumPy array."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Attribute, BuiltinAttribute, Data, TypedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from tilewright.dialects.syntax.numbers import literal_text
from tilewright.digests import array_digests, digest, side_by_side
from tilewright.elements import Array
from tilewright.runtime import weights


@dataclass(frozen=True)
class Recipe:
    """How to compute a weight from others."""

    steps: object
    """Its `repr` stands for what `fill` does."""
    fill: Callable[..., object]
    """Given an array of zeros and the sources' arrays, it writes the elements over the zeros."""
    sources: Sequence["Elements"]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def write(self, result: Array) -> Array:
        # A source that is itself a recipe is computed in passing, so that only the last step is kept.
        self.fill(result, *(each.make() if each._array is None else each._array for each in self.sources))
        return result


@dataclass(eq=False)
class Elements:
    """An array that is made when first needed. Compared by identity, so hashing never reads a weight."""

    make: Callable[[], Array]
    name: str | None = None
    """The array's key in the file's `dialect_resources`, if it came from there."""
    digest: str | None = None
    """Equal digests mean equal arrays. `name_all` fills it in."""
    recipe: Recipe | None = None
    """If it is derived from other weights, and has not been computed yet."""
    _array: Array | None = None

    @staticmethod
    def of(array: Array) -> "Elements":
        return Elements(lambda: array, _array=array)

    @staticmethod
    def derived(
        steps: object,
        fill: Callable[..., object],
        sources: Sequence["Elements"],
        shape: Sequence[int],
        dtype: np.dtype[Any],
    ) -> "Elements":
        """It is named by its recipe, so a process that holds it already need not compute it again."""
        recipe = Recipe(steps, fill, sources, tuple(shape), dtype)
        return Elements(lambda: recipe.write(np.zeros(shape, dtype)), recipe=recipe)

    @property
    def array(self) -> Array:
        # Not a `cached_property`, whose one lock in Python 3.11 would let only one array be made at a time.
        if self._array is not None:
            return self._array
        if (recipe := self.recipe) is not None and recipe.size >= weights.SHARED_FROM:
            Elements.name_all([self])
            return self.share(recipe.shape, recipe.dtype, recipe.write)
        return self._become(self.make())

    def _become(self, array: Array) -> Array:
        self.make, self._array, self.recipe = lambda: array, array, None
        return array

    @staticmethod
    def make_all(all: Iterable["Elements"]) -> None:
        """Runs their recipes side by side."""
        waiting = [each for each in dict.fromkeys(all) if each.recipe is not None]
        side_by_side(
            lambda each: each.array, waiting, sum(each.recipe.size for each in waiting if each.recipe)
        )

    @staticmethod
    def name_all(all: Iterable["Elements"]) -> None:
        unnamed = [each for each in dict.fromkeys(all) if each.digest is None]
        given = [each for each in unnamed if each.recipe is None]
        for each, name in zip(given, array_digests(each.array for each in given)):
            each.digest = name
        for each in unnamed:
            if (recipe := each.recipe) is not None:
                Elements.name_all(recipe.sources)
                names = [source.digest for source in recipe.sources]
                each.digest = digest(recipe.steps, names, recipe.shape, recipe.dtype.name)

    def share(self, shape: tuple[int, ...], dtype: np.dtype[Any], fill: Callable[[Array], object]) -> Array:
        """Takes the process's one array of this digest. If there is none yet, `fill` writes it over zeros."""

        def typed(memory: Array) -> Array:
            return memory.view(dtype).reshape(shape)

        assert self.digest is not None
        size = math.prod(shape) * dtype.itemsize
        return self._become(typed(weights.held(self.digest, size, lambda new: fill(typed(new)))))

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy would pickle a splat as so many elements, and it would be a splat no longer.
        stored = self.array[(*(slice(None if stride else 1) for stride in self.array.strides), ...)]
        return Elements, (partial(np.broadcast_to, stored, self.array.shape), self.name, self.digest)


@irdl_attr_definition
class ElementsData(Data[Elements]):
    name = "tw.elements"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Elements:
        parser.raise_error("elements are written as dense<...> or dense_resource<...>")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string("<...>")


@irdl_attr_definition
class ArrayElementsAttr(TypedAttribute, BuiltinAttribute):
    """`dense<...>` or `dense_resource<...>`. A splat is an array whose strides are all zero."""

    name = "tw.array"

    type: Attribute
    elements: ElementsData

    @classmethod
    def get_type_index(cls) -> int:
        return 0

    def get_type(self) -> Attribute:
        return self.type

    def print_without_type(self, printer: Printer) -> None:
        if isinstance(printer, ElementsPrinter):
            printer.print_elements(self)
        else:
            printer.print_string(f"dense<{literal_text(self.elements.data.array)}>")

    def print_builtin(self, printer: Printer) -> None:
        self.print_without_type(printer)
        printer.print_string(" : ")
        printer.print_attribute(self.type)


class ElementsPrinter(Printer):
    """A printer that decides how arrays are written, since large ones belong in the file's trailer."""

    def print_elements(self, attribute: ArrayElementsAttr) -> None:
        raise NotImplementedError


class ElementsParser(Parser):
    """A parser that makes `ArrayElementsAttr`s."""

    def parse_elements(self, type: Attribute | None = None) -> ArrayElementsAttr:
        """`dense<...>` or `dense_resource<...>`, and then its type unless that is given."""
        raise NotImplementedError


def parse_elements(parser: Parser, type: Attribute) -> ArrayElementsAttr:
    assert isinstance(parser, ElementsParser)
    return parser.parse_elements(type)
