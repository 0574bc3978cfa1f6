"""The attributes of linalg: each is one keyword in angle brackets."""

from typing import ClassVar

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tilewright.dialects.linalg.scalars import ARITIES


class Keyword(Data[str]):
    choices: ClassVar[tuple[str, ...]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            start = parser.pos
            word = parser.parse_identifier()
        if word not in cls.choices:
            parser.raise_error(f"expected one of {', '.join(cls.choices)}", start)
        return word

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class IteratorTypeAttr(Keyword):
    name = "linalg.iterator_type"
    choices = ("parallel", "reduction")


@irdl_attr_definition
class CastAttr(Keyword):
    name = "linalg.type_fn"
    choices = ("cast_signed", "cast_unsigned")


@irdl_attr_definition
class UnaryFunctionAttr(Keyword):
    name = "linalg.unary_fn"
    choices = tuple(name for name, arity in ARITIES.items() if arity == 1)


@irdl_attr_definition
class BinaryFunctionAttr(Keyword):
    name = "linalg.binary_fn"
    choices = tuple(name for name, arity in ARITIES.items() if arity == 2)


@irdl_attr_definition
class KindAttr(Keyword):
    name = "linalg.elementwise_kind"
    choices = tuple(ARITIES)
