"""IREE's `check` dialect: what a test program expects of its values."""

from xdsl.dialects.builtin import FloatAttr, f32

from tilewright.dialects.syntax.codecs import Float
from tilewright.dialects.syntax.define import Deferred, define
from tilewright.dialects.syntax.template import Parsed, same_as


def _rename_tolerance(parsed: Parsed) -> None:
    """Older releases give `atol` as `tolerance`, or as a bare number."""
    if "tolerance" in parsed.named:
        parsed.named["atol"] = parsed.named.pop("tolerance")


def _comparisons(suffix: str, field: str, expected: str) -> list[Deferred]:
    """For `expect_almost_eq`, elements agree when `|lhs - rhs| <= atol + rtol * |rhs|`."""
    tolerances = "|, atol $atol||, rtol $rtol||, tolerance $tolerance||, $tolerance|"
    return [
        define(
            f"check.expect_eq{suffix}",
            f"lhs:tensor {field}",
            f"(%lhs, {expected}) attributes : type(lhs)",
            rhs=same_as("lhs"),
        ),
        define(
            f"check.expect_almost_eq{suffix}",
            f"lhs:tensor {field} $atol:float $rtol:float",
            f"(%lhs, {expected}{tolerances}) attributes : type(lhs)",
            defaults={"atol": FloatAttr(1e-4, f32), "rtol": FloatAttr(0.0, f32)},
            complete=_rename_tolerance,
            rhs=same_as("lhs"),
            **dict.fromkeys(("atol", "rtol", "tolerance"), Float()),
        ),
    ]


_ONE_OPERAND = "(%operand) attributes : type(operand)"

OPS = [
    define("check.expect_true", "operand:integer", _ONE_OPERAND),
    define("check.expect_false", "operand:integer", _ONE_OPERAND),
    define("check.expect_all_true", "operand:tensor", _ONE_OPERAND),
    *_comparisons("", "rhs:tensor", "%rhs"),
    *_comparisons("_const", "$value:elements", "$value"),
]
