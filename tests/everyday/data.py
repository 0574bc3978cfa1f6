"""Inputs and weights as people have them."""

import numpy as np

FILL_VALUES = [np.nan, np.nan, np.inf, -np.inf, -9999, 1e20, 9.96921e36, -3.4e38]


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _along(rng, shape, axis, options):
    """One of the options for each index of an axis."""
    return rng.choice(options, [size if each == axis else 1 for each, size in enumerate(shape)])


def _first(shape, axis, value, others):
    """A value for the first index of an axis, where inputs keep a timestamp and weights make up for it."""
    return np.where(np.arange(shape[axis]) == 0, value, others).reshape(-1, *[1] * (len(shape) - 1 - axis))


def _box(rng, shape):
    starts = [rng.integers(size) for size in shape]
    return tuple(
        slice(None) if axis < len(shape) - 2 else slice(start, start + 1 + size // 2)
        for axis, (start, size) in enumerate(zip(starts, shape))
    )


def an_input(rng, shape, likely):
    """The kind of data, and the array. Half the time it is one of the `likely` kinds, if there are any."""
    noise, axis = rng.standard_normal(shape, np.float32), _pick(rng, [1, len(shape) - 1])
    kinds = {
        "normal": lambda: noise * _pick(rng, [1, 1, 3, 1e-3]),
        "positive": lambda: abs(noise) + 0.5,
        "offset": lambda: noise + _pick(rng, [100, 1e4]),
        "columns": lambda: noise * _along(rng, shape, axis, [1e-6, 1e-3, 1, 1, 1, 1e3, 1e6]),
        "timestamps": lambda: noise + _first(shape, axis, 1.7e9, 0) * (1 + noise / 100),
        "gaps": lambda: np.where(_along(rng, shape, len(shape) - 2, [0] * 4 + [1]), -3.4e38, noise),
        "sparse": lambda: noise * (noise > _pick(rng, [0, 1.5])),
        "integers": lambda: np.rint(noise * 2),
        "pixels": lambda: rng.integers(0, 256, shape),
        "ones": lambda: np.ones(shape),
        "level": lambda: np.full(shape, _pick(rng, [0.1, 1 / 3, 100.1])),
    }
    kind = _pick(rng, likely if likely and rng.random() < 0.5 else list(kinds))
    x = kinds[kind]().astype(np.float32)
    if rng.random() < 0.25:
        x[_box(rng, shape)], kind = 0, f"{kind} with a hole"
    if rng.random() < 0.3:
        fill = _pick(rng, FILL_VALUES)
        x.flat[rng.integers(x.size, size=rng.integers(1, 4))], kind = fill, f"{kind} with {fill}"
    return kind, x


def weights(rng, shape, summed_axis, count):
    """Of a sum of `count` terms."""
    noise = rng.standard_normal(shape, np.float32)
    trained = noise / np.sqrt(count)
    kinds = [
        lambda: trained,
        lambda: trained * _first(shape, summed_axis, 1e-9, 1),
        lambda: trained * _first(shape, summed_axis, 1e-9, 1),
        lambda: trained * _along(rng, shape, 1 - summed_axis, [1e-4, 1, 1, 100]),
        lambda: trained * (abs(noise) > 1),
        lambda: np.rint(noise),
        lambda: np.ones(shape),
    ]
    return _pick(rng, kinds)().astype(np.float32)


def vector(rng, size):
    """A bias, or a scale for each channel."""
    noise = rng.standard_normal(size)
    kinds = [noise, noise, np.linspace(0.55, 1.45, size), np.rint(noise * 2), np.zeros(size)]
    return _pick(rng, kinds).astype(np.float32)
