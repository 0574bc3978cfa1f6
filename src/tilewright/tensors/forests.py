"""Ensembles of decision trees. The nodes are tables, so the code is the same for any number of them.

A few rows are walked with a tree in each lane, which takes three gathers a level. Many rows are walked with a
row in each lane. All lanes are then in one tree, so its first levels need no gather: each of their tests is
made on a whole vector of one feature, and selects pick the path.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.tensors import control, shapes, sizes
from tilewright.tensors.core import Tensor, accumulate, cast, compute, constant, empty, scalar
from tilewright.tensors.elementwise import is_nan, where
from tilewright.tensors.sizes import Size
from tilewright.tensors.types import INT32, INT64

_SELECTED_LEVELS = 5
"""A further level would double the tests, and cost about as much as its gathers."""
_FEWEST_ROWS_IN_LANES = 6
_LEAVES_IN_A_BLOCK = 1 << 20
"""Rows are taken in blocks, so that the leaves that they reach need no more memory than this many."""


@dataclass(frozen=True)
class Forest:
    """All but `roots` have an entry for each node. A branch tests `x[feature] <= threshold`, or `==`."""

    roots: Array
    is_leaf: Array
    features: Array
    thresholds: Array
    tests_equality: Array
    passes_nan: Array
    children: Array
    """The node to go to if the test fails, and if it passes. Branches may share a child."""


class Leaves(NamedTuple):
    """Each entry is a weight that a leaf gives to a target."""

    nodes: Array
    targets: Array
    weights: Array


def _inside(index: Tensor, extent: Size) -> Tensor:
    """The same index, for one instruction where a check of its range would take a branch."""
    return index.apply("arith.minui", scalar(extent - 1, index.dtype))


class _Slots:
    """The nodes in the order of the walk: first the roots, then the two children of each branch side by side.

    A slot has a threshold and a word, which holds the slot of its first child, its feature and two flags. A
    leaf is its own first child, and fails its test.
    """

    def __init__(self, forest: Forest):
        is_branch, self.trees = ~forest.is_leaf, len(forest.roots)
        self.nodes = np.concatenate([forest.roots, forest.children[is_branch].ravel()])
        if self.nodes.min() < 0 or forest.features[is_branch].min(initial=0) < 0:
            raise Error("a tree has a negative number for a node or a feature")
        self.branches = is_branch[self.nodes]
        firsts = self.trees + 2 * (np.cumsum(is_branch) - 1)
        self.firsts = np.where(self.branches, firsts[self.nodes], np.arange(len(self.nodes)))
        self.thresholds = np.where(self.branches, forest.thresholds[self.nodes], np.nan)
        self.features = forest.features[self.nodes] * self.branches
        self.flags = (forest.passes_nan + 2 * forest.tests_equality)[self.nodes] * self.branches
        self.used_flags = int(np.bitwise_or.reduce(self.flags))
        self.width = int(self.features.max()) + 1
        self.feature_bits = (self.width - 1).bit_length()
        self.shift = self.feature_bits + self.used_flags.bit_length()
        words = self.firsts << self.shift | self.flags << self.feature_bits | self.features
        self.words = words.astype(INT32 if words.max() < 1 << 31 else INT64)

    def levels(self) -> list[tuple[Array, Array]]:
        """For each depth, the trees and slots of the leaves there."""
        found: list[tuple[Array, Array]] = []
        trees, slots = np.arange(self.trees), np.arange(self.trees)
        while slots.size:
            if len(found) > len(self.nodes) // 2:
                raise Error("a tree has a cycle")
            goes_on = self.branches[slots]
            found.append((trees[~goes_on], slots[~goes_on]))
            trees, firsts = np.divmod(np.unique(trees[goes_on] << 32 | self.firsts[slots[goes_on]]), 1 << 32)
            trees, slots = trees.repeat(2), (firsts[:, None] + [0, 1]).ravel()
        return found

    def passes(self, value: Tensor, threshold: Tensor, flags: Tensor) -> Tensor:
        result = value <= threshold
        if self.used_flags & 2:
            result &= (value >= threshold) | (flags & 2).equals(0)
        return result | (is_nan(value) & (flags & 1).differs(0)) if self.used_flags & 1 else result

    def walker(self) -> Callable[[Tensor, Size, Tensor], Tensor]:
        """Gives a formula for the leaf that a row of `x` reaches from a slot."""
        words, thresholds = constant(self.words), constant(self.thresholds)

        def walk(x: Tensor, row: Size, start: Tensor) -> Tensor:
            def step(state: list[Tensor]) -> list[Tensor]:
                slot, word = state
                value = x[row, _inside(cast(word, INT32) & (1 << self.feature_bits) - 1, self.width)]
                passes = self.passes(
                    value, thresholds[_inside(slot, len(self.nodes))], word >> self.feature_bits
                )
                return entered(cast(word >> self.shift, INT32) + cast(passes, INT32))

            def entered(slot: Tensor) -> list[Tensor]:
                return [slot, words[_inside(slot, len(self.nodes))]]

            def is_branch(state: list[Tensor]) -> Tensor:
                return cast(state[1] >> self.shift, INT32).differs(state[0])

            return control.repeat_while(is_branch, entered(start), step)[0]

        return walk

    def selected(self, x: Tensor, levels: int) -> Callable[[Size, Size], Tensor]:
        """Gives a formula for the slot that a row reaches in a tree after so many levels."""
        rings = [np.arange(self.trees)[:, None]]
        for _ in range(levels):
            firsts = self.firsts[rings[-1]]
            rings.append(np.stack([firsts, firsts + self.branches[rings[-1]]], 2).reshape(self.trees, -1))
        heap, tests = np.concatenate(rings, 1), 2**levels - 1
        used, places = np.unique(self.features[heap[:, :tests]], return_inverse=True)
        wanted = constant(used.astype(INT32))
        columns = compute([len(used), x.shape[0]], lambda k, row: x[row, _inside(wanted[k], self.width)])
        slots, features, flags = (
            constant(each.astype(INT32)) for each in (heap, places.reshape(self.trees, -1), self.flags[heap])
        )
        thresholds = constant(self.thresholds[heap])

        def reached(tree: Size, row: Size, place: int = 0) -> Tensor:
            if place >= tests:
                return slots[tree, place]
            value = columns[_inside(features[tree, place], len(used)), row]
            passes = self.passes(value, thresholds[tree, place], flags[tree, place])
            return where(passes, reached(tree, row, 2 * place + 2), reached(tree, row, 2 * place + 1))

        return reached


def _by_target(
    slots: _Slots, levels: Sequence[tuple[Array, Array]], leaves: Leaves, targets: int
) -> Array | None:
    """The trees of each target, if all have as many and no tree serves two, as in boosting."""
    owners = np.full(max(slots.nodes.max(), leaves.nodes.max()) + 1, -1)
    owners[leaves.nodes] = leaves.targets
    trees, ends = map(np.concatenate, zip(*levels))
    served = np.zeros(slots.trees, INT64)
    served[trees] = reached = owners[slots.nodes[ends]]
    is_split = (owners[leaves.nodes] == leaves.targets).all() and (served[trees] == reached).all()
    if not is_split or served.min() < 0 or np.ptp(np.bincount(served, minlength=targets)):
        return None
    return np.argsort(served, kind="stable").reshape(targets, -1)


def totals(x: Tensor, forest: Forest, leaves: Leaves, targets: int, combine: np.ufunc) -> Tensor:
    """For each target and each row of `x`, the weights of the leaves that the row reaches, combined.

    `combine` is NumPy's `add`, `minimum` or `maximum`. The trees are taken in order, so that equal votes tie.
    """
    if not 0 <= leaves.targets.min() <= leaves.targets.max() < targets:
        raise Error(f"a leaf has a weight for a target that is not among the {targets}")
    slots = _Slots(forest)
    levels = slots.levels()
    groups = _by_target(slots, levels, leaves, targets)
    if groups is not None:
        slots = _Slots(replace(forest, roots=forest.roots[groups.ravel()]))
    # Subtracting the negated weights gives the same sum, and the compiler reorders no subtractions.
    start, step, sign = {
        "add": (0, Tensor.__sub__, -1),
        "minimum": (math.inf, Tensor.minimum, 1),
        "maximum": (-math.inf, Tensor.maximum, 1),
    }[combine.__name__]
    by_node = np.full((targets if groups is None else 1, len(forest.is_leaf)), start, x.dtype)
    combine.at(by_node, (leaves.targets * (groups is None), leaves.nodes), leaves.weights)
    weights, walk = constant(np.ascontiguousarray(sign * by_node.T[slots.nodes])), slots.walker()
    count, depth, rows = slots.trees if groups is None else groups.shape[1], len(levels) - 1, x.shape[0]
    sizes.require_at_most(slots.width, x.shape[1], "the trees test more features than the input has")

    def combined(rows: Size, leaf: Callable[[Size, Size], Tensor]) -> Tensor:
        def term(at: Sequence[Size], inner: Sequence[Size]) -> Tensor:
            (target, row), [tree] = at, inner
            if groups is None:
                return weights[_inside(leaf(tree, row), len(slots.nodes)), target]
            return weights[_inside(leaf(target * count + tree, row), len(slots.nodes)), 0]

        return accumulate([targets, rows], [count], scalar(start, x.dtype), step, term)

    def trees_in_lanes(first: Size) -> Tensor:
        ends = compute([slots.trees], lambda tree: walk(x, first, scalar(tree, INT32)))
        return combined(1, lambda tree, _: ends[tree])

    def rows_in_lanes(first: Size) -> Tensor:
        part = shapes.narrow(x, 0, first, sizes.least(block, rows - first))
        top = slots.selected(part, max(1, min(depth, _SELECTED_LEVELS)))
        ends = compute(
            [slots.trees, part.shape[0]],
            top if depth <= _SELECTED_LEVELS else lambda tree, row: walk(part, row, top(tree, row)),
        )
        return combined(part.shape[0], lambda tree, row: ends[tree, row])

    def in_steps(size: int, part_from: Callable[[Size], Tensor]) -> list[Tensor]:
        return control.repeat(
            sizes.ceiling_quotient(rows, size),
            [empty([targets, rows], x.dtype)],
            lambda number, so_far: [shapes.insert(so_far[0], part_from(number * size), [0, number * size])],
        )

    block = 256 * max(1, _LEAVES_IN_A_BLOCK // 256 // slots.trees)
    few, many = partial(in_steps, 1, trees_in_lanes), partial(in_steps, block, rows_in_lanes)
    if isinstance(rows, int):
        return (few if rows < _FEWEST_ROWS_IN_LANES else many)()[0]
    return control.branch(scalar(rows) < _FEWEST_ROWS_IN_LANES, few, many)[0]
