"""The `cf` dialect: assertions and branches between blocks."""

from collections.abc import Sequence
from itertools import islice
from typing import Self

import numpy as np
from xdsl.dialects import cf
from xdsl.dialects.builtin import VectorType, i1
from xdsl.ir import Block, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator

from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsData
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.define import amend, amended
from tilewright.dialects.syntax.numbers import values_of
from tilewright.dialects.syntax.template import always
from tilewright.elements import INTEGERS


def _parse_target(parser: Parser) -> tuple[Block, Sequence[SSAValue]]:
    parser.parse_punctuation(":")
    return parser.parse_successor(), pieces.parse_typed_values(parser)


@amended(optional=["case_values"], traits=[IsTerminator()])
class SwitchOp(cf.SwitchOp):
    """`case_values` is an `ArrayElementsAttr`, or absent when there is only a default."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        flag = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        if str(type) not in INTEGERS:
            parser.raise_error(f"cannot switch on {type}")
        for word in (",", "[", "default"):
            parser.parse_characters(word)
        words, targets = [], [_parse_target(parser)]
        while parser.parse_optional_punctuation(","):
            words.append(str(parser.parse_integer()))
            targets.append(_parse_target(parser))
        parser.parse_punctuation("]")
        blocks, (default, *cases) = zip(*targets)
        named = parser.parse_optional_attr_dict()
        named["case_operand_segments"] = pieces.integers(tuple(map(len, cases)), 32)
        if words:
            values = values_of(words, str(type))
            named["case_values"] = ArrayElementsAttr(
                VectorType(type, [len(words)]), ElementsData(Elements(lambda: values))
            )
        groups = [[parser.resolve_operand(flag, type)], default, [value for case in cases for value in case]]
        return pieces.assemble(cls, groups, [], named, successors=blocks)

    def targets(self) -> list[tuple[Block, Sequence[SSAValue]]]:
        """Each successor with its arguments, the default first."""
        remaining = iter(self.case_operands)
        cases = [list(islice(remaining, count)) for count in self.case_operand_segments.get_values()]
        return list(zip(self.successors, [self.default_operands, *cases], strict=True))

    def cases(self) -> list[int]:
        values = self.properties.get("case_values")
        return (
            values.elements.data.array.astype(np.int64).tolist()
            if isinstance(values, ArrayElementsAttr)
            else []
        )

    def print(self, printer: Printer) -> None:
        pieces.print_values(printer, [self.flag], (" ", f" : {self.flag.type}, ["))
        with printer.indented():
            for label, (block, values) in zip(["default", *self.cases()], self.targets()):
                printer.print_string(f"{'' if label == 'default' else ','}\n{label}: ")
                printer.print_block_name(block)
                pieces.print_typed_values(printer, values)
        printer.print_string("\n]")
        pieces.print_attributes(printer, self, ["case_values", "case_operand_segments"])


OPS = [
    cf.BranchOp,
    amend(
        cf.ConditionalBranchOp,
        "%cond| weights($weights)|, ^then_block|(%then_arguments : type(then_arguments))|, "
        "^else_block|(%else_arguments : type(else_arguments))| attributes",
        optional=["branch_weights"],
        cond=always(i1),
        complete=lambda parsed: parsed.named.pop("weights", None),
    ),
    SwitchOp,
    amend(cf.AssertOp, "%arg, $msg attributes", arg=always(i1)),
]
