"""Rules of `arith` and `math`."""

import operator
from collections.abc import Callable

from xdsl.dialects.builtin import (
    AnyFloat,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    Signedness,
    TensorType,
    UnrankedTensorType,
    VectorType,
    i1,
)
from xdsl.ir import Attribute, Operation

from tilewright.dialects.arith import FLOAT_PREDICATES, INTEGER_PREDICATES, ROUNDING_MODES
from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.linalg.structured import compatible
from tilewright.frontend.verifier.common import need, one_of, rule, same_types
from tilewright.ir.types import bit_width, element_type, shape_of
from tilewright.scalar_ops import SCALAR_OPS


def _element(type: Attribute) -> Attribute:
    return type.element_type if isinstance(type, UnrankedTensorType) else element_type(type)


def _kind(type: Attribute) -> str:
    element = None if isinstance(type, MemRefType) else _element(type)
    if isinstance(element, IntegerType) and element.signedness.data == Signedness.SIGNLESS:
        return "a signless integer"
    return (
        "an index" if isinstance(element, IndexType) else "a float" if isinstance(element, AnyFloat) else ""
    )


_FLOAT, _FIXED, _INDEX = ("a float",), ("a signless integer",), ("an index",)
_INTEGER = _FIXED + _INDEX


def _of_kind(type: Attribute, kinds: tuple[str, ...]) -> None:
    need(_kind(type) in kinds, "needs {}, but got {}", " or ".join(kinds), type)


def _same_shape(left: Attribute, right: Attribute) -> None:
    kinds = (TensorType, UnrankedTensorType, VectorType)
    alike = all(isinstance(left, kind) == isinstance(right, kind) for kind in kinds)
    need(alike and compatible(shape_of(left), shape_of(right)), "mixes the shapes of {} and {}", left, right)


def _uniform(names: str, kinds: tuple[str, ...]) -> None:
    @rule(names)
    def check(op: Operation) -> None:
        types = [*op.operand_types, *op.result_types]
        _of_kind(types[0], kinds)
        same_types(types, types[:1] * len(types), "operands and results")


for _name, _op in SCALAR_OPS.items():
    _uniform(_name, _FLOAT if _op.kind == "float" else _INTEGER)
_uniform("arith.mulsi_extended arith.mului_extended", _INTEGER)
_uniform("math.sincos math.clampf", _FLOAT)


def _cast(
    names: str,
    source: tuple[str, ...],
    target: tuple[str, ...],
    widths: Callable[[int, int], bool] | None = None,
    wanted: str = "",
) -> None:
    @rule(names, "arith")
    def check(op: Operation) -> None:
        before, after = op.operands[0].type, op.results[0].type
        _of_kind(before, source)
        _of_kind(after, target)
        _same_shape(before, after)
        need(
            not widths or widths(bit_width(_element(before)), bit_width(_element(after))),
            "needs {} than {}, but gives {}",
            wanted,
            before,
            after,
        )


_cast("extsi extui", _FIXED, _FIXED, operator.lt, "a wider type")
_cast("trunci", _FIXED, _FIXED, operator.gt, "a narrower type")
_cast("extf scaling_extf", _FLOAT, _FLOAT, operator.lt, "a wider type")
_cast("truncf scaling_truncf", _FLOAT, _FLOAT, operator.gt, "a narrower type")
_cast("convertf", _FLOAT, _FLOAT)
_cast("sitofp uitofp", _FIXED, _FLOAT)
_cast("fptosi fptoui", _FLOAT, _FIXED)
_cast("bitcast", _FIXED + _FLOAT, _FIXED + _FLOAT, operator.eq, "a type no wider or narrower")
_cast("index_cast index_castui", _INTEGER, _INTEGER)


@rule("arith.index_cast arith.index_castui")
def _index_cast(op: Operation) -> None:
    need(_kind(op.operands[0].type) != _kind(op.results[0].type), "casts between index and an integer type")


@rule("addf subf mulf divf truncf convertf scaling_truncf", "arith")
def _rounding(op: Operation) -> None:
    if "roundingmode" in op.properties:
        one_of(op.properties["roundingmode"], ROUNDING_MODES)


@rule("arith.scaling_extf arith.scaling_truncf math.fpowi")
def _second_operand(op: Operation) -> None:
    first, second = op.operand_types
    _of_kind(first, _FLOAT)
    _of_kind(second, _INTEGER if op.name == "math.fpowi" else _FLOAT)
    _same_shape(first, second)
    if op.name == "math.fpowi":
        same_types(op.result_types, [first], "a result")


@rule("arith.cmpi arith.cmpf arith.addui_extended arith.subui_extended")
@rule("isfinite isinf isnan isnormal", "math")
def _gives_booleans(op: Operation) -> None:
    *others, result = types = [*op.operand_types, *op.result_types]
    is_integer = op.name in ("arith.cmpi", "arith.addui_extended", "arith.subui_extended")
    _of_kind(types[0], _INTEGER if is_integer else _FLOAT)
    same_types(others, others[:1] * len(others), "operands")
    _same_shape(types[0], result)
    need(_element(result) == i1, "gives i1, not {}", result)
    if "predicate" in op.properties:
        one_of(op.properties["predicate"], INTEGER_PREDICATES if is_integer else FLOAT_PREDICATES)


@rule("arith.select")
def _select(op: Operation) -> None:
    condition, *choices = op.operand_types
    same_types(choices, [op.results[0].type] * 2, "operands")
    need(_element(condition) == i1, "needs a condition of i1, but got {}", condition)
    if condition != i1:
        _same_shape(condition, choices[0])


@rule("arith.constant util.unfoldable_constant")
def _constant(op: Operation) -> None:
    value = op.properties["value"]
    need(isinstance(value, IntegerAttr | FloatAttr | ArrayElementsAttr), "needs a number or dense elements")
    assert isinstance(value, IntegerAttr | FloatAttr | ArrayElementsAttr)
    same_types(op.result_types, [value.type], "a result")
