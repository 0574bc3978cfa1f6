"""Keys that are equal exactly when two pieces of IR compute the same thing."""

from collections.abc import Hashable

from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.ir.memo import by_identity
from tilewright.ir.passes import walk
from tilewright.ir.types import type_key


def attribute_key(attribute: Attribute) -> Hashable:
    """Returns a key that is equal for equal attributes, and quick to hash."""
    return attribute if attribute.name == "tw.array" else _key(attribute)  # A memo would keep weights alive.


class _Key:
    """Hashes its attribute once."""

    __slots__ = ("_hash", "_value")

    def __init__(self, attribute: Attribute):
        # As Python floats, 0.0 equals -0.0 and a NaN does not equal itself.
        self._value: Hashable = (
            (repr(attribute.value.data), attribute.type) if isinstance(attribute, FloatAttr) else attribute
        )
        self._hash = hash(self._value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._value == other._value


_key = by_identity(_Key)


def fingerprint(root: Operation) -> Hashable:
    """What the regions of `root` hold, with each value numbered by where it is defined."""
    numbers: dict[SSAValue, int] = {}
    parts: list[Hashable] = []
    for op in walk(root):
        blocks = [block for region in op.regions for block in region.blocks]
        defined = [*op.results, *(argument for block in blocks for argument in block.args)]
        settings = () if op is root else (*op.properties.items(), *op.attributes.items())
        parts.append(
            (
                op.name,
                tuple(numbers.get(value, value) for value in op.operands),
                tuple(type_key(value.type) for value in defined),
                tuple(len(block.ops) for block in blocks),
                frozenset((name, attribute_key(value)) for name, value in settings),
            )
        )
        for value in defined:
            numbers[value] = len(numbers)
    return tuple(parts)
