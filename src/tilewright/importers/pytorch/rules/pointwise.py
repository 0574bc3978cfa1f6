"""Ops on each element. Operands meet in the result's dtype, and narrow floats compute in f32."""

import math
import operator
from collections.abc import Callable

from tilewright.importers.pytorch.rules.table import Call, Rule, convert, rule
from tilewright.tensors import control, shapes, special, types
from tilewright.tensors import elementwise as each
from tilewright.tensors.core import Operand, Tensor, as_size, cast, pointwise, scalar
from tilewright.tensors.elementwise import absolute, at_least, at_most, exp, is_nan, where
from tilewright.tensors.types import BOOL, FLOAT64, INT32, INT64, DType

Formula = Callable[..., Tensor]


def apply(formula: Formula, dtype: DType, *operands: Operand, exact: bool = False) -> Tensor:
    """A lone number keeps the precision of the arithmetic, unless it must be `exact`ly a value of `dtype`."""
    wide = types.working(dtype)
    tensors = [scalar(operand, dtype if exact else wide) for operand in operands]

    def on_scalars(*elements: Tensor) -> Tensor:
        met = (cast(element, dtype) if exact or x.rank else element for element, x in zip(elements, tensors))
        result = formula(*(cast(element, wide) for element in met))
        return cast(result, dtype) if result.dtype == wide else result

    return pointwise(on_scalars, *tensors)


def _arithmetic(formula: Formula) -> Rule:
    return lambda call, *operands: apply(formula, call.dtype, *operands)


def _comparison(formula: Formula) -> Rule:
    return lambda call, *operands: apply(formula, call.promoted(), *operands, exact=True)


def _logical(formula: Formula) -> Rule:
    return lambda _, *operands: apply(formula, BOOL, *operands, exact=True)


def _nonzero(divisor: Tensor) -> Tensor:
    if not divisor.is_float and not divisor.array:
        control.require(divisor.differs(0), "integer division by zero")
    return divisor


def _hypotenuse(x: Tensor, y: Tensor) -> Tensor:
    large, small = absolute(x).maximum(absolute(y)), absolute(x).minimum(absolute(y))
    ratio = where(large.equals(0), 0, small / large)
    return where(each.is_infinite(x) | each.is_infinite(y), math.inf, large * each.sqrt(1 + ratio * ratio))


def _common_divisor(x: Tensor, y: Tensor) -> Tensor:
    start = [absolute(x), absolute(y)]
    return control.repeat_while(
        lambda pair: pair[1].differs(0), start, lambda pair: [pair[1], pair[0] % pair[1]]
    )[0]


def _bessel(scaled: Formula) -> Formula:
    return lambda x: cast(scaled(wide := cast(x, FLOAT64)) * exp(absolute(wide)), x.dtype)


def _polynomial(first: Formula, step: Formula, shifted: bool = False) -> Formula:
    """Builds degree `n` from degree 1 and `step(x, k, the one of degree k - 1, the one of degree k)`."""

    def formula(x: Tensor, n: Tensor) -> Tensor:
        x, degree = 2 * x - 1 if shifted else x, cast(n, INT64)
        pair = control.repeat(
            as_size(degree),
            [scalar(1, x.dtype), first(x)],
            lambda k, pair: [pair[1], step(x, scalar(k + 1, x.dtype), *pair)],
        )
        return where(degree < 0, 0, pair[0])

    return formula


