"""`ai.onnx.ml`, but for its trees: preprocessing, linear models and support vectors.

ONNX says little about these ops, so the details are ONNX Runtime's. Scores are kept as [classes, rows], since
there are too few classes to fill a vector. Strings arrive as numbers (`../strings.py`).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.importers.onnx.nodes import chosen, rule
from tilewright.tensors import (
    control,
    indexing,
    layers,
    products,
    reductions,
    shapes,
    sizes,
    sorting,
)
from tilewright.tensors.core import (
    Tensor,
    accumulate,
    cast,
    compute,
    conform,
    constant,
    fold,
    full,
    pointwise,
    scalar,
)
from tilewright.tensors.elementwise import (
    absolute,
    clamp,
    copysign,
    exp,
    formula,
    is_nan,
    log,
    power,
    sigmoid,
    sqrt,
    tanh,
    where,
)
from tilewright.tensors.products import swap_last
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import FLOAT32, FLOAT64, INT32, INT64, DType

Floats = Sequence[float]
Integers = Sequence[int]


def table(numbers: Any, dtype: DType = FLOAT32) -> Tensor:
    return constant(np.ascontiguousarray(numbers, dtype))


def as_rows(x: Tensor) -> Tensor:
    """A vector is one row."""
    if x.rank not in (1, 2):
        raise Error(f"the input has rank {x.rank}, but must be a row or a matrix")
    return x if x.rank == 2 else shapes.unsqueeze(x, 0)


@rule("ai.onnx.ml.Scaler")
def scaler(x: Tensor, *, offset: Floats, scale: Floats) -> Tensor:
    x = x if x.dtype == FLOAT64 else cast(x, FLOAT32)
    return cast((x - table(offset, x.dtype)) * table(scale, x.dtype), FLOAT32)


@rule("ai.onnx.ml.Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Integers = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Tensor:
    values = imputed_value_floats if x.is_float else imputed_value_int64s
    replaced = replaced_value_float if x.is_float else replaced_value_int64
    fill = table(
        values if x.shape[-1] == len(values) or not isinstance(x.shape[-1], int) else values[:1], x.dtype
    )
    return where(is_nan(x) if math.isnan(replaced) else x.equals(replaced), fill, x)


@rule("ai.onnx.ml.Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0) -> Tensor:
    return cast((x if x.is_float else cast(x, FLOAT32)) > threshold, x.dtype)


@rule("ai.onnx.ml.Normalizer")
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """A row whose norm is zero stays as it is."""
    x, last = cast(x, FLOAT32), [x.rank - 1]
    norms = {
        "MAX": lambda: reductions.largest(where(is_nan(x), -math.inf, x), last, keep=True),
        "L1": lambda: reductions.total(absolute(x), last, keep=True),
        "L2": lambda: sqrt(reductions.total(x * x, last, keep=True)),
    }
    divisor = chosen("norm", norm, norms)()
    return x / where(divisor.equals(0), 1, divisor)


@rule("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(x: Tensor, places: Tensor) -> Tensor:
    x = as_rows(x) if x.rank == 1 else x
    return indexing.take(x, x.rank - 1, shapes.flatten(places))


@rule("ai.onnx.ml.FeatureVectorizer")
def join_features(*parts: Tensor, inputdimensions: Integers) -> Tensor:
    """Each part is cut, or filled with zeros, to its stated width."""

    def fitted(x: Tensor, width: int) -> Tensor:
        x = as_rows(x) if x.rank == 1 else shapes.reshape(x, [x.shape[0], sizes.count(x.shape[1:])])
        return shapes.pad(cast(x, FLOAT32), [(0, width - x.shape[1])])

    return shapes.concatenate([fitted(*pair) for pair in zip(parts, inputdimensions, strict=True)], 1)


@rule("ai.onnx.ml.OneHotEncoder")
def one_hot(x: Tensor, *, cats_int64s: Integers, zeros: int = 1) -> Tensor:
    matches = shapes.unsqueeze(cast(x, INT64), x.rank).equals(table(cats_int64s, INT64))
    if not zeros:
        is_known = reductions.smallest(reductions.largest(matches, [x.rank]), range(x.rank))
        control.require(is_known, "a value is in none of the categories")
    return cast(matches, FLOAT32)


@rule("ai.onnx.ml.LabelEncoder")
def encode_labels(x: Tensor, **attributes: Any) -> Tensor:
    """The first of equal keys counts, and NaN equals NaN."""

    def listed(prefix: str) -> Array:
        [name] = [name for name in attributes if name.startswith(prefix)]
        return np.asarray(attributes[name], FLOAT32 if name.endswith("floats") else None)

    keys, firsts = np.unique(listed("keys_").astype(x.dtype), return_index=True)
    values = listed("values_")
    stated, usual = ("default_float", -0.0) if values.dtype.kind == "f" else ("default_int64", -1)
    default = np.ravel(attributes.get("default_tensor", attributes.get(stated, usual)))[0].item()
    known, results = constant(keys), constant(values[firsts])

    def look_up(element: Tensor) -> Tensor:
        place = sorting.bisect(len(keys) - 1, lambda at: sorting.is_before(known[at], element))
        is_found = known[place].equals(element) | (is_nan(known[place]) & is_nan(element))
        return where(is_found, results[place], default)

    return pointwise(look_up, x)


@formula
def _probit(p: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse error function, as in ONNX's reference."""
    x = 2 * p - 1
    logarithm = log((1 - x) * (1 + x))
    middle = 2 / (3.14159 * 0.147) + 0.5 * logarithm
    return math.sqrt(2) * copysign(sqrt(sqrt(middle * middle - logarithm / 0.147) - middle), x)


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    powers = where(absolute(scores) > 1e-7, exp(scores - reductions.largest(scores, [0], keep=True)), 0)
    return powers / reductions.total(powers, [0], keep=True)


