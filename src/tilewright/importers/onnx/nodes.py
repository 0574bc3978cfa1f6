"""The table of rules, and how a node's operands reach one.

    @rule("Squeeze")
    def squeeze(x: Tensor, axes: Sizes | None = None) -> Tensor: ...

Inputs go to the parameters in order, each in the form that its annotation names, by default a `Tensor`.
Attributes go by name, so one rule serves the opsets from before and after an attribute became an input. An
input or attribute that the rule has no parameter for is refused. A parameter named `node` gets the `Node`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from inspect import Parameter, signature
from typing import Any, Protocol, TypeVar

from tilewright.errors import Error
from tilewright.importers.onnx.values import Known, scalar_of, sizes_of, tensor_of
from tilewright.importers.program import Program
from tilewright.tensors.core import Tensor, as_tensor
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.types import FLOAT32, INT64

Rule = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[str, Rule] = {}
"""By the op's name, after its domain and a dot unless that is ONNX's own."""


@dataclass(frozen=True)
class Join:
    """How a `ConcatFromSequence` makes one tensor of a sequence."""

    axis: int
    is_stacked: bool


@dataclass(frozen=True)
class Node:
    opset: int
    outputs: Sequence[str]
    program: Program
    serial_numbers: Iterator[int]
    """Shared by all the nodes of a model, to name their state."""
    is_read: bool
    """Whether another node of its graph takes one of its results."""
    joins: Sequence[Join | None]
    """For each output, how another node of its graph joins it, if one does."""

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


class Graph(Protocol):
    """An attribute that is a graph. It sees the values around its node."""

    @property
    def output_count(self) -> int: ...

    def __call__(self, *inputs: Any) -> list[Any]: ...


def rule(*names: str) -> Callable[[RuleT], RuleT]:
    def register(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


Scalar = Any
"""As an annotation: the only element of a tensor, as a scalar `Tensor`."""

_FORMS: dict[str, Rule] = {
    "Tensor": tensor_of,
    "Scalar": scalar_of,
    "Sizes": sizes_of,
    "Size": lambda value: sizes_of(value)[0],
}


@cache
def _parameters(function: Rule) -> Mapping[str, Parameter]:
    return signature(function).parameters


def _in_form(value: Any, parameter: Parameter) -> Any:
    annotation = parameter.annotation
    form = "Tensor" if annotation is Parameter.empty else str(annotation).removesuffix(" | None")
    return _FORMS[form](value) if form in _FORMS and value is not None else value


def apply(function: Rule, node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    parameters, attributes = _parameters(function), dict(attributes)
    arguments: list[Any] = []
    left = list(inputs)
    for name, parameter in parameters.items():
        if name == "node":
            arguments.append(node)
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            arguments += [_in_form(value, parameter) for value in left]
            left = []
        elif parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            value = left.pop(0) if left else None
            if name in attributes:
                value = Known.of(attributes.pop(name))
                value = Known.of(
                    value.array, FLOAT32 if value.array.size and value.dtype.kind == "f" else INT64
                )
            if value is None and parameter.default is Parameter.empty:
                raise Error(f"input {len(arguments) + ('node' not in parameters)} is missing")
            arguments.append(parameter.default if value is None else _in_form(value, parameter))
    for number, value in enumerate(left, len(inputs) - len(left) + 1):
        if value is not None:
            raise Unsupported(f"input {number} is not supported")
    if not any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in attributes.keys() - parameters.keys():
            raise Unsupported(f"the attribute {name} is not supported")
    results = function(*arguments, **attributes)
    return [
        as_tensor(x) if isinstance(x, Tensor) else x
        for x in (results if isinstance(results, list) else [results])
    ]


OptionT = TypeVar("OptionT")


def chosen(attribute: str, value: Any, options: Mapping[Any, OptionT]) -> OptionT:
    if value not in options:
        raise Unsupported(f"{attribute}={value!r} is not supported")
    return options[value]


def refuse(**used: object) -> None:
    """Each keyword is a feature of an op that has no rule, and whether the node uses it."""
    for feature, is_used in used.items():
        if is_used:
            raise Unsupported(f"{feature} is not supported")