_CHEBYSHEV: dict[str, Formula] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
_MATH = (
    "acos acosh asin asinh atan atan2 atanh copysign cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 "
    "rsqrt sin sinh sqrt tan tanh"
)
_ARITHMETIC: dict[str, Formula] = {
    **{name: each.math_op(name) for name in _MATH.split()},
    "abs": absolute,
    "neg": operator.neg,
    "ceil": each.ceil,
    "floor": each.floor,
    "trunc": each.trunc,
    "round.default": each.round_to_even,
    "reciprocal": lambda x: 1 / x,
    "sign sgn": lambda x: x if x.dtype == BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "angle": lambda x: where(x < 0, math.pi, where(is_nan(x), x, 0)),
    "mul": operator.mul,
    "prims::fma": lambda x, y, z: x * y + z,
    "div.Tensor div.Scalar true_divide": operator.truediv,
    "floor_divide": lambda x, y: each.floor_divide(x, _nonzero(y)),
    "fmod": lambda x, y: x % _nonzero(y),
    "remainder": lambda x, y: each.modulo(x, _nonzero(y)),
    "pow": each.power,
    "maximum": Tensor.maximum,
    "minimum": Tensor.minimum,
    "fmax": Tensor.larger_number,
    "fmin": Tensor.smaller_number,
    "hypot": _hypotenuse,
    "logaddexp": each.log_add_exp,
    "gcd": _common_divisor,
    "lcm": lambda x, y: absolute(x / _common_divisor(x, y) * y),
    "bitwise_not": operator.invert,
    "bitwise_and __and__": operator.and_,
    "bitwise_or __or__": operator.or_,
    "bitwise_xor __xor__": operator.xor,
    "bitwise_left_shift __lshift__": operator.lshift,
    "bitwise_right_shift __rshift__": operator.rshift,
    "relu": lambda x: at_least(x, 0),
    "sigmoid": each.sigmoid,
    "silu": lambda x: x / (1 + exp(-x)),
    "hardtanh": each.clamp,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x * scale, each.expm1(x * inner) * (alpha * scale)),
    "threshold_backward": lambda gradient, x, threshold: where(x <= threshold, 0, gradient),
    "lgamma": special.log_gamma,
    "digamma": special.digamma,
    "polygamma": special.polygamma,
    "special_zeta": special.zeta,
    "erfinv": special.inverse_erf,
    "special_ndtri": special.inverse_normal,
    "special_erfcx": special.erfcx,
    "special_i0e": special.scaled_bessel_i0,
    "special_i1e": special.scaled_bessel_i1,
    "i0 special_modified_bessel_i0": _bessel(special.scaled_bessel_i0),
    "special_i1 special_modified_bessel_i1": _bessel(special.scaled_bessel_i1),
    "special_spherical_bessel_j0": lambda x: where(
        x.equals(0), 1, where(each.is_infinite(x), 0, each.sin(x) / x)
    ),
    "special_hermite_polynomial_h": _polynomial(lambda x: 2 * x, lambda x, k, p, q: 2 * (x * q - k * p)),
    "special_hermite_polynomial_he": _polynomial(lambda x: x, lambda x, k, p, q: x * q - k * p),
    "special_laguerre_polynomial_l": _polynomial(
        lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1)
    ),
    "special_legendre_polynomial_p": _polynomial(
        lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)
    ),
    **{
        f"special_{prefix}chebyshev_polynomial_{kind}": _polynomial(
            first, lambda x, _, p, q: 2 * x * q - p, shifted=bool(prefix)
        )
        for kind, first in _CHEBYSHEV.items()
        for prefix in ("", "shifted_")
    },
}
_COMPARISONS: dict[str, Formula] = {
    "eq": Tensor.equals,
    "ne": Tensor.differs,
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_LOGICAL: dict[str, Formula] = {
    "logical_not": operator.invert,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
}
for _table, _kind in ((_ARITHMETIC, _arithmetic), (_COMPARISONS, _comparison), (_LOGICAL, _logical)):
    for _names, _formula in _table.items():
        rule(_names)(_kind(_formula))

rule("isnan")(lambda _, x: is_nan(x))
rule("isinf")(lambda _, x: each.is_infinite(x))
rule("signbit")(lambda _, x: each.sign_bit(x))
rule("nextafter")(lambda call, x, y: each.next_after(cast(x, call.dtype), cast(y, call.dtype)))
rule("gelu")(lambda _, x, approximate: (each.gelu_by_tanh if approximate == "tanh" else each.gelu)(x))
rule("_to_copy prims::convert_element_type")(lambda call, x, *_: convert(x, call.dtype))
rule("copy")(lambda call, _, source, *__: shapes.broadcast_to(convert(source, call.dtype), call.shape))
rule("where.self")(lambda call, mask, x, y: where(cast(mask, BOOL), cast(x, call.dtype), cast(y, call.dtype)))
rule("masked_fill")(lambda call, x, mask, value: where(mask, convert(value, call.dtype), x))


def _scaled(formula: Formula) -> Rule:
    def lower(call: Call, x: Operand, y: Operand, alpha: Operand) -> Tensor:
        if alpha == 1:
            return apply(formula, call.dtype, x, y)
        return apply(lambda x, y, alpha: formula(x, y * alpha), call.dtype, x, y, alpha)

    return lower


rule("add")(_scaled(operator.add))
rule("sub")(_scaled(operator.sub))
rule("rsub")(lambda call, x, y, alpha: _scaled(operator.sub)(call, y, x, alpha))


@rule("div.Tensor_mode div.Scalar_mode")
def _divide(call: Call, x: Operand, y: Operand, mode: str | None) -> Tensor:
    if mode == "floor":
        return apply(_ARITHMETIC["floor_divide"], call.dtype, x, y)
    quotient = apply(lambda x, y: x / _nonzero(y), call.dtype, x, y)
    return each.trunc(quotient) if mode == "trunc" else quotient


@rule("pow.Tensor_Scalar")
def _power(call: Call, x: Tensor, exponent: Operand) -> Tensor:
    """PyTorch takes roots here, which differ from the power at minus zero and minus infinity."""
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return apply(each.sqrt if exponent > 0 else each.rsqrt, call.dtype, x)
    return apply(each.power, call.dtype, x, exponent)


@rule("clamp")
def _clamp(call: Call, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    for limit, plain, careful in ((low, at_least, Tensor.maximum), (high, at_most, Tensor.minimum)):
        if limit is not None:
            is_number = isinstance(limit, int | float) and not math.isnan(limit)
            x = apply(plain if is_number else careful, call.dtype, x, limit, exact=True)
    return x


@rule("round.decimals")
def _round(call: Call, x: Tensor, decimals: int) -> Tensor:
    there, back = (operator.mul, operator.truediv) if decimals >= 0 else (operator.truediv, operator.mul)
    return apply(
        lambda x, unit: back(each.round_to_even(there(x, unit)), unit), call.dtype, x, 10.0 ** abs(decimals)
    )


@rule("frexp")
def _split_float(_: Call, x: Tensor) -> list[Tensor]:
    # Scaled up, a subnormal number has an exponent to read.
    wide = cast(x, FLOAT64)
    is_tiny, is_plain = absolute(wide) < 1e-300, each.is_finite(wide) & wide.differs(0)
    bits = each.bitcast(where(is_tiny, wide * 2.0**64, wide), INT64)
    exponent = ((bits >> 52) & 2047) - where(is_tiny, scalar(1022 + 64), 1022)
    fraction = each.bitcast((bits & ~(2047 << 52)) | (1022 << 52), FLOAT64)
    return [where(is_plain, fraction, wide), cast(where(is_plain, exponent, 0), INT32)]
