"""The ops of the table, and those that name a scalar function in an attribute.

As in MLIR, each holds the body that its name stands for, which the custom syntax leaves out.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseIntOrFPElementsAttr
from xdsl.ir import Attribute, Region
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap
from xdsl.irdl import AttrSizedOperandSegments, irdl_op_definition, opt_prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.attributes import BinaryFunctionAttr, CastAttr, KindAttr, UnaryFunctionAttr
from tilewright.dialects.linalg.scalars import Body
from tilewright.dialects.linalg.structured import StructuredOp, element_of, loop_map, shape_of
from tilewright.dialects.linalg.table import TABLE, Named, elementwise
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.define import Deferred

MEMOIZED_MAPS = "linalg.memoized_indexing_maps"
"""A cache that MLIR prints in the generic form."""

_FUNCTION_OPS = {
    "linalg.elementwise": ("kind", KindAttr),
    "linalg.elemwise_unary": ("fun", UnaryFunctionAttr),
    "linalg.elemwise_binary": ("fun", BinaryFunctionAttr),
}
_DEFAULT_FUNCTIONS = {"linalg.elemwise_unary": "exp", "linalg.elemwise_binary": "add"}


def _row(name: str, properties: Mapping[str, Attribute]) -> Named:
    if name not in _FUNCTION_OPS:
        return TABLE[name.removeprefix("linalg.")]
    key, kind = _FUNCTION_OPS[name]
    function = properties.get(key)
    if isinstance(function, kind):
        return elementwise(function.data, casts=key == "fun")
    if function is None and name in _DEFAULT_FUNCTIONS:
        return elementwise(_DEFAULT_FUNCTIONS[name], casts=True)
    raise VerifyException(f"{key} must be a #{kind.name}")


@irdl_op_definition
class NamedOp(StructuredOp):
    """Each name is a subclass that adds nothing else."""

    name: ClassVar[str] = "linalg.named"

    inputs = var_operand_def()
    outputs = var_operand_def()
    indexing_maps = opt_prop_def(ArrayAttr[AffineMapAttr])
    strides = opt_prop_def()
    dilations = opt_prop_def()
    cast = opt_prop_def(CastAttr)
    fun = opt_prop_def()
    kind = opt_prop_def(KindAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def maps(self) -> list[AffineMap]:
        if self.indexing_maps is not None:
            return [attribute.data for attribute in self.indexing_maps]
        indices = _row(self.name, self.properties).indices
        if "*" not in indices:
            return list(_maps(indices, self._steps("strides", indices), self._steps("dilations", indices)))
        rank = len(shape_of(self.operands[-1]))
        return [loop_map(rank, range(rank) if shape_of(operand) else ()) for operand in self.operands]

    def _steps(self, name: str, indices: str) -> tuple[int, ...]:
        count = len({letter for letter in indices if letter.isupper()})
        steps: Sequence[object] = []
        match self.properties.get(name):
            case None:
                return (1,) * count
            case ArrayElementsAttr() as array:
                steps = array.elements.data.array.ravel().tolist()
            case DenseIntOrFPElementsAttr() as dense:
                steps = dense.get_values()
        numbers = tuple(step for step in steps if isinstance(step, int) and step > 0)
        if len(numbers) != count or len(steps) != count:
            raise VerifyException(f"{name} must be {count} positive integers")
        return numbers

    def verify_(self) -> None:
        row = _row(self.name, self.properties)
        _check_counts(row, len(self.inputs), len(self.outputs))
        if self.indexing_maps is None and self.name.endswith("contract"):
            raise VerifyException("indexing_maps is missing")
        allowed = {pieces.SEGMENTS, *row.options}
        allowed |= {"strides", "dilations"} if "W" in row.indices else set()
        allowed |= {"kind", "indexing_maps"} if self.name == "linalg.elementwise" else set()
        allowed |= {"fun", "cast"} if self.name in _DEFAULT_FUNCTIONS else set()
        for name in self.properties.keys() - allowed:
            raise VerifyException(f"{self.name} takes no {name}")
        super().verify_()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        entries: dict[str, Attribute] = {}
        if cls.name == "linalg.elementwise":
            # `kind=#linalg.elementwise_kind<add>` until MLIR 22, and then `<add>`.
            entries["kind"] = _parse_assigned(parser, "kind") or KindAttr(KindAttr.parse_parameter(parser))
        if (maps := _parse_assigned(parser, "indexing_maps")) is not None:
            entries["indexing_maps"] = maps
        entries |= parser.parse_optional_properties_dict() | parser.parse_optional_attr_dict()
        inputs, outputs = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        entries |= parser.parse_optional_attr_dict()
        entries.pop(MEMOIZED_MAPS, None)
        properties, attributes = syntax.split_properties(cls, entries)
        try:
            row = _row(cls.name, properties)
            _check_counts(row, len(inputs), len(outputs))
            unsigned = row.unsigned or properties.get("cast") == CastAttr("cast_unsigned")
            body = Body([element_of(operand) for operand in (*inputs, *outputs)], unsigned)
            block = body.finish(row.formula(body, *body.block.args))
        except VerifyException as error:
            parser.raise_error(f"{cls.name}: {error}", start)
        op = cls.create(
            operands=[*inputs, *outputs],
            result_types=syntax.parse_results(parser),
            properties=properties | syntax.segments(inputs, outputs),
            attributes=attributes,
            regions=[Region(block)],
        )
        if cls.name == "linalg.elementwise":  # Its generic form has no default.
            op.indexing_maps = ArrayAttr(map(AffineMapAttr, op.maps))
        return op

    def print(self, printer: Printer) -> None:
        assigned = ("kind", "indexing_maps")
        for name in assigned:
            if name in self.properties:
                printer.print_string(f" {name} = ")
                printer.print_attribute(self.properties[name])
        printer.print_op_attributes(
            self.properties | self.attributes, reserved_attr_names=(*assigned, pieces.SEGMENTS, MEMOIZED_MAPS)
        )
        pieces.print_typed_values(printer, self.inputs, "ins")
        pieces.print_typed_values(printer, self.outputs, "outs")
        syntax.print_results(printer, self)


def _parse_assigned(parser: Parser, keyword: str) -> Attribute | None:
    if parser.parse_optional_keyword(keyword) is None:
        return None
    parser.parse_punctuation("=")
    return parser.parse_attribute()


def _check_counts(row: Named, inputs: int, outputs: int) -> None:
    expected = row.indices.count(",") + 1
    if (inputs, outputs) != (expected, 1):
        raise VerifyException(
            f"expected {expected} operands in ins and 1 in outs, not {inputs} and {outputs}"
        )


@lru_cache(maxsize=256)
def _maps(indices: str, strides: tuple[int, ...], dilations: tuple[int, ...]) -> tuple[AffineMap, ...]:
    equation, _, order = indices.partition(";")
    operands = equation.replace("->", ",").split(",")
    loops = list(dict.fromkeys(order or operands[-1] + operands[1]))
    windows = [letter for letter in loops if letter.isupper()]

    def index(letter: str, slides: bool) -> AffineExpr:
        loop = AffineDimExpr(loops.index(letter))
        if not slides or letter.upper() not in windows:
            return loop
        axis = windows.index(letter.upper())
        terms = [(loop, strides[axis]), (AffineDimExpr(loops.index(letter.upper())), dilations[axis])]
        start, within = (term if step == 1 else term * step for term, step in terms)
        return start + within

    return tuple(
        AffineMap(len(loops), 0, tuple(index(letter, position == 0) for letter in operand))
        for position, operand in enumerate(operands)
    )


def _subclass(name: str) -> Deferred:
    return Deferred(name, lambda: type("NamedOp", (NamedOp,), {"name": name}))


NAMED_OPS = [_subclass(name) for name in (*(f"linalg.{name}" for name in TABLE), *_FUNCTION_OPS)]
