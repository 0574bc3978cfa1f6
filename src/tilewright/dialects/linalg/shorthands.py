"""`map`, `reduce`, `broadcast` and `transpose`: generics whose maps follow from a list of dimensions."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.scalars import Body
from tilewright.dialects.linalg.structured import StructuredOp, element_of, loop_map, shape_of
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import Integers


class _Shorthand(StructuredOp):
    KEYWORD: ClassVar[str | None]
    """The name of the op's list of dimensions."""
    HAS_FORMULA: ClassVar[bool]

    arguments = var_operand_def()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        payload = _parse_payload(parser) if cls.HAS_FORMULA else None
        attributes = parser.parse_optional_attr_dict()
        inputs, outputs = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        if not outputs:
            parser.raise_error("expected outs(...)")
        properties = {}
        if cls.KEYWORD is not None:
            parser.parse_keyword(cls.KEYWORD)
            parser.parse_punctuation("=")
            properties[cls.KEYWORD] = Integers().parse(parser)
        attributes |= parser.parse_optional_attr_dict()
        if cls.HAS_FORMULA and payload is None:
            region = _parse_body(parser)
        else:
            region = Region(cls._implied_body(payload, [*inputs, *outputs]))
        return cls.create(
            operands=[*inputs, *outputs],
            result_types=syntax.tensor_types(outputs),
            properties=properties,
            attributes=attributes,
            regions=[region],
        )

    @classmethod
    def _implied_body(cls, payload: "_Payload | None", operands: Sequence[SSAValue]) -> Block:
        body = Body([element_of(operand) for operand in operands])
        *inputs, output = body.block.args
        if payload is None:
            return body.finish(body.block.args[0])
        op_class, entries = payload
        properties, attributes = syntax.split_properties(op_class, entries)
        op = op_class.create(
            operands=[output, *inputs] if cls is ReduceOp else inputs,
            result_types=[output.type],
            properties=properties,
            attributes=attributes,
        )
        body.block.add_op(op)
        return body.finish(*op.results)

    def print(self, printer: Printer) -> None:
        pieces.print_typed_values(printer, self.operands[: self.input_count], "ins")
        pieces.print_typed_values(printer, self.operands[self.input_count :], "outs")
        if self.KEYWORD is not None:
            printer.print_string(f" {self.KEYWORD} = {self._listed()}")
        printer.print_op_attributes(self.attributes)
        if self.HAS_FORMULA:
            printer.print_string(" (")
            printer.print_list(self.body.block.args, printer.print_block_argument)
            printer.print_string(") ")
            printer.print_region(self.body, print_entry_block_args=False)

    def _listed(self, rank: int | None = None) -> list[int]:
        """The op's dimensions, which must be different ones of `rank`."""
        attribute = self.properties[str(self.KEYWORD)]
        assert isinstance(attribute, DenseArrayBase)
        listed = syntax.integers(attribute)
        if rank is not None and len(set(listed) & set(range(rank))) != len(listed):
            raise VerifyException(
                f"{self.KEYWORD} must be different numbers below the rank, {rank}: {listed}"
            )
        return listed


_Payload = tuple[type[IRDLOperation], dict[str, Attribute]]


def _parse_payload(parser: Parser) -> _Payload | None:
    """The short form of a body: `{ arith.addf }`."""
    if parser.parse_optional_punctuation("{") is None:
        return None
    start = parser.pos
    name = parser.parse_identifier_or_str_literal()
    op_class = parser.ctx.get_optional_op(name)
    if op_class is None or not issubclass(op_class, IRDLOperation):
        parser.raise_error(f"unknown op {name}", start)
    entries = parser.parse_optional_attr_dict()
    parser.parse_punctuation("}")
    return op_class, entries


def _parse_body(parser: Parser) -> Region:
    def argument() -> Parser.Argument:
        parsed = parser.parse_argument()
        parser.parse_optional_location()
        return parsed

    return parser.parse_region(parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument))


@irdl_op_definition
class MapOp(_Shorthand):
    name = "linalg.map"
    KEYWORD: ClassVar[str | None] = None
    HAS_FORMULA: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        # Before MLIR 22, the body took no element of the output.
        block = self.regions[0].first_block if self.regions else None
        if block is not None and len(block.args) == len(self.operands) - 1:
            block.insert_arg(element_of(self.operands[-1]), len(block.args))

    @property
    def maps(self) -> list[AffineMap]:
        rank = len(shape_of(self.operands[-1]))
        return [loop_map(rank, range(rank))] * len(self.operands)


@irdl_op_definition
class ReduceOp(_Shorthand):
    name = "linalg.reduce"
    KEYWORD: ClassVar[str | None] = "dimensions"
    HAS_FORMULA: ClassVar[bool] = True

    dimensions = prop_def(DenseArrayBase)

    @property
    def input_count(self) -> int:
        return len(self.operands) // 2

    @property
    def maps(self) -> list[AffineMap]:
        rank = len(shape_of(self.operands[0]))
        reduced = self._listed(rank)
        kept = [loop for loop in range(rank) if loop not in reduced]
        return [loop_map(rank, range(rank))] * self.input_count + [loop_map(rank, kept)] * self.input_count


@irdl_op_definition
class BroadcastOp(_Shorthand):
    name = "linalg.broadcast"
    KEYWORD: ClassVar[str | None] = "dimensions"
    HAS_FORMULA: ClassVar[bool] = False

    dimensions = prop_def(DenseArrayBase)

    @property
    def maps(self) -> list[AffineMap]:
        rank = len(shape_of(self.operands[-1]))
        added = self._listed(rank)
        return [
            loop_map(rank, [loop for loop in range(rank) if loop not in added]),
            loop_map(rank, range(rank)),
        ]


@irdl_op_definition
class TransposeOp(_Shorthand):
    name = "linalg.transpose"
    KEYWORD: ClassVar[str | None] = "permutation"
    HAS_FORMULA: ClassVar[bool] = False

    permutation = prop_def(DenseArrayBase)

    @property
    def maps(self) -> list[AffineMap]:
        rank = len(shape_of(self.operands[-1]))
        permutation = self._listed(rank)
        if len(permutation) != rank:
            raise VerifyException(f"permutation must have {rank} entries")
        return [
            loop_map(rank, [permutation.index(axis) for axis in range(rank)]),
            loop_map(rank, range(rank)),
        ]