_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: layers.softmax(scores, 0),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
TRANSFORM_NAMES = dict(enumerate(_TRANSFORMS))


def transformed(scores: Tensor, name: str) -> Tensor:
    """The result, with a row for each row of the input. Only PROBIT applies to a lone score."""
    transform = chosen("post_transform", name, _TRANSFORMS)
    return swap_last(scores if scores.shape[0] == 1 and name != "PROBIT" else transform(scores))


def both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """The result for two classes, from the second one's score alone. No softmax applies to it."""

    def element(k: Size, row: Size) -> Tensor:
        own = score[0, row]
        return where(
            scalar(k).equals(1), own, 1 - own if is_probability and transform != "LOGISTIC" else -own
        )

    scores = compute([2, score.shape[1]], element)
    return transformed(scores, "NONE" if transform.startswith("SOFTMAX") else transform)


def best_label(scores: Tensor, labels: Integers) -> Tensor:
    """That of the first class with the highest score."""
    names, rows = table(labels, INT64), scores.shape[1]

    def step(at: Sequence[Size], best: list[Tensor]) -> list[Tensor]:
        is_better = scores[at] > best[0]
        return [where(is_better, scores[at], best[0]), where(is_better, names[at[0]], best[1])]

    starts = compute([rows], lambda row: scores[0, row]), full([rows], labels[0], INT64)
    return fold(scores.shape, [0], [(start, [1]) for start in starts], step)[1]


def label_if(is_second: Tensor, labels: Integers) -> Tensor:
    return where(shapes.flatten(is_second), scalar(labels[1]), labels[0])


def _dots(x: Tensor, vectors: Any, count: int) -> Tensor:
    """Of each row with each of so many vectors."""
    return products.matmul(cast(as_rows(x), FLOAT32), table(np.reshape(vectors, (count, -1)).T))


def _scores(x: Tensor, weights: Any, count: int, shifts: Floats) -> Tensor:
    return swap_last(_dots(x, weights, count) + table(shifts))


def _column(numbers: Floats) -> Tensor:
    return table(np.reshape(numbers, (-1, 1)))


