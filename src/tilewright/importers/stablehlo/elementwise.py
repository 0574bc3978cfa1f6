"""Rules for the ops that work on each element."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import ml_dtypes

from tilewright.errors import Error
from tilewright.importers.stablehlo.rules import RULES, Op, rule
from tilewright.tensors import complex, shapes, sizes, special, types
from tilewright.tensors import elementwise as real
from tilewright.tensors.complex import Complex, Numeric
from tilewright.tensors.core import Tensor, cast, compute, conform, scalar
from tilewright.tensors.elementwise import bitcast, math_op, where
from tilewright.tensors.scope import Unsupported, builder
from tilewright.tensors.types import DType

_Formula = Callable[..., Any]


def _aligned(*operands: Numeric) -> list[Any]:
    """With one shape. Those of rank 0 become scalars, which need no dispatch."""
    if len({x.rank for x in operands}) > 1:
        raise Error("its operands must have one shape")
    shape = operands[0].shape
    return [complex.each(lambda x: conform(x, shape) if shape else x[()], x) for x in operands]


def _elementwise(on_reals: _Formula | None, on_complexes: _Formula | None = None) -> _Formula:
    def apply(op: Op, *operands: Numeric) -> Any:
        if len({x.dtype for x in operands}) > 1:
            raise Error("its operands must have one element type")
        formula = on_complexes if isinstance(operands[0], Complex) else on_reals
        if formula is None:
            raise Unsupported(f"it is not defined for {operands[0].dtype}")
        return complex.pointwise(formula, *_aligned(*operands))

    return apply


def _divide(x: Tensor, y: Tensor) -> Tensor:
    """An integer divided by zero is left open, so this is what XLA gives."""
    return x / y if x.is_float else where(y.equals(0), -1, x / y)


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    return x % y if x.is_float else where(y.equals(0), x, x % y)


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.kind == "u" and x.dtype.itemsize == 8:  # powers repeat long before the exponent's top bit
        exponent = where(exponent >= 2**62, exponent & (2**62 - 1) | 2**62, exponent)
    return real.power(x, exponent)


def _high_product(x: Tensor, y: Tensor) -> Tensor:
    name = f"arith.mul{'u' if types.is_unsigned(x.dtype) else 's'}i_extended"
    return Tensor(builder().op(name, [x.value, y.value], [x.value.type] * 2).results[1], (), x.dtype)


def _is_less(x: Complex, y: Complex, or_equal: bool = False) -> Tensor:
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""
    ties = x.imaginary <= y.imaginary if or_equal else x.imaginary < y.imaginary
    return (x.real < y.real) | (x.real.equals(y.real) & ties)


def total_order(x: Tensor) -> Tensor:
    """An integer that orders floats as -NaN, -inf, ..., -0, +0, ..., inf, NaN."""
    if not x.is_float:
        return x
    x = x if types.bits(x.dtype) >= 8 and "u" not in x.dtype.name else cast(x, types.FLOAT32)
    bits = bitcast(x, types.integer(types.bits(x.dtype)))
    return where(bits < 0, bits ^ types.extremes(bits.dtype)[1], bits)


def _same(x: Numeric) -> Numeric:
    return x


def _either(function: _Formula) -> tuple[_Formula, _Formula]:
    return function, function


def _arith(name: str) -> _Formula:
    return lambda x, y: x.apply(f"arith.{name}", y)


_FUNCTIONS: dict[str, tuple[_Formula | None, _Formula | None]] = {
    "abs": (real.absolute, complex.absolute),
    "add": _either(operator.add),
    "and": (operator.and_, None),
    "atan2": (math_op("atan2"), complex.atan2),
    "cbrt": (math_op("cbrt"), complex.cbrt),
    "ceil": (real.ceil, None),
    "complex": (Complex, None),
    "cosine": (real.cos, complex.cos),
    "count_leading_zeros": (math_op("ctlz"), None),
    "divide": (_divide, complex.divide),
    "exponential": (real.exp, complex.exp),
    "exponential_minus_one": (real.expm1, complex.expm1),
    "floor": (real.floor, None),
    "imag": (lambda x: scalar(0, x.dtype), lambda z: z.imaginary),
    "is_finite": (real.is_finite, None),
    "log": (real.log, complex.log),
    "log_plus_one": (real.log1p, complex.log1p),
    "logistic": (real.sigmoid, complex.sigmoid),
    "maximum": (Tensor.maximum, lambda x, y: complex.where(_is_less(y, x), x, y)),
    "minimum": (Tensor.minimum, lambda x, y: complex.where(_is_less(x, y), x, y)),
    "multiply": _either(operator.mul),
    "negate": _either(operator.neg),
    "not": (operator.invert, None),
    "or": (operator.or_, None),
    "popcnt": (math_op("ctpop"), None),
    "power": (_power, complex.power),
    "real": (_same, lambda z: z.real),
    "remainder": (_remainder, None),
    "round_nearest_afz": (real.round_away, None),
    "round_nearest_even": (real.round_to_even, None),
    "rsqrt": (real.rsqrt, complex.rsqrt),
    "shift_left": (operator.lshift, None),
    "shift_right_arithmetic": (_arith("shrsi"), None),
    "shift_right_logical": (_arith("shrui"), None),
    "sign": (real.sign, complex.sign),
    "sine": (real.sin, complex.sin),
    "sqrt": (real.sqrt, complex.sqrt),
    "subtract": _either(operator.sub),
    "tan chlo.tan @mhlo.tan": (real.tan, complex.tan),
    "tanh": (real.tanh, complex.tanh),
    "xor": (operator.xor, None),
    **{
        f"chlo.{name}": (math_op(name), getattr(complex, name))
        for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh")
    },
    "chlo.bessel_i1e": (special.scaled_bessel_i1, None),
    "chlo.conj": _either(complex.conjugate),
    "chlo.digamma": (special.digamma, None),
    "chlo.erf @mhlo.erf": (real.erf, None),
    "chlo.erf_inv": (special.inverse_erf, None),
    "chlo.erfc": (real.erfc, None),
    "chlo.is_inf": (real.is_infinite, None),
    "chlo.is_neg_inf": (lambda x: real.is_infinite(x) & (x < 0), None),
    "chlo.is_pos_inf": (lambda x: real.is_infinite(x) & (x > 0), None),
    "chlo.lgamma": (special.log_gamma, None),
    "chlo.mulhi": (_high_product, None),
    "chlo.next_after": (real.next_after, None),
    "chlo.polygamma": (special.polygamma, None),
    "chlo.square": _either(lambda x: x * x),
    "chlo.zeta": (special.zeta, None),
}
for _names, _formulas in _FUNCTIONS.items():
    rule(_names)(_elementwise(*_formulas))

_ON_REALS: dict[str, _Formula] = {
    **{name.upper(): getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "EQ": Tensor.equals,
    "NE": Tensor.differs,
}
_ON_COMPLEXES: dict[str, _Formula] = {
    "EQ": Complex.equals,
    "NE": lambda x, y: ~x.equals(y),
    "LT": _is_less,
    "LE": partial(_is_less, or_equal=True),
    "GT": lambda x, y: _is_less(y, x),
    "GE": lambda x, y: _is_less(y, x, or_equal=True),
}


@rule("compare")
def _compare(op: Op, x: Numeric, y: Numeric) -> Any:
    direction, key = (
        op["comparison_direction"],
        total_order if op.get("compare_type") == "TOTALORDER" else _same,
    )
    return _elementwise(lambda a, b: _ON_REALS[direction](key(a), key(b)), _ON_COMPLEXES[direction])(op, x, y)


def _stretched(x: Numeric, like: Numeric) -> Any:
    """For an operand that may have rank 0 whatever the others have."""
    return _aligned(like, x)[1] if x.rank else _aligned(x)[0]


@rule("select")
def _select(op: Op, condition: Tensor, if_true: Numeric, if_false: Numeric) -> Any:
    return complex.where(_stretched(condition, if_true), *_aligned(if_true, if_false))


@rule("clamp")
def _clamp(op: Op, low: Numeric, x: Numeric, high: Numeric) -> Any:
    larger, smaller = (_FUNCTIONS[name][isinstance(x, Complex)] for name in ("maximum", "minimum"))
    assert larger and smaller
    operands = _stretched(low, x), *_aligned(x), _stretched(high, x)
    return complex.pointwise(lambda a, b, c: smaller(larger(a, b), c), *operands)


@rule("convert")
def _convert(op: Op, x: Numeric) -> Any:
    return complex.cast(_aligned(x)[0], op.dtype)


def _bits_type(dtype: DType) -> DType:
    return dtype if dtype == types.BOOL else types.integer(types.bits(dtype), unsigned=True)


@rule("bitcast_convert")
def _bitcast(op: Op, x: Numeric) -> Numeric:
    """A wider element holds the narrower ones of a last dimension, the first in its low bits."""
    if x.dtype == op.dtype:
        return x
    if isinstance(x, Complex) or op.dtype.kind == "c":
        raise Unsupported("it is not supported between complex types")
    before, after = types.bits(x.dtype), types.bits(op.dtype)
    if before == after:
        return bitcast(x, op.dtype)
    source, target = bitcast(x, _bits_type(x.dtype)), _bits_type(op.dtype)

    def piece(*at: sizes.Size) -> Tensor:
        return cast(source[at[:-1]] >> scalar(at[-1] * after, source.dtype) & (1 << after) - 1, target)

    def whole(*at: sizes.Size) -> Tensor:
        return reduce(
            operator.or_, (cast(source[[*at, k]], target) << k * before for k in range(after // before))
        )

    if before > after:
        return bitcast(compute([*x.shape, before // after], piece), op.dtype)
    sizes.require_equal(x.shape[-1], after // before, "the last dimension must hold one wider element")
    return bitcast(compute(x.shape[:-1], whole), op.dtype)


@rule("reduce_precision")
def _reduce_precision(op: Op, x: Tensor) -> Any:
    """Rounds to even, and takes what the exponent cannot hold to infinity or zero."""
    stated = op.get("format") or f"e{op['exponent_bits']}m{op['mantissa_bits']}"
    exponent_bits, mantissa_bits = map(int, stated[1:].split("m"))

    def rounded(element: Tensor) -> Tensor:
        own, wide = ml_dtypes.finfo(x.dtype), cast(element, types.working(x.dtype))
        result = wide
        if mantissa_bits < own.nmant:
            bits, dropped = (
                bitcast(wide, _bits_type(wide.dtype)),
                ml_dtypes.finfo(wide.dtype).nmant - mantissa_bits,
            )
            bits = bits + ((bits >> dropped & 1) + ((1 << dropped - 1) - 1)) >> dropped << dropped
            result = bitcast(bits, wide.dtype)
        if exponent_bits < own.nexp:
            size, bias = real.absolute(result), (1 << exponent_bits - 1) - 1
            size = where(size >= 2.0 ** (bias + 1), math.inf, where(size < 2.0 ** (1 - bias), 0, size))
            result = real.copysign(size, wide)
        return where(real.is_nan(element), element, cast(result, x.dtype))

    return complex.pointwise(rounded, x)


@rule("map")
def _map(op: Op, *operands: Numeric) -> Any:
    return complex.pointwise(
        lambda *elements: op.formula(op.node.regions[0])(*elements)[0], *_aligned(*operands)
    )


def _broadcasting(plain: _Formula) -> _Formula:
    """CHLO's form of a binary op. `broadcast_dimensions` place the operand of lower rank."""

    def apply(op: Op, *operands: Numeric) -> Any:
        rank, axes = max(x.rank for x in operands), op.numbers("broadcast_dimensions")

        def placed(x: Tensor) -> Tensor:
            own = dict(zip(axes, x.shape, strict=True)) if axes and x.rank < rank else None
            return x if own is None else shapes.reshape(x, [own.get(axis, 1) for axis in range(rank)])

        tensors = shapes.broadcast(*map(placed, complex.parts(*operands)))
        return plain(op, *complex.regrouped(tensors, operands))

    return apply


for _name in (
    *(
        "add",
        "and",
        "atan2",
        "compare",
        "complex",
        "divide",
        "maximum",
        "minimum",
        "multiply",
        "next_after",
        "or",
    ),
    *(
        "polygamma",
        "power",
        "remainder",
        "select",
        "shift_left",
        "shift_right_arithmetic",
        "shift_right_logical",
    ),
    *("subtract", "xor", "zeta"),
):
    rule(f"chlo.broadcast_{_name}")(_broadcasting(RULES.get(f"chlo.{_name}") or RULES[f"stablehlo.{_name}"]))
