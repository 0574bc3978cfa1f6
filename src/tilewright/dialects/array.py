"""The attribute that holds a tensor's elements as a NumPy array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Attribute, BuiltinAttribute, Data, TypedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tilewright.elements import Array


@dataclass(eq=False)
class Elements:
    """An array that is made when first needed. Compared by identity, so hashing never reads a weight."""

    make: Callable[[], Array]
    name: str | None = None
    """Its key in the file's `dialect_resources`, if it came from there."""

    @cached_property
    def array(self) -> Array:
        return self.make()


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
        printer.print_string("dense<...>")

    def print_builtin(self, printer: Printer) -> None:
        self.print_without_type(printer)
        printer.print_string(" : ")
        printer.print_attribute(self.type)
