"""The tree ensembles of `ai.onnx.ml`: their attributes become a `Forest`, and its totals their results."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.importers.onnx.nodes import chosen, rule
from tilewright.importers.onnx.rules.tabular import (
    TRANSFORM_NAMES,
    as_rows,
    best_label,
    both_classes,
    label_if,
    table,
    transformed,
)
from tilewright.tensors import shapes
from tilewright.tensors.core import Tensor, cast
from tilewright.tensors.elementwise import is_infinite, where
from tilewright.tensors.forests import Forest, Leaves, totals
from tilewright.tensors.types import BOOL, FLOAT32, FLOAT64, INT64, DType

_MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")] + ["LEAF"]
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(len(_MODES))
_AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.minimum, "MAX": np.maximum}

Attributes = dict[str, Any]


def _array(attributes: Attributes, name: str, dtype: DType = INT64) -> Array:
    return np.asarray(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), dtype).ravel()


def _forest(
    attributes: Attributes, roots: Array, modes: Array, thresholds: Array, if_true: Array, if_false: Array
) -> Forest:
    """Every test becomes `<=` or `==`."""
    features, tracks = (
        _array(attributes, f"nodes_{name}") for name in ("featureids", "missing_value_tracks_true")
    )
    is_negated = np.isin(modes, (_GTE, _GT, _NEQ))
    nan_is_true = (tracks.astype(BOOL) if tracks.size else False) | (modes == _NEQ)
    below = np.where(thresholds == -np.inf, np.nan, np.nextafter(thresholds, -np.inf))
    # Nothing is above a threshold of NaN, and nothing below it either.
    never = np.isnan(thresholds) & np.isin(modes, (_GTE, _GT))
    return Forest(
        roots,
        is_leaf=modes == _LEAF,
        features=features,
        thresholds=np.where(never, np.inf, np.where(np.isin(modes, (_LT, _GTE)), below, thresholds)),
        tests_equality=np.isin(modes, (_EQ, _NEQ, _MEMBER)),
        passes_nan=nan_is_true ^ is_negated,
        children=np.where(is_negated, [if_true, if_false], [if_false, if_true]).T,
    )


def _read_listed(attributes: Attributes, prefix: str, dtype: DType) -> tuple[Forest, Leaves]:
    """For the older ops, which name a node by its tree and a number. A tree's first node is its root."""
    trees, numbers = _array(attributes, "nodes_treeids"), _array(attributes, "nodes_nodeids")
    keys = (trees << 32) + numbers
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]

    def find(tree: Array, name: str, is_used: Any = True) -> Array:
        wanted = (tree << 32) + _array(attributes, name)
        found: Array = order[np.searchsorted(ordered, wanted).clip(max=len(keys) - 1)]
        if ((keys[found] != wanted) & is_used).any():
            raise Error(f"{name} names a node that its tree does not have")
        return found

    names, known = attributes["nodes_modes"][:], {name: code for code, name in enumerate(_MODES)}
    codes = {name: chosen("mode", name.decode(), known) for name in set(names)}
    modes = np.fromiter(map(codes.get, names), np.int8)
    sides = (find(trees, f"nodes_{side}nodeids", modes != _LEAF) for side in ("true", "false"))
    roots = np.sort(np.unique(trees, return_index=True)[1])
    forest = _forest(attributes, roots, modes, _array(attributes, "nodes_values", dtype), *sides)
    nodes = find(_array(attributes, f"{prefix}_treeids"), f"{prefix}_nodeids")
    return forest, Leaves(
        nodes, _array(attributes, f"{prefix}_ids"), _array(attributes, f"{prefix}_weights", dtype)
    )


def _compared(x: Tensor) -> Tensor:
    return as_rows(x if x.dtype == FLOAT64 else cast(x, FLOAT32))


