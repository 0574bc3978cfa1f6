"""`linalg.generic`, the one structured op that passes work on, and the ops of its body."""

from collections.abc import Sequence, Sized
from functools import lru_cache
from typing import ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DictionaryAttr, IndexType, IntegerAttr, StringAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.attributes import IteratorTypeAttr
from tilewright.dialects.linalg.structured import OpWithLoops, StructuredOp
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import Integer
from tilewright.dialects.syntax.define import Templated
from tilewright.dialects.syntax.template import Template

_ITERATORS = (IteratorTypeAttr("parallel"), IteratorTypeAttr("reduction"))


class _Same(tuple[AffineMap, ...]):
    """Compares and hashes its maps by identity, since hashing a map would read all of it."""

    def __hash__(self) -> int:
        return hash(tuple(map(id, self)))


@lru_cache(maxsize=1024)
def _maps_attribute(maps: _Same) -> Attribute:
    return ArrayAttr(map(AffineMapAttr, maps))


@lru_cache(maxsize=256)
def _iterators_attribute(reductions: tuple[bool, ...]) -> Attribute:
    return ArrayAttr(_ITERATORS[reduces] for reduces in reductions)


@irdl_op_definition
class GenericOp(StructuredOp):
    name = "linalg.generic"

    inputs = var_operand_def()
    outputs = var_operand_def()
    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    doc = opt_prop_def(StringAttr)
    library_call = opt_prop_def(StringAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def of(
        cls,
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        maps: Sequence[AffineMap],
        reductions: Sequence[bool],
        body: Block,
    ) -> "GenericOp":
        """`reductions` has one entry a loop. Each output that is a tensor gives a result."""
        return cls.create(
            operands=[*inputs, *outputs],
            result_types=syntax.tensor_types(outputs),
            properties=cls.properties_of(inputs, outputs, maps, reductions),
            regions=[Region(body)],
        )

    @staticmethod
    def properties_of(
        inputs: Sized, outputs: Sized, maps: Sequence[AffineMap], reductions: Sequence[bool]
    ) -> dict[str, Attribute]:
        return {
            "indexing_maps": _maps_attribute(_Same(maps)),
            "iterator_types": _iterators_attribute(tuple(reductions)),
            **syntax.segments(inputs, outputs),
        }

    @property
    def input_count(self) -> int:
        return syntax.first_segment(self)

    @property
    def maps(self) -> list[AffineMap]:
        return [attribute.data for attribute in self.indexing_maps.data]

    @property
    def reductions(self) -> list[bool]:
        return [kind.data == "reduction" for kind in self.iterator_types.data]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        traits = parser.parse_attribute()  # A dictionary, or an alias of one.
        if not isinstance(traits, DictionaryAttr):
            parser.raise_error("expected a dictionary with indexing_maps and iterator_types", start)
        entries = dict(traits.data)
        inputs, outputs = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            entries |= parser.parse_optional_attr_dict()
        properties, attributes = syntax.split_properties(cls, entries)
        kinds = properties.get("iterator_types")
        if not isinstance(kinds, ArrayAttr):
            parser.raise_error("expected an array called iterator_types", start)
        if not all(
            isinstance(kind, StringAttr | IteratorTypeAttr) and kind.data in IteratorTypeAttr.choices
            for kind in kinds
        ):
            parser.raise_error('an iterator type is "parallel" or "reduction"', start)
        properties["iterator_types"] = _iterators_attribute(tuple(kind.data == "reduction" for kind in kinds))
        body = parser.parse_region()
        return cls.create(
            operands=[*inputs, *outputs],
            result_types=syntax.parse_results(parser),
            properties=properties | syntax.segments(inputs, outputs),
            attributes=attributes,
            regions=[body],
        )

    def print(self, printer: Printer) -> None:
        kinds: Attribute = ArrayAttr(StringAttr(kind.data) for kind in self.iterator_types)
        printer.print_op_attributes(
            dict(sorted((self.properties | {"iterator_types": kinds}).items())),
            reserved_attr_names=[pieces.SEGMENTS],
        )
        pieces.print_typed_values(printer, self.inputs, "ins")
        pieces.print_typed_values(printer, self.outputs, "outs")
        if self.attributes:
            printer.print_string(" attrs =")
            printer.print_op_attributes(self.attributes)
        printer.print_string(" ")
        printer.print_region(self.body)
        syntax.print_results(printer, self)


# xDSL's accessors decode the sizes of all groups on every use, and passes use these more than any others.
GenericOp.inputs = property(lambda op: op.operands[: op.input_count])  # type: ignore[assignment]
GenericOp.outputs = property(lambda op: op.operands[op.input_count :])  # type: ignore[assignment]
GenericOp.res = property(lambda op: op.results)  # type: ignore[assignment]


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "linalg.yield"

    arguments = var_operand_def()

    traits = traits_def(IsTerminator(), Pure())
    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"

    def verify_(self) -> None:
        if not isinstance(self.parent_op(), OpWithLoops):
            raise VerifyException("linalg.yield must end the body of a linalg op")


@irdl_op_definition
class IndexOp(Templated):
    name = "linalg.index"

    dim = prop_def(IntegerAttr)
    result = result_def(IndexType)

    traits = traits_def(Pure())
    SYNTAX: ClassVar = Template("$dim attributes : type(result)", dim=Integer())

    def verify_(self) -> None:
        owner = self.parent_op()
        while owner is not None and not isinstance(owner, OpWithLoops):
            owner = owner.parent_op()
        if owner is None:
            raise VerifyException("linalg.index must be in the body of a linalg op")
        if not 0 <= self.dim.value.data < (loops := len(owner.reductions)):
            raise VerifyException(f"there is no loop {self.dim.value.data}: the op has {loops}")
