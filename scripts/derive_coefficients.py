"""Derives the minimax approximations of the inline math, by the Remez exchange.

python scripts/derive_coefficients.py > src/tilewright/codegen/legalize/math/coefficients.py
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import mpmath as mp
import numpy as np

mp.mp.dps = 80
GRID = 500
EXCHANGES = 8

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """Asks for the P/Q that makes `weight * (P/Q - target)` smallest from `low` to `high`."""

    name: str
    meaning: str
    target: Function
    weight: Function
    low: float
    high: float
    terms: dict[int, int]
    """How many coefficients P has, for each width of float."""
    denominator_terms: int = 1
    """Q(0) is 1."""


def evaluate(coefficients, x):
    return mp.polyval(coefficients[::-1], x)


def remez(samples, terms, denominator_terms, fixed):
    """P, Q and the largest weighted error. P starts with the coefficients `fixed`."""
    free = terms - len(fixed)
    count = free + denominator_terms

    def fit(points, q, levelled):
        """The error times Q is not linear in the unknowns, so `q` is that of the round before."""
        rows, values = [], []
        for i, (x, y, weight) in enumerate(points):
            scale = weight / evaluate(q, x)
            row = [x**k for k in range(len(fixed), terms)] + [-y * x**k for k in range(1, denominator_terms)]
            rows.append([scale * entry for entry in row] + [(-1) ** i] * levelled)
            values.append(scale * (y - evaluate(fixed, x)))
        solution = list(mp.lu_solve(rows, values))
        return fixed + solution[:free], [1, *solution[free : count - 1]]

    # Least squares comes close enough for the exchange to converge.
    q = [1]
    for _ in range(EXCHANGES if denominator_terms > 1 else 1):
        p, q = fit(samples[2::5], q, levelled=False)
    for _ in range(EXCHANGES):
        errors = [weight * (evaluate(p, x) / evaluate(q, x) - y) for x, y, weight in samples]
        runs = groupby(zip(errors, samples), key=lambda pair: pair[0] > 0)
        peaks = [max(run, key=lambda pair: abs(pair[0])) for _, run in runs]
        while len(peaks) > count:
            peaks.pop(0 if abs(peaks[0][0]) < abs(peaks[-1][0]) else -1)
        p, q = fit([sample for _, sample in peaks], q, levelled=True)
    return p, q, max(map(abs, errors))


def solve(fit, bits):
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle - radius * mp.cospi((i + mp.mpf(0.5)) / GRID) for i in range(GRID)]
    samples = [(x, fit.target(x), abs(fit.weight(x))) for x in grid]
    # A quotient is exact at 0 to working precision, so that tiny arguments lose nothing.
    fixed = [mp.mpf(float(np.float32(fit.target(mp.mpf(1e-40)))))] if fit.denominator_terms > 1 else []
    return remez(samples, fit.terms[bits], fit.denominator_terms, fixed)


def odd_tail(name, function, high, terms):
    """For a function that is x + x^3 P(x^2)."""
    return Fit(
        name.upper(),
        f"{name}(x) = x + x^3 P(x^2) for |x| <= {high:.4g}",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        high**2,
        terms,
    )


def odd_quotient(name, function, high, terms, denominator_terms):
    return Fit(
        f"{name.upper()}_QUOTIENT",
        f"{name}(x) = x P(x^2) / Q(x^2) for |x| <= {high}",
        lambda z: function(mp.sqrt(z)) / mp.sqrt(z),
        lambda z: mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        high**2,
        {32: terms},
        denominator_terms,
    )


def log_ratio(z):
    """log((1 + s) / (1 - s)) / s, where z is s^2."""
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def scaled_erfc(t):
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r^2 P(r) for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.exp(r),
        -0.3467,
        0.3467,
        {32: 5, 64: 10},
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2) for |s| <= 3 - sqrt(8)",
        lambda z: (log_ratio(z) - 2) / z,
        lambda z: z / 2,
        0,
        0.02944,
        {32: 3, 64: 7},
    ),
    Fit(
        "LOG_TAIL",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2) for |s| <= 3 - sqrt(8)",
        lambda z: (log_ratio(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        0,
        0.02944,
        {64: 8},
    ),
    odd_tail("sin", mp.sin, 0.7854, {32: 3, 64: 6}),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2) for |x| <= pi / 4",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        0.7854**2,
        {32: 4, 64: 7},
    ),
    odd_tail("atan", mp.atan, 1, {32: 8, 64: 20}),
    odd_tail("sinh", mp.sinh, 1, {32: 3, 64: 7}),
    odd_quotient("tanh", mp.tanh, 9, 5, 5),
    odd_quotient("erf", mp.erf, 3.92, 6, 6),
    Fit(
        "ERF",
        "erf(x) = x + x P(x^2) for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0,
        1,
        {64: 12},
    ),
    Fit(
        "ERFC",
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + P((x - 3) / (x + 3)) for 0 <= x <= 28",
        lambda t: scaled_erfc(t) - 1,
        lambda t: 1 / scaled_erfc(t),
        -1,
        25 / 31,
        {32: 11, 64: 24},
    ),
]


def literal(coefficients, bits):
    numbers = [str(np.dtype(f"float{bits}").type(float(c))) for c in coefficients]
    lines = [", ".join(numbers[i : i + 4]) for i in range(0, len(numbers), 4)]
    return "(\n" + "".join(f"        {line},\n" for line in lines) + "    )"


def main():
    print('"""Minimax coefficients, lowest power first, for each width of float.\n')
    print('Written by scripts/derive_coefficients.py. Errors are relative, before rounding.\n"""\n')
    print("# fmt: off")
    for fit in FITS:
        print(f"\n# {fit.meaning}\n{fit.name} = {{")
        for bits in fit.terms:
            p, q, error = solve(fit, bits)
            print(f"    # error 2^{float(mp.log(error, 2)):.1f}")
            value = literal(p, bits) if len(q) == 1 else f"({literal(p, bits)}, {literal(q, bits)})"
            print(f"    {bits}: {value},")
        print("}")


if __name__ == "__main__":
    main()
