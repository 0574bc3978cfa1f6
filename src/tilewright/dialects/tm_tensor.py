"""The ops that torch-mlir leaves in its linalg output, because one `linalg.generic` cannot express them."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    DenseArrayBase,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    TensorType,
    UnitAttr,
    i1,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    opt_region_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg import syntax
from tilewright.dialects.linalg.scalars import is_float
from tilewright.dialects.linalg.structured import compatible, element_of, shape_of
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import Integers


class DestinationOp(IRDLOperation):
    """`clause(value)... ins(...) outs(...) {body} -> results`, which IREE's `iree_linalg_ext` ops share."""

    CLAUSES: ClassVar[tuple[str, ...]] = ()
    """The properties that are written as `name(value)`, as `name = [numbers]` or as `name`."""
    LAST_GROUP: ClassVar[str | None] = None
    """The keyword of any operands that follow `outs`."""
    HAS_BODY: ClassVar[bool] = True
    ARROW: ClassVar[str] = "->"

    inputs = var_operand_def()
    outputs = var_operand_def()
    res = var_result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        named = pieces.parse_attributes(parser) if pieces.next_is(parser, "<") else {}
        named |= parser.parse_optional_attr_dict()
        while (clause := parser.parse_optional_keyword_in(cls.CLAUSES)) is not None:
            if parser.parse_optional_punctuation("="):
                named[clause] = Integers().parse(parser)
            elif pieces.next_is(parser, "("):
                with parser.in_parens():
                    named[clause] = IntegerAttr(parser.parse_integer(), i64 if clause == "dimension" else i1)
            else:
                named[clause] = UnitAttr()
        named |= parser.parse_optional_attr_dict()
        groups = [syntax.parse_group(parser, word) for word in ("ins", "outs", cls.LAST_GROUP) if word]
        regions = [parser.parse_region()] if cls.HAS_BODY else []
        types = []
        if parser.parse_optional_characters(cls.ARROW):
            with parser.in_parens() if pieces.next_is(parser, "(") else nullcontext():
                types = pieces.parse_types(parser)
        return pieces.assemble(cls, groups, types, named, regions)

    def print(self, printer: Printer) -> None:
        pieces.print_attributes(printer, self, self.CLAUSES)
        for clause in self.CLAUSES:
            match self.properties.get(clause):
                case DenseArrayBase() as numbers:
                    printer.print_string(f" {clause} = {syntax.integers(numbers)}")
                case IntegerAttr() as number:
                    printer.print_string(f" {clause}({str(number).partition(' :')[0]})")
                case UnitAttr():
                    printer.print_string(f" {clause}")
        pieces.print_typed_values(printer, self.inputs, "ins")
        pieces.print_typed_values(printer, self.outputs, "outs")
        if self.LAST_GROUP:
            pieces.print_typed_values(
                printer, self.operands[len(self.inputs) + len(self.outputs) :], self.LAST_GROUP
            )
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)
        if self.res:
            printer.print_string(f" {self.ARROW} ")
            printer.print_list(self.result_types, printer.print_attribute)

    def _verify_operands(self, inputs: Sequence[int], outputs: int, scalar: int | None = None) -> None:
        """`scalar` is the position of an operand that is no tensor or memref."""
        for position, type in enumerate(self.operand_types):
            is_shaped = isinstance(type, TensorType | MemRefType)
            require(is_shaped != (position == scalar), f"operand #{position} cannot be {type}")
        require(len(self.inputs) in inputs, f"expected {' or '.join(map(str, inputs))} operands in ins")
        require(len(self.outputs) == outputs > 0, f"expected {max(outputs, 1)} operands in outs")
        require(
            list(self.result_types) == syntax.tensor_types(self.outputs),
            "the results must have the types of the tensors in outs",
        )

    def _verify_body(self, arguments: Sequence[Attribute], result: Attribute) -> None:
        block = self.regions[0].block
        require(
            list(block.arg_types) == list(arguments)
            and isinstance(block.last_op, YieldOp)
            and list(block.last_op.operand_types) == [result],
            f"the body must take ({', '.join(map(str, arguments))}) and yield {result}",
        )

    def _verify_choice(self) -> None:
        """Checks an op whose inputs and outputs are values and perhaps indices, and whose body compares."""
        for group in (self.inputs, self.outputs):
            require_shapes(*map(shape_of, group))
        require(
            all(map(is_integer, self.outputs[1:]))
            and all(element_of(given) == element_of(kept) for given, kept in zip(self.inputs, self.outputs)),
            "the inputs and the outputs must be values and integer indices of the same types",
        )
        self._verify_body([element_of(self.inputs[0])] * 2, i1)

    def _others(self, value: SSAValue) -> list[int | None]:
        """A shape without the dimension that the op works along."""
        dimension, shape = self.properties["dimension"], shape_of(value)
        assert isinstance(dimension, IntegerAttr)
        axis = dimension.value.data
        require(0 <= axis < len(shape), f"{value.type} has no dimension {axis}")
        return shape[:axis] + shape[axis + 1 :]


