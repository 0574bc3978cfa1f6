"""The types at a function's boundary."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ValueType:
    element: str
    """A key of `elements.DTYPES`."""
    shape: tuple[int | None, ...]
    """None stands for a size known only at run time."""
    kind: Literal["tensor", "memref", "scalar", "unranked"] = "tensor"
    """A scalar travels as a rank-0 array. A memref is the one kind of argument a function may write.

    Only a model that is compiled at its call has unranked values. Their `shape` is empty.
    """

    def __str__(self) -> str:
        if self.kind == "scalar":
            return self.element
        if self.kind == "unranked":
            return f"tensor<*x{self.element}>"
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        return f"{self.kind}<{sizes}{self.element}>"


@dataclass(frozen=True)
class Signature:
    name: str
    argument_names: tuple[str, ...]
    arguments: tuple[ValueType, ...]
    results: tuple[ValueType, ...]
    result_names: tuple[str, ...] = ()
    """By default `result0`, `result1` and so on."""
    model: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What an ONNX model says of itself, as JSON holds it. docs/artifacts.md has the keys."""

    def __post_init__(self) -> None:
        names = self.result_names or (f"result{number}" for number in range(len(self.results)))
        object.__setattr__(self, "result_names", tuple(names))
        if len(self.result_names) != len(self.results) or not isinstance(self.model, Mapping):
            raise ValueError(f"the description of @{self.name} does not fit it")

    @property
    def named_shapes(self) -> dict[str, tuple[int | str | None, ...]]:
        """The shape of each argument and result, with the names that the model gives to dynamic sizes."""
        types = zip(self.argument_names + self.result_names, self.arguments + self.results)
        entries = [*self.model.get("inputs", ()), *self.model.get("outputs", ())]
        named = {each["name"]: tuple(each["shape"]) for each in entries if each["shape"]}
        return {name: _with_names(type.shape, named.get(name, ())) for name, type in types}

    def __str__(self) -> str:
        arguments = ", ".join(f"%{name}: {type}" for name, type in zip(self.argument_names, self.arguments))
        return f"{self.name}({arguments}) -> ({', '.join(map(str, self.results))})"


def _with_names(shape: tuple[int | None, ...], declared: tuple[Any, ...]) -> tuple[int | str | None, ...]:
    """What a model declares of its outputs may be wrong, so only the names are taken from it."""
    names = declared if len(declared) == len(shape) else shape
    return tuple(name if size is None and isinstance(name, str) else size for size, name in zip(shape, names))
