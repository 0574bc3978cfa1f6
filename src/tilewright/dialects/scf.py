"""The `scf` dialect: loops and branches as regions."""

from typing import ClassVar, Self

from xdsl.dialects import scf
from xdsl.dialects.builtin import DenseArrayBase, IndexType, TensorType, UnitAttr, i1
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator, RecursiveMemoryEffect

from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import Flag
from tilewright.dialects.syntax.define import YIELD, amend, amended, define
from tilewright.dialects.syntax.pieces import INDEX
from tilewright.dialects.syntax.template import RESULTS, Parsed, always, bodies


@amended(optional=["unsignedCmp"])
class ForOp(scf.ForOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        named: dict[str, Attribute] = (
            {"unsignedCmp": UnitAttr()} if parser.parse_optional_keyword("unsigned") else {}
        )
        variable = parser.parse_argument(expect_type=False)
        bounds = []
        for word in ("=", "to", "step"):
            parser.parse_characters(word)
            bounds.append(parser.parse_unresolved_operand())
        arguments, initial, types = pieces.parse_carried(parser, "iter_args")
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        values = [parser.resolve_operand(bound, type) for bound in bounds]
        body = pieces.parse_body(parser, "scf.yield", [variable.resolve(type), *arguments])
        return pieces.assemble(
            cls, [values, initial], types, parser.parse_optional_attr_dict() | named, [body]
        )

    def print(self, printer: Printer) -> None:
        variable, *arguments = self.body.block.args
        first = " unsigned " if "unsignedCmp" in self.properties else " "
        for word, value in zip((first, " = ", " to ", " step "), (variable, *self.operands)):
            printer.print_string(word)
            printer.print_ssa_value(value)
        pieces.print_carried(printer, "iter_args", arguments, self.iter_args)
        if variable.type != INDEX:
            printer.print_string(f" : {variable.type}")
        pieces.print_body(printer, self.body)
        pieces.print_attributes(printer, self, ["unsignedCmp"])


@amended()
class WhileOp(scf.WhileOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        pairs = pieces.parse_assignments(parser) if pieces.next_is(parser, "(") else []
        parser.parse_punctuation(":")
        signature = parser.parse_function_type()
        initial = parser.resolve_operands([value for _, value in pairs], signature.inputs.data, parser.pos)
        before = parser.parse_region([name.resolve(value.type) for (name, _), value in zip(pairs, initial)])
        parser.parse_keyword("do")
        regions = [before, parser.parse_region()]
        named = pieces.parse_keyword_attributes(parser)
        return pieces.assemble(cls, [initial], signature.outputs.data, named, regions)

    def print(self, printer: Printer) -> None:
        if self.arguments:
            printer.print_string(" ")
            pieces.print_assignments(printer, self.before_region.block.args, self.arguments)
        with printer.delimited(" : ", " "):
            printer.print_function_type(self.operand_types, self.result_types)
        printer.print_region(self.before_region, print_entry_block_args=False)
        printer.print_string(" do ")
        printer.print_region(self.after_region)
        pieces.print_attributes(printer, self, keyword=True)


@amended()
class IndexSwitchOp(scf.IndexSwitchOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        selector = parser.parse_operand(INDEX)
        named = parser.parse_optional_attr_dict()
        types = pieces.parse_types(parser) if parser.parse_optional_punctuation("->") else []
        cases, regions = [], []
        while parser.parse_optional_keyword("case"):
            cases.append(parser.parse_integer())
            regions.append(pieces.parse_body(parser, "scf.yield"))
        parser.parse_keyword("default")
        named["cases"] = pieces.integers(tuple(cases))
        return pieces.assemble(
            cls, [[selector]], types, named, [pieces.parse_body(parser, "scf.yield"), *regions]
        )

    def print(self, printer: Printer) -> None:
        pieces.print_values(printer, [self.arg], (" ", ""))
        pieces.print_attributes(printer, self, ["cases"])
        if self.results:
            printer.print_string(" -> ")
            printer.print_list(self.result_types, printer.print_attribute)
        for case, region in zip(self.cases.get_values(), self.case_regions):
            printer.print_string(f"\ncase {case} ")
            printer.print_region(region)
        printer.print_string("\ndefault")
        pieces.print_body(printer, self.default_region)


@amended()
class ReduceOp(scf.ReduceOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values = pieces.parse_typed_values(parser)
        regions = parser.parse_optional_undelimited_comma_separated_list(
            parser.parse_optional_region, parser.parse_region
        )
        return pieces.assemble(cls, [values], [], parser.parse_optional_attr_dict(), regions or [])

    def print(self, printer: Printer) -> None:
        if self.args:
            pieces.print_typed_values(printer, self.args)
            printer.print_string(" ")
            printer.print_list(self.reductions, printer.print_region)
        pieces.print_attributes(printer, self)


@amended(optional=["unsignedCmp"])
class ParallelOp(scf.ParallelOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        named: dict[str, Attribute] = (
            {"unsignedCmp": UnitAttr()} if parser.parse_optional_keyword("unsigned") else {}
        )
        variables = pieces.parse_induction_variables(parser)
        bounds = []
        for word in ("=", "to", "step"):
            parser.parse_characters(word)
            bounds.append(pieces.parse_indices(parser, "()"))
        initial = []
        if parser.parse_optional_keyword("init"):
            initial = parser.parse_op_args_list()
        types = pieces.parse_arrow_types(parser)
        values = parser.resolve_operands(initial, types, parser.pos)
        body = pieces.parse_body(parser, "scf.reduce", variables)
        return pieces.assemble(
            cls, [*bounds, values], types, named | parser.parse_optional_attr_dict(), [body]
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" unsigned" if "unsignedCmp" in self.properties else "")
        lists = (self.body.block.args, self.lowerBound, self.upperBound, self.step)
        for word, values in zip(("", " =", " to", " step"), lists):
            pieces.print_values(printer, values, (f"{word} (", ")"))
        if self.initVals:
            pieces.print_values(printer, self.initVals, (" init (", ")"))
        pieces.print_arrow_types(printer, self.result_types)
        pieces.print_body(printer, self.body)
        pieces.print_attributes(printer, self, ["unsignedCmp"])


def _give_a_block(parsed: Parsed) -> None:
    if not parsed.regions[0].blocks:
        parsed.regions[0].add_block(Block())


@irdl_op_definition
class ForallOp(IRDLOperation):
    """The body's arguments are the loop variables, and then the shared outputs."""

    name = "scf.forall"

    dynamicLowerBound = var_operand_def(IndexType)
    dynamicUpperBound = var_operand_def(IndexType)
    dynamicStep = var_operand_def(IndexType)
    outputs = var_operand_def(TensorType)
    staticLowerBound = prop_def(DenseArrayBase)
    staticUpperBound = prop_def(DenseArrayBase)
    staticStep = prop_def(DenseArrayBase)
    mapping = opt_prop_def()
    res = var_result_def(TensorType)
    body = region_def("single_block")

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(RecursiveMemoryEffect())
    STATIC: ClassVar = ("staticLowerBound", "staticUpperBound", "staticStep")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variables = pieces.parse_induction_variables(parser)
        if parser.parse_optional_keyword("in"):
            zeros, ones = (pieces.integers((number,) * len(variables)) for number in (0, 1))
            bounds = [([], zeros), pieces.parse_mixed(parser, "()"), ([], ones)]
        else:
            bounds = []
            for word in ("=", "to", "step"):
                parser.parse_characters(word)
                bounds.append(pieces.parse_mixed(parser, "()"))
        arguments, outputs, types = pieces.parse_carried(parser, "shared_outs")
        groups: list[list[SSAValue]] = [
            [parser.resolve_operand(value, INDEX) for value in values] for values, _ in bounds
        ]
        body = pieces.parse_body(parser, "scf.forall.in_parallel", [*variables, *arguments])
        named = parser.parse_optional_attr_dict() | {
            name: static for name, (_, static) in zip(cls.STATIC, bounds)
        }
        return pieces.assemble(cls, [*groups, outputs], types, named, [body])

    def print(self, printer: Printer) -> None:
        arguments, rank = self.body.block.args, len(self.staticStep)
        pieces.print_values(printer, arguments[:rank], (" (", ")"))
        bounds = [
            (" = ", self.dynamicLowerBound, self.staticLowerBound),
            (" to ", self.dynamicUpperBound, self.staticUpperBound),
            (" step ", self.dynamicStep, self.staticStep),
        ]
        if set(self.staticLowerBound.get_values()) <= {0} and set(self.staticStep.get_values()) <= {1}:
            bounds = [(" in ", self.dynamicUpperBound, self.staticUpperBound)]
        for word, values, static in bounds:
            printer.print_string(word)
            pieces.print_mixed(printer, values, static, "()")
        pieces.print_carried(printer, "shared_outs", arguments[rank:], self.outputs)
        pieces.print_body(printer, self.body)
        pieces.print_attributes(printer, self, self.STATIC)


OPS = [
    ForallOp,
    ForOp,
    IndexSwitchOp,
    ParallelOp,
    ReduceOp,
    WhileOp,
    amend(scf.YieldOp, YIELD),
    amend(
        scf.IfOp,
        "%cond@types@sides attributes",
        cond=always(i1),
        types=RESULTS,
        sides=bodies("scf.yield", "else"),
    ),
    amend(
        scf.ExecuteRegionOp,
        "@types| $no_inline| region(region) attributes",
        optional=["no_inline"],
        types=RESULTS,
        no_inline=Flag("no_inline"),
    ),
    # It ends an `scf.forall`, and holds its `tensor.parallel_insert_slice`s.
    define(
        "scf.forall.in_parallel",
        "{body}",
        "region(body) attributes",
        [IsTerminator(), NoTerminator(), RecursiveMemoryEffect()],
        complete=_give_a_block,
    ),
    amend(scf.ConditionOp, "(%condition) attributes| %args : type(args)|", condition=always(i1)),
    amend(scf.ReduceReturnOp, "%result attributes : type(result)"),
]
