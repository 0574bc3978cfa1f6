"""The `arith` dialect. Its ops work on scalars, and element by element on vectors and tensors."""

import re
from collections.abc import Sequence
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import TensorType, UnrankedTensorType, VectorType, i1, i32
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import IRDLOperation, operand_def, opt_prop_def, result_def, traits_def
from xdsl.traits import Commutative, Pure

from tilewright.dialects.syntax.codecs import Body, Flag, Keyword
from tilewright.dialects.syntax.define import amend, define
from tilewright.dialects.syntax.template import Implied, Parsed, Template, same_as, type_of_property
from tilewright.scalar_ops import SCALAR_OPS

INTEGER_PREDICATES = arith.CMPI_COMPARISON_OPERATIONS
FLOAT_PREDICATES = arith.CMPF_COMPARISON_OPERATIONS
ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu"),
    *("minimumf", "minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)

_MODIFIERS = {
    "isExact": ("| $isExact|", Flag("exact")),
    "nonNeg": ("| $nonNeg|", Flag("nneg")),
    "roundingmode": ("| $roundingmode|", Keyword(ROUNDING_MODES, i32)),
    "overflowFlags": ("| overflow$overflowFlags|", Body(arith.IntegerOverflowAttr)),
    "fastmath": ("| fastmath$fastmath|", Body(arith.FastMathFlagsAttr)),
}
_UNIFORM_SYNTAX = {
    1: ("%operand", "type(operand)"),
    2: ("%lhs, %rhs", "type(lhs)"),
    3: ("%a, %b, %c", "type(a)"),
}


def booleans_like(name: str) -> Implied:
    def booleans(parsed: Parsed) -> Sequence[Attribute]:
        type = parsed.types[name][0]
        if isinstance(type, UnrankedTensorType):
            return [UnrankedTensorType(i1)]
        if isinstance(type, VectorType):
            return [VectorType(i1, type.shape, type.scalable_dims)]
        return [TensorType(i1, type.shape, type.encoding) if isinstance(type, TensorType) else i1]

    return booleans


def elementwise(
    known: Dialect,
    names: str,
    operands: str,
    types: str,
    modifiers: str = "",
    results: str = "result",
    **fields: Any,
) -> list[type[IRDLOperation]]:
    """Ops written `operands modifiers : types`. What `types` leaves out has the first type that it states."""
    groups = re.findall(r"%(\w+)", operands)
    first = types.removeprefix("type(").partition(")")[0]
    options = modifiers.split()
    syntax = Template(
        f"{operands}{''.join(_MODIFIERS[option][0] for option in options)} attributes : {types}",
        **{name: same_as(first) for name in (*groups, *results.split())}
        | {option: _MODIFIERS[option][1] for option in options}
        | fields,
    )
    bases = {op.name: op for op in known.operations if issubclass(op, IRDLOperation)}

    def make(name: str) -> type[IRDLOperation]:
        if (base := bases.get(name)) is None:
            body: dict[str, Any] = {group: operand_def() for group in groups}
            body |= {result: result_def() for result in results.split()}
            body |= {option: opt_prop_def() for option in options}
            return define(name, syntax, **body, traits=traits_def(Pure()))
        # Every op is pure here, since even a division by zero has a defined result.
        return amend(
            base,
            syntax,
            any_type=[*groups, *results.split()],
            optional=[option for option in options if option not in base.get_irdl_definition().properties],
            traits=[Pure(), *([Commutative()] if base.has_trait(Commutative) else [])],
        )

    return [make(f"{known.name}.{name}") for name in names.split()]


def uniform_ops(known: Dialect) -> list[type[IRDLOperation]]:
    """A dialect's rows of `SCALAR_OPS`."""
    groups: dict[tuple[int, str], list[str]] = {}
    for name, op in SCALAR_OPS.items():
        if name.startswith(f"{known.name}."):
            groups.setdefault((op.operands, op.flags), []).append(name.partition(".")[2])
    return [
        made
        for (count, flags), names in groups.items()
        for made in elementwise(known, " ".join(names), *_UNIFORM_SYNTAX[count], flags)
    ]


def _cast(names: str, modifiers: str = "") -> list[type[IRDLOperation]]:
    return elementwise(arith.Arith, names, "%input", "type(input) to type(result)", modifiers)


def _comparison(name: str, predicates: Sequence[str], modifiers: str = "") -> list[type[IRDLOperation]]:
    fields: dict[str, Any] = {"predicate": Keyword(predicates), "result": booleans_like("lhs")}
    return elementwise(arith.Arith, name, "$predicate, %lhs, %rhs", "type(lhs)", modifiers, **fields)


class _SelectSyntax(Template):
    """`: type` or, when the condition is no `i1`, `: condition type, type`."""

    def __init__(self) -> None:
        super().__init__("%cond, %lhs, %rhs attributes : type(cond)|, type(result)|")
        self.plain = Template("%cond, %lhs, %rhs attributes : type(result)")

    def complete(self, parsed: Parsed) -> None:
        if "result" not in parsed.types:
            parsed.types |= {"result": parsed.types["cond"], "cond": [i1]}
        parsed.types |= dict.fromkeys(("lhs", "rhs"), parsed.types["result"])

    def for_op(self, op: IRDLOperation) -> Template:
        return self.plain if op.operands[0].type == i1 else self


ConstantOp = amend(
    arith.ConstantOp,
    Template(" attributes $value", result=type_of_property("value")),
    any_type=["result"],
    required={"value": None},
)

Arith = Dialect(
    "arith",
    [
        ConstantOp,
        amend(arith.SelectOp, _SelectSyntax(), any_type=["cond", "lhs", "rhs", "result"]),
        *uniform_ops(arith.Arith),
        *elementwise(arith.Arith, "mulsi_extended mului_extended", *_UNIFORM_SYNTAX[2], results="low high"),
        *elementwise(
            arith.Arith,
            "addui_extended subui_extended",
            "%lhs, %rhs",
            "type(sum), type(overflow)",
            results="sum overflow",
        ),
        *_comparison("cmpi", INTEGER_PREDICATES),
        *_comparison("cmpf", FLOAT_PREDICATES, "fastmath"),
        *_cast("bitcast index_cast extsi sitofp fptosi fptoui"),
        *_cast("extui uitofp index_castui", "nonNeg"),
        *_cast("trunci", "overflowFlags"),
        *_cast("extf", "fastmath"),
        *_cast("truncf convertf", "roundingmode fastmath"),
        *elementwise(
            arith.Arith,
            "scaling_extf scaling_truncf",
            "%input, %scale",
            "type(input), type(scale) to type(result)",
            "roundingmode fastmath",
        ),
    ],
    list(arith.Arith.attributes),
)
