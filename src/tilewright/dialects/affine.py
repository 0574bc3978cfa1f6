"""The `affine` dialect: loops, conditions and accesses whose indices are affine maps."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
from xdsl.dialects import affine
from xdsl.dialects.builtin import (
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    TensorType,
    i32,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap, AffineSymExpr
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsData
from tilewright.dialects.memref import PREFETCH_HINTS
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.affine import InlineMap, expression_text
from tilewright.dialects.syntax.codecs import Flag, Keyword
from tilewright.dialects.syntax.define import PURE, YIELD, amend, amended, define
from tilewright.dialects.syntax.pieces import INDEX

_ONE_SYMBOL = AffineMapAttr(AffineMap(0, 1, (AffineSymExpr(0),)))


def _parse_application(parser: Parser) -> tuple[Attribute, list[SSAValue]]:
    """A map or a set, with its operands: `#map(%i)[%n]`."""
    start = parser.pos
    attribute = parser.parse_attribute()
    if not isinstance(attribute, AffineMapAttr | AffineSetAttr):
        parser.raise_error("expected an affine map or set", start)
    dimensions = pieces.parse_indices(parser, "()")
    symbols = pieces.parse_indices(parser, "[]") if pieces.next_is(parser, "[") else []
    expected = attribute.data.num_dims, attribute.data.num_symbols
    if (len(dimensions), len(symbols)) != expected:
        parser.raise_error("this needs {} dimensions and {} symbols".format(*expected), start)
    return attribute, [*dimensions, *symbols]


def _print_application(
    printer: Printer, attribute: AffineMapAttr | AffineSetAttr, values: Sequence[SSAValue]
) -> None:
    printer.print_attribute(attribute)
    pieces.print_values(printer, values[: attribute.data.num_dims], "()")
    if attribute.data.num_symbols:
        pieces.print_values(printer, values[attribute.data.num_dims :], "[]")


def _print_inline(
    printer: Printer, map: AffineMap, results: Sequence[AffineExpr], values: Sequence[SSAValue]
) -> None:
    """Some results of a map, with the names of its operands in them."""

    def leaf(expression: Any) -> str:
        if isinstance(expression, AffineDimExpr):
            return f"\0{expression.position}\0"
        return f"symbol(\0{map.num_dims + expression.position}\0)"

    parts = ", ".join(expression_text(result, leaf) for result in results).split("\0")
    printer.print_string(parts[0])
    for position, text in zip(parts[1::2], parts[2::2]):
        printer.print_ssa_value(values[int(position)])
        printer.print_string(text)


class _Application(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        map, values = _parse_application(parser)
        return pieces.assemble(cls, [values], [INDEX], parser.parse_optional_attr_dict() | {"map": map})

    def print(self: Any, printer: Printer) -> None:
        printer.print_string(" ")
        _print_application(printer, self.map, self.operands)
        pieces.print_attributes(printer, self, ["map"])


@amended()
class ApplyOp(_Application, affine.ApplyOp):
    name = "affine.apply"


@amended(traits=[Pure()])
class MinOp(_Application, affine.MinOp):
    name = "affine.min"


@irdl_op_definition
class MaxOp(_Application):
    name = "affine.max"

    arguments = var_operand_def(IndexType)
    map = prop_def(AffineMapAttr)
    result = result_def(IndexType)

    traits = traits_def(Pure())


def _parse_indices(parser: Parser) -> tuple[AffineMapAttr, list[SSAValue]]:
    inline = InlineMap(parser)
    map, values = inline.finish(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, inline.expression))
    return AffineMapAttr(map), values


class _Access(IRDLOperation):
    """`[%value,] %memref[%i + 1, symbol(%n)] : memref type[, vector type]`."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        stores = cls.name.endswith("store")
        operands = pieces.parse_operands(parser)
        map, indices = _parse_indices(parser)
        named = pieces.parse_attributes(parser) | {"map": map}
        parser.parse_punctuation(":")
        memref = parser.parse_type()
        if not isinstance(memref, MemRefType):
            parser.raise_error(f"expected a memref type, but got {memref}")
        type = memref.element_type
        if "vector" in cls.name:
            parser.parse_punctuation(",")
            type = parser.parse_type()
        values = parser.resolve_operands(operands, [type, memref] if stores else [memref], parser.pos)
        return pieces.assemble(cls, [values, indices], [] if stores else [type], named)

    def print(self: Any, printer: Printer) -> None:
        pieces.print_values(printer, [self.memref] if self.results else [self.value, self.memref], (" ", "["))
        _print_inline(printer, self.map.data, self.map.data.results, self.indices)
        printer.print_string("]")
        pieces.print_attributes(printer, self, ["map"])
        printer.print_string(" : ")
        moved = (self.results or self.operands)[0]
        printer.print_list(
            [self.memref.type, moved.type][: 1 + ("vector" in self.name)], printer.print_attribute
        )


