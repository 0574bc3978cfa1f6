"""Affine maps and sets as text. Unlike xDSL's, this takes `s0 * s1` and `d0 floordiv s0`."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineConstraintExpr,
    AffineConstraintKind,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSet,
    AffineSymExpr,
)
from xdsl.parser import AttrParser, Parser

from tilewright.dialects.syntax.pieces import INDEX

MAX_TERMS = 128
"""The most operands that one expression may have. Expressions are trees that recursive code walks."""

_ADD, _MULTIPLY = AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul
_DIVISIONS = {
    "floordiv": AffineBinaryOpKind.FloorDiv,
    "ceildiv": AffineBinaryOpKind.CeilDiv,
    "mod": AffineBinaryOpKind.Mod,
}


def _is_constant(expression: AffineExpr) -> bool:
    return isinstance(expression, AffineConstantExpr)


def _combine(kind: AffineBinaryOpKind, left: AffineExpr, right: AffineExpr) -> AffineExpr:
    if _is_constant(left) and _is_constant(right):
        return AffineExpr.binary(kind, left, right)
    if kind in (_ADD, _MULTIPLY):
        if _is_constant(left):
            left, right = right, left
        if right == AffineConstantExpr(0 if kind == _ADD else 1):
            return left
        if (
            isinstance(left, AffineBinaryOpExpr)
            and left.kind == kind
            and _is_constant(left.rhs)
            and _is_constant(right)
        ):
            return _combine(kind, left.lhs, _combine(kind, left.rhs, right))
    return AffineBinaryOpExpr(kind, left, right)


def _negate(expression: AffineExpr) -> AffineExpr:
    return _combine(_MULTIPLY, expression, AffineConstantExpr(-1))


class ExpressionReader:
    """`leaf` reads a dimension or a symbol, if one is next."""

    def __init__(self, parser: AttrParser, leaf: Callable[[], AffineExpr | None]):
        self.parser = parser
        self.leaf = leaf
        self.terms = 0

    def expression(self) -> AffineExpr:
        self.terms = 0
        return self._sum()

    def _sum(self) -> AffineExpr:
        total = self._product()
        while sign := self.parser.parse_optional_characters("+") or self.parser.parse_optional_characters(
            "-"
        ):
            term = self._product()
            total = _combine(_ADD, total, term if sign == "+" else _negate(term))
        return total

    def _product(self) -> AffineExpr:
        parser = self.parser
        left = self._operand()
        while word := parser.parse_optional_characters("*") or parser.parse_optional_keyword_in(_DIVISIONS):
            start = parser.pos
            right = self._operand()
            if right.used_dims() and (word != "*" or left.used_dims()):
                parser.raise_error(
                    f"not affine: the right side of '{word}' must be a constant or symbols", start
                )
            if word != "*" and isinstance(right, AffineConstantExpr) and right.value <= 0:
                parser.raise_error(f"the right side of '{word}' must be positive", start)
            left = _combine(_DIVISIONS.get(word, _MULTIPLY), left, right)
        return left

    def _operand(self) -> AffineExpr:
        parser = self.parser
        self.terms += 1
        if self.terms > MAX_TERMS:
            parser.raise_error(f"an affine expression may have {MAX_TERMS} terms at most")
        if (leaf := self.leaf()) is not None:
            return leaf
        if parser.parse_optional_characters("-"):
            return _negate(self._operand())
        if parser.parse_optional_characters("("):
            inner = self._sum()
            parser.parse_characters(")")
            return inner
        start = parser.pos
        if (number := parser.parse_optional_integer(allow_boolean=False)) is None:
            parser.raise_error("expected an affine expression")
        if number >= 1 << 63:
            parser.raise_error("this number does not fit an index", start)
        return AffineConstantExpr(number)


def _parse_space(parser: AttrParser, separator: str) -> tuple[int, int, ExpressionReader]:
    start = parser.pos
    dimensions = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_identifier)
    symbols = (
        parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_identifier) or []
    )
    leaves: dict[str, AffineExpr] = {name: AffineDimExpr(i) for i, name in enumerate(dimensions)}
    leaves |= {name: AffineSymExpr(i) for i, name in enumerate(symbols)}
    if len(leaves) < len(dimensions) + len(symbols):
        parser.raise_error("two dimensions or symbols have the same name", start)

    def leaf() -> AffineExpr | None:
        place = parser.pos
        if (name := parser.parse_optional_identifier()) is None:
            return None
        if name not in leaves:
            parser.raise_error(f"'{name}' is no dimension or symbol of this map", place)
        return leaves[name]

    parser.parse_characters(separator)
    return len(dimensions), len(symbols), ExpressionReader(parser, leaf)


def parse_map(parser: AttrParser) -> AffineMap:
    dimensions, symbols, reader = _parse_space(parser, "->")
    results = parser.parse_comma_separated_list(parser.Delimiter.PAREN, reader.expression)
    return AffineMap(dimensions, symbols, tuple(results))


def parse_set(parser: AttrParser) -> AffineSet:
    """Each constraint comes out as `expression >= 0` or `expression == 0`."""
    dimensions, symbols, reader = _parse_space(parser, ":")

    def constraint() -> AffineConstraintExpr:
        left = reader.expression()
        relation = parser.parse_optional_characters(">") or parser.parse_optional_characters("<")
        if relation is None:
            parser.parse_characters("=", ": a constraint has '>=', '<=' or '=='")
        parser.parse_characters("=")
        right = reader.expression()
        if relation == "<":
            left, right = right, left
        kind = AffineConstraintKind.ge if relation else AffineConstraintKind.eq
        difference = _combine(_ADD, left, _negate(right))
        return AffineConstraintExpr(kind, difference, AffineConstantExpr(0), canonicalize=False)

    constraints = parser.parse_comma_separated_list(parser.Delimiter.PAREN, constraint)
    return AffineSet(dimensions, symbols, tuple(constraints))


class InlineMap:
    """Reads expressions that name values, as in `%i + symbol(%n)`, into a map and its operands."""

    def __init__(self, parser: Parser):
        self.parser = parser
        self.dimensions: dict[SSAValue, AffineExpr] = {}
        self.symbols: dict[SSAValue, AffineExpr] = {}
        self.expression = ExpressionReader(parser, self._leaf).expression

    def _leaf(self) -> AffineExpr | None:
        parser = self.parser
        if parser.parse_optional_keyword("symbol"):
            with parser.in_parens():
                return self.symbols.setdefault(parser.parse_operand(INDEX), AffineSymExpr(len(self.symbols)))
        if (value := parser.parse_optional_operand(INDEX)) is None:
            return None
        return self.dimensions.setdefault(value, AffineDimExpr(len(self.dimensions)))

    def finish(self, results: Sequence[AffineExpr]) -> tuple[AffineMap, list[SSAValue]]:
        map = AffineMap(len(self.dimensions), len(self.symbols), tuple(results))
        return map, [*self.dimensions, *self.symbols]


def expression_text(expression: AffineExpr, leaf: Callable[[AffineExpr], str] = str) -> str:
    """Writes an expression with parentheses where MLIR puts them."""

    def text(node: AffineExpr, tight: bool = False) -> str:
        if not isinstance(node, AffineBinaryOpExpr):
            return str(node) if _is_constant(node) else leaf(node)
        if node.kind == _ADD:
            inner = f"{text(node.lhs)} {addend(node.rhs)}"
        elif node.kind == _MULTIPLY and node.rhs == AffineConstantExpr(-1):
            inner = f"-{text(node.lhs, True)}"
        else:
            inner = f"{text(node.lhs, True)} {node.kind.get_token()} {text(node.rhs, True)}"
        return f"({inner})" if tight else inner

    def addend(node: AffineExpr) -> str:
        factor = node.rhs if isinstance(node, AffineBinaryOpExpr) and node.kind == _MULTIPLY else node
        if not (isinstance(factor, AffineConstantExpr) and factor.value < 0):
            return f"+ {text(node)}"
        node = _negate(node)
        return f"- {text(node, isinstance(node, AffineBinaryOpExpr) and node.kind == _ADD)}"

    return text(expression)


def _space_text(dimensions: int, symbols: int) -> str:
    text = f"({', '.join(f'd{i}' for i in range(dimensions))})"
    return f"{text}[{', '.join(f's{i}' for i in range(symbols))}]" if symbols else text


def map_text(map: AffineMap) -> str:
    results = ", ".join(expression_text(result) for result in map.results)
    return f"{_space_text(map.num_dims, map.num_symbols)} -> ({results})"


def set_text(set: AffineSet) -> str:
    constraints = ", ".join(
        f"{expression_text(part.lhs)} {part.kind.value} {expression_text(part.rhs)}"
        for part in set.constraints
    )
    return f"{_space_text(set.num_dims, set.num_symbols)} : ({constraints})"
