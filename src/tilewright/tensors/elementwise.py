"""Functions of each element, beyond the operators of `Tensor`. All broadcast, and work inside a formula."""

import math
from collections.abc import Callable
from functools import wraps

from tilewright.tensors import types
from tilewright.tensors.core import Operand, Tensor, alike, cast, pointwise, scalar
from tilewright.tensors.scope import builder
from tilewright.tensors.types import BOOL, DType


def formula(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Makes a function of scalars one op on tensors. Narrow floats are computed in f32 and rounded once."""

    @wraps(function)
    def on_tensors(*operands: Operand) -> Tensor:
        def on_scalars(*elements: Tensor) -> Tensor:
            dtype = elements[0].dtype
            result = function(*(cast(element, types.working(dtype)) for element in elements))
            return cast(result, dtype) if result.dtype == types.working(dtype) else result

        return pointwise(on_scalars, *alike(*operands))

    return on_tensors


def math_op(name: str) -> Callable[..., Tensor]:
    """The op of that name in MLIR's `math` dialect."""
    return lambda x, *others: x.apply(f"math.{name}", *others)


exp, expm1, log, log1p, sqrt, rsqrt = map(math_op, ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt"))
sin, cos, tan, tanh, erf, erfc = map(math_op, ("sin", "cos", "tan", "tanh", "erf", "erfc"))
copysign = math_op("copysign")


def _rounding(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(f"math.{name}") if x.is_float else x


floor, ceil, trunc, round_to_even, round_away = map(
    _rounding, ("floor", "ceil", "trunc", "roundeven", "round")
)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """At least one side must be a tensor, which gives the dtype."""

    def select(truth: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return Tensor(builder().select(truth.value, first.value, second.value), (), first.dtype)

    return pointwise(select, condition, *alike(if_true, if_false))


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """The same bits, as a type of the same width."""
    if types.element_of(x.dtype) == types.element_of(dtype):
        return Tensor(x.value, x.shape, dtype)
    # A boolean is a byte in memory, but one bit here.
    return cast(x, dtype) if BOOL in (x.dtype, dtype) else x.apply("arith.bitcast", dtype=dtype)


def absolute(x: Tensor) -> Tensor:
    return x if types.is_unsigned(x.dtype) else x.apply("math.absf" if x.is_float else "math.absi")


def is_nan(x: Tensor) -> Tensor:
    return x.differs(x)


@formula
def is_infinite(x: Tensor) -> Tensor:
    return absolute(x).equals(math.inf) if x.is_float else scalar(False, BOOL)


@formula
def is_finite(x: Tensor) -> Tensor:
    return absolute(x) < math.inf if x.is_float else scalar(True, BOOL)


@formula
def sign_bit(x: Tensor) -> Tensor:
    return (bitcast(x, types.integer(types.bits(x.dtype))) if x.is_float else x) < 0


@formula
def sign(x: Tensor) -> Tensor:
    """Zeros and NaN stay as they are."""
    return where(x > 0, 1, where(x < 0, -1, x))


# Unlike `maximum` and `minimum`, each is one instruction on x86. A NaN in `x` stays; one in `limit` is lost.
@formula
def at_least(x: Tensor, limit: Tensor) -> Tensor:
    return where(x < limit, limit, x) if x.is_float else x.maximum(limit)


@formula
def at_most(x: Tensor, limit: Tensor) -> Tensor:
    return where(x > limit, limit, x) if x.is_float else x.minimum(limit)


@formula
def clamp(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return at_most(at_least(x, low), high)


def _rounds_up(rest: Tensor, divisor: Tensor) -> Tensor:
    """Whether a division that left `rest` by rounding towards zero went above the floor."""
    return rest.differs(0) & ((rest < 0) ^ (divisor < 0))


@formula
def modulo(x: Tensor, divisor: Tensor) -> Tensor:
    """With the sign of the divisor, as in Python."""
    rest = x % divisor
    return where(_rounds_up(rest, divisor), rest + divisor, rest)


@formula
def floor_divide(x: Tensor, divisor: Tensor) -> Tensor:
    """As in Python: for floats, the floor of the exact quotient and not of the rounded one."""
    if not x.is_float:
        return x / divisor if types.is_unsigned(x.dtype) else x.apply("arith.floordivsi", divisor)
    rest = x % divisor
    near = (x - rest) / divisor - cast(_rounds_up(rest, divisor), x.dtype)
    whole = floor(near) + cast(near - floor(near) > 0.5, x.dtype)
    return where(divisor.equals(0), x / divisor, where(near.equals(0), copysign(near, x / divisor), whole))


@formula
def power(x: Tensor, exponent: Tensor) -> Tensor:
    """An integer to a negative power is 0, unless it is 1 or -1."""
    if x.is_float:
        return x.apply("math.powf", exponent)
    wide = types.INT64 if types.is_unsigned(x.dtype) else x.dtype
    return cast(cast(x, wide).apply("math.ipowi", cast(exponent, wide)), x.dtype)


@formula
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


@formula
def softplus(x: Tensor) -> Tensor:
    return at_least(x, 0) + log1p(exp(-absolute(x)))


@formula
def gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@formula
def gelu_by_tanh(x: Tensor) -> Tensor:
    """`(1 + tanh(u)) / 2` would cancel where `u` is very negative, and `1 / (1 + exp(-2u))` does not."""
    return x / (1 + exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


@formula
def log_add_exp(x: Tensor, y: Tensor) -> Tensor:
    # Two equal infinities have no difference.
    return x.maximum(y) + log1p(exp(where(x.equals(y), 0, -absolute(x - y))))


def next_after(x: Tensor, target: Tensor) -> Tensor:
    """The neighbour of `x` in the direction of `target`."""

    def step(x: Tensor, target: Tensor) -> Tensor:
        whole = types.integer(types.bits(x.dtype))
        moved = bitcast(x, whole) + where((target > x) ^ (x < 0), scalar(1, whole), -1)
        result = where(
            x.equals(0), copysign(bitcast(scalar(1, whole), x.dtype), target), bitcast(moved, x.dtype)
        )
        return where(is_nan(x) | is_nan(target), x + target, where(x.equals(target), target, result))

    return pointwise(step, x, target)
