"""The `arith` dialect. Its ops work on scalars, and element by element on vectors and tensors."""

import re
from collections.abc import Sequence
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import TensorType, UnrankedTensorType, VectorType, i1, i32
from xdsl.ir import Attribute
from xdsl.irdl import IRDLOperation

from tilewright.dialects.syntax.codecs import Body, Flag, Keyword
from tilewright.dialects.syntax.define import PURE, Deferred, amend, define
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


_NO_FAST_MATH = {"fastmath": arith.FastMathFlagsAttr("none")}
_KNOWN = {op.name: op for op in arith.Arith.operations if issubclass(op, IRDLOperation)}


def elementwise(
    dialect: str,
    names: str,
    operands: str,
    types: str,
    modifiers: str = "",
    results: str = "result",
    **fields: Any,
) -> list[Deferred]:
    """Ops written `operands modifiers : types`. What `types` leaves out has the first type that it states."""
    groups, options = re.findall(r"%(\w+)", operands), modifiers.split()
    values, first = [*groups, *results.split()], types.removeprefix("type(").partition(")")[0]
    text = f"{operands}{''.join(_MODIFIERS[option][0] for option in options)} attributes : {types}"
    fields = dict.fromkeys(values, same_as(first)) | {each: _MODIFIERS[each][1] for each in options} | fields

    def make(name: str) -> Deferred:
        # Every op is pure here, since even a division by zero has a defined result.
        if (base := _KNOWN.get(name)) is None:
            stated = [f"${each}" if each in _NO_FAST_MATH else f"${each}?" for each in options]
            layout = " ".join([*groups, *stated, "->", results])
            return define(name, layout, text, PURE, defaults=_NO_FAST_MATH, **fields)
        optional = [option for option in options if option not in base.get_irdl_definition().properties]
        return amend(base, text, values, optional=optional, traits=PURE, **fields)

    return [make(f"{dialect}.{name}") for name in names.split()]


def uniform_ops(dialect: str) -> list[Deferred]:
    """A dialect's rows of `SCALAR_OPS`."""
    return [
        elementwise(dialect, name.partition(".")[2], *_UNIFORM_SYNTAX[op.operands], op.flags)[0]
        for name, op in SCALAR_OPS.items()
        if name.startswith(f"{dialect}.")
    ]


def _cast(names: str, modifiers: str = "") -> list[Deferred]:
    return elementwise("arith", names, "%input", "type(input) to type(result)", modifiers)


def _comparison(name: str, predicates: Sequence[str], modifiers: str = "") -> list[Deferred]:
    fields: dict[str, Any] = {"predicate": Keyword(predicates), "result": booleans_like("lhs")}
    return elementwise("arith", name, "$predicate, %lhs, %rhs", "type(lhs)", modifiers, **fields)


def _select_types(parsed: Parsed) -> None:
    if "result" not in parsed.types:
        parsed.types |= {"result": parsed.types["cond"], "cond": [i1]}
    parsed.types |= dict.fromkeys(("lhs", "rhs"), parsed.types["result"])


class _SelectSyntax(Template):
    """The type of the condition is stated only if it is not `i1`."""

    def for_op(self, op: IRDLOperation) -> Template:
        return self.printed if op.operands[0].type == i1 else self


_SELECT = _SelectSyntax(
    "%cond, %lhs, %rhs attributes : type(cond)|, type(result)|",
    _select_types,
    "%cond, %lhs, %rhs attributes : type(result)",
)

OPS = [
    amend(
        arith.ConstantOp,
        " attributes $value",
        ["result"],
        required={"value": None},
        result=type_of_property("value"),
    ),
    amend(arith.SelectOp, _SELECT, any_type=["cond", "lhs", "rhs", "result"]),
    *uniform_ops("arith"),
    *elementwise("arith", "mulsi_extended mului_extended", *_UNIFORM_SYNTAX[2], results="low high"),
    *elementwise(
        "arith",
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
        "arith",
        "scaling_extf scaling_truncf",
        "%input, %scale",
        "type(input), type(scale) to type(result)",
        "roundingmode fastmath",
    ),
]
ATTRIBUTES = list(arith.Arith.attributes)
