"""The types at a function's boundary."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ValueType:
    element: str
    """A key of `elements.DTYPES`."""
    shape: tuple[int | None, ...]
    """None stands for a size known only at run time."""
    kind: Literal["tensor", "memref", "scalar"] = "tensor"
    """A scalar travels as a rank-0 array. A memref is the one kind of argument a function may write."""

    def __str__(self) -> str:
        if self.kind == "scalar":
            return self.element
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        return f"{self.kind}<{sizes}{self.element}>"


@dataclass(frozen=True)
class Signature:
    name: str
    argument_names: tuple[str, ...]
    arguments: tuple[ValueType, ...]
    results: tuple[ValueType, ...]

    def __str__(self) -> str:
        arguments = ", ".join(f"%{name}: {type}" for name, type in zip(self.argument_names, self.arguments))
        return f"{self.name}({arguments}) -> ({', '.join(map(str, self.results))})"
