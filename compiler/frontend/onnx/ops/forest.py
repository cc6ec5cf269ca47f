"""Decision trees as tables, down which every row walks in every tree at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....ir import expr
from ....ir.expr import Term
from ....ir.recipes import Array
from ...builder import Builder, Value

# How a feature can compare with a threshold, and for which of those each kind of node takes its true branch.
_BELOW, _EQUAL, _ABOVE, _MISSING = range(4)
MODES = {
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
}
_NO_SCORE = {"sum": 0.0, "min": float(np.finfo("float32").max), "max": float(np.finfo("float32").min)}


@dataclass(frozen=True)
class Forest:
    """Nodes are numbered through all the trees. Both branches of a leaf are the leaf itself."""

    roots: Array
    modes: Array  # positions in MODES
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    # What the leaves give: a weight for a target.
    leaves: Array
    targets: Array
    weights: Array

    def scores(self, g: Builder, rows: Value, count: int, combiner: str) -> Value:
        """[rows, count]: the `sum`, `min` or `max` over the trees, or zero for a target that none gave a weight."""
        g.require(bool(((self.targets >= 0) & (self.targets < count)).all()), "a leaf names a target that it lacks")
        owners, depth = self._trees_of_nodes(g)
        reached = self._walk(g, rows, depth)
        # A boosted tree serves one target of many, so each tree has columns only for its own, and then a blank one.
        is_used = owners[self.leaves] >= 0
        leaves, targets = self.leaves[is_used], self.targets[is_used]
        served, entry = np.unique(owners[leaves] * count + targets, return_inverse=True)
        trees, served_targets = np.divmod(served, count)
        columns, turns = _ranks_in_groups(trees), _ranks_in_groups(served_targets)
        table = np.full((len(owners), columns.max(initial=0) + 2), _NO_SCORE[combiner], "float32")
        join = {"sum": np.add, "min": np.minimum, "max": np.maximum}[combiner]
        join.at(table, (leaves, columns[entry]), self.weights[is_used])
        sources = np.tile([0, table.shape[1] - 1], (count, turns.max(initial=0) + 1, 1))
        sources[served_targets, turns] = np.stack([trees, columns], 1)
        weights, source = g.constant(table), g.constant(sources, "int32")

        def weight(n: Term, target: Term, turn: Term) -> Term:
            return weights[reached[n, source[target, turn, 0]], source[target, turn, 1]]

        joined = g.reduce(combiner, g.compute((rows.shape[0], *source.shape[:2]), "float32", weight), [2])
        return (
            joined if combiner == "sum" else g.where(g.elementwise("equal", joined, _NO_SCORE[combiner]), 0.0, joined)
        )

    def _trees_of_nodes(self, g: Builder) -> tuple[Array, int]:
        """The tree that reaches each node, or -1; and the longest way from a root to a leaf."""
        count = len(self.modes)
        links = np.concatenate([self.roots, self.if_true, self.if_false])
        g.require(bool(((links >= 0) & (links < count)).all()), "a tree names a node that it lacks")
        owners = np.full(count, -1)
        level, trees, depth = self.roots, np.arange(len(self.roots)), 0
        while True:
            g.require(bool(((owners[level] < 0) | (owners[level] == trees)).all()), "two of its trees share a node")
            owners[level] = trees
            g.require(bool((owners[level] == trees).all()), "two of its trees share a node")
            inner = np.unique(level[(self.if_true[level] != level) | (self.if_false[level] != level)])
            if not inner.size:
                return owners, depth
            level, trees = np.concatenate([self.if_true[inner], self.if_false[inner]]), np.tile(owners[inner], 2)
            depth += 1
            g.require(depth <= count, "one of its trees has a cycle")

    def _walk(self, g: Builder, rows: Value, depth: int) -> Value:
        """[rows, trees]: the leaf that each row reaches."""
        is_leaf = (self.if_true == self.if_false) & (self.if_true == np.arange(len(self.modes)))
        used = np.where(is_leaf, 0, self.features)
        g.require(bool(used.min() >= 0), "a node reads the feature {}", int(used.min()))
        g.require(rows.shape[1] > int(used.max()), "it reads feature {}, but has {}", int(used.max()), rows.shape[1])
        is_true = np.array(list(MODES.values()))[self.modes]
        is_true[:, _MISSING] |= self.missing_is_true != 0
        with np.errstate(over="ignore"):
            rounded = self.thresholds.astype("float32")
        # A feature that equals a rounded threshold lies on one side of the true one.
        is_true[:, _EQUAL] = np.select(
            [rounded < self.thresholds, rounded > self.thresholds], is_true[:, [_BELOW, _ABOVE]].T, is_true[:, _EQUAL]
        )
        branches = g.constant(np.where(is_true, self.if_true[:, None], self.if_false[:, None]), "int32")
        features, thresholds = g.constant(used, "int32"), g.constant(rounded)

        def descended(nodes: Value) -> Value:
            def element(n: Term, tree: Term) -> Term:
                node = nodes[n, tree]
                value, threshold = rows[n, features[node]], thresholds[node]
                order = expr.cast(value >= threshold, "int32") + expr.cast(value > threshold, "int32")
                return branches[node, expr.select(expr.apply("isnan", value), _MISSING, order)]

            return g.compute(nodes.shape, "int32", element)

        nodes = g.expand(g.constant(self.roots, "int32"), (rows.shape[0], len(self.roots)))
        for _ in range(depth):
            nodes = descended(nodes)
        return nodes


def _ranks_in_groups(groups: Sequence[int] | Array) -> Array:
    """For each element, how many before it are equal to it."""
    order = np.argsort(groups, kind="stable")
    ordered = np.asarray(groups)[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return ranks
