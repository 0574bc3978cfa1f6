"""The error of each math op in ULP. Run as a program, it prints the table of docs/numerics.md.

PYTHONPATH=tests python -m numerics.accuracy [CPU...]
"""

import math
import sys

import ml_dtypes
import mpmath
import numpy as np
from numerics.elementwise import Kernel, compile_kernels, every_value

from tilewright.elements import FLOATS


def _error_function(name):
    def precisely(x):
        if not 0 < abs(x) < 30:
            return np.longdouble(getattr(math, name)(x))
        with mpmath.workprec(80):
            return np.longdouble(str(getattr(mpmath, name)(float(x))))

    return lambda x: np.vectorize(getattr(math, name) if x.dtype == np.float64 else precisely)(x)


# The exact function, and the error that is promised for f32 and for f64.
FUNCTIONS = {
    "exp": (np.exp, 3.5, 1.5),
    "exp2": (np.exp2, 1.5, 1.5),
    "expm1": (np.expm1, 2.5, 2.5),
    "log": (np.log, 1.5, 2),
    "log2": (np.log2, 2, 2),
    "log10": (np.log10, 0.51, 0.51),
    "log1p": (np.log1p, 2, 2),
    "powf": (np.power, 0.51, 1),
    "sqrt": (np.sqrt, 0.5, 0.5),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5, 1.5),
    "cbrt": (np.cbrt, 1, 1),
    "sin": (np.sin, 2, 2),
    "cos": (np.cos, 2, 2),
    "tan": (np.tan, 4, 4),
    "asin": (np.arcsin, 3, 3),
    "acos": (np.arccos, 3, 3),
    "atan": (np.arctan, 2.5, 2.5),
    "atan2": (np.arctan2, 3, 3),
    "sinh": (np.sinh, 2.5, 2.5),
    "cosh": (np.cosh, 2, 2),
    "tanh": (np.tanh, 7, 3),
    "asinh": (np.arcsinh, 3, 3),
    "acosh": (np.arccosh, 3, 3),
    "atanh": (np.arctanh, 3, 3),
    "erf": (_error_function("erf"), 8, 2),
    "erfc": (_error_function("erfc"), 7, 6),
}
BINARY = ("powf", "atan2")


def kernel(name, type):
    return Kernel.of(f"math.{name}", type, 2 if name in BINARY else 1)


def edge_values(type):
    info = ml_dtypes.finfo(FLOATS[type])
    ends = [0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan, 1 - info.epsneg]
    values = np.array([*ends, 1 + info.eps, 0.5, 1, 1.5, 2, 2.5, 3, 10, 1001], np.float64)
    return np.concatenate([values, -values]).astype(FLOATS[type])


def samples(type, count, seed=0):
    """Every value of a narrow float. Else edges, random bits, and the ranges where functions change most."""
    dtype, random = FLOATS[type], np.random.default_rng(seed)
    if dtype.itemsize < 4:
        return every_value(type)
    reach = 1.2 * math.log(np.finfo(dtype).max)
    spreads = [random.uniform(-end, end, count // 8) for end in (1, 4, 12, reach)]
    near_one = 1 + random.normal(size=count // 8) * 2 ** random.uniform(-24, 0, count // 8)
    near_axes = np.rint(2 ** random.uniform(0, 24, count // 8)) * (np.pi / 2)
    # The f64 that lies closest to a multiple of pi/2.
    hardest = [6381956970095103 * 2.0**797] if type == "f64" else []
    chosen = np.concatenate([*spreads, near_one, near_axes, hardest]).astype(dtype)
    return np.concatenate(
        [edge_values(type), chosen, np.frombuffer(random.bytes(count // 4 * dtype.itemsize), dtype)]
    )


@np.errstate(all="ignore")
def arguments(name, type, count):
    x = samples(type, count // 20 if type == "f64" and name.startswith("erf") else count)
    if name not in BINARY:
        return [x]
    edges = edge_values(type) if x.itemsize > 1 else x
    left, right = (grid.ravel() for grid in np.meshgrid(edges, edges))
    y = np.random.default_rng(1).permutation(x)
    # Exponents that spread a power over the whole range of the type.
    spread = (
        np.linspace(-1.1, 1.1, len(x)) * math.log(ml_dtypes.finfo(x.dtype).max) / np.log(abs(x.astype(float)))
    )
    seconds = [right, y, np.rint(y.astype(float)).astype(x.dtype), spread.astype(x.dtype)]
    return [np.concatenate([left, x, x, abs(x)]), np.concatenate(seconds)]


@np.errstate(all="ignore")
def ulp_errors(actual, function, inputs):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    wide = np.longdouble if actual.dtype == np.float64 else np.float64
    exact = function(*(x.astype(wide) + wide(-0.0) for x in inputs))  # The sum quiets signalling NaNs.
    info = ml_dtypes.finfo(actual.dtype)
    rounded, found = exact.astype(actual.dtype).astype(wide), actual.astype(wide)
    # Infinity stands one step past the largest number.
    beyond = np.ldexp(wide(1), info.maxexp)
    exponent = np.clip(
        np.where(exact == 0, info.minexp, np.frexp(exact)[1] - 1), info.minexp, info.maxexp - 1
    )
    errors = abs(np.clip(found, -beyond, beyond) - np.clip(exact, -beyond, beyond))
    errors = errors / np.ldexp(wide(1), exponent - info.nmant)
    is_special = ~np.isfinite(exact) | (exact == 0) | np.isnan(found)
    is_right = (found == rounded) & (np.signbit(found) == np.signbit(rounded)) | np.isnan(found) & np.isnan(
        rounded
    )
    is_right |= np.isnan(exact) & (found == rounded)  # A type without NaN has a zero instead.
    is_saturated = is_right & (abs(exact) > wide(info.max))
    return np.where(is_special | is_saturated, np.where(is_right, 0, np.inf), errors).astype(np.float64)


def worst_error(run, name, type, count):
    """The largest error found, and the arguments that have it."""
    inputs = arguments(name, type, count)
    errors = ulp_errors(run(*inputs), FUNCTIONS[name][0], inputs)
    return errors.max(), [x[errors.argmax()] for x in inputs]


def main(cpus):
    small = [type for type in FLOATS if FLOATS[type].itemsize == 1 and type != "f8E8M0FNU"]
    columns = [["f64"], ["f32"], ["f16"], ["bf16"], small]
    print("| Op | f64 | f64 bound | f32 | f32 bound | f16 | bf16 | f8, f6, f4 |\n" + "|---" * 8 + "|")
    for name, (_, bound32, bound64) in FUNCTIONS.items():
        kernels = {type: kernel(name, type) for types in columns for type in types}
        builds = [compile_kernels(kernels, cpu) for cpu in cpus]
        cells = [
            f"{max(worst_error(runs[type], name, type, 1_000_000)[0] for runs in builds for type in types):.2f}"
            for types in columns
        ]
        print(
            f"| `{name}` | {cells[0]} | {bound64} | {cells[1]} | {bound32} | {' | '.join(cells[2:])} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["host"])
