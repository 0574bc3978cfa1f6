"""What a rule is, and PyTorch's conventions for arguments.

A rule gets a `Call`, then the op's arguments in the order of its schema. Its results are cast and reshaped
to those that PyTorch expects, so `keepdim` and rank 0 need no code of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from tilewright.tensors import shapes, sizes, types
from tilewright.tensors.core import Operand, Tensor, as_size, cast, pointwise, scalar
from tilewright.tensors.indexing import from_end
from tilewright.tensors.scope import Unsupported
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import BOOL, INT32, INT64, DType

if TYPE_CHECKING:
    from tilewright.importers.pytorch import nodes

Call: TypeAlias = "nodes.Call"
Rule = Callable[..., Any]

SETTINGS = {
    **dict.fromkeys(
        ["convolution", "_convolution", "convolution_backward"], ("stride", "dilation", "groups")
    ),
    "linalg_vector_norm": ("ord",),
}
"""Arguments that a rule needs as constants, though `dynamic=True` makes symbols of them."""

_RULES: dict[tuple[str, bool], Rule] = {}


def rule(names: str, is_complex: bool = False) -> Callable[[Rule], Rule]:
    """Each name is an op with all its overloads, or one overload. Ops outside ATen have their namespace."""

    def register(function: Rule) -> Rule:
        _RULES.update({(name, is_complex): function for name in names.split()})
        return function

    return register


complex_rule = partial(rule, is_complex=True)
"""Declares the rule for when an argument or a result is complex."""


def rule_for(target: Any, is_complex: bool = False) -> Rule | None:
    namespace = getattr(target, "namespace", None)
    if namespace is None or getattr(getattr(target, "_schema", None), "is_mutable", False):
        return None
    name = ("" if namespace == "aten" else f"{namespace}::") + target.__name__
    return _RULES.get((name, is_complex)) or _RULES.get((name.partition(".")[0], is_complex))


def convert(x: Operand, dtype: DType) -> Tensor:
    """As `Tensor.to`: a float goes to a small integer through a larger one, so it wraps."""
    x = scalar(x, dtype)
    if x.is_float and not types.is_float(dtype) and dtype != BOOL and types.bits(dtype) < 32:
        return pointwise(
            lambda element: cast(cast(element, INT32 if x.dtype.itemsize < 8 else INT64), dtype), x
        )
    return cast(x, dtype)


def with_axis(x: Tensor, dim: int | None) -> tuple[Tensor, int]:
    """A tensor of rank 0 has a dimension 0 all the same, and no dimension stands for the flattened tensor."""
    return (shapes.flatten(x), 0) if dim is None or not x.rank else (x, dim % x.rank)


def axes_of(x: Tensor, dims: int | Sequence[int] | None) -> list[int]:
    """An empty list is every axis."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted({dim % x.rank for dim in listed}) if listed and x.rank else list(range(x.rank))


def counted_from_end(index: Size, extent: Size) -> Size:
    if sizes.is_at_most(0, index) or sizes.is_at_most(index, -1):
        return index if sizes.is_at_most(0, index) else index + extent
    return as_size(from_end(scalar(index), extent))


def for_each_axis(values: Size | Sequence[Size], rank: int) -> list[Size]:
    """One number serves all the axes."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * rank if len(listed) == 1 else listed


def fixed(values: Sequence[Size]) -> list[int]:
    if not all(isinstance(value, int) for value in values):
        raise Unsupported("a stride, a dilation or a count of groups is not constant")
    return [value for value in values if isinstance(value, int)]
