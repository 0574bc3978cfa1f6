"""Constants as Python numbers and NumPy arrays."""

import numpy as np
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute, OpResult, SSAValue

from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsData
from tilewright.elements import Array


def constant_attribute(value: SSAValue) -> Attribute | None:
    if type(value) is OpResult and value.op.name == "arith.constant":
        return value.op.properties["value"]
    return None


def constant_number(value: SSAValue) -> int | float | None:
    """The value of a scalar constant. Integers are signed, so a true i1 is -1."""
    attribute = constant_attribute(value)
    return attribute.value.data if isinstance(attribute, IntegerAttr | FloatAttr) else None


def constant_integer(value: SSAValue) -> int | None:
    number = constant_number(value)
    return number if isinstance(number, int) else None


def constant_array(value: SSAValue) -> Array | None:
    """The elements of a tensor or vector constant. Never write to them."""
    elements = constant_elements(value)
    return None if elements is None else elements.array


def constant_elements(value: SSAValue) -> Elements | None:
    """As `constant_array`, but without running the recipe of a weight that has one."""
    attribute = constant_attribute(value)
    return attribute.elements.data if type(attribute) is ArrayElementsAttr else None


def array_attribute(array: Array, type: Attribute) -> ArrayElementsAttr:
    return ArrayElementsAttr(type, ElementsData(Elements.of(array)))


def is_splat(array: Array) -> bool:
    """Whether an array repeats one stored element."""
    return array.size > 0 and all(
        size == 1 or stride == 0 for size, stride in zip(array.shape, array.strides)
    )


def splat(number: object, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    return np.broadcast_to(np.asarray(number).astype(dtype), shape)