def require(condition: bool, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def require_shapes(first: Sequence[int | None], *others: Sequence[int | None]) -> None:
    require(all(compatible(first, other) for other in others), "mismatched shapes")


def is_integer(value: SSAValue) -> bool:
    return isinstance(element_of(value), IntegerType | IndexType)


@irdl_op_definition
class ScanOp(DestinationOp):
    """The outputs are the running totals and the last of them. An exclusive scan starts from the second."""

    name = "tm_tensor.scan"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension", "inclusive")

    dimension = prop_def(IntegerAttr)
    inclusive = prop_def(IntegerAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        self._verify_operands([1], 2)
        source, output, total = self.operands
        require_shapes(shape_of(source), shape_of(output))
        require_shapes(self._others(source), shape_of(total))
        require(len(set(map(element_of, self.operands))) == 1, "the operands must have one element type")
        self._verify_body([element_of(source)] * 2, element_of(source))


@irdl_op_definition
class ScatterOp(DestinationOp):
    """Combines each update with the slice of the output that starts where its row of indices says."""

    name = "tm_tensor.scatter"
    CLAUSES: ClassVar[tuple[str, ...]] = ("unique_indices",)

    dimension_map = prop_def(DenseArrayBase)
    unique_indices = prop_def(IntegerAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        self._verify_operands([2], 1)
        updates, indices, output = self.operands
        dimensions, rank = syntax.integers(self.dimension_map), len(shape_of(output))
        require(is_integer(indices), "the indices must be integers")
        require(1 <= len(shape_of(updates)) <= rank + 1, f"the updates must have a rank from 1 to {rank + 1}")
        require_shapes([shape_of(updates)[0], len(dimensions)], shape_of(indices))
        require(len(set(dimensions) & set(range(rank))) == len(dimensions), "dimension_map is not valid")
        self._verify_body([element_of(updates), element_of(output)], element_of(output))


@irdl_op_definition
class SortOp(DestinationOp):
    """Sorts its inputs together, or its outputs if it has none.

    The body gets two elements of each, and says whether they are in order.
    """

    name = "tm_tensor.sort"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension",)

    dimension = prop_def(IntegerAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        self._verify_operands([0, len(self.outputs)], len(self.outputs))
        require_shapes(*map(shape_of, self.operands))
        require(
            all(element_of(a) == element_of(b) for a, b in zip(self.inputs, self.outputs)), "mismatched types"
        )
        self._others(self.outputs[0])
        self._verify_body([element_of(output) for output in self.outputs for _ in range(2)], i1)


@irdl_op_definition
class TopkOp(DestinationOp):
    """Keeps the values that come first, of those in the outputs and the inputs, and their indices."""

    name = "tm_tensor.topk"
    CLAUSES: ClassVar[tuple[str, ...]] = ("dimension",)

    dimension = prop_def(IntegerAttr)
    body = region_def("single_block")

    def verify_(self) -> None:
        self._verify_operands([1, 2], 2)
        require_shapes(*map(self._others, self.operands))
        self._verify_choice()


@irdl_op_definition
class AttentionOp(DestinationOp):
    """softmax(query @ key^T * scale + mask) @ value. The scale defaults to 1 / sqrt(the size of a key)."""

    name = "tm_tensor.attention"
    HAS_BODY: ClassVar[bool] = False

    scale = opt_prop_def(FloatAttr)
    body = opt_region_def()

    def verify_(self) -> None:
        self._verify_operands([3, 4], 1)
        query, key, value, *masks, output = map(shape_of, self.operands)
        require(len(query) == len(key) == len(value) >= 2, "expected operands of one rank, at least 2")
        require_shapes([*query[:-2], value[-2], query[-1]], key)
        require_shapes([*query[:-1], value[-1]], output, [*value[:-2], None, None])
        require_shapes([*query[:-1], key[-2]], *masks)
        require(
            all(is_float(element_of(operand)) for operand in (*self.inputs[:3], *self.outputs))
            and all(is_float(element_of(mask)) or element_of(mask) == i1 for mask in self.inputs[3:]),
            "the operands must be floats; a mask may be i1",
        )


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "tm_tensor.yield"

    arguments = var_operand_def()

    traits = traits_def(IsTerminator(), Pure())
    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"


OPS = [ScanOp, ScatterOp, SortOp, TopkOp, AttentionOp, YieldOp]