def _aggregated(x: Tensor, forest: Forest, leaves: Leaves, targets: int, aggregate: str) -> Tensor:
    scores = totals(x, forest, leaves, targets, chosen("aggregate_function", aggregate, _AGGREGATES))
    if aggregate in ("MIN", "MAX"):  # A target that no leaf scored is 0.
        return where(is_infinite(scores), 0, scores)
    return scores / len(forest.roots) if aggregate == "AVERAGE" else scores


@rule("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Tensor:
    x = _compared(x)
    scores = _aggregated(x, *_read_listed(attributes, "target", x.dtype), n_targets, aggregate_function)
    if len(base := _array(attributes, "base_values", x.dtype)) == n_targets:
        scores += table(base[:, None], x.dtype)
    return transformed(cast(scores, FLOAT32), post_transform)


@rule("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(
    x: Tensor, *, classlabels_int64s: list[int], post_transform: str = "NONE", **attributes: Any
) -> list[Tensor]:
    x, labels, classes = _compared(x), classlabels_int64s, len(classlabels_int64s)
    forest, leaves = _read_listed(attributes, "class", x.dtype)
    base = _array(attributes, "base_values", x.dtype)
    scored = np.unique(leaves.targets).tolist()
    is_binary, is_probability = classes == 2 and len(scored) == 1, bool((leaves.weights >= 0).all())
    is_lone = is_binary and scored == [0] and len(base) < 2
    scores = totals(x, forest, leaves, 1 if is_lone else classes, np.add)
    if base.size:
        scores += table(np.pad(base, (0, classes - is_lone - len(base)))[:, None], x.dtype)
    if is_binary:  # The one score is that of the second class, whichever the leaves name.
        label = label_if(shapes.select(scores, 0, scored[0]) > (0.5 if is_probability else 0), labels)
    else:
        label = best_label(scores, labels)
    scores = cast(scores, FLOAT32)
    if is_lone:
        return [label, both_classes(scores, post_transform, is_probability)]
    return [label, transformed(scores, post_transform)]


@rule("ai.onnx.ml.TreeEnsemble")
def ensemble(
    x: Tensor, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Tensor:
    dtype, x = x.dtype, _compared(x)
    modes, weights = _array(attributes, "nodes_modes"), _array(attributes, "leaf_weights", x.dtype)
    count, thresholds = len(modes), _array(attributes, "nodes_splits", x.dtype).copy()
    if_true, if_false = (
        _array(attributes, f"nodes_{side}nodeids") + count * _array(attributes, f"nodes_{side}leafs")
        for side in ("true", "false")
    )
    # After the branches come the leaves, and then a chain of equality tests for each set.
    members = _array(attributes, "membership_values", x.dtype)
    ends, sets = np.isnan(members), np.flatnonzero(modes == _MEMBER)
    owners = sets[np.cumsum(ends) - ends]
    links = count + len(weights) + np.arange(len(members))
    next_links = np.where(ends, if_false[owners], links + 1)
    thresholds[sets], if_false[sets] = np.nan, links[np.unique(owners, return_index=True)[1]]
    copied = np.concatenate([np.arange(count), np.zeros(len(weights), INT64), owners])
    listed = (name for name in ("nodes_featureids", "nodes_missing_value_tracks_true") if name in attributes)
    forest = _forest(
        {name: _array(attributes, name)[copied] for name in listed},
        _array(attributes, "tree_roots"),
        np.concatenate([modes, np.full(len(weights), _LEAF), modes[owners]]),
        np.concatenate([thresholds, weights, members]),
        if_true[copied],
        np.concatenate([if_false, np.zeros(len(weights), INT64), next_links]),
    )
    leaves = Leaves(count + np.arange(len(weights)), _array(attributes, "leaf_targetids"), weights)
    aggregate = chosen("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    scores = _aggregated(x, forest, leaves, n_targets, aggregate)
    return cast(transformed(scores, chosen("post_transform", post_transform, TRANSFORM_NAMES)), dtype)
