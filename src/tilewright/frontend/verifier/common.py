"""How a rule is declared, and the checks that many rules share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xdsl.dialects.builtin import DYNAMIC_INDEX, AnyFloat, DenseArrayBase, IntegerAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilewright.ir.types import Shape, element_type, shape_of

Rule = Callable[[Any], None]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[str, list[Rule]] = {}


def rule(names: str, dialect: str = "") -> Callable[[RuleT], RuleT]:
    """Makes a function a check of the ops named, which are separated by spaces."""

    def register(check: RuleT) -> RuleT:
        for name in names.split():
            RULES.setdefault(f"{dialect}.{name}" if dialect else name, []).append(check)
        return check

    return register


def need(condition: object, message: str, *details: object) -> None:
    """`details` fill the braces of `message`, and are only printed on failure."""
    if not condition:
        raise VerifyException(message.format(*map(_show, details)))


def _show(detail: object) -> str:
    if isinstance(detail, list | tuple):
        return f"[{', '.join(map(_show, detail))}]"
    return "?" if detail is None else str(detail)


def same_element(left: Attribute, right: Attribute) -> None:
    need(element_type(left) == element_type(right), "mixes the element types of {} and {}", left, right)


def same_types(found: Sequence[Attribute], expected: Sequence[Attribute], what: str) -> None:
    need(
        list(found) == list(expected), f"has {what} of the types {{}}, but needs {{}}", [*found], [*expected]
    )


def types_of(values: Sequence[SSAValue]) -> list[Attribute]:
    return [value.type for value in values]


def one_index_each(indices: Sequence[object], type: Attribute) -> None:
    rank = len(shape_of(type))
    need(len(indices) == rank, "needs {} indices for {}, but has {}", rank, type, len(indices))


def one_size_each(sizes: Sequence[SSAValue], type: Attribute) -> None:
    count = shape_of(type).count(None)
    need(len(sizes) == count, "needs {} dynamic sizes for {}, but has {}", count, type, len(sizes))


def numbers(attribute: Attribute) -> list[int]:
    need(isinstance(attribute, DenseArrayBase), "needs an array of integers, not {}", attribute)
    assert isinstance(attribute, DenseArrayBase)
    return [int(number) for number in attribute.get_values()]


def mixed(static: Attribute, dynamic: Sequence[SSAValue]) -> Shape:
    """A list of numbers and values, with None for each value."""
    entries = tuple(None if number == DYNAMIC_INDEX else number for number in numbers(static))
    need(entries.count(None) == len(dynamic), "has {} values for the list {}", len(dynamic), entries)
    return entries


def ends_with(block: Block, name: str, types: Sequence[Attribute] | None = None) -> Operation:
    last = block.last_op
    need(last is not None and last.name == name, "needs a region that ends in '{}'", name)
    assert last is not None
    if types is not None:
        same_types(last.operand_types, types, f"a '{name}'")
    return last


def one_of(attribute: Attribute, words: Sequence[str]) -> str:
    """The word whose position an attribute holds."""
    position = attribute.value.data if isinstance(attribute, IntegerAttr) else -1
    need(0 <= position < len(words), "has {}, which stands for none of {}", attribute, [*words])
    return words[position]


def combines(kind: str, type: Attribute) -> None:
    """A kind of reduction, such as `addf` or `maxsi`, suits an element type."""
    suits = kind in ("add", "mul", "assign") or kind.endswith("f") == isinstance(element_type(type), AnyFloat)
    need(suits, "cannot use '{}' on {}", kind, type)
