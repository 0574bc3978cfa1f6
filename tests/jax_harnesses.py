"""Runs JAX's own test harnesses, one for each primitive, shape and type, against `jax.jit`.

    python tests/jax_harnesses.py [--target reference] [--per-group 4] [--seed 0] [REGEX]

They are the programs that StableHLO's `testdata` was made from. It needs `absl-py`. A refusal that names a
custom call is counted apart; any other error, or a wrong result, makes the exit status 1.
"""

import argparse
import random
import re
import sys
from collections import Counter, defaultdict

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

import tilewright

jax.config.update("jax_enable_x64", True)

from jax._src.internal_test_util import test_harnesses  # noqa: E402

EPSILONS = {2: 4, 4: 1024, 8: 4096, 16: 4096}
"""By the bytes of an element, relative to the largest one. XLA's own special functions need the wide ones."""
UNSPECIFIED = ("rng_uniform", "approx_top_k")
"""The generator of the first, and the order of ties in the second."""


def difference(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
    if not jnp.issubdtype(expected.dtype, jnp.inexact):
        return None if (actual == expected).all() else f"{actual.ravel()[:8]} for {expected.ravel()[:8]}"
    bytes = expected.real.itemsize
    allowed = EPSILONS.get(bytes, 0) * float(ml_dtypes.finfo(expected.dtype).eps)
    actual, expected = (
        np.stack([x.real, x.imag]).astype(float) for x in (actual.astype(complex), expected.astype(complex))
    )
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    wrong = ~np.isclose(actual, expected, allowed, allowed * min(scale, 100), equal_nan=True)
    return f"{actual[wrong][:4]} for {expected[wrong][:4]}" if wrong.any() else None


def plain(x):
    return np.asarray(jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x)


def outcome(harness, target):
    try:
        arguments = harness.dyn_args_maker(np.random.RandomState(0))
        lowered = jax.jit(harness.dyn_fun).lower(*arguments)
        expected = [*map(plain, jax.tree.leaves(lowered.compile()(*arguments)))]
    except Exception:
        return "not run by JAX", ""
    try:
        results = tilewright.compile(lowered, target).main(
            *(plain(jnp.asarray(x)) for x in jax.tree.leaves(arguments))
        )
    except Exception as error:
        is_named = isinstance(error, tilewright.Error) and "the custom call" in error.message
        return "refused" if is_named else "FAILED", f"{type(error).__name__}: {error}".partition("\n")[0][
            -200:
        ]
    results = results if isinstance(results, tuple) else [results]
    found = next(filter(None, map(difference, results, expected)), None)
    return ("WRONG", found) if found else ("right", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--per-group", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    groups, counts = defaultdict(list), Counter()
    for harness in test_harnesses.all_harnesses:
        is_wanted = re.search(options.pattern, harness.fullname) and harness.group_name not in UNSPECIFIED
        if is_wanted and harness.filter("cpu"):
            groups[harness.group_name].append(harness)
    for group in groups.values():
        for harness in random.Random(options.seed).sample(group, min(options.per_group, len(group))):
            kind, detail = outcome(harness, options.target)
            counts[kind] += 1
            if detail:
                print(kind, harness.fullname[:150], detail, flush=True)
    print(dict(counts))
    return int(bool(counts["FAILED"] or counts["WRONG"]))


if __name__ == "__main__":
    sys.exit(main())
