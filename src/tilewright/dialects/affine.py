"""The `affine` dialect: loops, conditions and accesses whose indices are affine maps."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
from xdsl.dialects import affine
from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr, ArrayAttr, IntegerAttr, TensorType, i32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap, AffineSymExpr
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsData
from tilewright.dialects.memref import PREFETCH_HINTS
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.affine import InlineMap, expression_text
from tilewright.dialects.syntax.codecs import Flag, Keyword
from tilewright.dialects.syntax.define import PURE, YIELD, Deferred, amend, amended, define
from tilewright.dialects.syntax.pieces import INDEX
from tilewright.dialects.syntax.template import RESULTS, Custom, Parsed, bodies, element_of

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


def _applied(group: str, name: str) -> Custom:
    """The map or set in the property `name`, applied to a group of operands."""

    def parse(parsed: Parsed) -> None:
        parsed.named[name], parsed.values[group] = _parse_application(parsed.parser)

    return Custom(
        parse, lambda printer, op: _print_application(printer, getattr(op, name), op.operands), [name]
    )


def _parse_indices(parsed: Parsed) -> None:
    parser, inline = parsed.parser, InlineMap(parsed.parser)
    map, parsed.values["indices"] = inline.finish(
        parser.parse_comma_separated_list(parser.Delimiter.SQUARE, inline.expression)
    )
    parsed.named["map"] = AffineMapAttr(map)


def _print_indices(printer: Printer, op: Any) -> None:
    with printer.in_square_brackets():
        _print_inline(printer, op.map.data, op.map.data.results, op.indices)


_INDICES = Custom(_parse_indices, _print_indices, ["map"])
"""The indices of an access, as in `[%i + 1, symbol(%n)]`."""


def _access(base: type[IRDLOperation], before: str, after: str = "", **fields: Any) -> Deferred:
    text = f"{before}%memref@at attributes : type(memref){after}"
    return amend(base, text, optional=["alignment"], at=_INDICES, **fields)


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
    ForOp,
    ParallelOp,
    amend(affine.YieldOp, YIELD),
    amend(
        affine.IfOp,
        " @set@types@sides attributes",
        set=_applied("args", "condition"),
        types=RESULTS,
        sides=bodies("affine.yield", "else"),
    ),
    amend(affine.ApplyOp, " @map attributes", map=_applied("mapOperands", "map")),
    amend(affine.MinOp, " @map attributes", traits=PURE, map=_applied("arguments", "map")),
    define(
        "affine.max",
        "arguments:index* $map:map -> result:index",
        " @map attributes",
        PURE,
        map=_applied("arguments", "map"),
    ),
    _access(affine.LoadOp, "", result=element_of("memref")),
    _access(affine.StoreOp, "%value, ", value=element_of("memref")),
    _access(affine.VectorLoadOp, "", ", type(result)"),
    _access(affine.VectorStoreOp, "%value, ", ", type(value)"),
    define(
        "affine.prefetch",
        "memref:memref indices:index* $map:map $isWrite $localityHint $isDataCache",
        "%memref@at, $isWrite, locality<$localityHint>, $isDataCache attributes : type(memref)",
        at=_INDICES,
        **PREFETCH_HINTS,
    ),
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