@amended(optional=["alignment"])
class LoadOp(_Access, affine.LoadOp):
    name = "affine.load"


@amended(optional=["alignment"])
class StoreOp(_Access, affine.StoreOp):
    name = "affine.store"


@amended(optional=["alignment"])
class VectorLoadOp(_Access, affine.VectorLoadOp):
    name = "affine.vector_load"


@amended(optional=["alignment"])
class VectorStoreOp(_Access, affine.VectorStoreOp):
    name = "affine.vector_store"


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    name = "affine.prefetch"

    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    map = prop_def(AffineMapAttr)
    isWrite = prop_def()
    localityHint = prop_def()
    isDataCache = prop_def()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        memref = parser.parse_unresolved_operand()
        map, indices = _parse_indices(parser)
        named: dict[str, Attribute] = {"map": map}
        for (name, codec), words in zip(PREFETCH_HINTS.items(), (",", ", locality <", "> ,")):
            for word in words.split():
                parser.parse_characters(word)
            named[name] = parser.expect(partial(codec.parse, parser), f"expected the op's '{name}'")
        named |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return pieces.assemble(
            cls, [[parser.resolve_operand(memref, parser.parse_type())], indices], [], named
        )

    def print(self, printer: Printer) -> None:
        pieces.print_values(printer, [self.memref], (" ", "["))
        _print_inline(printer, self.map.data, self.map.data.results, self.indices)
        for (name, codec), words in zip(PREFETCH_HINTS.items(), ("], ", ", locality<", ">, ")):
            printer.print_string(words)
            codec.print(printer, self.properties[name])
        pieces.print_attributes(printer, self, self.properties)
        printer.print_string(" : ")
        printer.print_attribute(self.memref.type)


def _parse_bound(parser: Parser, extreme: str) -> tuple[Attribute, Sequence[SSAValue]]:
    if (value := parser.parse_optional_operand(INDEX)) is not None:
        return _ONE_SYMBOL, [value]
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return AffineMapAttr(AffineMap(0, 0, (AffineConstantExpr(number),))), []
    parser.parse_optional_keyword(extreme)
    return _parse_application(parser)


def _print_bound(printer: Printer, bound: AffineMapAttr, values: Sequence[SSAValue], extreme: str) -> None:
    results = bound.data.results
    if bound == _ONE_SYMBOL:
        printer.print_ssa_value(values[0])
    elif not values and len(results) == 1:
        printer.print_string(expression_text(results[0]))
    else:
        printer.print_string(f"{extreme} " if len(results) > 1 else "")
        _print_application(printer, bound, values)