@rule("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    scores = _scores(x, coefficients, targets, intercepts if len(intercepts) == targets else [0])
    return transformed(scores, post_transform)


@rule("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    classlabels_ints: Integers,
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    intercepts = intercepts or [0] * len(classlabels_ints)
    if isinstance(width := x.shape[-1], int):  # ONNX Runtime's own example has weights to spare.
        coefficients = coefficients[: width * len(intercepts)]
    scores = _scores(x, coefficients, len(intercepts), intercepts)
    if len(intercepts) > 1:
        return [best_label(scores, classlabels_ints), transformed(scores, post_transform)]
    return [label_if(scores > 0, classlabels_ints), both_classes(scores, post_transform, True)]


def _kernels(x: Tensor, vectors: Floats, count: int, kind: str, parameters: Floats) -> Tensor:
    """Of each row with each support vector."""
    gamma, shift, degree = parameters or (0, 0, 0)
    if kind == "RBF":
        centres = table(np.reshape(vectors, (count, -1)))
        return exp(_squared_distances(cast(as_rows(x), FLOAT32), centres) * -gamma)
    kernels: dict[str, Callable[[Tensor], Tensor]] = {
        "LINEAR": lambda dot: dot,
        "POLY": lambda dot: power(dot * gamma + shift, degree),
        "SIGMOID": lambda dot: tanh(dot * gamma + shift),
    }
    return chosen("kernel_type", kind, kernels)(_dots(x, vectors, count))


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Between rows. Expanding the squares into a product would lose the digits of rows that are close."""
    columns = swap_last(conform(second, [second.shape[0], first.shape[1]]))

    def square(at: Sequence[Size], inner: Sequence[Size]) -> Tensor:
        difference = columns[inner[0], at[1]] - first[at[0], inner[0]]
        return difference * difference

    shape = [first.shape[0], second.shape[0]]
    return accumulate(shape, first.shape[1:], scalar(0, first.dtype), operator.add, square)


@rule("com.microsoft.CDist")
def distances(first: Tensor, second: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    squares = _squared_distances(first, second)
    return sqrt(squares) if chosen("metric", metric, {"euclidean": True, "sqeuclidean": False}) else squares


@rule("ai.onnx.ml.SVMRegressor")
def support_vector_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    if n_supports:
        x = _kernels(x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = _dots(x, coefficients, 1) + rho[0]
    return where(scores > 0, scalar(1, FLOAT32), -1) if one_class else scores


@rule("ai.onnx.ml.SVMClassifier")
def support_vector_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Integers,
    support_vectors: Floats = (),
    vectors_per_class: Integers = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str = "NONE",
) -> list[Tensor]:
    """There is a score for each pair of classes, which is a vote for the first if it is positive."""
    classes, count = len(classlabels_ints), sum(vectors_per_class)
    if not count:
        scores = _scores(x, coefficients, classes, rho[:1])
        labels = best_label(scores, classlabels_ints)
        if classes == 2 and not prob_a:
            best = reductions.largest(scores, [0])
            labels = where(best >= 0.5 if min(coefficients) >= 0 else best > 0, classlabels_ints[1], labels)
        return [labels, transformed(scores, post_transform)]
    first, second = np.triu_indices(classes, 1)
    owners, own = np.repeat(range(classes), vectors_per_class), np.reshape(coefficients, (classes - 1, count))
    weights = own[second - 1] * (owners == first[:, None]) + own[first] * (owners == second[:, None])
    kernels = _kernels(x, support_vectors, count, kernel_type, kernel_params)
    scores = _scores(kernels, weights, len(weights), rho)
    labels = best_label(reductions.total(_against(cast(scores > 0, INT32), classes), [1]), classlabels_ints)
    if prob_a:
        chances = clamp(sigmoid(-(scores * _column(prob_a) + _column(prob_b))), 1e-7, 1 - 1e-7)
        scores = _coupled(_against(chances, classes))
    elif classes == 2:
        return [labels, both_classes(scores, post_transform, post_transform != "NONE")]
    return [labels, transformed(scores, post_transform)]


def _against(shares: Tensor, classes: int) -> Tensor:
    """What class i wins against class j, from the share of the first class in each pair."""
    numbers = np.zeros((classes, classes), INT64)
    numbers[np.triu_indices(classes, 1)] = range(classes * (classes - 1) // 2)
    pairs = table(numbers + numbers.T, INT64)

    def share(i: Size, j: Size, row: Size) -> Tensor:
        own = shares[pairs[i, j], row]
        return where(scalar(i) < scalar(j), own, where(scalar(i) > scalar(j), 1 - own, 0))

    return compute([classes, classes, shares.shape[1]], share)


def _coupled(chances: Tensor) -> Tensor:
    """The classes' probabilities, by the second method of Wu, Lin and Weng (2004).

    It lowers p'Qp one class at a time. Each row stops where LIBSVM would, which shows in the third digit.
    """
    classes, _, rows = chances.shape
    losses = reductions.total(chances * chances, [0])
    matrix = compute(
        chances.shape,
        lambda i, j, row: where(
            scalar(i).equals(scalar(j)), losses[i, row], -chances[i, j, row] * chances[j, i, row]
        ),
    )

    def sweep(state: list[Tensor]) -> list[Tensor]:
        p, _, sweeps = state
        slopes = reductions.total(matrix * p, [1])
        error = reductions.largest(absolute(slopes - reductions.total(p * slopes, [0])), [0])
        is_open = error * classes >= 0.005

        def improve(i: Size, pair: list[Tensor]) -> list[Tensor]:
            p, slopes = pair
            gap = reductions.total(p * slopes, [0]) - shapes.select(slopes, 0, i)
            change = where(is_open | is_nan(error), gap / shapes.select(losses, 0, i), 0)
            p = compute(
                p.shape, lambda j, row: p[j, row] + where(scalar(j).equals(scalar(i)), change[row], 0)
            )
            return [each / (1 + change) for each in (p, slopes + change * shapes.select(matrix, 0, i))]

        return [
            control.repeat(classes, [p, slopes], improve)[0],
            reductions.largest(is_open, [0])[()],
            sweeps + 1,
        ]

    start = [1 / full([classes, rows], classes, FLOAT32), scalar(0).equals(0), scalar(0)]
    return control.repeat_while(lambda state: state[1] & (state[2] < 100), start, sweep)[0]