@amended()
class ForOp(affine.ForOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variable = parser.parse_argument(expect_type=False).resolve(INDEX)
        parser.parse_punctuation("=")
        lower, lower_values = _parse_bound(parser, "max")
        parser.parse_keyword("to")
        upper, upper_values = _parse_bound(parser, "min")
        step = IntegerAttr(parser.parse_integer() if parser.parse_optional_keyword("step") else 1, INDEX)
        arguments, initial, types = pieces.parse_carried(parser, "iter_args")
        body = pieces.parse_body(parser, "affine.yield", [variable, *arguments])
        named = parser.parse_optional_attr_dict() | {
            "lowerBoundMap": lower,
            "upperBoundMap": upper,
            "step": step,
        }
        return pieces.assemble(cls, [lower_values, upper_values, initial], types, named, [body])

    def print(self, printer: Printer) -> None:
        variable, *arguments = self.body.block.args
        pieces.print_values(printer, [variable], (" ", " = "))
        _print_bound(printer, self.lowerBoundMap, self.lowerBoundOperands, "max")
        printer.print_string(" to ")
        _print_bound(printer, self.upperBoundMap, self.upperBoundOperands, "min")
        if (step := self.step.value.data) != 1:
            printer.print_string(f" step {step}")
        pieces.print_carried(printer, "iter_args", arguments, self.inits)
        pieces.print_body(printer, self.body)
        pieces.print_attributes(printer, self, ["lowerBoundMap", "upperBoundMap", "step"])


@amended()
class IfOp(affine.IfOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, values = _parse_application(parser)
        types, regions = pieces.parse_branches(parser, "affine.yield")
        return pieces.assemble(
            cls, [values], types, parser.parse_optional_attr_dict() | {"condition": condition}, regions
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        _print_application(printer, self.condition, self.args)
        pieces.print_branches(printer, self)
        pieces.print_attributes(printer, self, ["condition"])


@amended(required=dict.fromkeys(["lowerBoundsGroups", "upperBoundsGroups", "reductions"]))
class ParallelOp(affine.ParallelOp):
    """The groups are `ArrayElementsAttr`s. `reductions` has positions in `arith.ATOMIC_KINDS`."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variables = pieces.parse_induction_variables(parser)
        parser.parse_punctuation("=")
        named, lower = cls._parse_bounds(parser, "lower", "max")
        parser.parse_keyword("to")
        upper_named, upper = cls._parse_bounds(parser, "upper", "min")
        steps, kinds, kind = [1] * len(variables), [], Keyword(ATOMIC_KINDS)
        if parser.parse_optional_keyword("step"):
            steps = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_integer)
        if parser.parse_optional_keyword("reduce"):
            kinds = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN,
                lambda: parser.expect(lambda: kind.parse(parser), "expected a kind of reduction"),
            )
        named |= {
            "steps": ArrayAttr(IntegerAttr(step, i64) for step in steps),
            "reductions": ArrayAttr(kinds),
        }
        types = pieces.parse_arrow_types(parser)
        body = pieces.parse_body(parser, "affine.yield", variables)
        return pieces.assemble(
            cls, [lower, upper], types, parser.parse_optional_attr_dict() | named | upper_named, [body]
        )

    @staticmethod
    def _parse_bounds(parser: Parser, side: str, extreme: str) -> tuple[dict[str, Attribute], list[SSAValue]]:
        inline = InlineMap(parser)

        def group() -> list[AffineExpr]:
            if parser.parse_optional_keyword(extreme):
                return parser.parse_comma_separated_list(parser.Delimiter.PAREN, inline.expression)
            return [inline.expression()]

        groups = parser.parse_comma_separated_list(parser.Delimiter.PAREN, group)
        map, values = inline.finish([result for results in groups for result in results])
        sizes = np.array([len(results) for results in groups], np.int32)
        counts = ArrayElementsAttr(TensorType(i32, [len(groups)]), ElementsData(Elements(lambda: sizes)))
        return {f"{side}BoundsMap": AffineMapAttr(map), f"{side}BoundsGroups": counts}, values

    def print(self: Any, printer: Printer) -> None:
        pieces.print_values(printer, self.body.block.args, (" (", ")"))
        lower, upper = self.lowerBoundsMap.data, self.upperBoundsMap.data
        split = lower.num_dims + lower.num_symbols
        with printer.delimited(" = (", ")"):
            _print_groups(printer, "max", lower, self.lowerBoundsGroups, self.operands[:split])
        with printer.delimited(" to (", ")"):
            _print_groups(printer, "min", upper, self.upperBoundsGroups, self.operands[split:])
        if any(step.value.data != 1 for step in self.steps):
            printer.print_string(f" step ({', '.join(str(step.value.data) for step in self.steps)})")
        if self.results:
            kinds = ", ".join(f'"{ATOMIC_KINDS[kind.value.data]}"' for kind in self.reductions)
            printer.print_string(f" reduce ({kinds})")
        pieces.print_arrow_types(printer, self.result_types)
        pieces.print_body(printer, self.body)
        pieces.print_attributes(printer, self, self.properties)


def _print_groups(
    printer: Printer, extreme: str, map: AffineMap, groups: ArrayElementsAttr, values: Sequence[SSAValue]
) -> None:
    results = iter(map.results)

    def group(size: int) -> None:
        with printer.delimited(*((f"{extreme}(", ")") if size > 1 else ("", ""))):
            _print_inline(printer, map, list(islice(results, size)), values)

    printer.print_list(groups.elements.data.array.tolist(), group)


OPS = [
    *(ApplyOp, MinOp, MaxOp, LoadOp, StoreOp, VectorLoadOp, VectorStoreOp, PrefetchOp),
    *(ForOp, IfOp, ParallelOp, amend(affine.YieldOp, YIELD)),
    define(
        "affine.delinearize_index",
        "linear_index:index dynamic_basis:index* $static_basis:array -> multi_index:index*",
        "%linear_index into (#dynamic_basis) attributes : type(multi_index)",
        PURE,
        dynamic_basis="static_basis",
    ),
    define(
        "affine.linearize_index",
        "multi_index:index* dynamic_basis:index* $static_basis:array $disjoint:unit? -> linear_index:index",
        "| $disjoint| [%multi_index] by (#dynamic_basis) attributes : type(linear_index)",
        PURE,
        disjoint=Flag("disjoint"),
        dynamic_basis="static_basis",
    ),
]
